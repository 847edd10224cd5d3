"""The public function `collect`."""

import functools
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollick.data.preprocessor import Preprocessor
from rollick.data.recorder import Recorder
from rollick.envs.building import Recipe, build_envs, recognize
from rollick.envs.vector.group import EnvGroup, warn_of_unused_masks
from rollick.errors import InputError
from rollick.inference.environment import policy_task
from rollick.inference.policy import Policy, reporting_divergence, require_matching_spaces
from rollick.loggers.console import ConsoleLogger
from rollick.notices import warn
from rollick.offline.controllers import under_control, with_noise
from rollick.offline.datasets import Destination
from rollick.randomness import derive_seed, own_globals
from rollick.runs.paths import pinned_cwd
from rollick.runs.storage import PathLike
from rollick.settings.families import Atari
from rollick.settings.fields import at_least, number
from rollick.training.collector import Collector, PolicyFn
from rollick.training.episodes import Episode
from rollick.training.evaluation import summarize
from rollick.training.signals import Signals


@dataclass(frozen=True)
class Collection:
    """What `collect` returns."""

    path: Path
    timesteps: int
    episodes: int
    """Those that finished."""
    mean_return: float | None


@pinned_cwd()
def collect(
    controller: Any,
    env: Any = None,
    n_timesteps: int = 10_000,
    path: PathLike = "dataset.npz",
    *,
    seed: int = 0,
    noise: float = 0.0,
    deterministic: bool = True,
    at_random: bool = False,
    env_kwargs: dict[str, Any] | None = None,
    action_mask: bool = False,
) -> Collection:
    """Record a dataset, to an `.npz` or `.safetensors` file or under a Minari id.

    `controller` is a `Policy`, a function from an observation to an action, or None for random
    actions. A function's `reset()`, if it has one, is called before each episode, and raising
    `StopIteration` ends the recording. A policy's `env` may be left out, as in `evaluate`, and
    `at_random` then uses nothing else of it. If recording fails or is interrupted, the steps so far
    are saved. With `action_mask`, or a policy that learned with masks, only legal actions are
    taken, and the masks are recorded.
    """
    total, seed = at_least(1, "n_timesteps", n_timesteps), at_least(0, "seed", seed)
    destination, random = Destination(path), np.random.default_rng(derive_seed(seed, "collect"))
    signals, recorded = Signals(), 0
    with signals.watching(), ExitStack() as stack, reporting_divergence():
        stack.enter_context(own_globals(seed))
        envs, act = _prepare(stack, controller, env, env_kwargs, None if deterministic else random)
        if action_mask:
            envs.use_masks()
        if act is None or at_random:
            act = envs.action_layout.random_policy(random)
        view = Preprocessor(envs.observation_layout, 1, None)
        view = controller.preprocessor if isinstance(controller, Policy) else view
        collector = Collector(envs, view, seed)
        act = with_noise(
            act, envs.action_layout, _noise(noise, envs.action_layout.is_continuous), random
        )
        recorder = Recorder(envs.action_layout)
        episodes: list[Episode] = []
        display = stack.enter_context(closing(ConsoleLogger(1, 0, total)))
        try:
            collector.prepare()
            warn_of_unused_masks(envs)
            while recorded < total and signals.number is None:
                step, finished = collector.step(act)
                with signals.shielded():
                    recorder.add(step)
                    recorded = collector.timesteps
                episodes += finished
                if collector.timesteps % 1000 < envs.size:
                    display.show(collector.timesteps, {})
        except StopIteration:
            total = recorded
        finally:
            if recorded:
                with signals.shielded():
                    data = recorder.take(envs.size)
                    destination.write(data, envs.observation_layout, envs.action_layout)
                    signals.saved_in = destination.path
                if recorded < total or signals.number is not None:
                    warn(f"the {data.size:,} steps so far are in {destination.path}.")
    mean = summarize(episodes).mean_return if episodes else None
    return Collection(destination.path, recorded, len(episodes), mean)


def _prepare(
    stack: ExitStack,
    controller: Any,
    env: Any,
    keywords: dict[str, Any] | None,
    sampling: np.random.Generator | None,
) -> tuple[EnvGroup, PolicyFn | None]:
    if isinstance(controller, Policy):
        env, recipe = policy_task(controller, env, keywords, None)
        envs = stack.enter_context(closing(build_envs(env, 1, recipe)))
        layouts = controller.preprocessor.layout, controller.action_layout
        require_matching_spaces(*layouts, envs, from_data=controller.settings.has_own_spaces)
        return envs, functools.partial(controller.act, random=sampling)

    if env is None or not (controller is None or callable(controller)):
        raise InputError("collect needs a policy; or an environment, with a function or None.")
    recipe = Recipe(keywords=keywords)
    if recognize(env, recipe) == "atari":
        recipe = recipe._replace(atari=Atari())
    if controller is None:
        return stack.enter_context(closing(build_envs(env, 1, recipe))), None
    return under_control(stack, controller, env, recipe)


def _noise(value: Any, is_continuous: bool) -> float:
    try:
        if (noise := number(value)) < 0 or (noise > 1 and not is_continuous):
            raise ValueError(
                f"{value} is not a standard deviation from 0 or, for discrete actions, "
                "a probability from 0 to 1"
            )
    except ValueError as error:
        raise InputError(f"noise: {error}.") from None
    return noise
