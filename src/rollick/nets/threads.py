"""Running kernels on torch's own threads.

Those spin for some milliseconds after each operation, and so would take the cores from any others.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def can_share_threads() -> bool:
    """Whether torch was built with an OpenMP that has GNU's interface."""
    return hasattr(_library(), "GOMP_parallel")


def share(work: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    """`work` of each part, side by side. It must spend its time in a kernel that frees the GIL."""
    if len(parts) == 1:
        return [work(parts[0])]
    waiting, results, errors = list(enumerate(parts)), [None] * len(parts), []

    def take_parts(_: Any) -> None:
        # OpenMP may start fewer threads than it is asked for.
        while True:
            try:
                index, part = waiting.pop()
            except IndexError:
                return
            try:
                results[index] = work(part)
            except BaseException as error:
                errors.append(error)

    _library().GOMP_parallel(_Task(take_parts), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return results


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)
