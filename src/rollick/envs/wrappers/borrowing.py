"""Changing an environment that may be the user's own."""

from collections.abc import Callable
from typing import Any


def call_with(env: Any, name: str, value: Any, method: Callable[[], Any]) -> Any:
    """Call `method` with an attribute of `env` changed, and leave the attribute as it was."""
    before = getattr(env, name)
    setattr(env, name, value)
    try:
        return method()
    finally:
        setattr(env, name, before)
