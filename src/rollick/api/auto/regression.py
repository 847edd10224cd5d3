"""What ridge regressions on a few random steps can tell of a task."""

from typing import NamedTuple

import numpy as np

from rollick.arrays import VECTOR, Array
from rollick.data.transition import Transition
from rollick.envs.spaces.actions import ActionLayout

_FEWEST_ROWS, _MOST_COLUMNS = 80, 64
_ROWS_FOR_A_FEATURE, _MOST_FEATURES = 12, 128
_BLOCK = 10
"""Neighbouring steps are alike, so they are fitted or held out together."""
_UNEXPLAINED, _GAIN, _SHARE_OF_COLUMNS = 0.1, 4, 0.3


class Trace(NamedTuple):
    """One environment's steps in order, as float64 [steps, ...]."""

    observations: Array
    """Only numbers, and no categories."""
    changes: Array
    actions: Array
    """Continuous components from -1 to 1, and then one-hot choices."""
    rewards: Array
    first: Array
    is_continuous: bool

    @classmethod
    def of(cls, steps: list[Transition], actions: ActionLayout, categories: Array) -> "Trace":
        steps = [step for step in steps if step.valid[0]]
        before = np.array([step.observations[VECTOR][0] for step in steps], float)
        after = np.array([step.next_observations[VECTOR][0] for step in steps], float)
        columns = np.flatnonzero((categories == 0) & (np.ptp(after - before, axis=0) > 0))
        columns = columns[:: 1 + len(columns) // _MOST_COLUMNS]
        taken = actions.to_unit(np.array([step.actions[0] for step in steps]))
        choices = zip(taken[:, actions.continuous :].T, actions.sizes, strict=True)
        parts = [x[:, None] == np.arange(min(size, _MOST_COLUMNS)) for x, size in choices]
        return cls(
            before[:, columns],
            (after - before)[:, columns],
            np.hstack([taken[:, : actions.continuous], *parts], dtype=float),
            np.array([step.rewards[0] for step in steps]),
            np.array([step.first[0] for step in steps]),
            actions.is_continuous,
        )

    def hides_state(self) -> bool:
        """Whether the step before tells far more of the next change than the observation does.

        That finds hidden speeds. A cue that has to be remembered leaves no such trace.
        """
        rows = np.flatnonzero(~self.first[1:]) + 1
        if len(rows) < _FEWEST_ROWS or not self.changes.size:
            return False
        present = np.hstack([self.observations[rows], self.actions[rows]])
        features = _with_random_features(present)
        past = self.changes[rows - 1], self.actions[rows - 1]
        alone = _unexplained(features, self.changes[rows])
        with_past = _unexplained(np.hstack([features, *past]), self.changes[rows])
        is_hidden = (alone > _UNEXPLAINED) & (_GAIN * with_past < np.minimum(alone, 1))
        return bool(is_hidden.mean() >= _SHARE_OF_COLUMNS)

    def reward_size(self, gamma: float) -> float:
        """Of a large reward, once it is divided by the standard deviation of discounted sums."""
        sums = self.rewards.copy()
        for step in np.flatnonzero(~self.first[1:]) + 1:
            sums[step] += gamma * sums[step - 1]
        return float(np.quantile(abs(self.rewards), 0.9) / sums.std()) if np.ptp(sums) else 0.0

    def only_costs_effort(self) -> bool:
        """Whether every reward so far was just the price of its action, so that none is a guide."""
        if not self.is_continuous or len(self.rewards) < _FEWEST_ROWS or not np.ptp(self.rewards):
            return False
        efforts = np.hstack([self.actions**2, abs(self.actions)])
        return bool(_unexplained(efforts, self.rewards[:, None])[0] < 1e-3)


def _standardized(values: Array) -> Array:
    stds = values.std(0)
    return (values - values.mean(0)) / np.where(stds > 0, stds, 1)


def _with_random_features(inputs: Array) -> Array:
    """Rahimi and Recht, "Random features for large-scale kernel machines", NIPS 2007."""
    inputs, random = _standardized(inputs), np.random.default_rng(0)
    count = min(len(inputs) // _ROWS_FOR_A_FEATURE, _MOST_FEATURES)
    weights = random.normal(size=(inputs.shape[1], count)) / inputs.shape[1] ** 0.5
    return np.hstack([inputs, np.cos(inputs @ weights + random.uniform(0, 2 * np.pi, count))])


def _unexplained(features: Array, targets: Array) -> Array:
    """The share of each target's variance that is left on held-out rows, [targets]."""
    features = np.hstack([_standardized(features), np.ones((len(features), 1))])
    targets, is_held = _standardized(targets), np.arange(len(targets)) // _BLOCK % 4 == 3
    fitted = features[~is_held]
    gram = fitted.T @ fitted + 1e-4 * len(fitted) * np.eye(features.shape[1])
    weights = np.linalg.solve(gram, fitted.T @ targets[~is_held])
    return np.square(features[is_held] @ weights - targets[is_held]).mean(0)
