"""Many runs in one folder: every combination, each done once however often it is asked for."""

import itertools
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.algorithms import ALGORITHMS
from rollick.errors import InputError
from rollick.notices import notify, verbosity, warn
from rollick.runs.folder import RunFolder, read_settings
from rollick.runs.settings import requested_settings
from rollick.runs.storage import as_path, locked
from rollick.settings.base import Settings
from rollick.settings.merging import with_value
from rollick.settings.resolve import validate
from rollick.settings.traits import Trait
from rollick.studies.jobs import Job
from rollick.studies.pool import Pool, Work
from rollick.studies.sweep_table import record
from rollick.studies.tables import read_numbers, shown


def plan(
    axes: dict[str, Sequence[Any]], conf_file: Any, given: dict[str, Any]
) -> list[tuple[dict[str, Any], Settings]]:
    """Each combination of the `axes`' values with its settings, all checked before any runs."""
    planned: list[tuple[dict[str, Any], Settings]] = []
    for values in itertools.product(*axes.values()):
        point, own = dict(zip(axes, values, strict=True)), given
        for key, value in point.items():
            own = with_value(own, key, value)
        with verbosity(not planned):
            settings = requested_settings(own.pop("algo"), own.pop("env"), conf_file, own)
        planned.append(
            (point | {"algo": point["algo"] or settings.algo, "env": settings.env}, settings)
        )
    return planned


def sweep(
    planned: list[tuple[dict[str, Any], Settings]], pool: Pool
) -> tuple[Path, list[dict[str, Any]]]:
    """Returns the folder, and the rows of these runs. Its `sweep.csv` has earlier ones too."""
    folder = as_path(planned[0][1].log_folder, "log_folder")
    points = [point for point, _ in planned]
    jobs = [Job(label(point), each.written()) for point, each in planned]
    with locked(folder, "is being swept by another process"):
        done = match(jobs, folder, {key.partition(".")[0] for key in points[0]})
        try:
            complete(done, folder, pool)
        finally:
            rows = [point | outcome(job) for point, job in zip(points, done, strict=True)]
            record(folder, rows, [job.values for job in done])
    return folder, rows


def label(point: dict[str, Any]) -> str:
    return " ".join(
        shown(value) if key in ("algo", "env") else f"{key}:{shown(value)}"
        for key, value in point.items()
    )


def match(jobs: list[Job], folder: Path, varied: Collection[str] = ()) -> list[Job]:
    """The jobs, each with any run that `folder` has of it. Those that are alike become one."""
    incidental = {name for job in jobs for name in job.settings().names_with(Trait.INCIDENTAL)}
    ignored = incidental - {*varied}

    def identity(values: dict[str, Any]) -> str:
        own = {key: values[key] for key in sorted(values.keys() - ignored)}
        return json.dumps([own, values["vec_env"] == "compiled"])

    unique, older = {identity(job.values): job for job in jobs}, {}
    for file in sorted(folder.glob("*/[!.]*/settings.yaml")):
        with suppress(InputError, KeyError):  # What cannot be read is no run of these jobs.
            values = read_settings(file)
            values.pop("preset", None)
            stored = validate(ALGORITHMS[values["algo"]].settings_class(), values).written()
            if (job := unique.get(identity(stored))) and job.status != "finished":
                is_finished = RunFolder(file.parent).read_status().get("status") == "finished"
                job.run, job.status = file.parent, "finished" if is_finished else "waiting"
            elif job is None and values.keys() < stored.keys():
                older[file.parent] = stored
    _warn_of_older_twins(unique.values(), older, ignored)
    return [unique[identity(job.values)] for job in jobs]


def _warn_of_older_twins(
    jobs: Collection[Job], older: dict[Path, dict[str, Any]], ignored: Collection[str]
) -> None:
    """The same command gives other settings once a release has changed a preset."""
    twins = [
        (path, [key for key in stored if key not in ignored and stored[key] != job.values[key]])
        for job in jobs
        for path, stored in older.items()
        if job.run is None
        and all(stored[key] == job.values[key] for key in ("algo", "env", "seed"))
    ]
    if twins:
        path, keys = min(twins, key=lambda twin: len(twin[1]))
        warn(
            f"{path} is from an earlier release and has other values of {', '.join(keys)}, so new "
            f"runs start beside it. To go on with those, add -conf {path / 'settings.yaml'}."
        )


def complete(matched: list[Job], folder: Path, pool: Pool) -> None:
    """Skip the jobs that are finished, resume those begun, and start the rest."""
    unique = {id(job): job for job in matched}.values()
    waiting = [job for job in unique if job.status != "finished"]
    counts = len(unique) - len(waiting), sum(job.run is not None for job in waiting)
    notify("%d runs in %s: %d finished already, %d to resume.", len(unique), folder, *counts)
    pool.run(Work(waiting), folder)


def outcome(job: Job) -> dict[str, Any]:
    """Its status and, if it finished, its last evaluation."""
    table = {}
    if job.run and job.status == "finished":
        try:
            table = read_numbers(job.run / "evaluations.csv", "mean_return")
        except InputError as error:
            warn("%s", error)
    last = {name: float(column[-1]) for name, column in table.items() if column[-1] == column[-1]}
    figures = {name: last.get(name) for name in ("mean_return", "success_rate")}
    return {"status": job.status, **figures, "run": job.run and str(job.run), "error": job.error}
