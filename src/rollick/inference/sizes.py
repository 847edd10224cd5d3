"""Refusing settings that cannot fit in memory, before any of it is taken.

Each figure is a lower bound. Replays and environments are checked where they are made.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from rollick.capacity import machine_memory, require_memory
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.observations import ObservationLayout
from rollick.errors import InputError
from rollick.settings.base import Settings
from rollick.settings.policy_gradient import PolicyGradientSettings
from rollick.settings.replay import QRDQN, TQC, ActorCriticSettings

MAX_THREADS = 1024
_FLOAT, _INDEX = 4, 8
_BYTES_FOR_A_WEIGHT = 3 * _FLOAT
"""With its gradient, and at least one average for the optimiser."""


def require_frames_fit(settings: Settings, layout: ObservationLayout) -> None:
    """A step holds the stack before and after it, and the preprocessor a flag for each input."""
    frame = sum(array.nbytes for array in layout.empty(1).values())
    one_hot = _FLOAT * int(layout.categories.sum(dtype=float))
    require_memory(settings.n_envs * one_hot, "one-hot observations", "Use fewer categories.")
    frame = max(frame, one_hot)
    what = f"frame_stack: {settings.frame_stack:,} frames for {settings.n_envs:,} environments"
    require_memory(2 * settings.n_envs * settings.frame_stack * frame, what, "Lower frame_stack.")


@contextmanager
def counting_weights() -> Iterator[None]:
    """Stop building networks once they cannot fit. A layer takes memory only when it is filled."""
    room, needed = machine_memory(), 0

    def count(module: nn.Module, name: str, parameter: Any) -> None:
        nonlocal needed
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            needed += parameter.numel() * _BYTES_FOR_A_WEIGHT
            require_memory(needed, "the networks", "Check net_arch, memory and frame_stack.", room)

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def require_updates_fit(
    settings: Settings, preprocessor: Preprocessor, network: nn.Module, device: torch.device
) -> None:
    if settings.num_threads > MAX_THREADS:
        raise InputError(
            f"num_threads: {settings.num_threads:,} is over the limit, {MAX_THREADS:,}."
        )
    inputs = _FLOAT * preprocessor.vector_size
    inputs += sum(map(math.prod, preprocessor.image_shapes.values()))
    units = sum(each.out_features for each in network.modules() if isinstance(each, nn.Linear))
    if isinstance(settings, ActorCriticSettings) and settings.net_arch is not None:
        units += settings.n_critics * sum(settings.net_arch.qf)
    row = inputs + _FLOAT * units * (device.type == "cpu")
    room = machine_memory()
    for names, what, needed in _needs(settings, inputs, row, device.type == "cpu"):
        require_memory(needed, what, f"Lower {names}.", room)


def _needs(
    settings: Settings, inputs: int, row: int, is_on_cpu: bool
) -> Iterator[tuple[str, str, int]]:
    """Which settings decide, what it is, and its bytes. A `row` is inputs and activations."""
    batch = settings.minibatch_size()
    if isinstance(settings, PolicyGradientSettings):
        rollout = settings.n_envs * settings.n_steps
        kept = min(rollout, settings.n_timesteps)
        yield "n_steps or n_envs", f"a rollout of {kept:,} steps", kept * 2 * inputs
        if kept < rollout:
            batch = 0  # The budget ends before the first update.
        else:
            chunks = settings.n_epochs * max(1, rollout // settings.chunk_length())
            yield "n_epochs", f"the order of {settings.n_epochs:,} epochs", chunks * _INDEX
    yield "batch_size", f"a minibatch of {batch:,} steps", batch * row
    if settings.pretrain is not None:
        rows = settings.pretrain.batch_size
        yield "pretrain.batch_size", f"a minibatch of {rows:,} logged steps", rows * row
    if isinstance(settings, TQC) and is_on_cpu:
        targets = settings.n_quantiles - settings.top_quantiles_to_drop_per_net
        pairs = settings.n_critics**2 * settings.n_quantiles * targets
        yield "n_quantiles or batch_size", "the quantile loss", batch * pairs * _FLOAT
    if isinstance(settings, QRDQN) and is_on_cpu:
        pairs = settings.n_quantiles**2
        yield "n_quantiles or batch_size", "the quantile loss", batch * pairs * _FLOAT
    if (memory := settings.memory) is not None and memory.is_transformer and is_on_cpu:
        window = memory.layers * (memory.length - 1) * memory.dim * _FLOAT
        rows = max(settings.n_envs, batch // settings.chunk_length())
        yield "memory.length or memory.dim", f"{rows:,} windows of the memory", rows * window
