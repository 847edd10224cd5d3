"""Critic Regularized Regression: Wang et al., arXiv 2006.15134.

The actor imitates logged actions, each as much as the critics prefer it to the actor's own.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from rollick.kernels.crr import BC, BINARY, LARGEST_ACTION, LARGEST_WEIGHT, Imitation


def weights(advantages: Tensor, imitation: Imitation) -> Tensor:
    if imitation.strategy == BC:
        return torch.ones_like(advantages)
    if imitation.strategy == BINARY:
        return (advantages > 0).float()
    return (advantages / imitation.temperature).exp().clamp(max=LARGEST_WEIGHT)


def continuous_loss(
    means: Tensor,
    log_std: Tensor,
    logged: Tensor,
    own: Tensor,
    value: Callable[[Tensor], Tensor],
    imitation: Imitation,
) -> Tensor:
    """For squashed normal actions [batch, components].

    `own` [samples, batch, components] are the policy's, and `value` maps actions to [batch, 1].
    """
    advantages = means.new_zeros(len(means))
    if imitation.strategy != BC:
        with torch.no_grad():
            others = torch.cat([value(actions) for actions in own], dim=1)
            advantages = value(logged)[:, 0] - (
                others.amax(1) if imitation.takes_max else others.mean(1)
            )
    logged = logged.clamp(-LARGEST_ACTION, LARGEST_ACTION)
    scores = (logged.atanh() - means) / log_std.exp()
    log_slope = (1 - logged.square()).log() + 0.5 * math.log(2 * math.pi)
    surprise = (0.5 * scores.square() + log_std + log_slope).sum(1)
    return (weights(advantages, imitation) * surprise).mean()


def discrete_loss(logs: Tensor, values: Tensor, logged: Tensor, imitation: Imitation) -> Tensor:
    """From log-probabilities and values [batch, choices], and choices [batch, 1].

    Nothing is sampled: the mean, or the best of so many draws, is taken in expectation.
    """
    with torch.no_grad():
        ranked, order = values.sort(dim=1, stable=True)
        chances = logs.exp().gather(1, order)
        if imitation.takes_max:
            up_to = chances.cumsum(1)
            chances = up_to**imitation.samples - (up_to - chances) ** imitation.samples
        advantages = values.gather(1, logged) - (chances * ranked).sum(1, keepdim=True)
    return -(weights(advantages, imitation) * logs.gather(1, logged)).mean()
