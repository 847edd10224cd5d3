"""What a user says about logged data: where it is, which column is which, and its spaces."""

import math
import numbers
import os
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, model_validator

from rollick.settings.fields import Folder, Section, as_items, choice, number, whole_number
from rollick.settings.plain import Unsaved

_LONGEST_BOUNDS = 100
"""More equal bounds than this, such as an image's, are stored as one number."""


class InMemory(Unsaved):
    """A mapping of arrays, or a data frame. Settings neither merge, compare nor store those."""

    def __init__(self, arrays: Any) -> None:
        super().__init__(type(arrays).__qualname__)
        self.arrays = arrays

    @classmethod
    def wrap(cls, value: Any) -> Any:
        return cls(value) if hasattr(value, "keys") and not isinstance(value, type) else value


def _source(value: Any) -> Any:
    if isinstance(value := InMemory.wrap(value), Unsaved):
        return value
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"{reprlib.repr(value)} is neither a path nor a mapping of arrays")
    if not os.fspath(value):
        raise ValueError("it is empty; name a dataset")
    return TypeAdapter(Folder).validate_python(value)


def _name(value: Any) -> Any:
    """YAML reads a column that is called 7 as a number."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{reprlib.repr(value)} is not a column's name; write it in quotes")
    return value.strip()


def _name_or(flag: bool) -> PlainValidator:
    return PlainValidator(lambda value: value if value is flag or value is None else _name(value))


DataSource = Annotated[str | Unsaved, PlainValidator(_source)]
_Name = Annotated[str, BeforeValidator(_name)]
_Names = Annotated[list[_Name], Field(min_length=1), BeforeValidator(as_items)]


class Columns(Section):
    """The data's own names for each array. One that is left out is looked for under its own."""

    observations: _Names | None = None
    actions: _Names | None = None
    rewards: Annotated[str | bool | None, _name_or(False)] = None
    """false: there are none."""
    episodes: _Names | None = None
    """An episode ends where any of these changes."""
    terminals: Annotated[str | bool | None, _name_or(True)] = None
    """true: every episode ends by termination."""
    timeouts: _Name | None = None
    next_observations: _Names | None = None
    action_masks: _Names | None = None
    decimal: Annotated[Literal["point", "comma"] | None, BeforeValidator(choice)] = None
    """The decimal mark of numbers that are text. None: the one that they show."""

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if self.observations and self.next_observations:
            ours, theirs = len(self.next_observations), len(self.observations)
            if ours != theirs:
                raise ValueError(f"next_observations has {ours} columns, and observations {theirs}")
        return self

    def named(self) -> dict[str, list[str]]:
        """The columns of each array for which some are given."""
        given = {key: value for key, value in self if key != "decimal"}
        return {
            key: [value] if isinstance(value, str) else value
            for key, value in given.items()
            if isinstance(value, str | list)
        }


def _bound(value: Any) -> float | list[float] | None:
    if value is None:
        return None
    if isinstance(value, list | tuple | np.ndarray | str) and np.ndim(as_items(value)):
        values = [
            float(each) if each in (math.inf, -math.inf) else number(each)
            for each in np.ravel(np.array(as_items(value), object))
        ]
        is_uniform = len(values) > _LONGEST_BOUNDS and len(set(values)) == 1
        return values[0] if is_uniform or len(values) == 1 else values
    return float(value) if value in (math.inf, -math.inf) else number(value)


class Space(Section):
    """Of a dataset's actions or observations. What it leaves out comes from the data."""

    kind: Annotated[Literal["auto", "continuous", "discrete"], BeforeValidator(choice)] = "auto"
    low: Annotated[float | list[float] | None, PlainValidator(_bound)] = None
    high: Annotated[float | list[float] | None, PlainValidator(_bound)] = None
    """Both are members, and each is one number or one for each component."""

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if any(each.__module__ == "gymnasium.spaces.space" for each in type(value).__mro__):
            return _from_gymnasium(value)
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return {"kind": "discrete", "low": 0, "high": value - 1}
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="before")
    @classmethod
    def _bounds_alone_are_a_box(cls, values: Any) -> Any:
        if isinstance(values := cls.expand(values), Mapping) and values.keys() & {"low", "high"}:
            return {"kind": "continuous", **values}
        return values

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        given = [np.ravel(each) for each in (self.low, self.high) if each is not None]
        if self.kind == "discrete":
            for each in np.concatenate([[], *given]).tolist():
                whole_number(each)
        if len({len(each) for each in given} - {1}) > 1:
            raise ValueError("low and high have different lengths")
        if len(given) == 2 and (given[0] > given[1]).any():
            raise ValueError("low is above high, so the space is empty")
        return self


def _from_gymnasium(space: Any) -> Any:
    from gymnasium import spaces

    match space:
        case spaces.Box():
            return {"kind": "continuous", "low": space.low, "high": space.high}
        case spaces.Discrete() | spaces.MultiDiscrete():
            sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
            return {"kind": "discrete", "low": space.start, "high": space.start + sizes - 1}
        case spaces.MultiBinary():
            return {"kind": "discrete", "low": 0, "high": 1}
    return type(space)  # Refused by name. A Dict would pass for a mapping of keys.
