"""Notices and warnings for the user, sent to standard error through the `rollick` logger."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _StandardError(logging.Handler):
    """Looks up `sys.stderr` for each line, because the live display replaces it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        try:
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)
        except (OSError, ValueError):
            # A closed terminal or pipe is no reason to lose a run.
            self.handleError(record)


_logger = logging.getLogger("rollick")
_logger.addHandler(_StandardError())
_logger.setLevel(logging.INFO)
_logger.propagate = False

notify = _logger.info
warn = _logger.warning


@contextmanager
def verbosity(verbose: int) -> Iterator[None]:
    """Inside the block, `verbose=0` lets only warnings through."""
    before = _logger.level
    _logger.setLevel(before if verbose else max(before, logging.WARNING))
    try:
        yield
    finally:
        _logger.setLevel(before)
