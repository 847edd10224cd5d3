"""Gymnasium has no snapshots, so environments are restored by replaying their actions."""

import numpy as np

from rollick.arrays import Array

MAX_STEPS = 200_000
MAX_NUMBERS = 4_000_000
"""Past either limit the log gives up, so that an endless episode cannot fill the memory."""


def right_aligned(actions: list[Array], components: int) -> Array:
    """Each environment's actions as [steps, envs, components], all ending at the last step."""
    history = np.zeros((max(map(len, actions)), len(actions), components), np.float32)
    for index, taken in enumerate(actions):
        history[len(history) - len(taken) :, index] = taken
    return history


class ActionLog:
    """Each environment's actions since the last point from which it can be started again."""

    def __init__(self, size: int, components: int) -> None:
        self._limit = max(1, min(MAX_STEPS, MAX_NUMBERS // (size * components)))
        self._shape = (-1, size, components)
        self._batches: list[Array] = []
        self._starts = [0] * size
        """Where each environment's actions begin in `_batches`; negative once some are dropped."""
        self._forgotten = 0

    def steps(self) -> int:
        """A count that rises by one with each step."""
        return self._forgotten + len(self._batches)

    def record(self, actions: Array) -> None:
        """Keep a step's actions [size, components], which the caller must not change afterwards."""
        self._batches.append(actions)
        if len(self._batches) > self._limit:
            self._forget(len(self._batches))

    def restart(self, indices: list[int]) -> None:
        for index in indices:
            self._starts[index] = len(self._batches)
        if len(self._batches) > min(1000, self._limit // 2):
            self._forget(min(start for start in self._starts if start >= 0))

    def actions(self) -> list[Array] | None:
        """[steps, components] for each environment, or None if one of them went past the limits."""
        if min(self._starts) < 0:
            return None
        history = np.array(self._batches, np.float32).reshape(self._shape)
        return [history[start:, index] for index, start in enumerate(self._starts)]

    def load(self, actions: list[Array]) -> None:
        self._batches = list(right_aligned(actions, self._shape[-1]))
        self._starts = [len(self._batches) - len(taken) for taken in actions]

    def _forget(self, steps: int) -> None:
        del self._batches[:steps]
        self._forgotten += steps
        self._starts = [start - steps for start in self._starts]
