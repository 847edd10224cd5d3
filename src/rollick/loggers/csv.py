"""A run's episodes, training metrics and evaluations, as CSV and for any mirrors of that."""

import csv
import io
import itertools
import math
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from rollick.errors import InputError
from rollick.loggers.csv_reader import Cells, CSVFile, column_key, read_csv
from rollick.notices import notify, warn
from rollick.runs.storage import write_text, writing

TABLES = ("episodes", "metrics", "evaluations", "pretraining")


class Logger(Protocol):
    """Another place for the rows, such as TensorBoard. It never raises."""

    def add(self, table: str, row: Mapping[str, Any]) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


class Table:
    """A CSV log that goes on from a checkpoint, at which it had `rows` rows.

    `clock` is the checkpoint's count of steps, unless the table counts its own rows. Later rows
    are from a run that crashed by `last_step`, and are written again. Whatever a spreadsheet or an
    editor has made of the file, it becomes plain CSV in the order of logging.
    """

    def __init__(
        self, path: Path, rows: int, clock: int | None = None, last_step: float = math.inf
    ) -> None:
        self._path, clock = path, rows if clock is None else clock
        self._file: IO[str] | None = None
        with writing(path):
            content = path.read_bytes() if path.is_file() else b""
        if _is_as_written(content, rows, clock) and not is_link(path):
            self._columns, self.rows = content[: content.index(b"\n")].decode().split(","), rows
        else:
            self._columns, kept = _recover_rows(path, content, rows, clock, last_step)
            self.rows, text = len(kept), _as_csv([self._columns, *kept]) if kept else ""
            if text.encode() != content or is_link(path):
                write_text(path, text)
        self._names = set(self._columns)

    def add(self, row: Mapping[str, Any]) -> None:
        """A row may lack columns, or bring new ones."""
        try:
            if not row.keys() <= self._names:
                self._widen(row)
            if self._file is None:
                self._file = self._path.open("a", encoding="utf-8", newline="")
                self._writer = csv.writer(self._file, lineterminator="\n")
                if not self.rows:
                    self._writer.writerow(self._columns)
            self._writer.writerow(map(row.get, self._columns))
        except OSError:
            with writing(self._path):
                raise
        self.rows += 1

    def _widen(self, names: Iterable[str]) -> None:
        """The earlier rows get empty cells. A column that was only spelt otherwise is renamed."""
        spellings = {column_key(name): name for name in names}
        columns = [spellings.get(column_key(name), name) for name in self._columns]
        self._columns = columns + [name for name in names if name not in columns]
        self._names = set(self._columns)
        if self.rows:
            self.flush()
            self.close()
            with self._path.open(encoding="utf-8", newline="") as file:
                _, *rows = csv.reader(file)
            blank = [""] * (len(self._columns) - len(columns))
            write_text(self._path, _as_csv([self._columns, *(row + blank for row in rows)]))

    def flush(self) -> None:
        if self._file is not None:
            with writing(self._path):
                self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            # Every row that a checkpoint counts has been flushed already.
            with suppress(OSError):
                self._file.close()
        self._file = None


def _is_as_written(content: bytes, rows: int, clock: int) -> bool:
    """Whether the file is as Rollick left it. Parsing a million rows would take seconds."""
    if not (plain := re.fullmatch(rb"timesteps([\w,]*)\n[-+.e\d,\n]*\n", content)):
        return False
    if content.count(b"\n") != 1 + rows or content.count(b",") != (1 + rows) * plain[1].count(b","):
        return False
    times = [*map(int, re.findall(rb"\n(\d{1,18}),", content))]
    return len(times) == rows and times == sorted(times) and times[-1] <= clock


def _recover_rows(
    path: Path, content: bytes, rows: int, clock: int, last_step: float
) -> tuple[list[str], list[Cells]]:
    """The columns, and the rows up to the checkpoint. If that is not all, the file is copied."""
    try:
        sheet = read_csv(path)
    except InputError as error:
        warn("%s The table starts anew, and the old one is %s.", error, back_up(path))
        return [], []
    sheet.leave_out_after(max(clock, last_step))
    # Without their `env` column, two environments' episodes can be the same row.
    sheet.leave_out_repeats(max(0, int(np.sum(sheet.clock <= clock)) - rows))
    order = sheet.order()
    order = order[sheet.clock[order] <= clock]
    kept = [sheet.rows[index] for index in order.tolist()]
    # Rows of the checkpoint's own step can come after it, as an evaluation does after a signal.
    del kept[max(rows, len(kept) - int(np.sum(sheet.clock == clock))) :]
    if len(kept) >= rows and sheet.torn_line:
        del sheet.problems[sheet.torn_line]

    # And so does the row for what callbacks recorded after the last update.
    count = len(order) - (path.stem == "metrics" and len(order) - 1 == len(kept) == rows)
    notices = sheet.messages()
    if rows and rows != count:
        notices.append(f"{path} has {count:,} rows up to the checkpoint, which counted {rows:,}.")
    if notices:
        copy = f", and the old one is {back_up(path)}" if path.is_file() else ""
        warn("%s The table goes on from %s rows%s.", " ".join(notices), f"{len(kept):,}", copy)
    elif sheet.notes:
        notify("The titles and comments of %s stay in %s.", path, back_up(path))
    elif len(kept) < len(sheet.rows) and not _is_unedited(content, sheet):
        notify("The rows of %s after the checkpoint stay in %s.", path, back_up(path))
    return sheet.columns if kept else [], kept


def _is_unedited(content: bytes, sheet: CSVFile) -> bool:
    rows = (sheet.rows[index] for index in sheet.order().tolist())
    return content.startswith(_as_csv([sheet.columns, *rows]).encode().rstrip())


def is_link(path: Path) -> bool:
    """Whether appending to `path` would also change a file elsewhere."""
    return path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1)


def back_up(path: Path) -> Path:
    """Copy a file that is about to be written anew, and return the copy."""
    copies = (path.with_suffix(f".old-{number}{path.suffix}") for number in itertools.count(1))
    copy = next(each for each in copies if not os.path.lexists(each))
    with writing(copy):
        return shutil.copyfile(path, copy, follow_symlinks=False)


def _as_csv(lines: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue()


class CSVLogger:
    """`rows` counts what each table holds, for checkpoints to store.

    The run goes on from `timesteps`, and any pretraining from `gradient_steps`. It has never been
    further than `last_step`.
    """

    def __init__(
        self,
        folder: Path,
        rows: dict[str, int],
        loggers: Sequence[Logger],
        timesteps: int,
        gradient_steps: int,
        last_step: float = math.inf,
    ) -> None:
        self.rows = rows
        self._loggers = loggers
        clocks = dict.fromkeys(TABLES, (timesteps, last_step))
        clocks["pretraining"] = gradient_steps, math.inf
        self._tables = {
            name: Table(folder / f"{name}.csv", rows[name], *clocks[name]) for name in TABLES
        }
        self._outputs: list[Table | Logger] = [*self._tables.values(), *loggers]
        rows |= {name: table.rows for name, table in self._tables.items()}

    def add(self, table: str, row: Mapping[str, Any]) -> None:
        """`row` starts with its count of steps. A value that is None or NaN is left empty."""
        row = {name: None if value != value else value for name, value in row.items()}
        self._tables[table].add(row)
        self.rows[table] += 1
        for logger in self._loggers:
            logger.add(table, row)

    def flush(self) -> None:
        for each in self._outputs:
            each.flush()

    def close(self) -> None:
        for each in self._outputs:
            each.close()
