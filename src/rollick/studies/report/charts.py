"""The report's figures."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from rollick.arrays import Array
from rollick.notices import printable
from rollick.studies.figures import drawing, rolling_mean
from rollick.studies.report.runs import RunLogs

_POINTS = 150
_MOST_OWN_CURVES = 6
_KINDS = {
    "Training return": ("episodes", "return"),
    "Training success": ("episodes", "success"),
    "Evaluation return": ("evaluations", "mean_return"),
}


def curve(run: RunLogs, kind: str) -> tuple[Array, Array] | None:
    """Steps and values. Training's are averaged over a tenth of the episodes, up to 100."""
    if kind not in _KINDS:
        return _own_curve(run, kind)
    table, column = getattr(run, _KINDS[kind][0]), _KINDS[kind][1]
    if column not in table or np.isnan(table[column]).all():
        return None
    return table["timesteps"], _smoothed(np.nan_to_num(table[column]), table is run.episodes)


def _own_curve(run: RunLogs, column: str) -> tuple[Array, Array] | None:
    """Of a column that the user has named: from the episodes, or else the evaluations."""
    for table in (run.episodes, run.evaluations):
        if column in table and (known := np.isfinite(table[column])).any():
            return table["timesteps"][known], _smoothed(table[column][known], table is run.episodes)
    return None


def _smoothed(values: Array, is_by_episode: bool) -> Array:
    return rolling_mean(values, min(100, 1 + len(values) // 10) if is_by_episode else 1)


def band(curves: list[tuple[Array, Array]]) -> tuple[Array, Array, Array, Array]:
    """A grid, and on it the least, mean and greatest of the curves.

    A curve keeps its last value once it has ended, so that every point is of the same runs.
    """
    grid = np.linspace(min(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), _POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in curves])
    return grid, values.min(0), values.mean(0), values.max(0)


def draw_curves(path: Path, methods: dict[str, list[RunLogs]], colors: dict[str, Any]) -> None:
    runs = [run for own in methods.values() for run in own]
    own_columns = [*dict.fromkeys(name for run in runs for name in run.own_columns)]
    kinds = [
        kind
        for number, kind in enumerate([*_KINDS, *own_columns[:_MOST_OWN_CURVES]])
        if not number or any(len((curve(run, kind) or [()])[0]) > 1 for run in runs)
    ]
    legend_rows = (len(methods) + 1) // 2
    with drawing(path, 10, 2.7 * len(kinds) + 0.3 * legend_rows) as figure:
        panels, lines = figure.subplots(len(kinds), 2, sharey="row", squeeze=False), {}
        for kind, (by_steps, by_time) in zip(kinds, panels, strict=True):
            by_steps.set(xlabel="Steps", ylabel=printable(kind)[:40])
            by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
            by_time.set(xlabel="Seconds")
            for name, own in methods.items():
                known = [(run, each) for run in own if (each := curve(run, kind))]
                timed = [(np.interp(x, *run.clock), y) for run, (x, y) in known if run.clock[1][-1]]
                for axes, curves in ((by_steps, [each for _, each in known]), (by_time, timed)):
                    if curves:
                        grid, low, mean, high = band(curves)
                        marker = "o" if grid[0] == grid[-1] else None
                        (lines[name],) = axes.plot(grid, mean, color=colors[name], marker=marker)
                        axes.fill_between(
                            grid, low, high, color=colors[name], alpha=0.18, linewidth=0
                        )
        figure.legend(
            [*lines.values()], [*map(_wrapped, lines)], loc="outside upper center", ncols=2
        )


def draw_intervals(
    path: Path,
    label: str,
    rows: list[tuple[str, Any, float, float, float]],
    mark: float | None = None,
) -> None:
    """Each row has a name, a colour, and a value with its two ends."""
    names, colors, values, lows, highs = zip(*rows, strict=True)
    labels = [*map(_wrapped, names)]
    height = 0.3 + 0.14 * max(label.count("\n") for label in labels)
    with drawing(path, 10, 0.8 + height * len(rows)) as figure:
        axes, places = figure.add_subplot(xlabel=label), np.arange(len(rows))
        axes.use_sticky_edges = not any(lows)
        axes.barh(places, np.subtract(highs, lows), 0.6, lows, color=colors, alpha=0.6)
        axes.plot(values, places, "k|", markersize=13)
        axes.set_yticks(places, labels)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        if mark is not None:
            axes.axvline(mark, color="grey", linestyle=":")
            axes.set_xlim(-0.02, 1.02)


def _wrapped(name: str) -> str:
    return "\n".join(
        textwrap.fill(line, 64, max_lines=3, placeholder=" ...") for line in name.splitlines()
    )


def sparkline(values: Array) -> str:
    """As SVG. Matplotlib would take minutes for a chart of each run's metrics."""
    width, height = 160, 36
    count = min(len(values), width // 3)
    edges = np.arange(count) * len(values) // count
    means = np.add.reduceat(values, edges) / np.diff(edges, append=len(values))
    span = np.ptp(means)
    heights = (height - 2) * ((means.max() - means) / span if span else np.full(count, 0.5)) + 1
    points = np.stack([np.linspace(0, width, count), heights], 1).round().astype(int)
    listed = " ".join(map(str, points.ravel().tolist()))
    return f'<svg width="{width}" height="{height}"><polyline points="{listed}"/></svg>'
