"""Reading settings from `KEY:VALUE` flags. Nothing that is read is ever executed."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.expressions import parse_expression, parse_literal
from rollick.settings.merging import with_value
from rollick.settings.yaml_files import parse_yaml, reads_as_text

_DATE_OR_LEVEL = re.compile(
    r"\d+(-\d+)+|\d+/\d+/\d+|(19[5-9]|20[0-3])\d/(1[0-2]|[1-9])|(1[0-2]|[1-9])/20[1-3]\d"
)
_RANGE = re.compile(r"(-?(?:\d+\.?\d*|\.\d+))-(\d+\.?\d*|\.\d+)")
_CODE = re.compile(r"(?<![\w/.])((np|numpy|math)\.\w|(float|int)\()")


def parse_value(text: str, source: str, *, is_name: bool = False) -> Any:
    """A flag's value: a number, arithmetic, a boolean, a list, a mapping, a tuple, or else text.

    A name, such as a folder's, is never arithmetic.
    """
    text = text.strip()
    if text.startswith("dict("):
        return parse_expression(text, source)
    if (value := _as_python(text, source, is_name)) is not None:
        return value
    if text.startswith(("(", "[", "{")) and re.search(r"(^|[\[,:])\s*\(", text):
        raise InputError(
            f"{source}: a value with a tuple in it may hold only numbers and quoted text."
        )
    if reads_as_text(text) and not text.startswith(("[", "{", "!!", "'", '"')):
        return text
    return parse_yaml(text, source)


def _as_python(text: str, source: str, is_name: bool) -> Any:
    """The Zoo runs a flag's value as Python, so its users write `(64, 64)` and `g:9.81/6`."""
    try:
        value, has_arithmetic = parse_literal(text)
    except ValueError:
        if _CODE.search(text) and not is_name:
            notify("%s is not run as Python, so it stays text. For a number, write that.", source)
        return None
    if not has_arithmetic:
        return value if text.startswith(("(", "[", "{")) else None
    if is_name:
        return None
    if any(_is_range_or_date(piece.strip()) for piece in re.split(r"[][{},:]", text)):
        notify("%s stays text. For arithmetic, put that in round brackets.", source)
        return None
    notify("%s is read as %s. For text, put quotes inside the flag.", source, value)
    return value


def _is_range_or_date(text: str) -> bool:
    """`0.1-0.5` is a range and `8-4` a game's level, but `9.81-1` can only be a difference."""
    ends = _RANGE.fullmatch(text)
    return bool(_DATE_OR_LEVEL.fullmatch(text) or (ends and float(ends[1]) <= float(ends[2])))


def parse_pairs(pairs: Iterable[str], text_keys: Collection[str] = ()) -> dict[str, Any]:
    """`KEY:VALUE` flags as a mapping, where `a.b:1` sets `b` inside `a`. Later ones win."""
    result: dict[str, Any] = {}
    for pair in pairs:
        key, colon, text = pair.partition(":")
        if not colon or not key or "=" in key:
            raise InputError(f"{pair!r} is not KEY:VALUE. Write it like learning_rate:1e-4.")
        value = parse_value(text, pair, is_name=key.strip() in text_keys)
        result = with_value(result, key, value)
    return result
