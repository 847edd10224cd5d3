"""A run's folder: claiming it, locking it, and the names of what it holds."""

import functools
import json
import math
import os
import platform
import re
import shutil
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from rollick.algorithms import ALGORITHMS
from rollick.errors import InputError, TrainingError
from rollick.notices import warn
from rollick.runs.paths import from_pinned_cwd
from rollick.runs.storage import (
    FORMAT_VERSION,
    as_path,
    check_version,
    locked,
    remove_leftovers,
    write_text,
)
from rollick.settings.base import Settings
from rollick.settings.budget import as_asked
from rollick.settings.file_names import safe_name
from rollick.settings.plain import to_plain
from rollick.settings.resolve import validate
from rollick.settings.yaml_files import decode, dump_yaml, read_file
from rollick.version import __version__

_PACKAGES = ("torch", "numpy", "numba", "gymnasium", "safetensors", "mujoco", "box2d")

_NUMBER = r"_(\d+)(_[-\da-f]{36})?"
"""What ends a run folder's name, with any UUID."""
_SECONDS_IN_A_DAY = 86_400


def read_settings(path: Path) -> dict[str, Any]:
    """A settings file: a user's, or a run's, which also states its format version."""
    if path.suffix == ".py":
        raise InputError(f"{path} is Python, which is never run. Write its settings as YAML.")
    values = read_file(path, is_stored=os.path.isdir(path.parent / "checkpoints"))  # noqa: PTH112
    check_version(values.pop("format_version", FORMAT_VERSION), path)
    return values


def comparable(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's settings as they were asked for, with the defaults of any that its release lacked."""
    values = {key: value for key, value in stored.items() if key != "preset"}
    return as_asked(validate(ALGORITHMS[stored["algo"]].settings_class(), values).written())


def find_checkpoint(path: Any, which: Any = "last") -> Path:
    """`path` is a run folder, or the checkpoint itself."""
    file = as_path(path, "path")
    if file.suffix == ".zip":
        raise InputError(
            f"{file} looks like a Stable-Baselines3 model, and not a run. Make one of it with "
            "rollick import, or rollick.import_sb3."
        )
    is_file = os.path.isfile(file)  # noqa: PTH113  (pathlib's raises for some bad paths)
    if is_file and str(which) not in ("last", file.stem, file.stem.removeprefix("step_")):
        warn("%s is one checkpoint, so it is loaded in place of %s. Name its run.", file, which)
    return file if is_file else RunFolder.open(file).find_checkpoint(which)


def find_run(log_folder: Any, algo: str, env: str, number: int, option: str | None = None) -> Path:
    """As the Zoo names a run. Number 0 is the latest, of those that have any `option` on."""
    parent = as_path(log_folder, "log_folder") / safe_name(algo)
    runs = _numbered(parent, safe_name(env)) if parent.is_dir() else {}
    fitting = (key for key in sorted(runs, reverse=True) if _is_run_of(runs[key], env, option))
    others: list[str] = []
    for key in fitting:
        if number in (0, key):
            return runs[key]
        others.insert(0, str(key))
    task = f"{env} with {option}" if option else env
    listing = f"; it has {', '.join(others)}" if others else ""
    raise InputError(f"{parent} has no run {number or 'at all'} of {task}{listing}.")


def _is_run_of(run: Path, env: str, option: str | None) -> bool:
    """Ids such as lab/Pole-v0 and lab-Pole-v0 share their folders' name."""
    try:
        values = read_settings(RunFolder(run).settings)
    except InputError:
        return not option  # Its checkpoints may still be good.
    own = values.get("env")
    is_other = isinstance(own, str) and own.rpartition(":")[2] != env
    return not is_other and bool(not option or values.get(option))


def claim_folder(parent: Path, name: str) -> Path:
    """Make the next free `parent/name_N`."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (path := _next_free(parent, safe_name(name))).mkdir()
                return path
    except OSError as error:
        raise InputError(
            f"cannot make a folder in {parent}: {error.strerror}. Choose another."
        ) from None


def env_name(run: Path) -> str:
    """A run folder's name, without its number."""
    return re.sub(f"{_NUMBER}$", "", run.resolve().name)


def _numbered(parent: Path, name: str) -> dict[int, Path]:
    pattern = re.compile(re.escape(name) + _NUMBER, re.IGNORECASE)
    matches = (pattern.fullmatch(entry.name) for entry in parent.iterdir())
    return {int(match[1]): parent / match[0] for match in matches if match}


def _next_free(parent: Path, name: str, suffix: str = "") -> Path:
    return parent / f"{name}_{1 + max(_numbered(parent, name), default=0)}{suffix}"


def _remove_abandoned(parent: Path) -> None:
    """The hidden folders of runs that were killed during their first save."""
    for staged in parent.glob(".new-" + "[0-9a-f]" * 32):
        with suppress(OSError):
            if time.time() - staged.stat().st_mtime > _SECONDS_IN_A_DAY:
                shutil.rmtree(staged)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.name = path
        """As the user would write it."""

    @property
    def path(self) -> Path:
        return from_pinned_cwd(self.name)

    @property
    def settings(self) -> Path:
        return self.path / "settings.yaml"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @classmethod
    def open(cls, path: Path) -> "RunFolder":
        try:
            if (path / "checkpoints").is_dir():
                return cls(path)
            if not path.exists():
                raise InputError(f"there is no run at {path}. Check the path.")
            inside = [*path.glob("*/checkpoints"), *path.glob("*/*/checkpoints")]
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path}: {error}. Check the path.") from None
        example = max(inside, key=os.path.getmtime).parent if inside else "logs/ppo/CartPole-v1_1"
        raise InputError(f"{path} is not a run folder. Name one such as {example}.")

    @classmethod
    def create(
        cls, parent: Path, name: str, fill: Callable[["RunFolder"], None], has_uuid: bool = False
    ) -> "RunFolder":
        """Fill a hidden folder, then rename it to the next free `parent/name_N`.

        A rename onto a folder with files in it fails, so two runs cannot claim one name (with a
        UUID they may share a number), and a run that can be seen has a checkpoint to resume from.
        """
        staged = cls(parent / f".new-{uuid.uuid4().hex}")
        try:
            staged.checkpoints.mkdir(parents=True)
            _remove_abandoned(parent)
            fill(staged)
            while True:
                path = _next_free(parent, safe_name(name), f"_{uuid.uuid4()}" * has_uuid)
                try:
                    return cls(staged.path.rename(path))
                except OSError:
                    if not path.exists():
                        raise
        except (OSError, TrainingError) as error:
            reason: object = error.__cause__ if isinstance(error, TrainingError) else error
            reason = getattr(reason, "strerror", None) or reason
            raise InputError(
                f"cannot make a run folder in {parent}: {reason}. Choose another log_folder (-f)."
            ) from error
        finally:
            shutil.rmtree(staged.path, ignore_errors=True)

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.path, "is being trained by another process")

    def tidy(self) -> None:
        """Remove the partial files of a killed run. The caller must hold the lock."""
        videos = self.path / "videos"
        for folder in (self.path, self.checkpoints, *[videos] * (not videos.is_symlink())):
            remove_leftovers(folder)

    def checkpoint(self, which: str | int) -> Path:
        """`last`, `best`, or the step of a numbered checkpoint."""
        name = which if isinstance(which, str) else f"step_{which}"
        return self.checkpoints / f"{name}.safetensors"

    def numbered_checkpoints(self) -> dict[int, Path]:
        """By their steps."""
        files = self.checkpoints.glob("step_*.safetensors")
        names = {file.stem.removeprefix("step_"): file for file in files}
        return {int(name): file for name, file in names.items() if name.isdecimal()}

    def find_checkpoint(self, which: Any) -> Path:
        names = [path.stem.removeprefix("step_") for path in self.checkpoints.glob("*.safetensors")]
        if str(which) in names:
            return self.checkpoint(int(which) if str(which).isdecimal() else which)
        reason = " A best one is written only by an evaluation." if which == "best" else ""
        listing = ", ".join(sorted(names, key=lambda name: (len(name), name))) or "none"
        raise InputError(f"{self.path} has no checkpoint {which!r:.40}; it has: {listing}.{reason}")

    def write_settings(self, settings: Settings) -> None:
        # The preset is already part of these values, and may change in a later release.
        header = {"format_version": FORMAT_VERSION, "preset": "none"}
        write_text(self.settings, dump_yaml(header | settings.written()))

    def amend_settings(self, settings: Settings, names: Collection[str]) -> None:
        """Only these: the others may be for one start alone, as `verbose` is."""
        if not self.settings.exists():
            self.write_settings(settings)
            return
        amended = {name: value for name, value in settings.written().items() if name in names}
        values = {"format_version": FORMAT_VERSION} | to_plain(read_settings(self.settings))
        write_text(self.settings, dump_yaml(values | amended))

    def read_status(self) -> dict[str, Any]:
        """Empty for a run that was killed before it wrote one."""
        path = self.path / "run.json"
        try:
            status = json.loads(decode(path.read_bytes())) if path.exists() else {}
            check_version(status.get("format_version", FORMAT_VERSION), path)
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"{path} is cut off or damaged: {error}.") from None
        return status

    def last_step(self) -> float:
        """Where the run ended. It is infinite if the run goes on or was killed."""
        with suppress(InputError, KeyError, TypeError, ValueError):
            if (status := self.read_status())["status"] != "running":
                return int(status["timesteps"])
        return math.inf

    def write_status(self, status: str, **facts: Any) -> None:
        record = {"format_version": FORMAT_VERSION, "status": status, **facts}
        record["versions"] = _versions()
        write_text(self.path / "run.json", json.dumps(record, indent=2) + "\n")


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"rollick": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
