"""One run as a job: what a worker does with it, and says about it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollick.algorithms import ALGORITHMS, algorithm_name
from rollick.api import session
from rollick.api.resuming import resume_with_callbacks
from rollick.errors import Interrupted, RollickError, describe
from rollick.notices import verbosity
from rollick.runs.folder import RunFolder
from rollick.settings.base import Settings
from rollick.settings.plain import from_plain
from rollick.settings.references import import_module
from rollick.settings.resolve import validate
from rollick.settings.stored import named_modules
from rollick.settings.traits import Trait
from rollick.studies.portable import objects_in
from rollick.training.callbacks import Callback, Training
from rollick.training.episodes import Episode
from rollick.training.evaluation import Evaluation, summary

SendMessage = Callable[[str, Any], bool]
"""Sends a kind of message and its content to the coordinator, which replies whether to continue."""

JobResult = tuple[str, str | None, float | None]
"""A job's status, its error and its seconds."""

_SECONDS_BETWEEN_REPORTS = 0.5


@dataclass
class Job:
    label: str
    values: dict[str, Any]
    """`Settings.written()`."""
    run: Path | None = None
    """Its folder, once it has one. A job that has one resumes."""
    is_kept: bool = True
    """Its folder must come back from another machine."""
    status: str = "waiting"
    """Then running; and at last finished, stopped (on request), interrupted or failed."""
    error: str | None = None
    n_evaluations: int = 0
    """With a time budget, it is evaluated after each such share of that."""
    progress: float = 0.0
    seconds: float | None = None
    """The run's own, which leave out its worker's start and any compilation."""
    latest_return: float | None = None
    evaluations: dict[int, dict[str, Any]] = field(default_factory=dict)
    """Summaries, by step."""
    objects: dict[str, Any] = field(default_factory=dict)
    """The settings that hold the user's functions and classes, which `values` only names."""

    @classmethod
    def of(cls, label: str, settings: Settings, **fields: Any) -> "Job":
        return cls(label, settings.written(), objects=objects_in(settings), **fields)

    def settings(self) -> Settings:
        # A job comes from the user's own command, which is the consent to import its algorithm.
        algo = algorithm_name(self.objects.get("algo", self.values["algo"]))
        values = from_plain(self.values) | self.objects | {"algo": algo}
        return validate(ALGORITHMS[algo].settings_class(), values)


class Reporter(Callback):
    allows_spans = True

    def __init__(self, send_message: SendMessage) -> None:
        self._send_message = send_message
        self._next_report = 0.0
        self._return: float | None = None
        self.has_asked_to_stop = False

    def on_start(self, training: Training) -> None:
        self._report(training, "started", training.path)

    def on_episode(self, training: Training, episode: Episode) -> None:
        self._return = episode.total_reward

    def on_step(self, training: Training) -> None:
        if time.monotonic() >= self._next_report:
            self._report(training, "progress", (training.progress, self._return))
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        self._report(training, "progress", (training.progress, self._return))
        self._report(training, "evaluation", (training.timesteps, summary(evaluation)))

    def _report(self, training: Training, kind: str, content: Any) -> None:
        if not self._send_message(kind, content):
            self.has_asked_to_stop = True
            training.stop()


class _EvaluateEvenly(Callback):
    allows_spans = True

    def __init__(self, count: int) -> None:
        self._count = count

    def on_start(self, training: Training) -> None:
        self._done = int(self._count * training.progress)

    def on_step(self, training: Training) -> None:
        if self._done < (due := int(self._count * training.progress)):
            self._done, training.wants_evaluation = due, True


def execute(job: Job, callbacks: list[Callback], places: dict[str, str] | None = None) -> JobResult:
    """Start or resume the job's run. It never raises."""
    try:
        settings = job.settings()
        if settings.time_budget and job.n_evaluations:
            callbacks = [*callbacks, _EvaluateEvenly(job.n_evaluations)]
        # These come from the user's own command, which is the consent to import them.
        for module in named_modules(settings, settings.names()):
            import_module(module)
        with verbosity(0):
            if job.run is None:
                run = session.train(settings, places, callbacks=callbacks)
            else:
                names = {*settings.names_with(Trait.INCIDENTAL)} - {"log_folder", "uuid"}
                changes = {name: getattr(settings, name) for name in names} | {"verbose": 0}
                changes |= job.objects
                run = resume_with_callbacks(RunFolder(job.run), changes, callbacks)
        folder = RunFolder(run.path)
        is_ours = any(isinstance(each, Reporter) and each.has_asked_to_stop for each in callbacks)
        if (status := folder.read_status())["status"] == "stopped" and not is_ours:
            # The run's own callback has said that it is done.
            folder.write_status(**status | {"status": "finished"})
        return folder.read_status()["status"], None, status["seconds"]
    except Interrupted:
        return "interrupted", None, None
    except (Exception, SystemExit) as error:
        return "failed", str(error) if isinstance(error, RollickError) else describe(error), None
