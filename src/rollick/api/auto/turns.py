"""What a candidate does with its time, in whichever process it gets that."""

import collections
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rollick import clock
from rollick.api import session
from rollick.api.assembly import plain_copies
from rollick.api.auto.record import Entry
from rollick.api.auto.survey import Returns
from rollick.api.resuming import resume_with_callbacks
from rollick.errors import InputError, Interrupted, RollickError, describe
from rollick.inference import runtime
from rollick.inference.policy import Policy, reporting_divergence
from rollick.notices import collecting_warnings
from rollick.randomness import derive_seed
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder
from rollick.runs.settings import stored_settings
from rollick.runs.storage import locked
from rollick.settings.base import Settings
from rollick.settings.budget import ENDLESS
from rollick.settings.references import import_module
from rollick.settings.stored import named_modules, unsaved_settings
from rollick.settings.traits import Trait
from rollick.training.callbacks import Callback, Training
from rollick.training.episodes import Episode
from rollick.training.evaluation import Evaluation, run_episodes
from rollick.training.loop import NOT_RESTORED, RESUMABLE_BEST
from rollick.training.signals import Abort

_SECONDS_BETWEEN_REPORTS = 0.25
_EVALUATIONS, _TRAINING_FOR_EVALUATING = 20, 12
"""The last round has at most 20 evaluations, and trains 12 times as long as it evaluates."""
_MOST_EPISODES = 300


class Progress(NamedTuple):
    timesteps: int
    mean_return: float | None
    is_evaluation: bool = False
    is_saved: bool = False
    """Its last checkpoint is new, and the turn goes on."""


Report = Callable[[Progress], None]


@dataclass
class Outcome:
    entry: Entry
    ending: Literal["paused", "finished", "solved", "stopped", "interrupted", "failed"]
    signal_number: int | None = None
    is_bad_input: bool = False


def run_of(folder: Path) -> RunFolder | None:
    """The one in a candidate's folder, once it has begun."""
    return next((RunFolder(each.parent) for each in folder.glob("*/[!.]*/checkpoints")), None)


def take_turn(
    entry: Entry, settings: Settings, seconds: float, later: float, report: Report
) -> Outcome:
    """Train in `log_folder` for so long, on schedules that would end so much `later`."""
    entry = entry.model_copy(deep=True)
    referee = _Referee(entry, seconds, not later, report)
    try:
        with collecting_warnings() as warnings:
            run = _train(settings, seconds + later, referee)
    except Abort:
        raise
    except KeyboardInterrupt as error:
        number = error.signal_number if isinstance(error, Interrupted) else None
        return Outcome(entry, "interrupted", number)
    except (Exception, SystemExit) as error:
        entry.error = str(error) if isinstance(error, RollickError) else describe(error)
        return Outcome(entry, "failed", is_bad_input=isinstance(error, InputError))
    finally:
        referee.sum_up()
    entry.warnings = [*dict.fromkeys([*entry.warnings, *filter(None, map(_for_user, warnings))])]
    if RunFolder(run.path).read_status()["status"] == "stopped":
        return Outcome(entry, "paused" if referee.has_paused else "stopped")
    entry.is_spent, target = bool(later), settings.stop_at_return
    is_solved = target is not None and entry.latest and entry.latest.mean_return >= target
    return Outcome(entry, "solved" if is_solved else "finished")


def evaluate_checkpoint(
    settings: Settings, file: Path, seconds: float, report: Report
) -> Evaluation | None:
    """Evaluate a checkpoint for about so long, on episodes that no candidate has seen."""
    times, env = [clock.now()], settings.env if settings.eval_env is None else settings.eval_env
    keywords = settings.evaluation_keywords(env)
    seed, next_report = derive_seed(settings.seed, "play-off"), 0.0

    def has_time() -> bool:
        times.append(clock.now())
        return 2 * times[-1] - times[-2] - times[0] <= seconds

    def check() -> None:
        """A report is also the race's chance to stop it."""
        nonlocal next_report
        if clock.now() >= next_report:
            next_report = clock.now() + _SECONDS_BETWEEN_REPORTS
            report(Progress(0, None))

    try:
        (state,) = checkpoint.read(file, "policy")
        own = stored_settings(state, file).model_copy(update=_of_this_start(settings))
        policy = Policy.from_state(state, own)
        with (
            collecting_warnings(),
            closing(plain_copies(settings, env, settings.n_eval_envs, keywords)) as envs,
            runtime.threads(policy.backend, 1),
            reporting_divergence(),
        ):
            policy.fit_to(envs)
            return run_episodes(policy, envs, _MOST_EPISODES, seed, check=check, has_time=has_time)
    except RollickError:
        return None


def _for_user(warning: str) -> str | None:
    """The user has neither resumed the candidate, nor set its time."""
    if warning.startswith(NOT_RESTORED):
        return (
            "the environment does not repeat an episode from its seed and its actions, so "
            "settings.yaml will not train the very same weights again."
        )
    return None if warning.startswith("time_budget=") else warning


def _train(settings: Settings, seconds: float, referee: Callback) -> session.Run:
    for module in named_modules(settings, settings.names()):
        import_module(module)  # The user has consented to these, in the first process.
    if (run := run_of(Path(settings.log_folder))) is None:
        timed = settings.model_copy(update={"time_budget": seconds})
        return session.train(timed, callbacks=[referee])
    with locked(run.path):  # The worker of a race that was killed may still be saving.
        spent = checkpoint.read_values(run.checkpoint("last"), "training")["seconds"]
    changes = _of_this_start(settings) | {"time_budget": spent + seconds}
    return resume_with_callbacks(run, changes, [referee])


def _of_this_start(settings: Settings) -> dict[str, Any]:
    names = [*settings.names_with(Trait.CHANGEABLE), *unsaved_settings(settings)]
    return {name: getattr(settings, name) for name in names}


@dataclass
class _Referee(Callback):
    """Keeps a candidate's entry up to date, asks for its evaluations, and ends its turn."""

    entry: Entry
    seconds: float
    is_last: bool
    report: Report
    allows_spans = True
    has_paused = False

    def __post_init__(self) -> None:
        self._thirds = [collections.deque[float](maxlen=_MOST_EPISODES) for _ in range(3)]
        self._start = self._asked_at = clock.now()
        self._next_report = 0.0
        self._training_seconds = max(self.seconds - self.entry.evaluation_seconds, self.seconds / 2)

    def on_start(self, training: Training) -> None:
        training.keeps_resumable_best = True
        self._goes_by_clock = training.policy.settings.eval_freq == ENDLESS
        self._plan_evaluation()
        if not training.timesteps:
            self.report(Progress(0, None, is_saved=True))

    def on_episode(self, training: Training, episode: Episode) -> None:
        third = min(int(3 * (clock.now() - self._start) / self._training_seconds), 2)
        self._thirds[third].append(episode.total_reward)

    def on_step(self, training: Training) -> None:
        self._asked_at = now = clock.now()
        if now >= self._next_report:
            self._next_report = now + _SECONDS_BETWEEN_REPORTS
            recent = Returns.of([*self._latest_returns()][-20:])
            self.report(Progress(training.timesteps, recent.mean if recent else None))
        is_over = now - self._start >= self._training_seconds
        if is_over and not (self.is_last or training.is_stopping):
            self.has_paused = training.wants_evaluation = True
            training.stop()
        elif self.is_last and self._goes_by_clock and now >= self._next_evaluation:
            training.wants_evaluation = True

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        self.entry.latest, self.entry.evaluation_seconds = evaluation, clock.now() - self._asked_at
        self.report(Progress(training.timesteps, evaluation.mean_return, is_evaluation=True))
        self._plan_evaluation()

    def on_checkpoint(self, training: Training, path: Path) -> None:
        self.entry.timesteps = training.timesteps
        if path.stem == RESUMABLE_BEST:
            self.entry.best = self.entry.latest
        elif path.stem == "last" and not (training.is_stopping or training.is_spent):
            self.report(Progress(training.timesteps, None, is_saved=True))

    def sum_up(self) -> None:
        _, middle, last = (Returns.of(each) for each in self._thirds)
        self.entry.training = Returns.of(self._latest_returns()) or self.entry.training
        self.entry.rise = last.mean - middle.mean if last and middle else 0
        self.entry.seconds += clock.now() - self._start

    def _latest_returns(self) -> collections.deque[float]:
        return next((each for each in reversed(self._thirds) if each), self._thirds[0])

    def _plan_evaluation(self) -> None:
        pause = _TRAINING_FOR_EVALUATING * self.entry.evaluation_seconds
        self._next_evaluation = clock.now() + max(self.seconds / _EVALUATIONS, pause)
