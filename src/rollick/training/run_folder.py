"""A run's folder: claiming it, locking it, and the names of what it holds."""

import json
import os
import platform
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

import rollick
from rollick.errors import InputError, TrainingError
from rollick.settings.base import Settings
from rollick.settings.text import dump_yaml, read_file
from rollick.training.storage import FORMAT_VERSION, check_version, write_text

_PACKAGES = ("torch", "numpy", "numba", "scipy", "gymnasium", "safetensors", "mujoco", "box2d")


def as_path(path: Any, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} is {path!r:.60}, but it must be a path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib's raises for an unknown user)


def read_settings(path: Path) -> dict[str, Any]:
    """A settings file: a user's, or a run's, which also states its format version."""
    values = read_file(path)
    check_version(values.pop("format_version", FORMAT_VERSION), path)
    return values


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / "settings.yaml"
        self.checkpoints = path / "checkpoints"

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
    def create(cls, parent: Path, name: str, fill: Callable[["RunFolder"], None]) -> "RunFolder":
        """Fill a hidden folder, then rename it to the next free `parent/name_N`.

        A rename onto a folder with files in it fails, so two runs cannot claim one number, and a
        run that can be seen always has a checkpoint to resume from.
        """
        name = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100] or "env"
        staged = cls(parent / f".new-{uuid.uuid4().hex}")
        try:
            staged.checkpoints.mkdir(parents=True)
            fill(staged)
            while True:
                matches = (
                    re.fullmatch(rf"{re.escape(name)}_(\d+)", entry.name, re.IGNORECASE)
                    for entry in parent.iterdir()
                )
                path = parent / f"{name}_{1 + max((int(m[1]) for m in matches if m), default=0)}"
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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second process from training here. The lock dies with its process."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is being trained by another process. Stop that first."
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}. Resume a copy of it."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def checkpoint(self, which: str | int) -> Path:
        """`last`, `best`, or the step of a numbered checkpoint."""
        name = which if isinstance(which, str) else f"step_{which}"
        return self.checkpoints / f"{name}.safetensors"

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

    def write_status(self, status: str, **facts: Any) -> None:
        versions = {"rollick": rollick.__version__, "python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        record = {"format_version": FORMAT_VERSION, "status": status, **facts, "versions": versions}
        write_text(self.path / "run.json", json.dumps(record, indent=2) + "\n")
