"""Finding and reading runs' logs: Rollick's, finished or not, and RL Baselines3 Zoo's."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollick.arrays import Array, Arrays
from rollick.errors import InputError
from rollick.loggers.columns import STANDARD
from rollick.loggers.csv_reader import read_csv
from rollick.runs.folder import RunFolder, comparable, env_name, read_settings
from rollick.settings.plain import Unsaved, from_plain
from rollick.settings.yaml_files import read_file
from rollick.studies.report.monitors import is_monitor, read_monitors

_LAST_EPISODES = 100
_NOTHING = np.empty(0)
_NEEDED_COLUMNS = {"episodes": "return", "evaluations": "mean_return", "metrics": "seconds"}


@dataclass
class RunLogs:
    path: Path
    algo: str
    env: str
    settings: dict[str, Any]
    status: str
    episodes: Arrays
    """`timesteps`, `return`, `length` and perhaps `success`. Each of the tables may be empty."""
    evaluations: Arrays
    """`timesteps`, `mean_return` and perhaps `success_rate`."""
    metrics: Arrays
    clock: tuple[Array, Array]
    """Steps, and the seconds at which they were reached, from 0."""
    notices: list[str]
    """The lines of its tables that were not read, or that can be read in two ways."""

    def final(self, evaluated: str = "mean_return", trained: str = "return") -> float:
        """Of the last evaluation or, with none, of the last training episodes. It may be NaN."""
        if self.evaluations:
            return float(self.evaluations.get(evaluated, [np.nan])[-1])
        return float(np.mean(self.episodes.get(trained, [np.nan])[-_LAST_EPISODES:]))

    @property
    def own_columns(self) -> list[str]:
        """Those of its episodes and evaluations that the user has named."""
        return [name for name in self.episodes | self.evaluations if name not in STANDARD]

    def final_value(self, name: str) -> float:
        """Like `final`, for one of those. It passes over empty cells."""
        for table, count in ((self.evaluations, 1), (self.episodes, _LAST_EPISODES)):
            column = table.get(name, _NOTHING)
            if len(known := column[np.isfinite(column)]):
                return float(known[-count:].mean())
        return np.nan

    @property
    def steps_per_second(self) -> float:
        steps, seconds = self.clock
        return float(steps[-1] / seconds[-1]) if seconds[-1] else np.nan


def read_runs(folders: Sequence[Path]) -> tuple[list[RunLogs], list[str]]:
    """Those in or under `folders`, and what is wrong with each that cannot be read."""
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"there is no folder at {folder}. Check the path.")
    runs, problems = [], []
    for path in {path.resolve(): path for folder in folders for path in _find(folder)}.values():
        try:
            runs.append(_read_rollick_run(path) if _is_rollick_run(path) else _read_zoo_run(path))
        except InputError as error:
            problems.append(str(error))
        except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            problems.append(f"{path} has a file that is cut off or damaged: {reason}.")
    _part_functions(runs)
    if not runs:
        where = ", ".join(map(str, folders))
        raise InputError("\n".join(problems) or f"there are no runs in {where}. Check the path.")
    return runs, problems


def _part_functions(runs: list[RunLogs]) -> None:
    """Two named functions that make the same class are still two environments."""
    made = [
        (run, run.env, name)
        for run in runs
        if isinstance(env := run.settings.get("env"), Unsaved)
        and (name := env.description.rpartition(".")[2]) not in ("<lambda>", "partial", run.env)
    ]
    for run, env, name in made:
        if any(env == other and name != its for _, other, its in made):
            run.env = f"{env} ({name})"


def _find(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, inner, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            inner.clear()
            continue
        seen.add(real)
        if (
            _is_rollick_run(Path(parent))
            or "evaluations.npz" in files
            or any(map(is_monitor, files))
        ):
            yield Path(parent)
        inner[:] = sorted(name for name in inner if not name.startswith("."))


def _is_rollick_run(path: Path) -> bool:
    """Logs are often copied without their checkpoints."""
    return sum((path / name).exists() for name in ("settings.yaml", "run.json", "checkpoints")) > 1


def _read_rollick_run(path: Path) -> RunLogs:
    settings, status = read_settings(path / "settings.yaml"), RunFolder(path).read_status()
    with suppress(InputError, KeyError):
        settings = from_plain(comparable(settings))
    sheets = [
        read_csv(path / f"{name}.csv", needs=("timesteps", column))
        for name, column in _NEEDED_COLUMNS.items()
    ]
    for sheet in sheets:
        sheet.leave_out_after(RunFolder(path).last_step())
        # Without their `env` column, two environments' episodes can be the same row.
        if sheet is not sheets[0] or "env" in sheet.numbers or settings.get("n_envs") == 1:
            sheet.leave_out_repeats()
    notices = [message for sheet in sheets for message in sheet.messages() + sheet.strays]
    episodes, evaluations, metrics = (sheet.ordered_numbers() for sheet in sheets)
    state, found = status.get("status", "running"), len(sheets[0].rows) + len(sheets[0].problems)
    # While a run goes on, either table may be ahead of the other.
    if state != "running" and found < (counted := np.nanmax([0, *metrics.get("episodes", ())])):
        notices.append(f"{sheets[0].path} has {found:,} episodes, of at least {counted:,.0f}.")
    if "episodes" in metrics and episodes:
        until, counted = metrics["timesteps"][-1], metrics["episodes"][-1]
        if (found := int(np.sum(episodes["timesteps"] < until))) > counted:
            notices.append(
                f"{sheets[0].path} has {found:,} episodes before step {until:,.0f}, "
                f"where the run counted {counted:,.0f}."
            )
    steps = np.r_[0, metrics.get("timesteps", _NOTHING)]
    seconds = np.r_[0, metrics.get("seconds", _NOTHING)]
    if status.get("timesteps", 0) > steps[-1]:
        steps, seconds = np.r_[steps, status["timesteps"]], np.r_[seconds, status["seconds"]]
    env = settings["env"]
    name = env if isinstance(env, str) else env_name(path)
    tables, clock = (episodes, evaluations, metrics), (steps, seconds)
    return RunLogs(path, str(settings["algo"]), name, settings, state, *tables, clock, notices)


def _read_zoo_run(path: Path) -> RunLogs:
    """`ALGO/ENV_N`, with a monitor for each environment. Only a finished run has `ENV.zip`."""
    name, monitored = env_name(path), read_monitors(path)
    episodes = monitored.episodes
    clock = np.r_[0, episodes.get("timesteps", _NOTHING)], np.r_[0, monitored.seconds]
    evaluations = {}
    if (file := path / "evaluations.npz").exists():
        with file.open("rb") as content, np.load(content, allow_pickle=False) as saved:
            names = {"mean_return": "results", "success_rate": "successes"}
            evaluations = {"timesteps": saved["timesteps"].astype(float)} | {
                ours: saved[theirs].reshape(len(saved["timesteps"]), -1).mean(1)
                for ours, theirs in names.items()
                if theirs in saved
            }
    config, arguments = (_optional(path / name / f"{each}.yml") for each in ("config", "args"))
    algo = f"zoo {arguments.get('algo', path.resolve().parent.name)}"
    status = "finished" if (path / f"{name}.zip").exists() else "unknown"
    settings = config | {"seed": arguments.get("seed")}
    env, tables = str(arguments.get("env", monitored.env or name)), (episodes, evaluations)
    return RunLogs(path, algo, env, settings, status, *tables, {}, clock, monitored.notices)


def _optional(file: Path) -> dict[str, Any]:
    """The Zoo's own records may hold Python objects, which are never read."""
    with suppress(InputError):
        return read_file(file)
    return {}
