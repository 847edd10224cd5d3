"""What a run records of itself: which rows it logs and when, and what its progress shows."""

import collections
import math
import secrets
from collections.abc import Callable
from typing import Any

from rollick import clock
from rollick.arrays import State
from rollick.errors import RollickError
from rollick.loggers.console import ConsoleLogger
from rollick.loggers.csv import TABLES, CSVLogger
from rollick.training.callbacks import Training
from rollick.training.collector import Episode
from rollick.training.evaluation import means

_RECENT_EPISODES = 100
_LONG_EPISODE = 1000
"""Where rows of metrics follow episodes, so many steps with no ending earn one too."""


class History:
    def __init__(self, training: Training) -> None:
        self._training, self._settings = training, training.policy.settings
        self.recent: collections.deque[Episode] = collections.deque(maxlen=_RECENT_EPISODES)
        self.rows = dict.fromkeys(TABLES, 0)
        self.tensorboard_name: str | None = None
        self.run_id = secrets.token_hex(8)
        """What Weights & Biases knows the run by. Empty for a stored run that has none."""
        self.has_lost_rows = False
        self._logged_at = self._quiet_since = 0
        self._earlier_seconds, self._started = 0.0, clock.now()

    @property
    def seconds(self) -> float:
        """Time spent in the loop, but for compilation, over all of the run's starts."""
        return self._earlier_seconds + clock.now() - self._started

    def begin(self, logs: CSVLogger, display: ConsoleLogger) -> None:
        self._logs, self.display, self._started = logs, display, clock.now()

    def add(self, table: str, row: dict[str, Any]) -> None:
        self._write(self._logs.add, table, row)

    def flush(self) -> None:
        self._write(self._logs.flush)

    def add_episode(self, episode: Episode) -> None:
        self._quiet_since = self._training.timesteps
        self.recent.append(episode)
        row = {
            "timesteps": self._training.timesteps,
            "env": episode.env_index,
            "return": episode.total_reward,
            "length": episode.length,
            "success": None if episode.success is None else int(episode.success),
        }
        self.add("episodes", row)

    def are_metrics_due(self) -> bool:
        training, settings, interval = self._training, self._settings, self._settings.log_interval
        if training.updates == 1 or self._count() >= next_multiple(self._logged_at, interval):
            return interval > 0
        quiet = (training.timesteps - self._quiet_since) / settings.n_envs
        is_long = quiet > _LONG_EPISODE * max(1, interval // 4)
        return is_long and settings.logs_by_episode and interval > 0

    def add_metrics(self, metrics: dict[str, float]) -> None:
        training, seconds = self._training, self.seconds
        self._logged_at, self._quiet_since = self._count(), training.timesteps
        row = {
            "timesteps": training.timesteps,
            "updates": training.updates,
            "episodes": training.episodes,
            "seconds": round(seconds, 3),
            "steps_per_second": round(training.timesteps / max(seconds, 1e-9)),
            **means(self.recent),
            **metrics,
        }
        self.add("metrics", row)
        self.display.show_metrics(row)

    def begin_steps(self) -> None:
        training, episodes = self._training, self._settings.n_episodes
        if episodes:
            self.display.begin(training.episodes, episodes, "episodes")
        else:
            self.display.begin(training.timesteps, training.n_timesteps)

    def show(self, *, final: bool = False) -> None:
        training = self._training
        done = training.episodes if self._settings.n_episodes else training.timesteps
        self.display.show(done, means(self.recent), training.notes, final=final)

    def state(self) -> State:
        return {
            "seconds": self.seconds,
            "logged_at": self._logged_at,
            "quiet_since": self._quiet_since,
            "board_name": self.tensorboard_name,
            "run_id": self.run_id,
            "recent": list(self.recent),
            "rows": self.rows,
        }

    def load_state(self, state: State) -> None:
        self._earlier_seconds, self.rows = state["seconds"], self.rows | state["rows"]
        self._logged_at, self.tensorboard_name = state["logged_at"], state["board_name"]
        self._quiet_since = state.get("quiet_since", self._training.timesteps)
        self.run_id = state.get("run_id", "")
        self.recent.extend(
            Episode(int(index), float(total), int(length), success)
            for index, total, length, success in state["recent"]
        )

    def _count(self) -> int:
        """Of what `log_interval` counts."""
        training = self._training
        return training.episodes if self._settings.logs_by_episode else training.updates

    def _write(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            write(*arguments)
        except RollickError:
            self.has_lost_rows = True
            raise


def next_multiple(done_at: int, every: int) -> float:
    return (done_at // every + 1) * every if every > 0 else math.inf
