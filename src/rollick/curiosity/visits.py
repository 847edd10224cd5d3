"""Counting an observation's visits within an episode."""

import zlib

import numpy as np

from rollick.arrays import VECTOR, Array, Arrays, State, restore
from rollick.data.normalizers import new_moments
from rollick.envs.spaces.observations import ObservationLayout
from rollick.errors import InputError
from rollick.kernels import statistics
from rollick.settings.base import Settings

MOST_REMEMBERED = 100_000
"""Different observations in one episode. Counting then starts again."""


class Visits:
    """Floats count as alike within a cell of a grid. Images and whole numbers must be equal."""

    def __init__(self, settings: Settings, layout: ObservationLayout) -> None:
        assert settings.curiosity is not None
        self._cell_size, indices = settings.curiosity.cell_size, settings.curiosity.indices
        entries = range(len(layout.categories))
        if indices and max(indices) not in entries:
            raise InputError(
                f"curiosity.indices: there is no entry {max(indices)}. They count from 0, and the "
                f"observation has {len(entries)} outside any images."
            )
        self._images = [] if indices else [*layout.image_shapes]
        self._ignored = sorted({*entries} - {*(indices or entries)} | {*settings.masked_indices})
        is_float = np.zeros(len(entries), bool)
        for leaf in layout.leaves:
            is_float[leaf.columns] = np.dtype(leaf.space.dtype).kind == "f"
        self._floats = np.flatnonzero(is_float)
        self._epsilon = settings.normalize.epsilon
        self._moments = new_moments(len(self._floats), self._epsilon)
        self._counts: list[dict[int, int]] = [{} for _ in range(settings.n_envs)]

    def observe(self, observations: Arrays) -> None:
        """Include them in the standard deviations."""
        if len(self._floats):
            statistics.update_moments(self._moments, observations[VECTOR].take(self._floats, 1))

    def count(self, observations: Arrays, envs: Array, is_start: Array) -> Array:
        """Visit each in turn, and return its visits in its environment's episode, [rows]."""
        visits = []
        for key, env, starts in zip(
            self._keys(observations), envs.tolist(), is_start.tolist(), strict=True
        ):
            counts = self._counts[env]
            if starts or len(counts) >= MOST_REMEMBERED:
                counts.clear()
            counts[key] = count = counts.get(key, 0) + 1
            visits.append(count)
        return np.array(visits)

    def state(self) -> State:
        tables = [np.array([*each.items()], np.int64).reshape(-1, 2) for each in self._counts]
        return {
            "moments": self._moments,
            "counts": np.concatenate(tables),
            "sizes": [*map(len, tables)],
        }

    def load_state(self, state: State) -> None:
        restore(self._moments, state["moments"])
        tables = np.split(state["counts"], np.cumsum(state["sizes"])[:-1])
        self._counts = [dict(each.tolist()) for each in tables]

    def _keys(self, observations: Arrays) -> list[int]:
        vectors = observations[VECTOR].copy()
        if len(self._floats):
            widths = self._cell_size * np.sqrt(self._moments[statistics.VARIANCE] + self._epsilon)
            # As powers of two they seldom change, and each change makes every cell seem new.
            widths = np.exp2(np.log2(widths).round())
            vectors[:, self._floats] = (vectors[:, self._floats] / widths).round() + 0  # Not -0.
        vectors[:, self._ignored] = 0
        keys = [*map(zlib.crc32, vectors)]
        for name in self._images:
            keys = [*map(zlib.crc32, np.ascontiguousarray(observations[name]), keys)]
        return keys
