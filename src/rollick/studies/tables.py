"""Tables of results, as CSV, Markdown and plain text. Users' names stay text in each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollick.notices import printable
from rollick.runs.storage import write_text

Rows = Sequence[Mapping[str, Any]]


def grid(rows: Rows) -> list[list[Any]]:
    """The header, and then each row's cells."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    return [names, *([row.get(name) for name in names] for row in rows)]


def shown(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else printable(" ".join(str(value).split()))


def write_csv(path: Path, rows: Rows) -> None:
    text, lines = io.StringIO(), grid(rows)
    csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, line) for line in lines)
    write_text(path, text.getvalue())


def _escape_formula(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless that is just a number."""
    if not isinstance(value, str):
        return None if value != value else value
    is_formula = re.match(r"(?!-[\d.]+(e[-+]?\d+)?\Z)\s*[-+=@]|[\t\r]", value)
    return "'" * bool(is_formula) + printable(value)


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
