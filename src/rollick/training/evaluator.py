"""A run's own evaluations: when they are due, which was best, and whether the task is solved."""

from collections.abc import Callable
from typing import Any

from rollick import clock
from rollick.arrays import Arrays, State
from rollick.envs.vector.group import EnvGroup
from rollick.errors import InputError
from rollick.notices import notify
from rollick.randomness import derive_seed
from rollick.training.callbacks import Training
from rollick.training.episodes import InfoReader
from rollick.training.evaluation import Evaluation, hit_step_limit, rank, run_episodes, summary
from rollick.training.history import next_multiple


class Evaluator:
    def __init__(self, training: Training, envs: EnvGroup | None, info: InfoReader) -> None:
        self._info = info
        self._training, self._settings = training, training.policy.settings
        self._envs = envs if self._settings.eval_freq > 0 else None
        if self._envs is None and self._settings.stop_at_return is not None:
            remedy = "Pass eval_env" if self._settings.eval_freq > 0 else "Set eval_freq above 0"
            raise InputError(
                f"stop_at_return needs evaluations, and this run has none. {remedy}, or set "
                "stop_at_return to None."
            )
        self.best: dict[str, Any] | None = None
        """The summary of the evaluation that the best checkpoint had."""
        self.evaluated_at = 0
        self.mean_return: float | None = None
        """Of the evaluation at that step. Unlike the rest of that, it is in the checkpoint."""
        self.seconds = 0.0
        """Those that the latest one took, in this start."""
        self._latest: Evaluation | None = None
        self._not_before = 0

    @property
    def is_on(self) -> bool:
        return self._envs is not None

    @property
    def current(self) -> Evaluation | None:
        """The latest evaluation, unless the run has moved on since."""
        return self._latest if self.evaluated_at == self._training.timesteps else None

    @property
    def is_solved(self) -> bool:
        """Whether the policy as it is now has reached `stop_at_return`."""
        target = self._settings.stop_at_return
        if target is None or self.mean_return is None:
            return False
        return self.mean_return >= target and self.evaluated_at == self._training.timesteps

    def next_step(self) -> float:
        every = self._settings.eval_freq if self.is_on else 0
        return next_multiple(max(self.evaluated_at, self._not_before - 1), every)

    def run(
        self,
        check: Callable[[], None],
        at_end: Callable[[Arrays], None],
        has_time: Callable[[], bool],
    ) -> tuple[Evaluation, bool]:
        """Also returns whether it is the best so far. The arguments are those of `run_episodes`."""
        assert self._envs is not None
        policy, timesteps, settings = (
            self._training.policy,
            self._training.timesteps,
            self._settings,
        )
        seed, start = derive_seed(settings.seed, "evaluation", timesteps), clock.now()
        self._latest = evaluation = run_episodes(
            policy,
            self._envs,
            settings.eval_episodes,
            seed,
            check=check,
            at_end=at_end,
            info=self._info,
            has_time=has_time,
        )
        self.seconds = clock.now() - start
        self.evaluated_at, self.mean_return = timesteps, evaluation.mean_return
        if hit_step_limit(evaluation, self._envs):
            self._not_before = timesteps + sum(evaluation.lengths)
        if is_best := self.best is None or rank(summary(evaluation)) > rank(self.best):
            self.best = summary(evaluation)
        notify("Evaluation at %s steps: %s%s", f"{timesteps:,}", evaluation, " (best)" * is_best)
        if self.is_solved:
            notify("That reaches stop_at_return, %g, so the run ends.", settings.stop_at_return)
        return evaluation, is_best

    def state(self) -> State:
        return {
            "evaluated_at": self.evaluated_at,
            "evaluated_return": self.mean_return,
            "no_evaluation_before": self._not_before,
        }

    def load_state(self, state: State) -> None:
        self.evaluated_at, score = state["evaluated_at"], state.get("evaluated_return")
        self.mean_return = None if score is None else float(score)
        self._not_before = state.get("no_evaluation_before", 0)
