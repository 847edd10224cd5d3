"""Adam, AdamW and RMSprop on a flat parameter vector.

The steps equal `torch.optim`'s. That package is not used because the kernels must share the
moments, and because importing it loads torch's compiler, which takes seconds.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rollick.arrays import Array, State
from rollick.kernels.optimizer import OptimizerConfig
from rollick.nets.mlp import MLP
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.settings.base import Settings


def step_rule(settings: Settings, progress: float, max_grad_norm: float | None) -> OptimizerConfig:
    options, name = settings.optimizer_kwargs, settings.optimizer_class
    momentum, square_decay = (0.0, options.alpha) if name == "rmsprop" else options.betas
    default_decay = 0.01 if name == "adamw" else 0.0
    return OptimizerConfig(
        learning_rate=settings.learning_rate.at(progress),
        max_grad_norm=max_grad_norm or math.inf,
        momentum=momentum,
        square_decay=square_decay,
        epsilon=options.eps or settings.default_epsilon,
        weight_decay=default_decay if options.weight_decay is None else options.weight_decay,
        corrects_bias=name != "rmsprop",
        decouples_decay=name == "adamw",
    )


class Optimizer:
    """Kingma and Ba, arXiv 1412.6980; Loshchilov and Hutter, arXiv 1711.05101."""

    def __init__(self, parameters: FlatParameters) -> None:
        self.parameters = parameters
        self.gradients = torch.zeros_like(parameters.values)
        self.moments = self.gradients.new_zeros(2, len(self.gradients))
        self.count = np.zeros(1, np.int64)
        self._means, self._squares = self.moments
        self._leaves = list(parameters.named.values())
        self._scratch = torch.empty_like(self.gradients)
        self._attach_gradients()
        self._own_rates: list[tuple[slice, Callable[[], float]]] = []
        self._own_decays: list[tuple[slice, float]] = []

    def set_rate(self, module: nn.Module, rate: Callable[[], float]) -> None:
        """Give a module's parameters a learning rate other than the rule's."""
        self._own_rates += [
            (self._span(each), rate) for each in module.parameters() if each.requires_grad
        ]

    def set_decays(self, heads: Iterable[MLP], decays: Sequence[float]) -> None:
        """Give the heads' first layers a weight decay each, other than the rule's."""
        for head in heads:
            for layer, decay in zip(head.linears, decays, strict=False):
                self._own_decays += [(self._span(each), decay) for each in layer.parameters()]

    def _span(self, parameter: Tensor) -> slice:
        start = self.parameters.start(parameter)
        return slice(start, start + parameter.numel())

    def share_gradients(self, members: int) -> Array:
        """For the kernels: room for a gradient from each thread. `gradients` becomes the first."""
        shared = self.gradients.new_zeros(members, len(self.gradients))
        self.gradients = shared[0]
        self._attach_gradients()
        return shared.numpy()

    def _attach_gradients(self) -> None:
        for name, view in self.parameters.views(self.gradients).items():
            self.parameters.named[name].grad = view

    def minimize(self, loss: Tensor, rule: OptimizerConfig) -> float:
        """Step, unless the gradient is not finite. Returns the gradient's norm."""
        norm = self.differentiate(loss)
        if math.isfinite(norm):
            self.step(rule, norm)
        return norm

    def differentiate(self, loss: Tensor) -> float:
        """Fill `gradients`, and return their length."""
        self.gradients.zero_()
        # Named inputs spare the critics' weights when an actor's loss passes through them.
        loss.backward(inputs=self._leaves)
        return torch.linalg.vector_norm(self.gradients).item()

    def step(self, rule: OptimizerConfig, gradient_norm: float) -> None:
        values, gradients = self.parameters.values, self.gradients
        if (clip := rule.max_grad_norm / (gradient_norm + 1e-6)) < 1:
            gradients.mul_(clip)
        rate = self._each(rule.learning_rate, [(span, now()) for span, now in self._own_rates])
        if rule.weight_decay or self._own_decays:
            decay = self._each(rule.weight_decay, self._own_decays)
            if rule.decouples_decay:
                values.mul_(1 - rate * decay)
            else:
                gradients.add_(values * decay)

        self.count += 1
        count = int(self.count[0]) if rule.corrects_bias else math.inf
        mean_correction = 1 - rule.momentum**count
        root_correction = math.sqrt(1 - rule.square_decay**count)
        self._means.lerp_(gradients, 1 - rule.momentum)
        self._squares.mul_(rule.square_decay).addcmul_(
            gradients, gradients, value=1 - rule.square_decay
        )
        scale = torch.sqrt(self._squares, out=self._scratch).add_(rule.epsilon * root_correction)
        if isinstance(rate, Tensor):
            scale, rate = scale.div_(rate), 1.0
        # Capped, so that a rate beyond float32 diverges like any other that is too high.
        values.addcdiv_(
            self._means, scale, value=-min(rate * root_correction / mean_correction, 3e38)
        )

    def _each(self, usual: float, others: list[tuple[slice, float]]) -> Tensor | float:
        """A value for each parameter or, if they are all the same, just that."""
        if not others:
            return usual
        values = torch.full_like(self.gradients, min(usual, 3e38))
        for span, value in others:
            values[span] = min(value, 3e38)
        return values

    def state(self) -> State:
        return {
            "count": int(self.count[0]),
            "means": to_arrays(self.parameters.views(self._means)),
            "squares": to_arrays(self.parameters.views(self._squares)),
        }

    def load_state(self, state: State) -> None:
        self.count[0] = state["count"]
        load_arrays(self.parameters.views(self._means), state["means"])
        load_arrays(self.parameters.views(self._squares), state["squares"])
