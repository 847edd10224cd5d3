"""Turning a signal into a request that the loop answers at a safe point, and in good time."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from rollick import clock
from rollick.errors import Interrupted

GRACE_SECONDS = 5.0
"""How long a run may take to reach a safe point. Whatever it is still doing then is cut short."""
_SECONDS_TO_FINISH = 1.5
"""The least for each thing that follows, such as `on_end` and closing the environments."""


class ShutdownTimeout(BaseException):
    """Raised in the main thread, wherever it is. It passes through users' `except Exception`."""

    def __init__(self) -> None:
        self.was_compiling = clock.is_compiling()


class Abort(KeyboardInterrupt):
    """A second Ctrl-C, which asks to stop at once and without saving."""


@contextmanager
def catching(request_stop: Callable[[int], None]) -> Iterator[None]:
    """Pass SIGINT, SIGTERM and SIGHUP to `request_stop`, but for a second Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers, caught = [signal.SIGINT, signal.SIGTERM], False
    # `nohup` ignores this one, and that stands.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        numbers.append(signal.SIGHUP)

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal caught
        if caught and number == signal.SIGINT:
            raise Abort
        caught = True
        request_stop(number)

    _replaced.append({number: signal.signal(number, handle) for number in numbers})
    depth = len(_replaced) - 1
    try:
        yield
    finally:
        _restore(depth)


def _restore(depth: int = 0) -> None:
    while len(_replaced) > depth:
        for number, handler in _replaced.pop().items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


_replaced: list[dict[signal.Signals, Any]] = []
"""The handlers from before each open `catching`."""
if hasattr(os, "register_at_fork"):
    # A simulator that an environment forks must still end when that terminates it.
    os.register_at_fork(after_in_child=_restore)


class Signals:
    """One run's answer to the first signal, from building its environments to closing them."""

    def __init__(self) -> None:
        self.number: int | None = None
        self.request_stop: Callable[[], None] | None = None
        """Until this is set there is nothing to save, and so nothing to wait for."""
        self.saved_in: Path | None = None
        self._deadline = self._grace_end = 0.0
        self._is_shielded = False
        self._is_over = threading.Event()
        self._watchdog_thread = threading.Thread(target=self._watchdog, daemon=True)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """After a signal, the block ends in `Interrupted`, or as the signal would have ended it."""
        with catching(self._handle):
            try:
                yield
            except ShutdownTimeout:
                pass
            finally:
                self._is_shielded = True
                self._is_over.set()
                if self._watchdog_thread.is_alive():
                    self._watchdog_thread.join()
        if self.number is None:
            return
        if self.saved_in is not None:
            raise Interrupted(self.number, self.saved_in)
        signal.raise_signal(self.number)
        raise KeyboardInterrupt

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """For writing a checkpoint, which is worth any wait."""
        self._is_shielded = True
        try:
            yield
        finally:
            if self.number is not None:
                self._postpone(self._grace_end)
            self._is_shielded = False

    def _handle(self, number: int) -> None:
        if self.number is None:
            self.number = number
            if self._is_over.is_set():
                return
            if self.request_stop is not None:
                self._deadline = self._grace_end = time.monotonic() + GRACE_SECONDS
                self.request_stop()
            self._watchdog_thread.start()
        if self._is_overdue():
            self._postpone()
            raise ShutdownTimeout

    def _is_overdue(self) -> bool:
        return time.monotonic() >= self._deadline and not self._is_shielded

    def _postpone(self, earliest: float = 0.0) -> None:
        self._deadline = max(earliest, time.monotonic()) + _SECONDS_TO_FINISH

    def _watchdog(self) -> None:
        """Only another signal wakes a main thread that sleeps, or that waits for a worker."""
        while not self._is_over.wait(0.1):
            if not self._is_overdue():
                continue
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            else:
                signal.raise_signal(signal.SIGTERM)
