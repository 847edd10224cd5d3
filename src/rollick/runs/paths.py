"""Relative paths, which keep their meaning though an environment changes the working folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

_start: ContextVar[Path | None] = ContextVar("start", default=None)


@contextmanager
def pinned_cwd() -> Iterator[None]:
    """Note the working folder, and go back to it afterwards. Only the outermost block counts."""
    if _start.get() is not None or (start := _working_folder()) is None:
        yield
        return
    token = _start.set(start)
    try:
        yield
    finally:
        _start.reset(token)
        if _working_folder() != start:
            with suppress(OSError):
                os.chdir(start)


def from_pinned_cwd(path: Path) -> Path:
    """`path` as it is or, if the working folder has changed, as it was meant."""
    start = _start.get()
    return path if start is None or start == _working_folder() else start / path


def _working_folder() -> Path | None:
    with suppress(OSError):  # It may have been deleted.
        return Path.cwd()
    return None
