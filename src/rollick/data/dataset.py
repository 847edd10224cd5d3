"""Logged transitions."""

from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays, take_each


class Dataset(NamedTuple):
    """Rows in time order. Unless a row has `ended`, its next observation is the next row's own."""

    observations: Arrays
    actions: Array
    """float32 [rows, components], as `ActionLayout` takes them."""
    rewards: Array
    next_observations: Arrays
    terminated: Array
    ended: Array
    """The episode, or the recording, stops here. The last row always has it."""

    @property
    def size(self) -> int:
        return len(self.rewards)

    def part(self, rows: Any) -> "Dataset":
        """Those rows, which must not leave a gap within an episode."""
        result = Dataset._make(take_each(self, rows))
        return result._replace(ended=result.ended | (np.arange(result.size) == result.size - 1))

    def starts(self) -> Array:
        """Marks the first row of each episode."""
        return np.roll(self.ended, 1)
