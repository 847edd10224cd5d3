"""Grouping runs into methods, and the tables that compare those."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from rollick.arrays import Array
from rollick.studies.report.labels import by_label, differing, flattened
from rollick.studies.report.runs import RunLogs
from rollick.studies.report.statistics import (
    Estimate,
    interquartile_mean,
    probability_of_improvement,
)

Groups = dict[str, dict[str, list[RunLogs]]]
"""By environment, and then by method: runs that differ only in their seeds."""

MOST_COMPARED = 8
ENOUGH_RUNS = 5
"""With fewer, a bootstrap's interval is too narrow."""


def grouped(runs: list[RunLogs]) -> Groups:
    _count_failures(runs)
    runs = sorted(runs, key=lambda run: (run.env, run.algo))
    return {env: by_label(own) for env, own in itertools.groupby(runs, lambda run: run.env)}


def _count_failures(runs: list[RunLogs]) -> None:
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


def differing_settings(methods: dict[str, list[RunLogs]]) -> list[dict[str, Any]]:
    flats = {name: flattened(runs[0].settings) for name, runs in methods.items()}
    return [
        {"setting": key} | {name: flat.get(key) for name, flat in flats.items()}
        for key in differing(flats.values())
    ]


def has_successes(methods: dict[str, list[RunLogs]]) -> bool:
    """Whether every run with a score has a success rate, which then counts before its return."""
    runs = [run for own in methods.values() for run in own]
    return len(scores(runs, by_success=True)) == len(scores(runs)) > 0


def scores(runs: list[RunLogs], *, by_success: bool = False) -> Array:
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


def own_value_table(methods: dict[str, list[RunLogs]]) -> list[dict[str, Any]]:
    """For each column that the user has named, each method's mean of its runs' final values."""
    names = dict.fromkeys(
        name for own in methods.values() for run in own for name in run.own_columns
    )
    rows = (
        {"value": name, "method": method, "mean": _mean(run.final_value(name) for run in runs)}
        for name in names
        for method, runs in methods.items()
    )
    return [row for row in rows if row["mean"] is not None]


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
    counts = {name: sum(map(len, each)) for name, each in by_method.items()}
    fewest = {name: min(map(len, each)) for name, each in by_method.items()}
    means: list[dict[str, Any]] = [
        {"method": name} | _row(interquartile_mean(each), fewest[name]) | {"runs": counts[name]}
        for name, each in by_method.items()
    ]
    means.sort(key=lambda row: -row["value"])
    pairs = []
    for first, second in itertools.combinations(
        [row["method"] for row in means][:MOST_COMPARED], 2
    ):
        runs = min(fewest[first], fewest[second])
        estimate = probability_of_improvement(by_method[first], by_method[second])
        pairs.append(
            {"method": first, "over": second} | _row(estimate, runs) | {"caveat": _caveat(runs)}
        )
    return means, pairs


def _row(estimate: Estimate, runs: int) -> dict[str, Any]:
    """Resampling one run gives that run again, which is no interval."""
    return estimate._asdict() | ({} if runs > 1 else {"low": None, "high": None})


def _caveat(runs: int) -> str | None:
    if runs >= ENOUGH_RUNS:
        return None
    return (
        f"only {runs} runs, too few to be sure" if runs > 1 else "a single run, so it may be luck"
    )
