"""Field types that accept values as people write them, and refuse what would be a guess."""

import math
import numbers
import os
import reprlib
import typing
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rollick.errors import InputError

SHORT_FORM = "$short"
"""Keeps a short form beside the keys that flags add, as in `her:final her.n_sampled_goal:8`."""


class Section(BaseModel):
    """A group of settings. It is immutable, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _validate_short_form(cls, value: Any) -> Any:
        return cls.expand(value)

    @classmethod
    def expand(cls, value: Any) -> Any:
        """`value` with any short form spelt out."""
        if isinstance(value, Mapping) and SHORT_FORM in value:
            keys = dict(value)
            start = cls.long_form(keys.pop(SHORT_FORM))
            return {**start, **keys} if isinstance(start, Mapping) else start
        return value if isinstance(value, cls) else cls.long_form(value)

    @classmethod
    def long_form(cls, value: Any) -> Any:
        """The mapping that a short form, such as `true`, stands for."""
        return value

    def require_defaults_unless_for(self, kinds: Mapping[str, Sequence[str]]) -> None:
        """In a section with a `kind`: refuse keys that are only for other `kinds`."""
        for name, (*others, last) in kinds.items():
            is_default = getattr(self, name) == type(self).model_fields[name].default
            if not is_default and (kind := vars(self)["kind"]) not in kinds[name]:
                owners = " and ".join(filter(None, [", ".join(others), last]))
                raise ValueError(f"{name} is for {owners}, not {kind}; leave it out")

    @classmethod
    def section(cls, name: str) -> "type[Section] | None":
        """The class of a setting that is a group of its own."""
        annotation = getattr(cls.model_fields.get(name), "annotation", None)
        options = (annotation, *typing.get_args(annotation))
        return next(
            (each for each in options if isinstance(each, type) and issubclass(each, Section)), None
        )

    @classmethod
    def text_keys(cls) -> set[str]:
        """The dotted names of the settings that take text, and no number."""
        keys = set()
        for name, field in cls.model_fields.items():
            if section := cls.section(name):
                keys |= {f"{name}.{key}" for key in section.text_keys()}
            elif str in (kinds := _kinds(field.annotation)) and not kinds & {int, float, Any}:
                keys.add(name)
        return keys

    @classmethod
    def description(cls, name: str) -> str:
        """A field's docstring, which a subclass that only changes the default inherits."""
        fields = (getattr(parent, "model_fields", {}).get(name) for parent in cls.__mro__)
        return next((field.description for field in fields if field and field.description), "")


def _kinds(annotation: Any) -> set[Any]:
    """The plain types within unions, lists and `Annotated`."""
    inner = typing.get_args(annotation)
    inner = inner[:1] if typing.get_origin(annotation) is Annotated else inner
    return set().union(*map(_kinds, inner)) if inner else {annotation}


def number(value: Any) -> float:
    """A finite number, from a number or its text."""
    if isinstance(value, numbers.Real | str) and not isinstance(value, bool):
        try:
            if math.isfinite(result := float(value)):
                return result
        except (ValueError, OverflowError):
            pass
    raise ValueError(f"{reprlib.repr(value)} is not a finite number; write one such as 0.5 or 1e-4")


def scalar(value: Any) -> float | None:
    """A Python number, from any number, truth value, or array or tensor of one. Otherwise None."""
    if hasattr(value, "item"):
        try:
            value = value.item()
        except (TypeError, ValueError, RuntimeError):
            return None
    if not isinstance(value, numbers.Real):
        return None
    with suppress(OverflowError):
        real = float(value)
        return int(value) if isinstance(value, numbers.Integral) else real
    return None


def whole_number(value: Any) -> int:
    """An integer; `1e6` is one, `64.5` and `true` are not."""
    try:
        real = number(value)
    except ValueError:
        real = math.nan
    if not real.is_integer():
        raise ValueError(
            f"{reprlib.repr(value)} is not a whole number; write one such as 64 or 1e6"
        )
    if abs(real) > 2**63:
        raise ValueError(f"{reprlib.repr(value)} is too large; the limit is 2**63")
    return int(value) if isinstance(value, numbers.Integral) else int(real)


def choice(value: Any) -> Any:
    """A lower-case name, so that `ReLU`, `nn.ReLU` and the class itself all read as `relu`."""
    if isinstance(value, type) and value.__module__.startswith("torch."):
        value = value.__name__
    if isinstance(value, str):
        for prefix in ("torch.", "th.", "nn.", "optim."):
            value = value.removeprefix(prefix)
        return value.lower().replace("_", "")
    return value


def as_list(value: Any) -> Any:
    """A list, from nothing, one item or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def as_items(value: Any) -> Any:
    """Like `as_list`, and also from text such as `1,3`."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return as_list(value)


def _path(value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str) and "\0" in value:
        raise ValueError("a path cannot hold a NUL character")
    return value


def _keywords(value: Any) -> Any:
    return {} if value is None else dict(value) if isinstance(value, Mapping) else value


Number = Annotated[float, BeforeValidator(number)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
PositiveFraction = Annotated[Number, Field(gt=0, le=1)]
Integer = Annotated[int, BeforeValidator(whole_number)]
Count = Annotated[Integer, Field(ge=1)]
Folder = Annotated[str, Field(min_length=1), BeforeValidator(_path)]
Keywords = Annotated[dict[str, Any], BeforeValidator(_keywords)]


def option(name: str) -> str:
    """For a message about an argument that is also a command's flag."""
    return f"{name} (--{name.replace('_', '-')})"


def amount(name: str, given: Any, *, may_be_zero: bool = False) -> float:
    try:
        if (value := number(given)) < 0 or not (value or may_be_zero):
            raise ValueError(f"{value:g} is too small")
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None
    return value


def within(lowest: int, highest: int, name: str, given: Any) -> int:
    if (value := at_least(lowest, name, given)) > highest:
        raise InputError(f"{name}: {value:,} is over the limit, {highest:,}.")
    return value


def at_least(lowest: int, name: str, value: Any) -> int:
    try:
        if (number := whole_number(value)) < lowest:
            raise ValueError(f"{value} is too small; use {lowest} or more")
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None
    return number
