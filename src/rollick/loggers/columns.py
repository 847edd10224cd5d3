"""The columns in which a run's tables hold the values that the user has named."""

import re
from collections.abc import Mapping
from typing import Any

from rollick.loggers.csv_reader import MEANINGFUL, column_key
from rollick.notices import notify, printable

STANDARD = MEANINGFUL | {"episodes", "steps_per_second", "mean_length", "std_return", "video"}
"""No user's value takes one of these names, in any table: readers know what they stand for."""
_RUN = "run"
"""The source of the values that are not the user's."""


class Columns:
    """A name keeps the column that it first got. One that is taken gets its source in front."""

    def __init__(self) -> None:
        self._columns: dict[tuple[str, str, str], str] = {}
        """By table, source and name."""
        self._taken: set[tuple[str, str]] = set()

    def row(
        self, table: str, own: Mapping[str, Any], **sources: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The run's `own` values, and then those of each of the user's `sources`, by column."""
        row = {}
        for source, values in {_RUN: own, **sources}.items():
            for name, value in values.items():
                if (column := self._columns.get((table, source, name))) is None:
                    column = self._assign(table, source, name)
                    if column != name:
                        notify("In %s.csv, the column for %r is %s.", table, name, column)
                row[column] = value
        return row

    def state(self) -> list[tuple[str, str, str]]:
        return list(self._columns)

    def load_state(self, state: list[list[str]]) -> None:
        for table, source, name in state:
            self._assign(table, source, name)

    def _assign(self, table: str, source: str, name: str) -> str:
        column, standard = (name, set()) if source == _RUN else (_as_text(name), STANDARD)
        while (key := column_key(column)) in standard or (table, key) in self._taken:
            column = _as_text(f"{source}_{column}")
        self._columns[table, source, name] = column
        self._taken.add((table, key))
        return column


def _as_text(name: str) -> str:
    """On one line, and no formula, even to a spreadsheet that parts cells at semicolons."""
    return re.sub(r"(^|;) ?(?=[-+=@])", r"\1'", printable(" ".join(name.split())))
