"""The report's figures."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from rollick.arrays import Array
from rollick.studies.figures import drawing, rolling_mean
from rollick.studies.report.runs import Logged

_POINTS = 150


def curve(run: Logged, *, is_evaluation: bool) -> tuple[Array, Array] | None:
    """Steps and returns. Training returns are averaged over a tenth of the episodes, up to 100."""
    if is_evaluation:
        return (
            (run.evaluations["timesteps"], run.evaluations["mean_return"])
            if run.evaluations
            else None
        )
    if not run.episodes:
        return None
    returns = run.episodes["return"]
    return run.episodes["timesteps"], rolling_mean(returns, min(100, 1 + len(returns) // 10))


def band(curves: list[tuple[Array, Array]]) -> tuple[Array, Array, Array, Array]:
    """A grid, and on it the least, mean and greatest of the curves that reach that far."""
    grid = np.linspace(min(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), _POINTS)
    values = np.array([np.interp(grid, x, y, right=np.nan) for x, y in curves])
    return grid, np.nanmin(values, 0), np.nanmean(values, 0), np.nanmax(values, 0)


def draw_curves(path: Path, methods: dict[str, list[Logged]], colors: dict[str, Any]) -> None:
    runs = [run for own in methods.values() for run in own]
    kinds = (
        [False, True]
        if any(len(run.evaluations.get("timesteps", ())) > 1 for run in runs)
        else [False]
    )
    legend_rows = (len(methods) + 1) // 2
    with drawing(path, 10, 2.7 * len(kinds) + 0.25 * legend_rows) as figure:
        panels, lines = figure.subplots(len(kinds), 2, sharey="row", squeeze=False), {}
        for is_evaluation, (by_steps, by_time) in zip(kinds, panels, strict=True):
            by_steps.set(
                xlabel="Steps", ylabel=f"{'Evaluation' if is_evaluation else 'Training'} return"
            )
            by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
            by_time.set(xlabel="Seconds")
            for name, own in methods.items():
                known = [
                    (run, each) for run in own if (each := curve(run, is_evaluation=is_evaluation))
                ]
                timed = [(np.interp(x, *run.clock), y) for run, (x, y) in known if run.clock[1][-1]]
                for axes, curves in ((by_steps, [each for _, each in known]), (by_time, timed)):
                    if curves:
                        grid, low, mean, high = band(curves)
                        marker = "o" if grid[0] == grid[-1] else None
                        (lines[name],) = axes.plot(grid, mean, color=colors[name], marker=marker)
                        axes.fill_between(
                            grid, low, high, color=colors[name], alpha=0.18, linewidth=0
                        )
        figure.legend([*lines.values()], [*lines], loc="outside upper center", ncols=2)


def draw_intervals(
    path: Path,
    label: str,
    rows: list[tuple[str, Any, float, float, float]],
    mark: float | None = None,
) -> None:
    """Each row has a name, a colour, and a value with its two ends."""
    names, colors, values, lows, highs = zip(*rows, strict=True)
    with drawing(path, 10, 0.8 + 0.3 * len(rows)) as figure:
        axes, places = figure.add_subplot(xlabel=label), np.arange(len(rows))
        axes.barh(places, np.subtract(highs, lows), 0.6, lows, color=colors, alpha=0.6)
        axes.plot(values, places, "k|", markersize=13)
        axes.set_yticks(places, names)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.use_sticky_edges = not any(lows)
        if mark is not None:
            axes.axvline(mark, color="grey", linestyle=":")
            axes.set_xlim(-0.02, 1.02)


def sparkline(values: Array, width: int = 160, height: int = 36) -> str:
    """An SVG polyline's points. Matplotlib would take minutes for a chart of each run's metrics."""
    count = min(len(values), width // 3)
    edges = np.arange(count) * len(values) // count
    means = np.add.reduceat(values, edges) / np.diff(edges, append=len(values))
    span = np.ptp(means)
    heights = (height - 2) * ((means.max() - means) / span if span else np.full(count, 0.5)) + 1
    points = np.stack([np.linspace(0, width, count), heights], 1).round().astype(int)
    return " ".join(map(str, points.ravel().tolist()))
