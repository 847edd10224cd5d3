"""Paths, locks, and writing so that a crash or a full disk leaves the earlier file whole."""

import errno
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import filelock
from safetensors import SafetensorError
from safetensors.numpy import save_file

from rollick.arrays import Arrays
from rollick.errors import InputError, TrainingError
from rollick.runs.paths import from_pinned_cwd

PathLike: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
"""Of everything in a run folder."""

_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), " Check the disk's free space."),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS),
        " Check its folder's permissions, and that no other program has it open.",
    ),
    errno.ENOENT: " Its folder has been moved or deleted.",
    errno.ENAMETOOLONG: " Choose a shorter name.",
}
_PAUSES_FOR_READERS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
_LEFT_BY_A_KILL = re.compile(r"\..+\.partial|\.tmp[a-zA-Z\d]{6}")
"""The second is safetensors' own name for a file that it is writing."""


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
    """Turn a failure to write `path` into an error with a remedy."""
    try:
        yield
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"cannot write {path}: a file or folder is in its way.") from error
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        in_text = re.search(r"os error (\d+)", str(error))  # That is all that safetensors gives.
        number = int(in_text[1]) if in_text else getattr(error, "errno", 0)
        raise TrainingError(f"cannot write {path}: {reason}.{_REMEDIES.get(number, '')}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` once it is safely on disk.

    It is in a new hidden folder. So nothing is written through a link, and whatever a kill leaves
    there goes with the next write.
    """
    path = from_pinned_cwd(path)
    scratch = path.absolute().with_name(f".{zlib.crc32(os.fsencode(path.name)):08x}.partial")
    try:
        with writing(path):
            remove(scratch)
            scratch.mkdir(parents=True)
            yield (temporary := scratch / path.name)
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            _move(temporary, scratch.with_name(path.name))
    finally:
        remove(scratch)


def _move(source: Path, target: Path) -> None:
    """Windows refuses while another program reads the target, which is seldom for long."""
    for pause in _PAUSES_FOR_READERS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def remove(path: Path) -> None:
    """A file, a link or a folder, if it is there and can be removed."""
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)


def remove_leftovers(folder: Path) -> None:
    """Of writes that a kill cut short. Nobody else may be writing in `folder`."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if _LEFT_BY_A_KILL.fullmatch(entry.name):
                remove(entry)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def as_path(path: Any, name: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} is {path!r:.60}, but it must be a path.")
    # pathlib's raises for an unknown user.
    return from_pinned_cwd(Path(os.path.expanduser(path)))  # noqa: PTH111


@contextmanager
def locked(folder: Path, if_taken: str | None = None) -> Iterator[None]:
    """Keep other processes out: refuse with `if_taken`, or else wait. It dies with its process."""
    lock = filelock.FileLock(file := folder.absolute() / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Locking may empty the file, which must then be no link to another.
        if file.is_symlink() or (
            file.exists() and file.stat().st_size and file.stat().st_nlink > 1
        ):
            file.unlink()
        lock.acquire(timeout=0 if if_taken else -1)
    except filelock.Timeout:
        raise InputError(f"{folder} {if_taken}. Stop that first.") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}. Use a copy of it.") from None
    try:
        yield
    finally:
        lock.release()


def write_tensors(path: Path, arrays: Arrays, metadata: dict[str, str] | None = None) -> None:
    """safetensors makes files that only their owner can read. Here the user's umask decides."""
    path.touch()
    mode = path.stat().st_mode
    save_file(arrays, path, metadata)
    path.chmod(mode)
