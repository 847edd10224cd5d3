"""What a run records of itself: which rows it logs and when, and what its progress shows."""

import collections
import math
import secrets
import sys
from collections.abc import Callable, Mapping
from typing import Any

from rollick import clock
from rollick.arrays import State
from rollick.errors import RollickError
from rollick.loggers.columns import Columns
from rollick.loggers.console import RECENT_EPISODES, ConsoleLogger
from rollick.loggers.csv import TABLES, CSVLogger
from rollick.notices import warn
from rollick.settings.fields import scalar
from rollick.training.callbacks import Training
from rollick.training.episodes import Episode, info_means
from rollick.training.evaluation import Evaluation, means, summary

_LONG_EPISODE = 1000
"""Where rows of metrics follow episodes, so many steps with no ending earn one too."""


class History:
    def __init__(self, training: Training, began_at: float) -> None:
        self._training, self._settings = training, training.policy.settings
        self.recent: collections.deque[Episode] = collections.deque(maxlen=RECENT_EPISODES)
        self.rows = dict.fromkeys(TABLES, 0)
        self.tensorboard_name: str | None = None
        self.run_id = secrets.token_hex(8)
        """What Weights & Biases knows the run by. Empty for a stored run that has none."""
        self.has_lost_rows = False
        self._columns = Columns()
        self._logged_at = self._quiet_since = 0
        self._earlier_seconds, self._started = 0.0, began_at
        self._steps_began = 0, 0.0

    @property
    def seconds(self) -> float:
        """Time spent in the loop, but for compilation, over all of the run's starts.

        Against a time budget, building the run counts too.
        """
        return self._earlier_seconds + clock.now() - self._started

    def since_steps_began(self) -> tuple[int, float]:
        """The steps and the seconds, in this start."""
        return self._training.timesteps - self._steps_began[0], self.seconds - self._steps_began[1]

    def begin(self, logs: CSVLogger, display: ConsoleLogger) -> None:
        self._logs, self.display = logs, display
        if (budget := self._settings.time_budget) is None:
            self._started = clock.now()
        else:
            display.count_time(lambda: self.seconds, budget)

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
        if episode.info or self._training.recorded["episodes"]:
            self._add("episodes", row, episode.info)
        else:
            self._write(self._logs.add, "episodes", row)

    def add_evaluation(self, evaluation: Evaluation) -> None:
        row = {"timesteps": self._training.timesteps, **summary(evaluation)}
        self._add("evaluations", row, evaluation.info)

    def add_round(self, row: dict[str, Any], evaluation: Evaluation | None) -> None:
        """Of pretraining."""
        self._add("pretraining", row, evaluation.info if evaluation else {})

    def are_metrics_due(self) -> bool:
        training, settings, interval = self._training, self._settings, self._settings.log_interval
        if training.updates == 1 or self._count() >= next_multiple(self._logged_at, interval):
            return interval > 0
        return self._steps_until_long() < 0 and settings.logs_by_episode and interval > 0

    def quiet_ahead(self) -> tuple[int, int]:
        """No row of metrics is due within so many steps, until so many episodes have ended."""
        settings, interval = self._settings, self._settings.log_interval
        if interval < 1:
            return sys.maxsize, sys.maxsize
        if not (settings.logs_by_episode and self._training.updates):
            return 0, 0
        episodes = next_multiple(self._logged_at, interval) - self._count()
        return int(self._steps_until_long()), int(episodes)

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
        info = info_means(self.recent, self._settings.info_keywords)
        self.display.show_metrics(self._add("metrics", row, info))

    def add_leftovers(self) -> None:
        """Log what was recorded after the last row of metrics.

        The checkpoint does not count this row. A resumed run drops it, and has the values for its
        next one, like a run that never stopped.
        """
        if not (names := ", ".join(self._training.recorded["metrics"])):
            return
        if self._settings.log_interval > 0:
            self.add_metrics({})
            self.flush()
        else:
            warn("log_interval is below 1, so no metrics hold what was recorded: %s.", names)

    def begin_steps(self) -> None:
        training, episodes = self._training, self._settings.n_episodes
        self._steps_began = training.timesteps, self.seconds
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
            "columns": self._columns.state(),
            # As pairs, since some keys have a meaning in a checkpoint.
            "recent_info": [[*each.info.items()] for each in self.recent],
            "recorded": {name: [*each.items()] for name, each in self._training.recorded.items()},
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
        for episode, pairs in zip(self.recent, state.get("recent_info", ()), strict=False):
            episode.info = _numbers(pairs)
        for table, pairs in state.get("recorded", {}).items():
            self._training.recorded[table] |= _numbers(pairs)
        self._columns.load_state(state.get("columns", []))

    def _add(
        self, table: str, own: dict[str, Any], info: Mapping[str, float | None]
    ) -> dict[str, Any]:
        recorded = self._training.recorded.get(table, {})
        row = self._columns.row(table, own, info=info, recorded=recorded)
        self._write(self._logs.add, table, row)
        recorded.clear()
        return row

    def _steps_until_long(self) -> float:
        quiet = (self._training.timesteps - self._quiet_since) / self._settings.n_envs
        return _LONG_EPISODE * max(1, self._settings.log_interval // 4) - quiet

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


def _numbers(pairs: list[list[Any]]) -> dict[str, Any]:
    return {str(name): scalar(value) for name, value in pairs}


def next_multiple(done_at: int, every: int) -> float:
    return (done_at // every + 1) * every if every > 0 else math.inf
