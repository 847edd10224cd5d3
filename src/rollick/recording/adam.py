"""Clipping a gradient and stepping on it: in torch, and as one instruction for each parameter.

Kingma and Ba, arXiv 1412.6980; Loshchilov and Hutter, arXiv 1711.05101. With g the clipped gradient
plus any L2 penalty, and t the count of steps:

    m = beta1 m + (1 - beta1) g,    v = beta2 v + (1 - beta2) g^2
    value -= rate * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + eps)
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rollick.arrays import LARGEST_RATE
from rollick.recording.recorder import fused, is_recording
from rollick.recording.views import View


class OptimizerConfig(NamedTuple):
    """One formula for Adam, AdamW and RMSprop, which is Adam with no momentum or correction."""

    max_grad_norm: float = math.inf
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0
    corrects_bias: bool = True
    decouples_decay: bool = False


class Group(NamedTuple):
    """A run of the flat parameters with one learning rate, a tensor on the host, and one decay."""

    start: int
    stop: int
    rate: Any
    weight_decay: float


def adam(
    flat: Sequence[Tensor],
    count: Tensor,
    gradients: Sequence[Tensor],
    groups: Sequence[Group],
    config: OptimizerConfig,
    skip: Tensor | None,
) -> Tensor:
    """Step unless `skip` is true, and return the gradient's norm before clipping.

    `flat` is the values, m and v. The `gradients` are flat, and lie side by side as the values do.
    `count` is on the host, and stops growing at 2^24, where the corrections are long over. On a
    CPU, nothing changes if the norm is not finite.
    """
    if is_recording():
        return fused(_lowered, flat, count, gradients, groups, config, skip)[0]
    gradient = torch.cat(list(gradients))
    norm = torch.linalg.vector_norm(gradient)
    if skip or (norm.is_cpu and not math.isfinite(norm)):
        return norm
    if config.max_grad_norm < math.inf:
        gradient.mul_((config.max_grad_norm / (norm + 1e-6)).clamp_(max=1))
    count.add_(1)
    steps = count.item() if config.corrects_bias else math.inf  # beta**inf is 0: no correction.
    mean_correction, root = 1 - config.beta1**steps, math.sqrt(1 - config.beta2**steps)
    for start, stop, rate, decay in groups:
        values, means, squares, own = (each[start:stop] for each in (*flat, gradient))
        if decay and config.decouples_decay:
            values.mul_(1 - rate.item() * decay)
        elif decay:
            own.add_(values, alpha=decay)
        means.lerp_(own, 1 - config.beta1)
        squares.mul_(config.beta2).addcmul_(own, own, value=1 - config.beta2)
        scale = torch.sqrt(squares, out=own).add_(config.eps * root)
        values.addcdiv_(
            means, scale, value=-min(rate.item() * root / mean_correction, LARGEST_RATE)
        )
    return norm


def _lowered(
    flat: list[View], count: View, gradients: list[View], groups: Any, options: Any, skip: Any
) -> list[View]:
    code, config = count.buffer.code, OptimizerConfig(*options)
    squares = code.empty((len(gradients), 1, 1))
    for number, gradient in enumerate(gradients):
        code.multiply(gradient.unsqueeze(0), gradient.unsqueeze(1), into=squares.select(0, number))
    norm = squares.reduce("sum", None, False).apply("sqrt")
    skip = (norm < math.inf).apply("where", skip or 0, 1)
    clip: Any = 1
    if config.max_grad_norm < math.inf:
        clip = (config.max_grad_norm / (norm + 1e-6)).apply("minimum", 1)
    code.assign(count, count + (1 - skip))

    def correction(beta: float) -> Any:
        is_needed = beta and config.corrects_bias
        return -(count * math.log(beta)).apply("expm1") if is_needed else code.floats(1)

    root = correction(config.beta2).apply("sqrt")
    factor, eps, start = root / correction(config.beta1), root * config.eps, 0
    remaining = list(gradients)
    for _, stop, rate, decay in groups:
        shrink = 1 - rate * decay if decay and config.decouples_decay else 1
        penalty, betas = decay * (not config.decouples_decay), (1 - config.beta1, 1 - config.beta2)
        scalars = clip, penalty, shrink, *betas, rate * factor, eps, skip
        while start < stop:
            gradient = remaining.pop(0)
            own = [each.narrow(0, start, gradient.size) for each in flat]
            code.apply_into("adam", own, [*own, gradient, *scalars])
            start += gradient.size
    return [norm]
