"""Laying one source of settings over another."""

from collections.abc import Mapping
from typing import Any

from rollick.settings.fields import SHORT_FORM

_NAMED_BY_SHORT_FORMS = {
    "memory": "kind",
    "curiosity": "kind",
    "her": "goal_selection_strategy",
    "pretrain": "strategy",
    "minigrid": "pixels",
    "atari": None,
    "previous_action": None,
}
"""The key that each section's short form sets. `memory:gru` replaces it, and keeps the others."""


def merge(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """`upper` laid over `lower`. Where both hold a mapping, the two are merged in turn."""
    result = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merge(result[key], value) if both else value
    return result


def with_value(values: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """`values` with one more, whose `key` may be dotted."""
    name, *inner = key.strip().split(".")
    for part in reversed(inner):
        value = {part: value}
    if inner and not isinstance(values.get(name, {}), dict):
        values = {**values, name: {SHORT_FORM: values[name]}}
    if name in _NAMED_BY_SHORT_FORMS and isinstance(earlier := values.get(name), Mapping):
        value = {SHORT_FORM: value} if isinstance(value, str | bool) else value
        if isinstance(value, Mapping) and isinstance(value.get(SHORT_FORM), str):
            kept = {key: earlier[key] for key in earlier if key != _NAMED_BY_SHORT_FORMS[name]}
            values = {**values, name: kept}
    return merge(values, {name: value})
