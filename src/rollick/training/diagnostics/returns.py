"""Whether a run's returns have risen, and whether they are good already."""

import collections
import csv
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import gymnasium
import numpy as np

from rollick.training.callbacks import Training
from rollick.training.episodes import Episode
from rollick.training.evaluation import means

FEWEST_EPISODES = 10
_FIRST_EPISODES = 20
_MOST_LOGGED_ROWS = 100_000
_STANDARD_ERRORS = 3


def has_risen(earlier: Sequence[float], later: Sequence[float]) -> bool:
    """Whether the mean rose by more than chance would explain."""
    error = math.sqrt(sum(np.var(each) / len(each) for each in (earlier, later)))
    return bool(np.mean(later) - np.mean(earlier) > _STANDARD_ERRORS * error)


def returns_of(episodes: Sequence[Episode]) -> list[float]:
    return [episode.total_reward for episode in episodes]


class ReferenceReturns:
    """What is known of a task's returns: the run's first ones, and any that counts as solved."""

    def __init__(self, training: Training, env_name: str) -> None:
        settings = training.policy.settings
        self._first: list[float] = []
        # The first episodes to end are the short ones, so each environment gives an equal share.
        self._share, self._counts = _FIRST_EPISODES / settings.n_envs, collections.Counter[int]()
        for index, total_reward in _logged_returns(training):
            self.add(index, total_reward)
        self._is_warm = bool(settings.trained_agent or settings.pretrain)
        is_plain = isinstance(settings.env, str) and not (
            settings.env_wrapper or settings.env_kwargs
        )
        spec = gymnasium.registry.get(env_name) if is_plain else None
        self._threshold = spec.reward_threshold if spec else None

    def add(self, env_index: int, total_reward: float) -> None:
        if self._counts[env_index] < self._share:
            self._counts[env_index] += 1
            self._first.append(total_reward)

    def has_learned(self, episodes: Sequence[Episode]) -> bool:
        """Anything at all, in this run or in the one that it started from."""
        return self._is_warm or has_risen(self._first, returns_of(episodes))

    def are_good(self, episodes: Sequence[Episode]) -> bool:
        """At least half way to solving the task or, where that is unknown, better than at first."""
        if (success_rate := means(episodes)["success_rate"]) is not None:
            return bool(success_rate >= 0.5)
        if self._threshold is None or self._is_warm:
            return self.has_learned(episodes)
        half_way = min(self._threshold, (float(np.mean(self._first)) + self._threshold) / 2)
        return bool(np.mean(returns_of(episodes)) >= half_way)


def _logged_returns(training: Training) -> Iterator[tuple[int, float]]:
    """A resumed run's first ones. Without its log, it is compared with where it resumed."""
    path = training.path / "episodes.csv"
    with suppress(OSError, ValueError, LookupError, TypeError, csv.Error), path.open() as file:
        rows = itertools.islice(csv.DictReader(file), min(training.episodes, _MOST_LOGGED_ROWS))
        yield from ((int(row["env"]), float(row["return"])) for row in rows)
