"""Turning a collector's steps into a dataset."""

from typing import Any

import numpy as np

from rollick.arrays import join
from rollick.data.dataset import Dataset
from rollick.data.transition import Transition
from rollick.envs.spaces.actions import ActionLayout

_STEPS_IN_A_BLOCK = 4096


class Recorder:
    """Keeps steps in blocks of arrays, since a list of small ones takes many times the room."""

    def __init__(self, actions: ActionLayout) -> None:
        self._actions = actions
        self._steps: list[tuple[Any, ...]] = []
        self._blocks: list[tuple[Any, ...]] = []

    def add(self, step: Transition) -> None:
        ending = step.next_observations, step.terminated, step.ended, step.valid
        self._steps.append((step.observations, step.actions, step.rewards, *ending))
        if len(self._steps) > _STEPS_IN_A_BLOCK:
            self._blocks.append(_joined(self._steps[:-1]))
            del self._steps[:-1]

    def truncate(self) -> None:
        """End every open episode at the latest step."""
        *rest, ended, valid = self._steps[-1]
        self._steps[-1] = (*rest, ended | valid, valid)

    def take(self, envs: int) -> Dataset:
        """One environment's steps after another's, with the actions that they really got."""
        self.truncate()
        *columns, valid = _joined(self._blocks + self._steps)
        self._blocks, self._steps = [], []
        data = Dataset._make(columns)
        rows = np.arange(data.size).reshape(-1, envs).T.ravel()
        taken = self._actions.from_parts(self._actions.parts(data.actions))
        data = data._replace(actions=taken, rewards=data.rewards.astype(np.float32))
        return data.part(rows[valid[rows]])


def _joined(parts: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    columns = zip(*parts, strict=True)
    return tuple(
        join(each) if isinstance(each[0], dict) else np.concatenate(each) for each in columns
    )
