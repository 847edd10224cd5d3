"""Turning SIGINT and SIGTERM into a request that the loop answers at a safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def catching(request_stop: Callable[[int], None]) -> Iterator[None]:
    """Pass the first signal to `request_stop`. A second Ctrl-C stops at once, without saving."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught = False

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal caught
        if not caught:
            caught = True
            request_stop(number)
        elif number == signal.SIGINT:
            raise KeyboardInterrupt

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
