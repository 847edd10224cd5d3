"""Tables of results, as CSV, Markdown and plain text. Users' names stay text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollick.arrays import Arrays
from rollick.settings.text import decode
from rollick.training.storage import write_text

Rows = Sequence[Mapping[str, Any]]


def grid(rows: Rows) -> list[list[Any]]:
    """The header, and then each row's cells."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [names, *([row.get(name) for name in names] for row in rows)]


def shown(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else " ".join(str(value).split())


def write_csv(path: Path, rows: Rows) -> None:
    text, lines = io.StringIO(), grid(rows)
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    write_text(path, text.getvalue())


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and re.match(r"\s*[-+=@]|[\t\r]", value)
    return f"'{value}" if is_formula else None if value != value else value


def markdown(rows: Rows) -> str:
    cells = [
        [re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b", r"\\\g<0>", shown(each)) for each in line]
        for line in grid(rows)
    ]
    cells.insert(1, ["---"] * len(cells[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def plain(rows: Rows) -> str:
    lines = [[*map(shown, line)] for line in grid(rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def read_numbers(path: Path) -> Arrays:
    """A log's numeric columns by name, with NaN for empty cells. A missing file has none.

    Lines that start with # are skipped, and so is a last one that is still being written.
    """
    text = decode(path.read_bytes()) if path.is_file() else ""
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    names, *rows = csv.reader(lines or [""])
    is_cut = rows and (len(rows[-1]) != len(names) or (not rows[-1][-1] and rows[0][-1]))
    if is_cut and not text.endswith("\n"):
        rows.pop()
    numbers = {}
    for name, cells in zip(names, zip(*rows, strict=True), strict=bool(rows)):
        try:
            numbers[name] = np.array([_WORDS.get(cell, cell) for cell in cells], float)
        except ValueError:
            continue
    return numbers


_WORDS = {"": "nan", "True": "1", "False": "0"}
