"""Settings as plain data, which is all that a run folder may hold.

Two one-key mappings cover what YAML lacks. `{$tuple: [...]}` is a tuple, which some environments
insist on. `{$unsaved: text}` stands where a Python object was: it must be passed again to resume.
"""

import os
from typing import Any


class Unsaved:
    """Marks the place of a Python object that could not be stored."""

    def __init__(self, description: str) -> None:
        self.description = description

    @classmethod
    def of(cls, value: Any) -> "Unsaved":
        if isinstance(value, cls):
            return value
        return cls(str(getattr(value, "__qualname__", type(value).__qualname__)))

    @property
    def short_name(self) -> str:
        """Without the function that it was defined in."""
        return self.description.rpartition("<locals>.")[2]


def to_plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return to_plain(value.item())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value) is tuple:
        return {"$tuple": [to_plain(item) for item in value]}
    if type(value) is list:
        return [to_plain(item) for item in value]
    if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
        return {key: to_plain(item) for key, item in value.items()}
    return {"$unsaved": Unsaved.of(value).description}


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"$unsaved"}:
        return Unsaved(str(value["$unsaved"]))
    if value.keys() == {"$tuple"} and isinstance(value["$tuple"], list):
        return tuple(from_plain(value["$tuple"]))
    return {key: from_plain(item) for key, item in value.items()}


def copy_containers(value: Any) -> Any:
    """New lists and dicts around the same objects."""
    if type(value) is dict:
        return {key: copy_containers(item) for key, item in value.items()}
    return [copy_containers(item) for item in value] if type(value) is list else value
