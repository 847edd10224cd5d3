"""Proportional prioritised replay: Schaul et al., arXiv 1511.05952."""

import numpy as np

from rollick.arrays import Array, State
from rollick.kernels import replay as kernels

_FLOOR = 1e-6
"""Added to every error, so that no step's sampling probability is zero."""


class Priorities:
    MOST_BYTES_FOR_A_SLOT = 32

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._tree = np.zeros(2 << (capacity - 1).bit_length())
        self._leaves = self._tree[len(self._tree) // 2 :]
        self._highest = 1.0

    def add(self, slots: int | Array) -> None:
        """A new step gets the highest priority so far, so that it is soon seen once."""
        kernels.set_priorities(self._tree, np.ravel(slots), np.full(np.size(slots), self._highest))

    def remove(self, slots: int | Array) -> None:
        kernels.set_priorities(self._tree, np.ravel(slots), np.zeros(np.size(slots)))

    def draw(self, uniforms: Array, beta: float) -> tuple[Array, Array]:
        """Slots, and the weights that correct for their probabilities. The largest weight is 1."""
        slots = kernels.draw_by_priority(self._tree, uniforms)
        priorities = self._leaves[slots]
        return slots, ((priorities.min() / priorities) ** beta).astype(np.float32)

    def update(self, slots: Array, errors: Array, alpha: float) -> None:
        priorities = (np.abs(errors).astype(np.float64) + _FLOOR) ** alpha
        self._highest = max(self._highest, float(priorities.max()))
        kernels.set_priorities(self._tree, slots, priorities)

    def state(self, filled: int) -> State:
        return {"leaves": self._leaves[:filled], "highest": self._highest}

    def load_state(self, state: State) -> None:
        leaves, self._highest = state["leaves"][: self._capacity], state["highest"]
        kernels.set_priorities(self._tree, np.arange(len(leaves)), leaves)
