"""Torch's process-wide modes, which users' scripts and environments may have changed."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@contextmanager
def torch_defaults() -> Iterator[None]:
    """float32, with gradients. Call no environment inside, as it may rely on the user's modes."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)


def with_torch_defaults(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Cheap enough for every step where the modes are the defaults already."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        is_plain = torch.get_default_dtype() is torch.float32 and torch.is_grad_enabled()
        if is_plain and not torch.is_autocast_enabled("cpu"):
            return function(*arguments, **keywords)
        with torch_defaults():
            return function(*arguments, **keywords)

    return call
