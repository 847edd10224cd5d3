"""The one reader of CSV tables, as Rollick writes them or as a spreadsheet or editor saves them.

A line is read as it was meant, or else it is named among the sheet's problems.
"""

import csv
import io
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

import numpy as np

from rollick.arrays import Array, Arrays
from rollick.errors import InputError
from rollick.notices import warn
from rollick.settings.yaml_files import decode

Cells = tuple[str, ...]

CLOCKS = ("timesteps", "gradient_steps", "episode")
"""Each log of a run counts in one of these."""

_TIE_BREAKERS = ("updates", "env")
_NUMERIC = {*CLOCKS, "return", "length", "success", "seconds", "mean_return"}
_NUMERIC |= {"success_rate", "is_success"}
"""Text in these is a mistake. In any other column it may be somebody's note."""
_WHOLE = {*CLOCKS, *_TIE_BREAKERS, "length", "l"}
MEANINGFUL = (_NUMERIC | _WHOLE) - {"is_success"}
"""A column with one of these names cannot hold just any number."""
_MOST_SUMMARIES = 2
_FEWEST_SUMMED = 3
"""The step 30 is the sum of 10 and 20."""
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "na", "n/a", "#n/a", "none"), np.nan)
_SPREADSHEET_ERROR = re.compile(r"#[#A-Z/0!?]+")
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+|\d*)([{mark}]\d+)?([eE][-+]?\d+)?(?<=\d)"
    )
    for mark, other in (".,", ",.")
}
"""By decimal mark. The other mark, a space or an apostrophe may part the thousands."""


@dataclass
class CSVFile:
    path: Path
    columns: list[str] = field(default_factory=list)
    rows: list[Cells] = field(default_factory=list)
    """In the file's order, with a cell for each column, and numbers as Python spells them."""
    lines: list[int] = field(default_factory=list)
    """Where each row starts in the file, from 1."""
    numbers: Arrays = field(default_factory=dict)
    """The columns that are not text, by `column_key`, with NaN for empty cells."""
    notes: list[str] = field(default_factory=list)
    """Titles above the table, and lines that start with #."""
    problems: dict[int, str] = field(default_factory=dict)
    """By line, why it is not among the rows."""
    strays: list[str] = field(default_factory=list)
    """The first text in each column that is mostly numbers. Its row stays, with NaN for it."""
    torn_line: int | None = None
    """The problem that is a last line which was still being written."""

    @property
    def clock(self) -> Array:
        return next((self.numbers[name] for name in CLOCKS if name in self.numbers), np.empty(0))

    def order(self) -> Array:
        """The indices of a run's rows as they were logged, however they have been sorted."""
        if (np.diff(self.clock) >= 0).all():
            return np.arange(len(self.rows))
        ties = [self.numbers[name] for name in _TIE_BREAKERS if name in self.numbers]
        return np.lexsort([*ties, self.clock])

    def ordered_numbers(self) -> Arrays:
        order = self.order()
        return {name: column[order] for name, column in self.numbers.items()}

    def leave_out(self, problems: dict[int, str]) -> None:
        """Move those lines from the rows to the problems."""
        self.problems = problems | self.problems
        good = [index for index, line in enumerate(self.lines) if line not in self.problems]
        self.rows, self.lines = [self.rows[at] for at in good], [self.lines[at] for at in good]
        self.numbers = {name: values[good] for name, values in self.numbers.items() if good}

    def leave_out_after(self, last_step: float) -> None:
        late = np.flatnonzero(self.clock > last_step).tolist()
        why = f"it is after the run's last step, {last_step:,}"
        self.leave_out({self.lines[index]: why for index in late})

    def leave_out_repeats(self, most: int | None = None) -> None:
        """The `most` rows nearest the file's end that an earlier row equals."""
        first: dict[Cells, int] = {}
        repeats = [
            (line, f"it repeats line {first[row]}")
            for line, row in zip(self.lines, self.rows, strict=True)
            if first.setdefault(row, line) != line
        ]
        self.leave_out(dict(repeats[::-1][:most]))

    def messages(self) -> list[str]:
        most = 3
        named = [
            f"{self.path}, line {line} is left out: {why}."
            for line, why in sorted(self.problems.items())
        ]
        rest = [f"{self.path} has {len(named) - most:,} more lines that cannot be read."]
        return named[:most] + rest * (len(named) > most)


def column_key(name: str) -> str:
    """What `Mean Return` and `mean_return` have in common."""
    return "_".join(name.lower().split())


def read_csv(path: Path, keys: Sequence[str] = CLOCKS, needs: Collection[str] = ()) -> CSVFile:
    """The header is the first line that has one of the `keys`. A missing file has no rows.

    Each row must have a finite number for its clock, and in the columns that the caller `needs`.
    """
    sheet, text = CSVFile(path), _text(path)
    if not re.search(r'(?m)^(?!"?#).*\S', text):
        sheet.notes = [line for line in text.splitlines() if line.strip()]
        return sheet
    delimiter, header_line = _find_header(path, text, keys)
    records = dict(_records(text, delimiter))
    if header_line not in records:
        raise InputError(f"{path}, line {max(records)}: a quotation mark is never closed.")
    header = [name.strip() for name in records[header_line]]
    names = [*map(column_key, header)]
    clock = [name for name in CLOCKS if name in names and name in keys][:1]
    for name in filter(None, [*needs, *names]):
        if (count := names.count(name)) != 1:
            problem = f"{count} columns are named {name}" if count else f"no column is named {name}"
            raise InputError(f"{path}, line {header_line}: {problem}.")

    rows = _rows(sheet, records, header_line)
    lines = [*rows]
    columns = [tuple(map(itemgetter(index), rows.values())) for index in range(len(names))]
    if delimiter != "," or '"' in text or not text.isascii() or " " in text:
        columns = _respelled(sheet, lines, names, columns, "." * (delimiter == ","))
    for name, cells in zip(names, columns, strict=True):
        if name and (values := _numbers(sheet, lines, name, cells, [*clock, *needs])) is not None:
            sheet.numbers[name] = values

    used = [index for index, name in enumerate(names) if name or any(columns[index])]
    sheet.columns = [header[index] for index in used]
    sheet.rows, sheet.lines = [*zip(*(columns[index] for index in used), strict=True)], lines
    sheet.leave_out({})
    if time := next((name for name in (*clock, "t") if name in keys), None):
        sheet.leave_out(_summaries(sheet, time))
        sheet.leave_out(_fractions(sheet))
    last = text.count("\n") + 1
    if last in sheet.problems and re.match(r"[-\d\0]", records[last][0]):
        sheet.torn_line, sheet.problems[last] = last, "it is unfinished"
    return sheet


def read_numbers(path: Path, *needs: str) -> Arrays:
    """A run's log as numeric columns in the order of logging, with a warning for what is not."""
    sheet = read_csv(path, needs=needs)
    for message in sheet.messages():
        warn("%s", message)
    return sheet.ordered_numbers()


def _summaries(sheet: CSVFile, time: str) -> dict[int, str]:
    """The last rows, if each of their numbers is the sum or the mean of those above them."""
    for count in range(min(_MOST_SUMMARIES, len(sheet.rows) - _FEWEST_SUMMED), 0, -1):
        table = np.array([*sheet.numbers.values()])
        above, below = table[:, :-count], table[:, -count:].T
        sums = np.nansum(above, 1)
        means = sums / np.maximum(np.isfinite(above).sum(1), 1)
        is_early = sheet.numbers[time][-count:] < sheet.numbers[time][:-count].max()
        if all(
            _is_shown_as(sums, row) or (early and _is_shown_as(means, row))
            for row, early in zip(below, is_early, strict=True)
        ):
            return dict.fromkeys(sheet.lines[-count:], "it is a total or an average of the others")
    return {}


def _is_shown_as(values: Array, row: Array) -> bool:
    """A spreadsheet saves the digits that it shows."""
    fits = np.isclose(row, values, rtol=1e-3, atol=0.005) | (row == values.round())
    return bool((fits | np.isnan(row)).all() and np.isfinite(row).sum() > 1)


def _fractions(sheet: CSVFile) -> dict[int, str]:
    return {
        sheet.lines[index]: f"{name} is {values[index]}, which is no whole number"
        for name, values in sheet.numbers.items()
        if name in _WHOLE
        for index in np.flatnonzero(np.modf(values)[0] > 0).tolist()
    }


def _text(path: Path) -> str:
    try:
        text = decode(path.read_bytes()) if path.is_file() else ""
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # A spreadsheet that expects another delimiter takes each line for one cell, and may quote it.
    return re.sub(r'(?m)^"([^"\n]*)"$', r"\1", text) if '"' in text else text


def _find_header(path: Path, text: str, keys: Sequence[str]) -> tuple[str, int]:
    """Its delimiter and its line. A sort may have moved it anywhere."""
    for number, line in enumerate(io.StringIO(text), 1):
        for delimiter in ",;\t":
            names = {column_key(cell.replace('"', "")) for cell in line.split(delimiter)}
            # A title such as `Timesteps,4096` names no second column.
            if names.intersection(keys) and sum(name[:1].isalpha() for name in names) > 1:
                return delimiter, number
    raise InputError(
        f"{path}, line 1: there is no header with {keys[0]} here or below. "
        "A table needs one, and commas, semicolons or tabs between its cells."
    )


def _records(text: str, delimiter: str) -> Iterator[tuple[int, Cells]]:
    """The cells of each line that has any, with the line's number."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    # A robot's path is one long cell, and so is all that follows an open quotation mark.
    limit = csv.field_size_limit(max(len(text), csv.field_size_limit()))
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, tuple(cells)
            line = reader.line_num + 1
    finally:
        csv.field_size_limit(limit)


def _rows(sheet: CSVFile, records: dict[int, Cells], header_line: int) -> dict[int, Cells]:
    """Those records that have the table's shape, each with as many cells as the header."""
    header, rows = records[header_line], {}
    for line, cells in records.items():
        is_comment = cells[0].startswith("#") and not _SPREADSHEET_ERROR.fullmatch(cells[0])
        if is_comment or (line < header_line and not _is_mostly_numbers(cells)):
            sheet.notes.append(",".join(cells))
        elif cells != header:
            rows[line] = cells
    width = len(header)
    if odd := [line for line, cells in rows.items() if len(cells) != width]:
        # Some programs leave out the empty cells at a row's end, which is no loss.
        usual = min(width, statistics.median_low(map(_extent, rows.values())))
        for line in odd:
            if len(cells := rows[line]) < usual or _extent(cells) > width:
                sheet.problems[line] = f"the header has {width} cells, and this row {len(cells)}"
                del rows[line]
            else:
                rows[line] = (cells + ("",) * width)[:width]
    return rows


def _extent(cells: Cells) -> int:
    """The number of cells up to the last that holds something."""
    return next(count for count in range(len(cells), 0, -1) if cells[count - 1].strip())


def _is_mostly_numbers(cells: Cells) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(bool(_readings(cell)) for cell in filled) > len(filled)


def _readings(cell: str) -> dict[str, str]:
    """Python's spelling of the number in `cell`, under each decimal mark that fits it."""
    cell = cell.replace("\u2212", "-")
    return {
        mark: re.sub(rf"[^-+\deE{mark}]", "", cell).replace(",", ".")
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(cell)
    }


def _respelled(
    sheet: CSVFile,
    lines: list[int],
    names: list[str],
    columns: list[Cells],
    likely_mark: str,
) -> list[Cells]:
    """`1,234` takes its meaning from the other numbers of its column, or else of the file.

    Failing both, a number that has the `likely_mark` has decimals. Steps are always whole.
    """
    columns = [tuple(map(str.strip, cells)) for cells in columns]
    readings = [{cell: _readings(cell) for cell in set(cells)} for cells in columns]
    for name, own in zip(names, readings, strict=True):
        for cell, fits in own.items() if name in CLOCKS else ():
            own[cell] = {mark: text for mark, text in fits.items() if float(text) % 1 == 0} or fits
    shown = [{mark for fits in own.values() if len(fits) == 1 for mark in fits} for own in readings]
    result = []
    for name, cells, own, marks in zip(names, columns, readings, shown, strict=True):
        marks, respelled = marks or set().union(*shown), []
        for line, cell in zip(lines, cells, strict=True):
            meanings = {*own[cell].values()}
            if len(meanings) > 1 and (chosen := marks or {likely_mark} & {*cell}):
                meanings = {own[cell][mark] for mark in chosen}
            if len(meanings) > 1:
                sheet.problems[line] = (
                    f"{name} is {cell}, which may mean {' or '.join(sorted(meanings))}. "
                    "Save the file with decimal points, and no marks between thousands"
                )
            respelled.append(meanings.pop() if meanings else cell)
        result.append(tuple(respelled))
    return result


def _numbers(
    sheet: CSVFile, lines: list[int], name: str, cells: Cells, needs: Collection[str]
) -> Array | None:
    """None for a column of text."""
    try:
        values = np.array(cells, float)
    except ValueError:
        known = {cell: _value(cell) for cell in set(cells)}
        values = np.array([known[cell] for cell in cells], float)
        wrong = {
            line: f"{name} is {cell!r:.40}, which is no number"
            for line, cell in zip(lines, cells, strict=True)
            if known[cell] is None
        }
        if name in _NUMERIC or name in needs:
            sheet.problems = wrong | sheet.problems
        elif len(wrong) > np.isfinite(values).sum():
            return None
        elif wrong:
            sheet.strays.append(f"{sheet.path}, line {min(wrong)}: {wrong[min(wrong)]}.")
    for index in np.flatnonzero(~np.isfinite(values)).tolist() if name in needs else ():
        sheet.problems.setdefault(lines[index], f"{name} is {cells[index] or 'empty'}")
    return values


def _value(cell: str) -> float | None:
    with suppress(ValueError):
        return float(cell)
    return _WORDS.get(cell.strip().lower())
