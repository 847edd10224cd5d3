"""A study's trials as jobs. Workers only train: sampling and pruning happen in the coordinator."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rollick.errors import InputError
from rollick.loggers.wandb import OFFLINE_LOGS
from rollick.notices import warn
from rollick.randomness import derive_seed
from rollick.runs.storage import as_path, writing
from rollick.settings.base import Settings
from rollick.studies import spaces
from rollick.studies.jobs import Job
from rollick.studies.pool import JobSource
from rollick.studies.study import HEARTBEAT_SECONDS, claim, load_optuna, requeue

SAMPLERS = "tpe", "random", "skopt", "auto"
PRUNERS = "median", "halving", "none"
_MOST_FOR_A_GAUSSIAN_PROCESS = 250
"""Trials, as in OptunaHub's AutoSampler. Its cost grows with their cube."""


class Search(NamedTuple):
    space: spaces.Space
    sampler: str
    pruner: str
    n_trials: int
    max_total_trials: int | None
    n_startup_trials: int
    n_evaluations: int
    keeps_runs: bool


class Trials(JobSource):
    def __init__(self, study: Any, base: Settings, search: Search, folder: Path) -> None:
        self.total = min(search.n_trials, search.max_total_trials or search.n_trials)
        self._study, self._base, self._search, self._folder = study, base, search, folder
        self._optuna = load_optuna()
        self._left = search.n_trials
        self._open: dict[str, Any] = {}
        self._next_heartbeat = 0.0
        pruners = self._optuna.pruners
        study.pruner = {
            "median": pruners.MedianPruner(search.n_startup_trials, search.n_evaluations // 3),
            "halving": pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=4),
            "none": pruners.NopPruner(),
        }[search.pruner]

    def next_job(self) -> Job | None:
        while self._left and (trial := claim(self._study, self._search.max_total_trials)):
            self._left -= 1
            base, label = self._base, f"trial {trial.number}"
            self._study.sampler = self._sampler(trial.number)
            values = spaces.sample(self._search.space, trial)
            own = {
                "seed": derive_seed(base.seed, "trial", trial.number),
                "eval_freq": max(1, base.n_timesteps // self._search.n_evaluations),
                "log_folder": str(self._folder / f"trial_{trial.number}"),
            }
            trial.set_user_attr("values", values)
            trial.set_user_attr("seed", own["seed"])
            try:
                settings = spaces.applied(base, values | own)
            except InputError as error:
                warn("%s failed: %s", label, error)
                self._fail(trial, str(error))
            else:
                self._open[label] = trial
                job = Job.of(label, settings, is_kept=self._search.keeps_runs)
                job.n_evaluations = self._search.n_evaluations
                return job
        return None

    def should_continue(self, job: Job) -> bool:
        trial, timesteps = self._open[job.label], max(job.evaluations)
        step = timesteps // job.values["eval_freq"]
        if job.values["time_budget"]:
            step = int(job.n_evaluations * job.progress)
        if step not in self._study.get_trials(deepcopy=False)[trial.number].intermediate_values:
            with suppress(self._optuna.exceptions.UpdateFinishedTrialError):
                trial.report(self._score(job.evaluations[timesteps]), step)
        is_startup = trial.number < self._search.n_startup_trials
        if is_startup or job.progress >= 1 or self._has_two_kinds_of_score():
            return True
        return not trial.should_prune()

    def ended(self, job: Job) -> None:
        trial = self._open.pop(job.label)
        # A process on another machine may have given the trial up for lost.
        with suppress(self._optuna.exceptions.UpdateFinishedTrialError):
            trial.set_user_attr("seconds", job.seconds)
            if job.status == "interrupted":
                requeue(self._study, trial.number)
            elif job.error or not job.evaluations:
                self._fail(trial, job.error or "it was never evaluated")
            else:
                last = job.evaluations[max(job.evaluations)]
                trial.set_user_attr("evaluation", last)
                if job.status == "finished":
                    self._study.tell(trial, self._score(last))
                else:
                    self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)
                    job.status = "pruned"
        if not job.is_kept:
            self._discard(Path(job.values["log_folder"]))

    def heartbeat(self) -> None:
        if time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
            for trial in self._open.values():
                with suppress(self._optuna.exceptions.UpdateFinishedTrialError):
                    trial.set_user_attr("beat", time.time())

    def _discard(self, folder: Path) -> None:
        """All of a trial's folder, but for what Weights & Biases has yet to upload."""
        for logs in folder.glob(OFFLINE_LOGS):
            kept = as_path(self._base.log_folder, "log_folder") / logs.relative_to(folder)
            with writing(kept):
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(logs, kept)
        shutil.rmtree(folder, ignore_errors=True)

    def _score(self, stats: dict[str, Any]) -> float:
        """The mean return or, once a trial has had a success rate, that and then the return.

        Some environments set the flag only when it is true, so a trial without it has failed.
        """
        value, success = stats["mean_return"], stats["success_rate"]
        if success is not None and "has_successes" not in self._study.user_attrs:
            self._study.set_user_attr("has_successes", True)
        if success is None and "has_successes" not in self._study.user_attrs:
            return value
        return (success or 0.0) + 1e-3 * value / (abs(value) + 100)

    def _has_two_kinds_of_score(self) -> bool:
        """Then the returns from before the first success could prune the trials that succeed."""
        trials = self._study.get_trials(deepcopy=False)
        scores = (each for trial in trials for each in trial.intermediate_values.values())
        return "has_successes" in self._study.user_attrs and max(scores, default=0) > 1.001

    def _fail(self, trial: Any, error: str) -> None:
        trial.set_user_attr("error", error)
        self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)

    def _sampler(self, number: int) -> Any:
        samplers, search = self._optuna.samplers, self._search
        # Seeded by the trial's number, processes that share a seed still sample differently.
        kind, seed = search.sampler, derive_seed(self._base.seed, "sampler", number)
        if kind == "auto":
            has_choices = any(isinstance(each, list) for each in search.space.values())
            kind = "tpe" if has_choices or number >= _MOST_FOR_A_GAUSSIAN_PROCESS else "skopt"
        options = {"seed": seed, "n_startup_trials": search.n_startup_trials}
        if kind == "tpe":
            return samplers.TPESampler(multivariate=True, constant_liar=True, **options)
        return samplers.RandomSampler(seed) if kind == "random" else samplers.GPSampler(**options)
