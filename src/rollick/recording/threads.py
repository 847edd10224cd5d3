"""Replaying on torch's own threads.

Those spin for some milliseconds after each operation. So they start at once, and would take the
cores from any others.
"""

import ctypes
import functools
import os
import time
from collections.abc import Callable
from typing import Any

import torch

_TURNS_BETWEEN_TRIALS = 25


@functools.cache
def openmp() -> Any:
    """torch's OpenMP, or None unless it has GNU's interface, as it does on Linux and macOS."""
    library = ctypes.CDLL(torch._C.__file__)
    if os.name != "posix" or not hasattr(library, "GOMP_parallel"):
        return None
    library.GOMP_parallel.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 2
    return library


def helper_addresses() -> list[int]:
    """The C functions that a frame names from `THREAD_NUMBER` on."""
    functions = openmp().omp_get_thread_num, openmp().omp_get_num_threads, openmp().sched_yield
    return [ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions]


class Race:
    """All threads or one, whichever has lately been faster. The result is the same either way.

    Where other programs keep the cores busy, several threads would spend their time waiting.
    """

    def __init__(self, threads: int) -> None:
        self._costs, self._turn = {threads: 0.0, 1: 0.0}, 0

    def run(self, work: Callable[[int], int]) -> int:
        """`work` takes the number of threads, and returns how many steps it took."""
        self._turn += 1
        costs = self._costs
        # The slower gets a turn now and then, in case that has changed.
        is_trial = self._turn % _TURNS_BETWEEN_TRIALS == 0 or self._turn == 4
        threads, start = (
            (max if is_trial else min)(costs, key=costs.__getitem__),
            time.perf_counter(),
        )
        steps = work(threads)
        cost = (time.perf_counter() - start) / steps
        # A cost may rise only slowly, so that one interruption does not change the choice.
        costs[threads] = min(cost, 1.05 * costs[threads] or cost)
        return steps
