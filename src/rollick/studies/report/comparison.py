"""Grouping runs into methods, and the tables that compare those."""

import collections
import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from rollick.arrays import Array
from rollick.settings.base import INCIDENTAL
from rollick.studies.report.runs import Logged
from rollick.studies.report.statistics import interquartile_mean, probability_of_improvement

Groups = dict[str, dict[str, list[Logged]]]
"""By environment, and then by method: runs that differ only in their seeds."""

MOST_COMPARED = 8
_MOST_IN_A_NAME = 3
_LEFT_OUT = {*INCIDENTAL, "seed", "env", "algo", "preset", "eval_freq", "eval_episodes"}


def grouped(runs: list[Logged]) -> Groups:
    """A method's name has only what tells it from the same algorithm's others in that environment.

    So `ppo` is one method across environments, though its preset differs in each.
    """
    groups: Groups = collections.defaultdict(dict)
    _count_failures(runs)
    runs = sorted(runs, key=lambda run: (run.env, run.algo))
    for (env, algo), same in itertools.groupby(runs, lambda run: (run.env, run.algo)):
        pairs = [(run, _flat(run.settings)) for run in same]
        keys, variants = _differing(flat for _, flat in pairs), collections.defaultdict(list)
        for run, flat in pairs:
            variants[tuple(flat.get(key, "") for key in keys)].append(run)
        for number, (values, own) in enumerate(variants.items(), 1):
            own_values = dict(zip(keys, values, strict=True))
            words = [
                f"{key}:{value}"[:40]
                for key, value in own_values.items()
                if value
                and (
                    not key.startswith("eval_env_kwargs.")
                    or value != own_values.get(key.removeprefix("eval_"))
                )
            ]
            name = " ".join([algo, *words[:_MOST_IN_A_NAME]])
            is_clear = len(words) <= _MOST_IN_A_NAME and name not in groups[env]
            groups[env][name if is_clear else f"{name} (variant {number})"] = own
    return dict(groups)


def _count_failures(runs: list[Logged]) -> None:
    """Some environments set `is_success` only when it is true. There, an empty cell is a 0."""
    columns = [
        (run.env, table[name])
        for run in runs
        for table, name in ((run.episodes, "success"), (run.evaluations, "success_rate"))
        if name in table
    ]
    flagged = {env for env, column in columns if np.isfinite(column).any()}
    for env, column in columns:
        if env in flagged:
            column[np.isnan(column)] = 0


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif (prefix or key not in _LEFT_OUT or value == "compiled") and value not in (None, []):
            flat[f"{prefix}{key}"] = (
                value if isinstance(value, str) else json.dumps(value, default=str)
            )
    return flat


def _differing(flats: Iterable[dict[str, str]]) -> list[str]:
    listed = list(flats)
    keys = dict.fromkeys(key for flat in listed for key in flat)
    return [key for key in keys if len({flat.get(key) for flat in listed}) > 1]


def differing_settings(methods: dict[str, list[Logged]]) -> list[dict[str, Any]]:
    flats = {name: _flat(runs[0].settings) for name, runs in methods.items()}
    return [
        {"setting": key} | {name: flat.get(key) for name, flat in flats.items()}
        for key in _differing(flats.values())
    ]


def has_successes(methods: dict[str, list[Logged]]) -> bool:
    """Whether every run with a score has a success rate, which then counts before its return."""
    runs = [run for own in methods.values() for run in own]
    return len(scores(runs, by_success=True)) == len(scores(runs)) > 0


def scores(runs: list[Logged], *, by_success: bool = False) -> Array:
    names = ("success_rate", "success") if by_success else ()
    finals = np.array([run.final(*names) for run in runs])
    return finals[np.isfinite(finals)]


def score_table(groups: Groups) -> list[dict[str, Any]]:
    rows = []
    for env, methods in groups.items():
        for name, runs in methods.items():
            finals = scores(runs)
            value, low, high = interquartile_mean([finals]) if len(finals) else (None,) * 3
            row = {"environment": env, "method": name, "runs": len(runs)}
            rows.append(
                row
                | {
                    "unfinished": sum(run.status not in ("finished", "unknown") for run in runs),
                    "iqm": value,
                    "low": low if len(finals) > 1 else None,
                    "high": high if len(finals) > 1 else None,
                    "success_rate": _mean(run.final("success_rate", "success") for run in runs),
                    "steps": _mean(run.clock[0][-1] for run in runs),
                    "steps_per_second": _mean(run.steps_per_second for run in runs),
                }
            )
    return rows


def _mean(values: Iterable[float]) -> float | None:
    known = [value for value in values if np.isfinite(value)]
    return float(np.mean(known)) if known else None


def overall(groups: Groups) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The methods with scores in every environment, best first; and pairs of the best of them.

    With several environments, each one's scores are scaled to run from its worst run to its best.
    """
    tasks = []
    for methods in groups.values():
        by_success = has_successes(methods)
        finals = {name: scores(runs, by_success=by_success) for name, runs in methods.items()}
        if known := {name: each for name, each in finals.items() if len(each)}:
            pooled = np.concatenate([*known.values()])
            low, span = (pooled.min(), np.ptp(pooled) or 1) if len(groups) > 1 else (0, 1)
            tasks.append({name: (each - low) / span for name, each in known.items()})
    names = [name for name in (tasks[0] if tasks else ()) if all(name in task for task in tasks)]
    by_method = {name: [task[name] for task in tasks] for name in names}
    means = [
        {"method": name, **interquartile_mean(each)._asdict()} for name, each in by_method.items()
    ]
    means.sort(key=lambda row: -row["value"])
    pairs = [
        {"method": first, "over": second}
        | probability_of_improvement(by_method[first], by_method[second])._asdict()
        for first, second in itertools.combinations(
            [row["method"] for row in means[:MOST_COMPARED]], 2
        )
    ]
    return means, pairs
