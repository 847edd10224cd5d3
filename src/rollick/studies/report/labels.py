"""Which runs are one method, and what a figure calls it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from rollick.settings.base import OWN_SIMULATORS, Settings
from rollick.settings.plain import Unsaved
from rollick.settings.traits import Trait
from rollick.studies.report.runs import RunLogs
from rollick.studies.tables import shown

Flat = dict[str, str]
"""Settings as text, by their dotted names."""
Key = TypeVar("Key")

_LEFT_OUT = {
    *Settings.names_with(Trait.INCIDENTAL),
    *("env", "algo", "preset", "eval_freq", "eval_episodes", "save_replay_buffer"),
}
_SWITCHES = ("memory", "curiosity", "her", "pretrain", "atari")
"""Sections whose mere presence is what a reader wants to know."""
_UNNAMED = ("", "robot")
"""The robot's runs all have that name, unless their config gives another."""
_SOURCES = ("trained_agent", "pretrain_buffer")
_NUMBER = r"(?<!-v)\d+(_[-\da-f]{36})?"
"""With the UUID that may end a run's name."""
_LONGEST_VALUE = 24


def by_label(runs: Iterable[RunLogs]) -> dict[str, list[RunLogs]]:
    """One environment's runs, as methods: those that differ only in their seeds.

    A label is the `exp_name`, or else the algorithm. Only where methods share that does it go on,
    with the fewest settings that tell them apart. So `ppo` is one method across environments,
    though its preset differs in each.
    """
    methods: dict[str, list[RunLogs]] = {}
    for stem, named in _grouped(runs, lambda run: _exp_name(run) or shown(run.algo)).items():
        variants = [*_variants(named)]
        keys = _fewest_keys([flat for flat, _ in variants])
        for flat, own in variants:
            label = " ".join([stem, *(_word(key, flat[key], keys) for key in keys if key in flat)])
            # Two values can be alike as far as a label shows them.
            names = (label, *(f"{label} ({number + 2})" for number in range(len(methods))))
            methods[name := next(name for name in names if name not in methods)] = own
            if mixed := differing(map(_flat, own)):
                own[0].notices.append(
                    f"The runs of {name} on {shown(own[0].env)} count as one method, though they "
                    f"differ in {', '.join(mixed)}. To part them, give each its own exp_name."
                )
    return methods


def _variants(runs: list[RunLogs]) -> Iterator[tuple[Flat, list[RunLogs]]]:
    """Each method's settings and runs. A seed that was run in two ways shows two methods."""
    for kin in _grouped(runs, lambda run: run.algo).values():
        if all(_exp_name(run) not in _UNNAMED for run in kin) and not _repeats_a_seed(kin):
            yield _flat(kin[0]), kin
            continue
        for key, alike in _grouped(kin, lambda run: _key(_unnumbered(_flat(run)))).items():
            exact = _grouped(alike, lambda run: _key(_flat(run)))
            has_own_sources = 1 < len(exact) == len({_seed(run) for run in alike})
            is_one = has_own_sources and not _repeats_a_seed(alike)
            for flat, own in {key: alike}.items() if is_one else exact.items():
                yield _flat(own[0]) | dict(flat), own


def _repeats_a_seed(runs: list[RunLogs]) -> bool:
    seeds = _grouped(runs, _seed).values()
    return any(differing(map(_flat, own)) for own in seeds)


def _unnumbered(flat: Flat) -> Flat:
    """Each seed may start from a run or dataset of its own, such as `CartPole-v1_3`."""
    return flat | {key: re.sub(_NUMBER, "*", flat[key]) for key in _SOURCES if key in flat}


def _grouped(runs: Iterable[RunLogs], key: Callable[[RunLogs], Key]) -> dict[Key, list[RunLogs]]:
    groups: dict[Key, list[RunLogs]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups


def _exp_name(run: RunLogs) -> str:
    return shown(run.settings.get("exp_name"))


def _seed(run: RunLogs) -> str:
    return str(run.settings.get("seed"))


def _flat(run: RunLogs) -> Flat:
    return {"algo": run.algo} | flattened(run.settings)


def _key(flat: Flat) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(flat.items()))


def flattened(settings: dict[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in settings.items():
        if key == "seed" or (not prefix and key in _LEFT_OUT and value not in OWN_SIMULATORS):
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
        return value.short_name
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
        is_budget = key in ("n_timesteps", "n_episodes", "time_budget") or key.startswith("eval_")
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
