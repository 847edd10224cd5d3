"""Search spaces: which settings tuning varies, and over what."""

import functools
import json
import math
from collections.abc import Mapping
from importlib import resources
from typing import Any, Literal, Self

import numpy as np
from pydantic import ValidationError, model_validator

from rollick.errors import InputError, suggestion
from rollick.runs.storage import as_path
from rollick.settings.base import Settings
from rollick.settings.fields import Number, Section
from rollick.settings.merging import with_value
from rollick.settings.own_algorithm import built_in_name
from rollick.settings.resolve import changed, explain
from rollick.settings.traits import Trait
from rollick.settings.yaml_files import parse_yaml, read_file


class Range(Section):
    low: int | Number
    high: int | Number
    scale: Literal["linear", "log", "horizon"] = "linear"

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low > self.high:
            raise ValueError("low is above high")
        if (self.scale == "log" and self.low <= 0) or (self.scale == "horizon" and self.high >= 1):
            raise ValueError("a log range must lie above 0, and a horizon range below 1")
        return self


Space = dict[str, Range | list[Any]]
"""By dotted setting."""


def search_space(settings: Settings, given: Any = None) -> Space:
    """The shipped one for these settings, under the user's: a mapping, or a file."""
    file = "search_space" if isinstance(given, Mapping) else given
    source = resources.files(__package__) / "spaces.yaml"
    shipped = parse_yaml(source.read_text(encoding="utf-8"), source)
    options = {
        "memory": settings.memory,
        "transformer": settings.memory and settings.memory.is_transformer,
        "curiosity": settings.curiosity,
        "distillation": settings.curiosity and settings.curiosity.kind in ("rnd", "noveld"),
        "episodic": settings.curiosity and settings.curiosity.kind != "rnd",
        "her": getattr(settings, "her", None),
    }
    if not (built_in := built_in_name(settings.algo)) and file is None:
        raise InputError(
            f"{settings.algo} has no search space, since its settings derive from no built-in "
            "algorithm's. Give one with --search-space FILE."
        )
    entries = {
        key: each for key, each in shipped.get(built_in, {}).items() if key not in settings.fixed
    }
    for option in filter(options.get, options):
        entries |= shipped[f"with_{option}"]
    if settings.trained_agent:
        kept = settings.names_with(Trait.ARCHITECTURE)
        entries = {key: each for key, each in entries.items() if key.partition(".")[0] not in kept}
    own = {} if given is None else _read(given)
    entries = entries | own if own.pop("defaults", True) else own
    for key in map(str, own):
        if (name := key.partition(".")[0]) in settings.names_with(Trait.NOT_TUNABLE):
            raise InputError(f"{file}: {name} must be the same for every trial. Remove it.")
        if name not in settings.names():
            hint = suggestion(name, settings.names())
            raise InputError(f"{file}: {name} is not a setting of {settings.algo}.{hint}")
    space = {str(key): _entry(key, each) for key, each in entries.items() if each is not None}
    if not space:
        raise InputError(f"{file} leaves nothing to search.")
    for key in own.keys() & space.keys():
        try:
            space[key] = _checked(settings, key, space[key])
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    return space


def _read(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return read_file(as_path(given, "search_space"))
    try:
        return json.loads(json.dumps(dict(given), default=_as_number))
    except TypeError as error:
        raise InputError(f"search_space: {error}") from None


def _as_number(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a study cannot store {value!r:.60}. Write it as text, as relu or lin_3e-4.")


def _checked(settings: Settings, key: str, entry: Range | list[Any]) -> Range | list[Any]:
    """A range is of integers where the setting takes nothing else, however its ends are spelt."""
    for value in (entry.low, entry.high) if isinstance(entry, Range) else entry:
        applied(settings, {key: value})
    if not isinstance(entry, Range):
        return entry
    try:
        applied(settings, {key: entry.low + (entry.high - entry.low) / math.pi})
        kind: type = float
    except InputError:
        kind = int
    return entry.model_copy(update={"low": kind(entry.low), "high": kind(entry.high)})


def _entry(key: str, given: Any) -> Range | list[Any]:
    if given == []:
        raise InputError(f"the search space has no choices for {key}.")
    if not isinstance(given, dict):
        return given if isinstance(given, list) else [given]
    try:
        return Range.model_validate(given)
    except ValidationError as error:
        raise InputError(f"the range of {key}: {explain(Range, error.errors()[0])}") from None


def sample(space: Space, trial: Any) -> dict[str, Any]:
    """Ask an Optuna trial for a value of each setting."""
    values = {}
    for key, entry in space.items():
        if not isinstance(entry, Range):
            # Optuna stores only plain choices, and some of these are lists.
            texts = [json.dumps(each) for each in entry]
            values[key] = entry[texts.index(trial.suggest_categorical(key, texts))]
        elif entry.scale == "horizon":
            values[key] = 1 - trial.suggest_float(
                f"1 - {key}", 1 - entry.high, 1 - entry.low, log=True
            )
        else:
            is_whole = isinstance(entry.low, int) and isinstance(entry.high, int)
            suggest = trial.suggest_int if is_whole else trial.suggest_float
            values[key] = suggest(key, entry.low, entry.high, log=entry.scale == "log")
    return values


def among(space: Space, values: dict[str, Any]) -> list[str]:
    """The searched settings that are also among `values`."""
    held = []
    for key in sorted(space):
        name, _, inner = key.partition(".")
        if name in values and (not inner or inner in (values[name] or {})):
            held.append(key)
    return held


def nested(values: dict[str, Any]) -> dict[str, Any]:
    return functools.reduce(lambda so_far, item: with_value(so_far, *item), values.items(), {})


def applied(settings: Settings, values: dict[str, Any]) -> Settings:
    return changed(settings, nested(values))


def written(space: Space) -> dict[str, Any]:
    return {key: dict(each) if isinstance(each, Range) else each for key, each in space.items()}
