"""Which runs are one method, and what a figure calls it."""

import json
from collections.abc import Iterable
from typing import Any

from rollick.settings.base import Settings
from rollick.settings.plain import Unsaved
from rollick.settings.traits import Trait
from rollick.studies.report.runs import Logged
from rollick.studies.tables import shown

Flat = dict[str, str]
"""Settings as text, by their dotted names."""

_LEFT_OUT = {
    *Settings.names_with(Trait.INCIDENTAL),
    *("seed", "env", "algo", "preset", "eval_freq", "eval_episodes", "save_replay_buffer"),
}
_SWITCHES = ("memory", "curiosity", "her", "pretrain", "atari")
"""Sections whose mere presence is what a reader wants to know."""
_LONGEST_VALUE = 24


def by_label(runs: Iterable[Logged]) -> dict[str, list[Logged]]:
    """One environment's runs, as methods: those that differ only in their seeds.

    A label is the `exp_name`, or else the algorithm. Only where methods share that does it go on,
    with the fewest settings that tell them apart. So `ppo` is one method across environments,
    though its preset differs in each.
    """
    stems: dict[str, dict[frozenset[tuple[str, str]], list[Logged]]] = {}
    for run in runs:
        flat = {"algo": run.algo} | flattened(run.settings)
        variants = stems.setdefault(shown(run.settings.get("exp_name")) or shown(run.algo), {})
        variants.setdefault(frozenset(flat.items()), []).append(run)

    methods: dict[str, list[Logged]] = {}
    for stem, variants in stems.items():
        flats = [{"algo": own[0].algo} | flattened(own[0].settings) for own in variants.values()]
        keys = _fewest_keys(flats)
        for flat, own in zip(flats, variants.values(), strict=True):
            label = " ".join([stem, *(_word(key, flat[key], keys) for key in keys if key in flat)])
            # Two values can be alike as far as a label shows them.
            names = (label, *(f"{label} ({number + 2})" for number in range(len(methods))))
            methods[next(name for name in names if name not in methods)] = own
    return methods


def flattened(settings: dict[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in settings.items():
        if not prefix and key in _LEFT_OUT and value != "compiled":
            continue
        if isinstance(value, dict):
            if not prefix and key in _SWITCHES:
                flat[key] = _text(value.get("kind", value.get("strategy", True)))
            flat |= flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            flat[f"{prefix}{key}"] = _text(value)
    return flat


def differing(flats: Iterable[Flat]) -> list[str]:
    listed = list(flats)
    keys = dict.fromkeys(key for flat in listed for key in flat)
    return [key for key in keys if len({flat.get(key) for flat in listed}) > 1]


def _text(value: Any) -> str:
    """Of a Python object, a run knows only the name."""
    if isinstance(value, Unsaved):
        return value.description.rpartition("<locals>.")[2]
    if isinstance(value, list) and any(isinstance(each, Unsaved | str) for each in value):
        return ",".join(map(_text, value))
    if isinstance(value, dict | list | tuple | bool | int | float | None):
        return json.dumps(value, default=_text, ensure_ascii=False)
    return str(value)


def _fewest_keys(flats: list[Flat]) -> list[str]:
    """Greedily. Of two that tell as many apart, a choice of method goes before its budget."""
    candidates, chosen = differing(flats), list[str]()

    def kinds(*keys: str) -> int:
        return len({tuple(map(flat.get, keys)) for flat in flats})

    def merit(key: str) -> tuple[int, ...]:
        is_short = all(len(flat.get(key, "")) <= _LONGEST_VALUE for flat in flats)
        is_choice = key in ("algo", *_SWITCHES) or key.startswith("env_kwargs.")
        is_budget = key in ("n_timesteps", "n_episodes") or key.startswith("eval_")
        return kinds(*chosen, key), is_choice, is_short, not is_budget

    while kinds(*chosen) < len(flats):
        chosen.append(max(candidates, key=merit))
    return sorted(chosen, key=candidates.index)


def _word(key: str, value: str, keys: list[str]) -> str:
    name = key.removeprefix("env_kwargs.").removeprefix("normalize.")
    name = key if name in keys else name
    if len(value) > _LONGEST_VALUE:
        # Paths and dotted names differ at their ends.
        value = f"...{value[3 - _LONGEST_VALUE :]}"
    return shown(value if key == "algo" else f"{name}:{value}")
