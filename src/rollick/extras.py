"""Optional packages, and what to tell a user who lacks one."""

import importlib
from typing import Any

from rollick.errors import InputError


def install_command(extra: str) -> str:
    if extra == "memory_gym":
        # It pins an old Gymnasium, but works with the current one.
        return "pip install pygame-ce && pip install --no-deps memory-gym"
    if extra in ("box2d", "mujoco"):
        return f'pip install "gymnasium[{extra}]"'
    return f'pip install ".[{extra}]" in Rollick\'s folder'


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs the {extra} extra ({error}). Run: {install_command(extra)}"
        ) from error
