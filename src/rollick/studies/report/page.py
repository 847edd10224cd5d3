"""The report as one HTML page with no scripts and no links out, and its parts as files."""

import base64
from collections.abc import Sized
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from rollick.errors import InputError
from rollick.notices import printable
from rollick.runs.storage import write_text
from rollick.settings.file_names import safe_name
from rollick.studies import tables
from rollick.studies.report import charts, comparison
from rollick.studies.report.runs import RunLogs

_MOST_CURVES = 12
_COUNTERS = ("timesteps", "updates", "episodes", "seconds", "mean_return", "mean_length", "env")
_ABOUT_CURVES = (
    "Each line is a mean over runs, and its band their range. "
    "A run that ends before the others keeps its last value."
)
_ABOUT_OWN_VALUES = (
    "The values that these runs logged from info or recorded: "
    "in the latest evaluation or, with none, over the last 100 episodes."
)
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Rollick report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 1000px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
img { max-width: 100% }
p { color: #555 }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; overflow-wrap: normal }
th, td { padding: .25em .5em; border-bottom: 1px solid #eee; text-align: left }
td.number { text-align: right; font-variant-numeric: tabular-nums }
summary { cursor: pointer }
figure { display: inline-block; margin: .5em 1em .5em 0; font-size: 12px; width: 175px }
polyline { fill: none; stroke: #1f77b4; stroke-width: 1.5 }
</style>
"""


def write_report(
    runs: list[RunLogs], problems: list[str], page: Path
) -> tuple[Path, list[dict[str, Any]]]:
    """Returns the folder with the figures and tables, and the table of scores."""
    folder = page.with_name(f"{page.stem}_files")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write in {folder.parent}: {error.strerror}.") from None
    for pattern in (
        "iqm*.png",
        "improvement*.png",
        "improvement*.csv",
        "throughput.png",
        "curves-*.png",
    ):
        for stale in folder.glob(pattern):
            stale.unlink()
    groups = comparison.grouped(runs)
    rows = comparison.score_table(groups)
    tables.write_csv(folder / "scores.csv", rows)
    write_text(folder / "scores.md", tables.markdown(rows))
    palette = [
        matplotlib.colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))
    ]
    names = dict.fromkeys(row["method"] for row in rows)
    colors = {name: palette[index % len(palette)] for index, name in enumerate(names)}

    parts = [
        _HEAD,
        _text(
            "h1",
            f"{_counted(runs, 'run')} in {_counted(groups, 'environment')}",
        ),
        *(_text("p", f"Left out: {problem}") for problem in problems),
        *(_text("p", f"Warning: {notice}") for run in runs for notice in run.notices),
        _text("h2", "Final scores"),
        _text(
            "p",
            "A run's score is the mean return of its latest evaluation or, with none, of its last "
            "100 episodes. iqm is the mean of the middle half of a method's runs, and low to high "
            "is its 95% bootstrap interval, which is too narrow with fewer than about five runs.",
        ),
        _table(rows),
        _text("h2", "Overall"),
        *_compared(groups, folder, colors),
        *_throughput(rows, folder, colors),
    ]
    for number, (env, methods) in enumerate(groups.items(), 1):
        own = sorted(
            (row for row in rows if row["environment"] == env),
            key=lambda row: (row["iqm"] is None, -(row["success_rate"] or 0), -(row["iqm"] or 0)),
        )
        best = {row["method"]: methods[row["method"]] for row in own[:_MOST_CURVES]}
        charts.draw_curves(path := folder / f"curves-{number}-{safe_name(env)}.png", best, colors)
        note = f" These are the best {len(best)} methods." * (len(best) < len(methods))
        parts += [_text("h2", env), _image(path, f"Learning curves in {env}")]
        parts.append(_text("p", _ABOUT_CURVES + note))
        if values := comparison.own_value_table(methods):
            parts += [_text("p", _ABOUT_OWN_VALUES), _table(values)]
        if len(groups) > 1 and len(methods) > 1:
            parts += _compared({env: methods}, folder, colors, f"-{number}")
        if differing := comparison.differing_settings(methods):
            parts.append(_details(f"The {len(differing)} settings that differ", _table(differing)))
        parts += [_diagnostics(name, run) for name, each in methods.items() for run in each]
    write_text(page, "\n".join(parts) + "\n</html>\n")
    return folder, rows


def _compared(
    groups: comparison.Groups, folder: Path, colors: dict[str, Any], suffix: str = ""
) -> list[str]:
    means, pairs = comparison.overall(groups)
    if len(groups) > 1 and len(means) < 2:
        return [_text("p", "Fewer than two methods ran in every environment, so see each below.")]
    if not means:
        return [_text("p", "No run has a score yet.")]
    unit = "score, from each environment's worst run (0) to its best (1)"
    if len(groups) == 1:
        unit = "success rate" if comparison.has_successes(*groups.values()) else "return"
    drawn = [(row["method"], colors[row["method"]], *_ends(row)) for row in means[:40]]
    charts.draw_intervals(path := folder / f"iqm{suffix}.png", f"Interquartile mean {unit}", drawn)
    parts = [_image(path, "Interquartile means")]
    if pairs:
        drawn = [(_pair_label(row), colors[row["method"]], *_ends(row)) for row in pairs]
        path = folder / f"improvement{suffix}.png"
        charts.draw_intervals(path, "Probability of improvement", drawn, 0.5)
        tables.write_csv(path.with_suffix(".csv"), pairs)
        parts.append(_image(path, "Probabilities of improvement"))
    note = "Bars are 95% intervals, from resampling the runs within each environment. "
    if any(row["low"] is None for row in means):
        note += "A single run has no interval. Which of two single runs is ahead may be luck, "
        note += "so a probability of 0 or 1 between them shows nothing: run more seeds. "
    note += "Where every run has a success rate, that is its score."
    everyone = {name for methods in groups.values() for name in methods}
    if absent := sorted(everyone - {row["method"] for row in means}):
        note += f" Left out, for want of a score in each environment: {'; '.join(absent)}."
    return [*parts, _text("p", note), _details("As numbers", _table(means) + _table(pairs))]


def _ends(row: dict[str, Any]) -> tuple[float, float, float]:
    value = row["value"]
    return (value, value, value) if row["low"] is None else (value, row["low"], row["high"])


def _pair_label(row: dict[str, Any]) -> str:
    return f"{row['method']}  >  {row['over']}" + (f"\n({row['caveat']})" if row["caveat"] else "")


def _throughput(rows: list[dict[str, Any]], folder: Path, colors: dict[str, Any]) -> list[str]:
    drawn = [
        (
            tables.shown(f"{row['environment']}: {row['method']}"),
            colors[row["method"]],
            speed,
            0.0,
            speed,
        )
        for row in rows[:40]
        if (speed := row["steps_per_second"])
    ]
    if not drawn:
        return []
    charts.draw_intervals(folder / "throughput.png", "Steps a second", drawn)
    return [_text("h2", "Throughput"), _image(folder / "throughput.png", "Steps a second")]


def _diagnostics(method: str, run: RunLogs) -> str:
    figures = []
    for name, column in (run.episodes | run.metrics).items():
        if name not in _COUNTERS and len(values := column[np.isfinite(column)]):
            ends = f"{tables.shown(float(values[0]))} to {tables.shown(float(values[-1]))}"
            figures.append(
                f"<figure>{charts.sparkline(values)}"
                f"<figcaption>{escape(printable(name))}<br>{ends}</figcaption></figure>"
            )
    score = tables.shown(run.final()) or "none"
    facts = f"seed {run.settings.get('seed')}, {run.status}, score {score}"
    return _details(f"{method}: {facts}", _text("p", str(run.path)) + "".join(figures))


def _counted(items: Sized, noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def _text(tag: str, text: str) -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"


def _details(summary: str, html: str) -> str:
    return f"<details>{_text('summary', summary)}{html}</details>"


def _image(path: Path, about: str) -> str:
    content = base64.b64encode(path.read_bytes()).decode()
    return f'<img alt="{escape(printable(about))}" src="data:image/png;base64,{content}">'


def _table(rows: tables.Rows) -> str:
    names, *lines = tables.grid(rows)
    html = ["".join(_text("th", name).replace("_", "_<wbr>") for name in names)]
    for line in lines:
        kinds = (' class="number"' * isinstance(cell, int | float) for cell in line)
        cells = zip(kinds, map(tables.shown, line), strict=True)
        html.append("".join(f"<td{kind}>{escape(text)}</td>" for kind, text in cells))
    return f'<div class="wide"><table>{"".join(f"<tr>{row}</tr>" for row in html)}</table></div>'
