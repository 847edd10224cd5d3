"""`compile=true`: an update's arithmetic through torch.compile."""

import os
import shutil
from collections.abc import Callable, Iterable
from typing import Any

import torch

from rollick.errors import InputError
from rollick.notices import notify

_LEFT_ALONE = ("remember", "minimize", "move_target")
"""Memories branch on where episodes start, and optimiser steps are a few operations already."""


def require_compiler() -> None:
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]
    if not any(map(shutil.which, names)):
        raise InputError(f"compile needs a C++ compiler: install {names[0]}, or leave compile out.")


def compiled(function: Callable[..., Any], parts: Iterable[Any]) -> Callable[..., Any]:
    """`parts` are the networks and learners that `function` uses."""
    notify("Compiling the update with torch.compile. The first ones take some seconds.")
    for part in parts:
        for name in _LEFT_ALONE:
            if hasattr(part, name):
                setattr(part, name, torch.compiler.disable(getattr(part, name)))
    # Earlier runs' graphs would use up torch's allowance for this function, and leave it eager.
    torch.compiler.reset()
    # With static shapes and numbers, a schedule would compile it again for each update.
    return torch.compile(function, dynamic=True)
