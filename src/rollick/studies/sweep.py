"""Many runs in one folder: every combination, each done once however often it is asked for."""

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rollick.api.logged import fitted_to_rewards, source_of
from rollick.errors import InputError
from rollick.loggers.csv_reader import read_numbers
from rollick.notices import notify, verbosity, warn
from rollick.runs.folder import RunFolder, comparable, read_settings
from rollick.runs.settings import request
from rollick.runs.storage import as_path, locked, write_text
from rollick.settings.base import OWN_SIMULATORS, Settings
from rollick.settings.budget import as_asked
from rollick.settings.merging import with_value
from rollick.settings.schedules import FunctionSchedule
from rollick.settings.traits import Trait
from rollick.studies.jobs import Job
from rollick.studies.pool import JobSource, Pool
from rollick.studies.portable import for_many_runs, name_of, objects_in, warn_of_names
from rollick.studies.released_presets import as_released
from rollick.studies.sweep_table import record
from rollick.studies.tables import shown

_MARK = ".settings-of-0.1.0"
"""Once they are resumed, that release's runs look like any others."""


class Planned(NamedTuple):
    point: dict[str, Any]
    settings: Settings
    released: Settings
    """What the first release made of the same command."""


@dataclass(frozen=True)
class Sweep:
    """What `sweep` returns."""

    folder: Path
    """Its `sweep.csv` has these runs, and those of earlier sweeps there."""
    runs: list[dict[str, Any]]
    """For `pandas.DataFrame`: what was varied, `status`, the last evaluation's `mean_return` and
    `success_rate`, the folder of the `run`, and any `error`."""

    @property
    def failed(self) -> int:
        """How many did not finish."""
        return sum(row["status"] != "finished" for row in self.runs)


def plan(axes: Mapping[str, Sequence[Any]], conf_file: Any, given: dict[str, Any]) -> list[Planned]:
    """Each combination of the `axes`' values with its settings, all checked before any runs."""
    planned: list[Planned] = []
    met: dict[str, Sequence[Any]] = {}
    file = None if conf_file is None else as_path(conf_file, "conf_file")
    for values in itertools.product(*axes.values()):
        point, own = dict(zip(axes, values, strict=True)), given
        for key, value in point.items():
            own = with_value(own, key, value)
        with verbosity(not planned):
            asked = request(own.pop("algo"), own.pop("env"), file, own)
        asked = asked._replace(settings=for_many_runs(asked.settings))
        with verbosity(0):
            settings, released = asked.settings, as_released(asked, point["algo"], file, own)
        if settings.pretrain and settings.pretrain.strategy == "bc":
            # As its run will store them, or it would not be known again.
            with verbosity(not planned):
                settings = fitted_to_rewards(settings, source_of(settings))
        point |= {"algo": point["algo"] or settings.algo, "env": settings.env}
        # Schedules from one factory share a name, and are told apart by their values.
        point |= {
            key: each.written()
            for key in point
            if isinstance(each := getattr(settings, key, None), FunctionSchedule)
        }
        planned.append(Planned(name_of(point), settings, released))
        _require_distinct(met, settings, values, planned[-1].point)
    return planned


def _require_distinct(
    met: dict[str, Sequence[Any]], settings: Settings, values: Sequence[Any], point: dict[str, Any]
) -> None:
    """Runs with the same written settings become one, which two objects of one name must not."""
    others = met.setdefault(json.dumps(settings.written()), values)
    for key, value, other in zip(point, values, others, strict=True):
        if value is not other and key.partition(".")[0] in objects_in(settings):
            raise InputError(
                f"two values of {key} are both called {point[key]}, so their runs could not be "
                "told apart. Give each a name with def, or vary their arguments, as in "
                "env_kwargs.size."
            )


def sweep(planned: list[Planned], pool: Pool) -> Sweep:
    folder = as_path(planned[0].settings.log_folder, "log_folder")
    with locked(folder, "is being swept by another process"):
        done = jobs_of(planned, folder)
        if names := {name for job in done if job.run for name in job.objects}:
            warn_of_names(f"earlier runs in {folder}", names, "log_folder")
        try:
            complete(done, folder, pool)
        finally:
            rows = [each.point | outcome(job) for each, job in zip(planned, done, strict=True)]
            record(folder, rows, [job.values for job in done])
    return Sweep(folder, rows)


def jobs_of(planned: list[Planned], folder: Path) -> list[Job]:
    """If an earlier release began this sweep, its new seeds too get the settings of that one."""
    varied = {key.partition(".")[0] for key in planned[0].point}
    jobs = [Job.of(label(each.point), each.settings) for each in planned]
    former = [Job.of(label(each.point), each.released) for each in planned]
    pairs = [*zip(match(jobs, folder, varied), match(former, folder, varied), strict=True)]
    if not any(new.run is None and _is_released(old, folder) for new, old in pairs):
        return [new for new, _ in pairs]
    write_text(folder / _MARK, "")
    notify(
        "An earlier release began this sweep, so it goes on with that one's presets. "
        "For today's, sweep in another folder (-f)."
    )
    return [new if new.run else old for new, old in pairs]


def _is_released(job: Job, folder: Path) -> bool:
    """Such a run lacks the settings that have been added since."""
    if job.run is None:
        return False
    stored = read_settings(RunFolder(job.run).settings)
    return (folder / _MARK).exists() or not job.values.keys() <= stored.keys()


def label(point: dict[str, Any]) -> str:
    return " ".join(
        shown(value) if key in ("algo", "env") else f"{key}:{shown(value)}"
        for key, value in point.items()
        if key != "env" or value is not None
    )


def match(jobs: list[Job], folder: Path, varied: Collection[str] = ()) -> list[Job]:
    """The jobs, each with any run that `folder` has of it. Those that are alike become one."""
    incidental = {name for job in jobs for name in job.settings().names_with(Trait.INCIDENTAL)}
    ignored = incidental - {*varied}

    def identity(values: dict[str, Any]) -> str:
        own = {key: values[key] for key in sorted(values.keys() - ignored)}
        return json.dumps([own, *(values["vec_env"] == kind for kind in OWN_SIMULATORS)])

    unique = {identity(as_asked(job.values)): job for job in jobs}
    for file in sorted(folder.glob("*/[!.]*/settings.yaml")):
        with suppress(InputError, KeyError):  # What cannot be read is no run of these jobs.
            stored = comparable(read_settings(file))
            if (job := unique.get(identity(stored))) and job.status != "finished":
                is_finished = RunFolder(file.parent).read_status().get("status") == "finished"
                job.run, job.status = file.parent, "finished" if is_finished else "waiting"
    return [unique[identity(as_asked(job.values))] for job in jobs]


def complete(matched: list[Job], folder: Path, pool: Pool) -> None:
    """Skip the jobs that are finished, resume those begun, and start the rest."""
    unique = {id(job): job for job in matched}.values()
    waiting = [job for job in unique if job.status != "finished"]
    counts = len(unique) - len(waiting), sum(job.run is not None for job in waiting)
    notify("%d runs in %s: %d finished already, %d to resume.", len(unique), folder, *counts)
    pool.run(JobSource(waiting), folder)


def outcome(job: Job) -> dict[str, Any]:
    """Its status and, if it finished, its last evaluation."""
    table = {}
    if job.run and job.status == "finished":
        try:
            table = read_numbers(job.run / "evaluations.csv", "mean_return")
        except InputError as error:
            warn("%s", error)
    last = {name: float(column[-1]) for name, column in table.items() if column[-1] == column[-1]}
    stats = {name: last.get(name) for name in ("mean_return", "success_rate")}
    return {"status": job.status, **stats, "run": job.run and str(job.run), "error": job.error}
