"""Sequences from a replay, for a network with memory: Kapturowski et al., ICLR 2019."""

from typing import NamedTuple

import numpy as np

from rollick.arrays import Array, episode_columns, round_up
from rollick.data.replay import Replay


class Windows(NamedTuple):
    """Each is a burn-in, a chunk of steps to learn from, and the successors that targets need.

    They run on across episodes' ends. Stopping there would train an episode's early steps less
    often than its late ones.
    """

    slots: Array
    """[time x width], time first."""
    first: Array
    """[time, width]"""
    ages: Array
    """How far into its episode each window begins, [width]."""
    rows: Array
    """The places in `slots` of the steps to learn from."""

    @classmethod
    def around(
        cls,
        starts: Array,
        replay: Replay,
        burn_in: int,
        chunk: int,
        successors: int,
        *,
        trims: bool = True,
    ) -> "Windows":
        """Windows whose chunks begin at the slots `starts`."""
        older, newer = replay.neighbours(starts)
        if trims:
            # No window needs more than its episode so far. Each length is a recording of its own.
            burn_in = min(burn_in, round_up(int(replay.ages[starts].max()), 4))
        offsets = np.arange(-burn_in, chunk + successors)[:, None]
        slots = replay.shift(starts, offsets.clip(-older, newer))
        is_stored = (offsets >= -older) & (offsets <= newer)
        ages = replay.ages[slots]
        first = is_stored & ((ages == 0) | (offsets == -older))
        is_learned = replay.is_step[slots] & is_stored & (offsets >= 0) & (offsets < chunk)
        return cls(slots.ravel(), first, ages[0], np.flatnonzero(is_learned))

    @property
    def width(self) -> int:
        return len(self.ages)

    def summarize(self, errors: Array) -> Array:
        """One error for each window, from those at `rows`: mostly the largest, partly the mean."""
        sizes, owners, largest = np.abs(errors), self.rows % self.width, np.zeros(self.width)
        np.maximum.at(largest, owners, sizes)
        return 0.9 * largest + 0.1 * np.bincount(owners, sizes) / np.bincount(owners)

    def episodes(self) -> Array:
        """For each of `slots`, a number that stands for its episode within its window."""
        return episode_columns(self.first).ravel()
