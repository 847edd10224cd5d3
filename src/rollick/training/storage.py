"""Writing files so that a crash or a full disk leaves the earlier version whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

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
