"""The robot's plots, drawn from the CSV files beside them."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from rollick.api.video import require_own_folder
from rollick.arrays import Array, Arrays
from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.options import Options
from rollick.errors import InputError
from rollick.loggers.csv_reader import column_key, read_csv, read_numbers
from rollick.notices import warn
from rollick.studies.figures import drawing, rolling_mean
from rollick.studies.tables import Rows, shown, write_csv

_BY_EPISODE = {
    "return": ("Return", "return", "rolling_return"),
    "steps": ("Steps", "steps"),
    "displacement": ("Displacement along x, m", "greatest_displacement", "final_displacement"),
    "speed": ("Speed, m/s", "greatest_speed", "least_speed", "mean_speed"),
    "epsilon": ("Epsilon", "epsilon"),
    "loss": ("Loss", "loss"),
}
_BY_STEP = {
    "Lean, rad": ["lean"],
    "Speed, m/s": ["speed", "commanded_speed"],
    "Turn, rad/s": ["turn_rate", "commanded_turn"],
    "Wheel targets, rad/s": ["left_target", "right_target"],
}
_OUTCOMES = {-1: ("failed", "#444444"), 0: ("out of time", "#e08a00"), 1: ("succeeded", "#0b7a3b")}
_BINS = 10


def draw_episodes(folder: Path, options: Options) -> None:
    if not (table := _episodes(folder)):
        return
    plots = _plots(folder)
    for name, (label, *columns) in _BY_EPISODE.items():
        if columns := [each for each in columns if not np.isnan(table.get(each, np.nan)).all()]:
            with drawing(plots / f"{name}.png") as figure:
                axes = figure.add_subplot(xlabel="Episode", ylabel=label)
                for column in columns:
                    style: Any = {"marker": ".", "markersize": 2, "linewidth": 0.8}
                    axes.plot(
                        table["episode"], table[column], label=column.replace("_", " "), **style
                    )
                if name == "steps":
                    step = options.time_step_size
                    both_ways = (
                        functools.partial(np.multiply, step),
                        functools.partial(np.multiply, 1 / step),
                    )
                    axes.secondary_yaxis("right", both_ways).set_ylabel("Seconds alive")
                if len(columns) > 1:
                    figure.legend(loc="outside upper center", ncols=3)

    episodes, success = table["episode"].astype(int), table["success"]
    parts = np.array_split(np.arange(len(episodes)), min(_BINS, len(episodes)))
    bins = [
        {
            "first": episodes[rows[0]],
            "last": episodes[rows[-1]],
            "success_rate": success[rows].mean(),
        }
        for rows in parts
    ]
    write_csv(folder / "success.csv", bins)
    with drawing(plots / "success.png") as figure:
        axes = figure.add_subplot(xlabel="Episode", ylabel="Success, %", ylim=(0, 108))
        starts, rates = ([each[key] for each in bins] for key in ("first", "success_rate"))
        widths = [0.95 * len(rows) for rows in parts]
        bars = axes.bar(np.subtract(starts, 0.5), np.multiply(rates, 100), widths, align="edge")
        axes.bar_label(bars, fmt="%.0f")


def draw_episode(folder: Path, number: int, rows: Rows) -> None:
    """One episode, from a row for each step."""
    steers = any(row["left_target"] != row["right_target"] for row in rows)
    panels = {label: x for label, x in _BY_STEP.items() if steers or "turn_rate" not in x}
    with drawing(_plots(folder) / "last_episode.png", 8, 6) as figure:
        figure.suptitle(f"Episode {number:,}")
        figure.supxlabel("Seconds", fontsize="medium")
        seconds = [row["seconds"] for row in rows]
        for axes, label in zip(figure.subplots(len(panels), sharex=True), panels, strict=True):
            for name in (name for name in panels[label] if name in rows[0]):
                axes.plot(seconds, [row[name] for row in rows], lw=1, label=name.replace("_", " "))
            axes.set_ylabel(label)
            if len(axes.lines) > 1:
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def draw_paths(folder: Path, first: int, last: int, options: Options) -> None:
    """Those episodes from above."""
    if not any((paths := _paths(folder / "paths.csv", first, last)).values()):
        return
    xlim, ylim = _around(np.concatenate([path for own in paths.values() for path in own]))
    height = 1.3 + 7.2 * min(np.ptp(ylim) / np.ptp(xlim), 0.8)
    with drawing(_plots(folder) / f"paths_{last}.png", 8, height) as figure:
        axes = figure.add_subplot(xlim=xlim, ylim=ylim, aspect="equal")
        axes.set(xlabel="x, m", ylabel="y, m", title=f"Episodes {first:,} to {last:,}")
        axes.set_facecolor(terrain.GRASS)
        if options.environment_type == "slope":
            ends = terrain.BRIDGE_PROFILE[0][0], terrain.BRIDGE_PROFILE[-1][0]
            axes.axvspan(*terrain.RIVER_X, color=terrain.WATER)
            edge = terrain.BRIDGE_WIDTH / 2
            axes.fill_between(ends, -edge, edge, color=terrain.DECK)
        if options.goal_type == "distance" and xlim[0] < options.x_distance_to_goal < xlim[1]:
            axes.axvline(options.x_distance_to_goal, color=terrain.FINISH, label="goal")
        for outcome, (label, color) in _OUTCOMES.items():
            if own := paths[outcome]:
                axes.add_collection(LineCollection(own, color=color, linewidth=0.7, alpha=0.6))
                ends_at = np.array([path[-1] for path in own])
                axes.scatter(
                    ends_at[:, 0],
                    ends_at[:, 1],
                    10,
                    color,
                    label=f"{label} ({len(own):,})",
                    zorder=3,
                )
        figure.legend(loc="outside lower center", ncols=4)


def draw_comparison(path: Path, variable: str, rows: Rows) -> None:
    """A sweep's rows, each with a `value`, a `success_rate` and its `run`."""
    with drawing(path, 10, 4) as figure:
        curves, bars = figure.subplots(1, 2, width_ratios=(3, 2))
        labels = [shown(row["value"]) for row in rows]
        for index, row in enumerate(rows):
            if row.get("run") and (table := _episodes(Path(row["run"]))):
                recent = 100 * rolling_mean(table["success"], 100)
                curves.plot(table["episode"], recent, color=f"C{index}", label=labels[index])
        curves.set(xlabel="Episode", ylabel="Success over 100 training episodes, %", ylim=(-2, 102))
        if curves.lines:
            curves.legend(title=variable)
        rates = [100 * (row.get("success_rate") or 0) for row in rows]
        drawn = bars.bar(range(len(rows)), rates, color=[f"C{k}" for k in range(len(rows))])
        texts = [
            "failed" if row["error"] else f"{rate:.0f}"
            for row, rate in zip(rows, rates, strict=True)
        ]
        bars.bar_label(drawn, texts)
        bars.set_xticks(range(len(rows)), labels, rotation=30)
        bars.set(xlabel=variable, ylabel="Success in the test, %", ylim=(0, 108))


def _around(points: Array) -> Array:
    """The limits of x and of y that hold them with a margin, and are not too narrow to read."""
    low, high = points.min(0), points.max(0)
    half = np.maximum(0.55 * (high - low), 0.12 * max(*(high - low), 0.5))
    return np.column_stack([(low + high) / 2 - half, (low + high) / 2 + half])


def _episodes(folder: Path) -> Arrays:
    """A table that somebody has edited may cost a plot, but never the run."""
    try:
        return read_numbers(folder / "robot.csv", "success")
    except InputError as error:
        warn("%s Its episodes are not drawn.", error)
        return {}


def _paths(file: Path, first: int, last: int) -> dict[int, list[Array]]:
    """By outcome, each episode's points `[steps, 2]`."""
    paths: dict[int, list[Array]] = {outcome: [] for outcome in _OUTCOMES}
    try:
        sheet = read_csv(file)
    except InputError as error:
        warn("%s Its paths are not drawn.", error)
        return paths
    names = [*map(column_key, sheet.columns)]
    for line, episode, row in zip(sheet.lines, sheet.clock, sheet.rows, strict=True):
        if first <= episode <= last:
            cells = dict(zip(names, row, strict=True))
            try:
                points = np.array([cells[name].split(" ") for name in "xy"], float).T
                paths[int(float(cells["outcome"]))].append(np.asarray_chkfinite(points))
            except (KeyError, ValueError, OverflowError):
                sheet.problems[line] = "it needs an outcome, and as many x as y"
    for message in sheet.messages():
        warn("%s", message)
    return paths


def _plots(folder: Path) -> Path:
    require_own_folder(folder / "plots")
    (folder / "plots").mkdir(exist_ok=True)
    return folder / "plots"
