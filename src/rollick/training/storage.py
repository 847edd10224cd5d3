"""Paths, locks, and writing so that a crash or a full disk leaves the earlier file whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from safetensors import SafetensorError

from rollick.errors import InputError, TrainingError

FORMAT_VERSION = 1
"""Of everything in a run folder."""


def check_version(version: Any, source: object) -> None:
    if str(version) == str(FORMAT_VERSION):
        return
    if str(version).isdecimal() and int(version) > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, from a newer Rollick; this one reads "
            f"version {FORMAT_VERSION}. Upgrade Rollick."
        )
    raise InputError(f"{source} has the unknown format version {version!r:.40}, so it is damaged.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Word any failure to write `path`."""
    try:
        yield
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"cannot write {path}: a file or folder is in its way.") from error
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise TrainingError(
            f"cannot write {path}: {reason}. Check the disk's free space."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is safely on disk."""
    temporary = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def as_path(path: Any, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} is {path!r:.60}, but it must be a path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib's raises for an unknown user)


@contextmanager
def locked(folder: Path, if_taken: str | None = None) -> Iterator[None]:
    """Keep other processes out: refuse with `if_taken`, or else wait. It dies with its process."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0 if if_taken else -1)
    except filelock.Timeout:
        raise InputError(f"{folder} {if_taken}. Stop that first.") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Use a copy of it.") from None
    try:
        yield
    finally:
        lock.release()
