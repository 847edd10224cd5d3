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


class Table:
    """A CSV file that goes on after its first `rows` rows.

    Any later ones are from a run that crashed after its checkpoint, and are written again.
    """

    def __init__(self, path: Path, rows: int) -> None:
        self._path = path
        self._file: IO[str] | None = None
        with writing(path):
            content = path.read_bytes() if path.exists() else b""
        lines = decode(content).splitlines()[: 1 + rows] if rows else []
        if (text := "".join(f"{line}\n" for line in lines)).encode() != content:
            write_text(path, text)
        self.rows = max(0, len(lines) - 1)
        self._columns = lines[0].split(",") if lines else []

    def add(self, row: Mapping[str, Any]) -> None:
        try:
            if self._file is None:
                self._file = self._path.open("a", encoding="utf-8", newline="")
                self._writer = csv.DictWriter(
                    self._file, self._columns or [*row], extrasaction="ignore", lineterminator="\n"
                )
                if not self._columns:
                    self._writer.writeheader()
            self._writer.writerow(row)
        except OSError:
            with writing(self._path):
                raise
        self.rows += 1

    def flush(self) -> None:
        if self._file is not None:
            with writing(self._path):
                self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            # Every row that a checkpoint counts has been flushed already.
            with suppress(OSError):
                self._file.close()


class Logs:
    """`rows` counts what each table holds, for checkpoints to store."""

    def __init__(self, folder: Path, rows: dict[str, int], mirrors: Sequence[Mirror]) -> None:
        self.rows = rows
        self._mirrors = mirrors
        self._tables = {name: Table(folder / f"{name}.csv", rows[name]) for name in TABLES}
        self._outputs: list[Table | Mirror] = [*self._tables.values(), *mirrors]
        rows |= {name: table.rows for name, table in self._tables.items()}

    def add(self, table: str, row: Mapping[str, Any]) -> None:
        """`row` starts with its count of steps. A value that is None or NaN is left empty."""
        row = {name: None if value != value else value for name, value in row.items()}
        self._tables[table].add(row)
        self.rows[table] += 1
        for mirror in self._mirrors:
            mirror.add(table, row)

    def flush(self) -> None:
        for each in self._outputs:
            each.flush()

    def close(self) -> None:
        for each in self._outputs:
            each.close()
