"""A study's journal: Optuna's file with a line of JSON for each record.

A kill or a full disk can tear the last line, and Optuna would append the next record to the stump.
No process has acted on a torn record, so the study is whole without it.
"""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import filelock

from rollick.loggers.csv import back_up, is_link
from rollick.notices import notify, warn
from rollick.runs.storage import atomic_write

_START = b'{"op_code"'
_CREATES = {0: "study_id", 4: "trial_id"}
"""By Optuna's `op_code`."""


def open_journal(optuna: Any, path: Path, creates: bool) -> Any:
    """Raises ValueError for a file that is missing, or that is no journal."""
    if not creates and not path.exists():
        raise ValueError("there is no such file")
    path.parent.mkdir(parents=True, exist_ok=True)
    if os.access(path, os.W_OK):
        with _lock(path):
            _repair(path)
    journal = optuna.storages.journal
    return journal.JournalStorage(journal.JournalFileBackend(str(path), _RepairingLock(path)))


def detach(path: Path) -> None:
    """A copy of a study that was made with links must not add its trials to the original."""
    if is_link(path) and path.is_file():
        with _lock(path), atomic_write(path) as temporary:
            shutil.copyfile(path, temporary)
        notify("%s was a link, and becomes a copy. To share a journal, give --storage.", path)


def _lock(path: Path) -> filelock.BaseFileLock:
    """Unlike Optuna's own lock, this one dies with its process."""
    return filelock.FileLock(path.with_name(f".{path.name}.lock"))


class _RepairingLock:
    """Optuna holds it for each append, and another process may have died in the one before."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, _lock(path)

    def acquire(self) -> None:
        self._lock.acquire()
        try:
            with self._path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                is_torn = file.read() not in (b"", b"\n")
            if is_torn:
                _repair(self._path)
        except BaseException:
            self._lock.release()
            raise

    def release(self) -> None:
        self._lock.release()


def _repair(path: Path) -> None:
    """Whole records keep their places, since other processes know them by their offsets."""
    content = path.read_bytes()
    lines = content.rstrip().split(b"\n") if content.strip() else []
    repaired, gap, lost, torn = [], 0, [], []
    for number, line in enumerate(lines, 1):
        start = 0 if _is_record(line) else max(line.rfind(_START), 0)
        if not _is_record(line[start:]):
            start = len(line)
        if stump := line[:start].strip():
            # A power cut leaves zeros. Anything else may be a file that was named by mistake.
            if not _START.startswith(stump[: len(_START)].partition(b"\0")[0]):
                raise _damaged(number, "is no record of a study", lines)
            torn.append(number)
        if start < len(line):
            repaired.append(b" " * (gap + start) + line[start:])
            gap = 0
        else:
            gap += len(line) + 1
            lost += [number] * bool(stump and number < len(lines))
    if lost and not _has_every_trial(repaired):
        raise _damaged(lost[0], "is cut off, and later records need it", lines)
    copy = f" The journal as it was is {back_up(path)}." if lost else ""
    for number in torn:
        warn(f"{path}, line {number}: a record was cut off. The study goes on without it.{copy}")
    if (whole := b"".join(line + b"\n" for line in repaired)) != content:
        with path.open("r+b") as file:
            file.write(whole)
            file.truncate()


def _damaged(number: int, problem: str, lines: list[bytes]) -> ValueError:
    remedy = "Name another file"
    if any(map(_is_record, lines)):
        remedy = "Put that line right or, in a copy, delete it and any lines that follow it"
    return ValueError(f"line {number} {problem}. {remedy}")


def _has_every_trial(lines: list[bytes]) -> bool:
    """Studies and trials are numbered as they are created, so a lost one would shift the rest."""
    counts = dict.fromkeys(_CREATES.values(), 0)
    for record in map(json.loads, lines):
        if any(record.get(key, -1) >= count for key, count in counts.items()):
            return False
        if key := _CREATES.get(record["op_code"]):
            counts[key] += 1
    return True


def _is_record(line: bytes) -> bool:
    try:
        return "op_code" in json.loads(line)
    except (ValueError, TypeError):
        return False
