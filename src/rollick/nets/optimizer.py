"""Adam, AdamW and RMSprop on a flat parameter vector.

The steps equal `torch.optim`'s. That package is not used because its steps cannot be recorded, and
because importing it loads torch's compiler, which takes seconds.
"""

import itertools
import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from rollick.arrays import State
from rollick.nets.mlp import MLP
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.recording.adam import Group, OptimizerConfig, adam
from rollick.settings.base import Settings


def optimizer_config(settings: Settings, max_grad_norm: float | None) -> OptimizerConfig:
    options, name = settings.optimizer_kwargs, settings.optimizer_class
    beta1, beta2 = (0.0, options.alpha) if name == "rmsprop" else options.betas
    default_decay = 0.01 if name == "adamw" else 0.0
    return OptimizerConfig(
        max_grad_norm=max_grad_norm or math.inf,
        beta1=beta1,
        beta2=beta2,
        eps=settings.optimizer_epsilon(),
        weight_decay=default_decay if options.weight_decay is None else options.weight_decay,
        corrects_bias=name != "rmsprop",
        decouples_decay=name == "adamw",
    )


class Optimizer:
    """A learning rate is a tensor on the host, which a schedule changes in place."""

    def __init__(self, parameters: FlatParameters, config: OptimizerConfig, rate: Tensor) -> None:
        self.parameters, self.config = parameters, config
        self.moments = parameters.values.new_zeros(2, len(parameters.values))
        self.count = torch.zeros((), device="cpu")
        self._leaves = list(parameters.named.values())
        self._rates = dict.fromkeys(self._leaves, rate)
        self._decays = dict.fromkeys(self._leaves, config.weight_decay)

    def set_rate(self, module: nn.Module, rate: Tensor) -> None:
        """Give a module's parameters a learning rate of their own."""
        self._rates |= dict.fromkeys(module.parameters(), rate)

    def set_decays(self, heads: Iterable[MLP], decays: Sequence[float]) -> None:
        """Give the heads' first layers a weight decay each."""
        for head in heads:
            for layer, decay in zip(head.linears, decays, strict=False):
                self._decays |= dict.fromkeys(layer.parameters(), decay)

    def minimize(self, loss: Tensor, skip: Tensor | None = None) -> Tensor:
        """Take a step unless `skip` is true. Returns the gradient's norm before clipping."""
        gradients = torch.autograd.grad(loss, self._leaves, materialize_grads=True)
        flat = self.parameters.values, *self.moments
        with torch.no_grad():
            parts = list(map(_in_memory_order, gradients, self._leaves))
            return adam(flat, self.count, parts, self._groups(), self.config, skip)

    def _groups(self) -> list[Group]:
        groups, start = [], 0
        alike = itertools.groupby(self._leaves, lambda x: (id(self._rates[x]), self._decays[x]))
        for (_, decay), (first, *rest) in alike:
            stop = start + sum(each.numel() for each in (first, *rest))
            groups.append(Group(start, stop, self._rates[first], decay))
            start = stop
        return groups

    def state(self) -> State:
        if not self.count:
            return {"count": 0}  # The moments are zeros, and twice the size of the weights.
        means, squares = (to_arrays(self.parameters.views(each)) for each in self.moments)
        return {"count": int(self.count), "means": means, "squares": squares}

    def load_state(self, state: State) -> None:
        self.count.fill_(state["count"])
        if not state["count"]:
            self.moments.zero_()
            return
        for moment, name in zip(self.moments, ("means", "squares"), strict=True):
            load_arrays(self.parameters.views(moment), state[name])


def _in_memory_order(gradient: Tensor, parameter: Tensor) -> Tensor:
    """Flat, as the parameter lies in memory, which may be channels-last."""
    if not parameter.is_contiguous():
        gradient = gradient.permute(sorted(range(parameter.ndim), key=parameter.stride)[::-1])
    return gradient.reshape(-1)
