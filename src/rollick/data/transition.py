"""The unit of experience."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rollick.arrays import Array, Arrays, take_each


class Transition(NamedTuple):
    """One step of every environment, so every array has [envs] rows. Nobody changes them later.

    A span of several steps has their rows one after another.
    """

    observations: Arrays
    """As the environments gave them."""
    inputs: Arrays
    """As the policy saw them: stacked, one-hot and normalised."""
    first: Array
    """The inputs begin an episode."""
    actions: Array
    """As the policy chose them, before any clipping."""
    rewards: Array
    """As the environments gave them, or on Atari their sign; float64."""
    scaled_rewards: Array
    """After reward normalising, if that is on."""
    next_observations: Arrays
    """The true successors: at an episode's end, its final observation."""
    next_inputs: Arrays
    terminated: Array
    """No value follows: the task is over or, on Atari, a life is lost. It wins over truncation."""
    ended: Array
    """The episode is over, for whatever reason."""
    valid: Array
    """False where the step only reset its environment. Such a row is not experience, and it
    truncates an episode that was still open.
    """
    infos: Sequence[Any]

    def part(self, rows: slice) -> "Transition":
        return Transition._make(take_each(self, rows))
