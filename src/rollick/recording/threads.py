"""Replaying on torch's own threads.

Those spin for some milliseconds after each operation. So they start at once, and would take the
cores from any others.
"""

import ctypes
import os

import torch

from rollick.kernels.threads import Team

_FUNCTIONS = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads", "sched_yield"


def torch_team(size: int) -> Team:
    """One thread alone, unless torch's OpenMP has GNU's interface, as on Linux and macOS."""
    if size == 1 or os.name != "posix":
        return Team()
    library = ctypes.CDLL(torch._C.__file__)
    if not hasattr(library, _FUNCTIONS[0]):
        return Team()
    functions = (ctypes.cast(getattr(library, name), ctypes.c_void_p) for name in _FUNCTIONS)
    return Team(size, *(each.value or 0 for each in functions))
