"""The clock for a run's seconds, speeds and estimates. It stands still during compilation."""

import threading
import time
from collections.abc import Callable
from typing import Any

from numba.core import event


class _Compilation(event.Listener):  # type: ignore[misc]
    """Adds up the time in which any thread compiles, or loads what was compiled before."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.depth, self._since = 0, 0.0
        self._lock = threading.Lock()

    def on_start(self, details: Any = None) -> None:
        with self._lock:
            self.depth += 1
            if self.depth == 1:
                self._since = time.perf_counter()

    def on_end(self, details: Any = None) -> None:
        with self._lock:
            if self.depth == 1:
                self.seconds += time.perf_counter() - self._since
            self.depth = max(self.depth - 1, 0)


class _CacheMiss(event.Listener):  # type: ignore[misc]
    def on_start(self, details: Any) -> None:
        for watcher in watchers:
            watcher()

    def on_end(self, details: Any) -> None:
        pass


watchers: list[Callable[[], None]] = []
"""Each is called, from any thread, whenever a function has to be compiled."""
_compilation = _Compilation()
event.register("numba:compiler_lock", _compilation)
event.register("numba:compile", _CacheMiss())


def now() -> float:
    """Like `time.perf_counter`."""
    return time.perf_counter() - _compilation.seconds


def compile_seconds() -> float:
    return _compilation.seconds


def is_compiling() -> bool:
    return _compilation.depth > 0


def follow_torch_compile() -> None:
    """Call this after `torch.compiler.reset`, which forgets its callbacks."""
    from torch._dynamo import callback

    callback.on_compile_start(_compilation.on_start)
    callback.on_compile_end(_compilation.on_end)
