"""Ending a run on time, with its schedules finished, in a way that can be repeated.

Nothing that is learned depends on the clock. The clock only moves the step at which progress is to
reach 1, and each such move is kept as a leg of the run's `pace`.
"""

import collections
import math
import statistics
from typing import NamedTuple

from rollick.arrays import State
from rollick.loggers.resources import Stopwatch
from rollick.settings.budget import Pace
from rollick.training.callbacks import Training
from rollick.training.evaluation import means
from rollick.training.evaluator import Evaluator
from rollick.training.history import History
from rollick.training.saving import Saver

_LOOKS = 100
"""How many times the speed is measured over the whole budget."""
_SPEEDS = 9
"""Their median leaves out pauses, as for recording or an evaluation."""
_TOLERANCE = 0.1
"""Of the steps that are left. A smaller error is not worth a leg."""
_LATEST = 0.02
"""Of the budget: how long a run waits for the end of its plan."""
_MOST_FOR_WARMING_UP, _MOST_FOR_THE_END = 0.1, 1 / 3


class _Mark(NamedTuple):
    timesteps: int
    updates: int
    seconds: float


class TimeBudget:
    def __init__(
        self,
        training: Training,
        history: History,
        evaluator: Evaluator,
        saver: Saver,
        updating: Stopwatch,
    ) -> None:
        self._training, self._history, self._evaluator = training, history, evaluator
        self._saver, self._updating = saver, updating
        self._settings = settings = training.policy.settings
        assert settings.time_budget is not None
        self.seconds = settings.time_budget
        self._speeds = collections.deque[float](maxlen=_SPEEDS)
        self._mark: _Mark | None = None
        self._updates = 0
        self._next_look = self._deadline = 0.0
        self.next_step = math.inf
        """A look is due there at the latest, in case the speed was underrated."""
        training.legs = [(0, 0.0, settings.n_timesteps)] if settings.n_timesteps else []

    @property
    def left(self) -> float:
        return self.seconds - self._history.seconds

    def for_pretraining(self) -> float:
        """The seconds that it may still take: up to half of the budget, if steps online follow."""
        return self.left - self.seconds / 2 * bool(self._settings.n_timesteps)

    def has_time_to_warm_up(self) -> bool:
        return self._history.seconds < _MOST_FOR_WARMING_UP * self.seconds

    def look(self) -> None:
        """After each step, and any update: move the run's end, if it is no longer on time."""
        training, now = self._training, self._history.seconds
        has_updated, self._updates = training.updates > self._updates, training.updates
        is_due = now >= self._next_look or training.timesteps >= self.next_step
        # Only from one update to another do the steps cost what they will on average.
        if not ((has_updated and is_due) or now >= self._deadline) or training.is_spent:
            return
        left = self.seconds - now - min(self._ending(), _MOST_FOR_THE_END * self.seconds)
        self._deadline = now + min(left + _LATEST * self.seconds, self.seconds / _LOOKS)
        if left + _LATEST * self.seconds <= 0:
            self._end_after(0)
        elif has_updated:
            earlier, self._mark = self._mark, _Mark(training.timesteps, training.updates, now)
            if earlier is not None:
                self._plan(earlier, self._mark, left)

    def load_state(self, state: State) -> None:
        """A run that is given more time goes back in its schedules, as with more steps."""
        training, step, limit = self._training, self._training.timesteps, self._settings.n_timesteps
        pace = Pace.model_validate(state.get("pace", {}))  # The release's runs have none.
        training.warm_up_steps = pace.warm_up_steps
        if not step:
            return
        training.legs, self._updates = pace.legs or [(0, 0.0, step)], training.updates
        training.n_timesteps = training.legs[-1][2]
        if state.get("time_budget") != self.seconds or training.n_timesteps > limit:
            progress = min(training.progress_at(step), self._history.seconds / self.seconds)
            self._add_leg(progress, max(limit, step))

    def _ending(self) -> float:
        """The seconds that the last evaluation and checkpoint are likely to take."""
        evaluating = self._evaluator.seconds
        if self._evaluator.is_on and not evaluating and self._settings.vec_env != "compiled":
            # There has been none, so its steps are taken to cost what those of training do.
            steps, seconds = self._history.since_steps_began()
            each = max(seconds - self._updating.total, 0) / max(steps, 1)
            length = means(self._history.recent)["mean_length"] or 0
            evaluating = self._settings.eval_episodes * length * each
        return evaluating + self._saver.save_seconds

    def _plan(self, earlier: _Mark, mark: _Mark, left: float) -> None:
        steps, envs = mark.timesteps - earlier.timesteps, self._settings.n_envs
        self._speeds.append(steps / max(mark.seconds - earlier.seconds, 1e-9))
        speed = statistics.median_high(self._speeds)
        # Steps after the last update would teach nothing.
        cycle = envs * max(round(steps / (mark.updates - earlier.updates) / envs), 1)
        wanted = cycle * round(speed * max(left, 0) / cycle)
        between_looks = speed * self.seconds / _LOOKS
        error = abs(self._training.n_timesteps - mark.timesteps - wanted)
        if error > max(_TOLERANCE * wanted, between_looks):
            self._end_after(wanted)
        self._next_look = mark.seconds + self.seconds / _LOOKS
        self.next_step = mark.timesteps + cycle * math.ceil(2 * between_looks / cycle)

    def _end_after(self, steps: int) -> None:
        """One step more is always taken, in which progress gets to 1."""
        training, settings = self._training, self._settings
        end = min(training.timesteps + max(steps, settings.n_envs), settings.n_timesteps)
        if end != training.n_timesteps:
            self._add_leg(training.progress_at(training.timesteps), end)

    def _add_leg(self, progress: float, end: int) -> None:
        training = self._training
        leg = training.timesteps, min(math.ceil(1e6 * progress), 999_999) / 1e6, end
        training.legs = [*(each for each in training.legs if each[0] < leg[0]), leg]
        training.n_timesteps = end
