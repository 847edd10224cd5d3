"""`compile=true`: an update's arithmetic through torch.compile."""

import os
import shutil
from collections.abc import Callable, Sequence
from typing import Any

import torch

from rollick.errors import InputError
from rollick.nets.network import Network
from rollick.notices import notify


def _require_compiler() -> None:
    names = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]
    if not any(map(shutil.which, names)):
        raise InputError(f"compile needs a C++ compiler: install {names[0]}, or leave compile out.")


def compiled(
    functions: Sequence[Callable[..., Any]], networks: Sequence[Network]
) -> list[Callable[..., Any]]:
    """`networks` are those that the `functions` use."""
    _require_compiler()
    notify("Compiling the update with torch.compile. The first ones take some seconds.")
    for network in networks:
        # A memory branches on where episodes start, so each batch would need a graph of its own.
        network.remember = torch.compiler.disable(network.remember)  # type: ignore[method-assign]
    # Earlier runs' graphs would use up torch's allowance for a function, and leave it eager.
    torch.compiler.reset()
    # Dynamic from the start, so that a resumed run gets the same graphs.
    return [torch.compile(function, dynamic=True) for function in functions]
