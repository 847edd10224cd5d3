"""What an on-policy loss sees of a rollout, and cutting one into minibatches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rollick.arrays import MASK, Array, unprefixed
from rollick.nets.network import Inputs, Sequences
from rollick.recording.padding import masked_mean
from rollick.recording.recorder import Tensors


class RolloutBatch(NamedTuple):
    """A minibatch. Streams are the environment's rewards and, with curiosity, the bonus."""

    observations: Inputs
    """For a network to read."""
    actions: Tensor
    """[rows, components]"""
    advantages: Tensor
    """[rows]: the streams' weighted sum, normalised if the settings say so."""
    returns: Tensor
    """[rows, streams]: the critic's targets."""
    old_values: Tensor
    """[rows, streams]"""
    old_log_probs: Tensor
    """[rows], under the policy that acted."""
    mask: Tensor | None
    """[rows]: 0 for the copies that pad a minibatch to a size that is recorded."""
    action_masks: Tensor | None = None
    """[rows, choices]: 1 where a choice was legal. The predictions already follow them."""

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `values` [rows, ...], without the padding."""
        return masked_mean(values, self.mask)


class Prediction(NamedTuple):
    """What the network now makes of a minibatch."""

    log_probs: Tensor
    """[rows], of the actions that were taken."""
    entropy: Tensor
    """[rows]"""
    values: Tensor
    """[rows, streams]"""


def to_batch(tensors: Tensors, memories: int, *, normalizes: bool) -> RolloutBatch:
    observations: Inputs = unprefixed("inputs", tensors)
    if memories:
        carries = [unprefixed(f"carry{index}", tensors) for index in range(memories)]
        observations = Sequences(observations, tensors["first"], carries, tensors.get("rows"))  # type: ignore[arg-type]
    advantages, mask = tensors["advantages"], tensors.get("mask")
    return RolloutBatch(
        observations,
        tensors["actions"],
        _normalized(advantages, mask) if normalizes else advantages,
        tensors["returns"],
        tensors["old_values"],
        tensors["old_log_probs"],
        mask,
        tensors.get(MASK),
    )


def _normalized(advantages: Tensor, mask: Tensor | None) -> Tensor:
    """To mean 0 and standard deviation 1, unless there is only one."""
    if mask is None:
        is_alone = len(advantages) == 1
        return (
            advantages if is_alone else (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        )
    count, centred = mask.sum(), advantages - masked_mean(advantages, mask)
    std = ((centred.square() * mask).sum() / (count - 1)).sqrt()
    return (centred / (std + 1e-8)).where(count > 1, advantages)


def minibatches(orders: Array, size: int, most: int) -> Iterator[Array]:
    """Cut `orders` [epochs, units] into runs of at most so many equal minibatches, [steps, units].

    A lone last unit joins the minibatch before it: alone, it could not be normalised.
    """
    count = orders.shape[1]
    if count % size == 0 or count <= size + 1:
        runs = [orders.reshape(-1, count if count % size else size)]
    else:
        edge = (count - 2) // size * size
        runs = [x for order in orders for x in (order[:edge].reshape(-1, size), order[None, edge:])]
    for run in runs:
        yield from np.split(run, range(most, len(run), most)) if len(run) > most else [run]
