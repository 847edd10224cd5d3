"""A run's episodes, training metrics and evaluations, as CSV and for any mirrors of that."""

import csv
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

from rollick.settings.text import decode
from rollick.training.storage import write_text, writing

TABLES = ("episodes", "metrics", "evaluations", "pretraining")


class Mirror(Protocol):
    """Another place for the rows, such as TensorBoard. It never raises."""

    def add(self, table: str, row: Mapping[str, Any]) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


class Logs:
    """`rows` counts what each table holds. A checkpoint stores it, so that resuming from there can
    drop the rows that a crashed run wrote later, which are about to be written again.
    """

    def __init__(self, folder: Path, rows: dict[str, int], mirrors: Sequence[Mirror]) -> None:
        self.rows = rows
        self._folder = folder
        self._mirrors = mirrors
        self._files: dict[str, IO[str]] = {}
        self._writers: dict[str, csv.DictWriter[str]] = {}
        self._columns = {table: self._rewind(table) for table in TABLES}

    def add(self, table: str, row: Mapping[str, Any]) -> None:
        """`row` starts with its count of steps. A value that is None or NaN is left empty."""
        row = {name: None if value != value else value for name, value in row.items()}
        try:
            (self._writers.get(table) or self._open(table, row)).writerow(row)
        except OSError:
            with writing(self._path(table)):
                raise
        self.rows[table] += 1
        for mirror in self._mirrors:
            mirror.add(table, row)

    def flush(self) -> None:
        for table, file in self._files.items():
            with writing(self._path(table)):
                file.flush()
        for mirror in self._mirrors:
            mirror.flush()

    def close(self) -> None:
        for file in self._files.values():
            # Every row that a checkpoint counts has been flushed already.
            with suppress(OSError):
                file.close()
        for mirror in self._mirrors:
            mirror.close()

    def _path(self, table: str) -> Path:
        return self._folder / f"{table}.csv"

    def _open(self, table: str, row: Mapping[str, Any]) -> "csv.DictWriter[str]":
        self._files[table] = file = self._path(table).open("a", encoding="utf-8", newline="")
        columns = self._columns[table]
        writer = csv.DictWriter(
            file, columns or list(row), extrasaction="ignore", lineterminator="\n"
        )
        if not columns:
            writer.writeheader()
        self._writers[table] = writer
        return writer

    def _rewind(self, table: str) -> list[str]:
        """Keep the header and the counted rows, and return the columns."""
        path = self._path(table)
        with writing(path):
            content = path.read_bytes() if path.exists() else b""
        lines = decode(content).splitlines()[: 1 + self.rows[table]] if self.rows[table] else []
        if (text := "".join(f"{line}\n" for line in lines)).encode() != content:
            write_text(path, text)
        self.rows[table] = max(0, len(lines) - 1)
        return lines[0].split(",") if lines else []
