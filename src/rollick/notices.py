"""Notices and warnings for the user, sent to standard error through the `rollick` logger."""

import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def printable(text: object) -> str:
    """`text` with its control characters spelt out, but for tabs and new lines.

    Names come from users' and strangers' files, and a terminal would obey their escape codes.
    """
    controls = r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda match: ascii(match[0])[1:-1], str(text))


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each line, because the live display replaces it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # A notebook paints standard error red.
        stream = sys.stdout if in_notebook() and not prefix else sys.stderr
        try:
            print(prefix + printable(record.getMessage()), file=stream, flush=True)
        except (OSError, ValueError):
            # A closed terminal or pipe is no reason to lose a run.
            self.handleError(record)


_logger = logging.getLogger("rollick")
_logger.addHandler(_StandardError())
_logger.setLevel(logging.INFO)
_logger.propagate = False

notify = _logger.info
warn = _logger.warning


class _Held(threading.local):
    records: list[logging.LogRecord] | None = None
    warnings: list[str] | None = None


def _passes(record: logging.LogRecord) -> bool:
    if _held.warnings is not None and not hasattr(record, "is_urgent"):
        _held.warnings += [record.getMessage()] * (record.levelno >= logging.WARNING)
        return False
    if _held.records is None or record.levelno >= logging.WARNING:
        return True
    _held.records.append(record)
    return False


_held = _Held()
_logger.addFilter(_passes)


@contextmanager
def awaiting_headline() -> Iterator[None]:
    """Notices wait for `headline`, or for the block's end. Warnings do not."""
    _held.records = []
    try:
        yield
    finally:
        headline()


def headline(*lines: str) -> None:
    """Say these, and then any notices that have waited for them."""
    records, _held.records = _held.records or [], None
    for line in lines:
        notify("%s", line)
    for record in records if is_verbose() else ():
        _logger.handle(record)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """For a run that may be thrown away: its warnings go to this list, and its notices nowhere."""
    _held.warnings = []
    try:
        yield _held.warnings
    finally:
        _held.warnings = None


def notify_anyway(text: str) -> None:
    """Even from within such a run, or a quiet one."""
    fields = {"name": _logger.name, "levelno": logging.INFO, "msg": text, "is_urgent": True}
    _logger.handle(logging.makeLogRecord(fields))


def is_verbose() -> bool:
    return _logger.isEnabledFor(logging.INFO)


@contextmanager
def verbosity(verbose: object) -> Iterator[None]:
    """Inside the block, `verbose=0` lets only warnings through. None is a default: 1."""
    before = _logger.level
    _logger.setLevel(max(before, logging.WARNING) if verbose in (0, "0") else before)
    try:
        yield
    finally:
        _logger.setLevel(before)
