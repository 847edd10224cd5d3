"""A folder's `sweep.csv`: a row for each run that any command has asked for there."""

from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path, PureWindowsPath
from typing import Any

from rollick.errors import InputError
from rollick.loggers.csv import back_up
from rollick.loggers.csv_reader import column_key, read_csv
from rollick.notices import warn
from rollick.runs.folder import read_settings
from rollick.studies.tables import write_csv

_OUTCOME = ("status", "mean_return", "success_rate", "run", "error")

Row = dict[str, Any]


def record(folder: Path, latest: list[Row], settings: list[dict[str, Any]]) -> None:
    """Lay a command's rows over the earlier ones. Columns that somebody has added stay.

    A setting that only another command varied gets the value that each run had.
    """
    path = folder / "sweep.csv"
    rows = _earlier(path, {column_key(name): name for name in latest[0]})
    places = {_run(row): place for place, row in enumerate(rows) if row.get("run")}
    unstarted = {place: row for place, row in enumerate(rows) if not row.get("run")}
    columns = [*rows[0]] if rows else []
    for own, values in zip(latest, settings, strict=True):
        row = _values_of(values, columns) | own
        place = places.get(_run(row)) if row["run"] else None
        if place is None:
            place = next((at for at, old in unstarted.items() if _is_same_point(old, row)), None)
        if place is None:
            rows.append(row)
        else:
            rows[place] |= row
            unstarted.pop(place, None)

    names = [
        name for name in dict.fromkeys(key for row in rows for key in row) if name not in _OUTCOME
    ]
    write_csv(path, [_completed(folder, row, names) for row in rows])


def _earlier(path: Path, spellings: dict[str, str]) -> list[Row]:
    try:
        sheet = read_csv(path, ["status"])
    except InputError as error:
        warn("%s The table starts anew, and the old one is %s.", error, back_up(path))
        return []
    if sheet.problems or sheet.notes:
        notices = sheet.messages() or [f"{path} has titles or comments, which are left out."]
        warn("%s The old table is %s.", " ".join(notices), back_up(path))
    names = [spellings.get(column_key(name), name) for name in sheet.columns]
    return [dict(zip(names, row, strict=True)) for row in sheet.rows]


def _run(row: Row) -> tuple[str, ...]:
    """Its place within the folder, wherever the command was given, and on whichever system."""
    return PureWindowsPath(row["run"]).parts[-2:]


def _is_same_point(old: Row, new: Row) -> bool:
    """For a job that failed, or still waited, before it had a folder."""
    return all(
        old.get(name, "") in ("", str(value)) for name, value in new.items() if name not in _OUTCOME
    )


def _completed(folder: Path, row: Row, names: list[str]) -> Row:
    if row.get("run") and any(name not in row for name in names):
        with suppress(InputError):
            settings = read_settings(folder.joinpath(*_run(row), "settings.yaml"))
            row = _values_of(settings, names) | row
    return {name: row.get(name) for name in (*names, *_OUTCOME)}


def _values_of(settings: dict[str, Any], names: list[str]) -> Row:
    """Of those dotted `names` that are settings, and no whole sections."""
    values: Row = {}
    for name in names:
        with suppress(LookupError, TypeError):
            if not isinstance(value := reduce(getitem, name.split("."), settings), dict):
                values[name] = value
    return values
