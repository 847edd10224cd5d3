"""Noticing that evaluation's copies of an environment share a simulator with training's.

PyBullet's default client is such a simulator. Nothing declares that, and probing for it would take
steps that nobody asked for, so the only sign is what training sees right after an evaluation.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from rollick.arrays import MASK, PREVIOUS, Arrays
from rollick.data.transition import Transition
from rollick.notices import warn
from rollick.training.episodes import Episode

_SIGNS_NEEDED = 2
"""From the first evaluations in a row. One sign is often chance."""
_SHORTEST_EPISODE = 15
"""Shorter ones often end by chance."""
_JUMP = 5
"""Times the size of an ordinary step."""


class Interference:
    def __init__(self, recent: Collection[Episode], *, is_possible: bool) -> None:
        """The caller keeps the `recent` training episodes up to date."""
        self._recent = recent
        self.is_watching = False
        """It wants to `observe` the next steps."""
        self._signs = 0 if is_possible else None
        self._steps: list[Transition] = []

    def after_evaluation(self, final: Arrays) -> None:
        """`final` holds evaluation's last observations."""
        self.is_watching, self._steps = self._signs is not None, []
        self._final = final

    def observe(self, step: Transition) -> None:
        self._steps.append(step)
        first = self._steps[0]
        if first.first[0] or not first.valid[0]:
            self.is_watching = False  # A new episode shows nothing.
        elif first.terminated[0]:
            steps = sum(episode.length for episode in self._recent)
            self._record_sign(steps >= _SHORTEST_EPISODE * len(self._recent))
        elif first.ended[0]:
            self.is_watching = False
        elif len(self._steps) == 2:
            jump = _distance(first.observations, first.next_observations)
            usual = _distance(step.observations, step.next_observations)
            remaining = _distance(self._final, first.next_observations)
            self._record_sign(usual > 0 and jump > _JUMP * max(usual, remaining))

    def _record_sign(self, is_sign: bool) -> None:
        self.is_watching = False
        self._signs = (self._signs or 0) + 1 if is_sign else None
        if self._signs == _SIGNS_NEEDED:
            self._signs = None
            warn(
                "after each evaluation, the training episode has ended or jumped to where "
                "evaluation stopped, so the environment's copies seem to share one simulator. "
                "Give each a process with vec_env=subproc and n_workers=each, "
                "or set eval_env=train and n_envs=1."
            )


def _distance(first: Arrays, second: Arrays) -> Any:
    """Between the first environment's rows."""
    keys = sorted(first.keys() - {MASK, PREVIOUS})
    return sum(np.abs(first[key][0].astype(float) - second[key][0]).sum() for key in keys)
