"""The unit of experience."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rollick.arrays import Array, Arrays


class Transition(NamedTuple):
    """One step of every environment, so every array has [envs] rows. Nobody changes them later."""

    observations: Arrays
    """As the environments gave them."""
    inputs: Arrays
    """As the policy saw them: stacked, one-hot and normalised."""
    actions: Array
    """As the policy chose them, before any clipping."""
    rewards: Array
    """As the environments gave them, float64."""
    scaled_rewards: Array
    """After reward normalising, if that is on."""
    next_observations: Arrays
    """The true successors: at an episode's end, its final observation."""
    next_inputs: Arrays
    terminated: Array
    """The task is over, so no value follows. It wins over truncation."""
    ended: Array
    """Terminated or truncated."""
    valid: Array
    """False where the step only reset its environment. Such a row is not experience."""
    infos: Sequence[Any]
