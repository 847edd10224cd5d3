"""The `monitor.csv` files of Stable-Baselines3 and its Zoo, one for each environment.

A comment gives the time of the start. Each row is an episode, with its return `r`, its length `l`,
and the seconds `t` from the start to its end.
"""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays
from rollick.loggers.csv_reader import CSVFile, read_csv

_COLUMNS = ("r", "l", "t")


class Monitored(NamedTuple):
    episodes: Arrays
    """`timesteps`, `return`, `length` and perhaps `success`; or empty."""
    seconds: Array
    env: str | None
    notices: list[str]


def is_monitor(name: str) -> bool:
    return name.lower().endswith("monitor.csv") and not name.startswith(".")


def read_monitors(folder: Path) -> Monitored:
    """Every monitor's episodes, merged by the time at which they ended."""
    files = sorted(path for path in folder.iterdir() if is_monitor(path.name))
    sheets = [read_csv(file, _COLUMNS, _COLUMNS) for file in files]
    notices = [message for sheet in sheets for message in sheet.messages()]
    notices += [f"{sheet.path} has no episodes." for sheet in sheets if not sheet.columns]
    env = next(filter(None, (_noted(each, r'env_id\W+(\w[^",;\t}]*)') for each in sheets)), None)
    env = None if env in ("None", "null") else env
    if not (sheets := [sheet for sheet in sheets if sheet.rows]):
        return Monitored({}, np.empty(0), env, notices)

    starts = [_noted(sheet, r"t_start\W+(\d+\.?\d*)") for sheet in sheets]
    first, tables = min(map(float, filter(None, starts)), default=0.0), []
    for sheet, start in zip(sheets, starts, strict=True):
        if start is None and any(starts):
            notices.append(f"{sheet.path}, line 1 has no t_start, so it starts with the others.")
        table = _in_order(sheet, notices)
        tables.append(table | {"t": table["t"] + (float(start or first) - first)})

    order = np.argsort(np.concatenate([table["t"] for table in tables]), kind="stable")
    returns, lengths, seconds, successes = (
        np.concatenate([table.get(name, table["t"] * np.nan) for table in tables])[order]
        for name in (*_COLUMNS, "is_success")
    )
    episodes = {"timesteps": lengths.cumsum(), "return": returns, "length": lengths}
    if any("is_success" in table for table in tables):
        episodes["success"] = successes
    return Monitored(episodes, seconds, env, notices)


def _noted(sheet: CSVFile, pattern: str) -> str | None:
    """The comment is JSON, until a spreadsheet has cut it into cells and quoted those."""
    match = re.search(pattern, "\n".join(sheet.notes))
    return match[1] if match else None


def _in_order(sheet: CSVFile, notices: list[str]) -> Arrays:
    """The rows in the file's order with a `t` that never falls, unless somebody has sorted them.

    A monitor that is continued counts from 0 again, so there `t` falls only to early times.
    After a sort by another column, it also starts from late ones.
    """
    table, times = sheet.numbers, sheet.numbers["t"]
    falls = np.flatnonzero(np.diff(times) < 0) + 1
    if len(falls) > 1 and times[[0, *falls]].max() > np.median(times):
        notices.append(f"{sheet.path}: t is in no order, so the rows are sorted by it.")
        order = np.argsort(times, kind="stable")
        return {name: column[order] for name, column in table.items()}
    if len(falls):
        notices.append(
            f"{sheet.path}, line {sheet.lines[falls[0]]}: t falls, as where a run was continued, "
            "so the rows count in the file's order. If they were sorted, sort them by t again."
        )
    earlier = np.zeros_like(times)
    earlier[falls] = times[falls - 1]
    return table | {"t": times + earlier.cumsum()}
