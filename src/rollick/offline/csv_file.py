"""A CSV file with named columns, as a logger or a spreadsheet saved it."""

import csv
import functools
import io
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rollick.arrays import Array
from rollick.extras import import_extra
from rollick.offline.arrays import RowError
from rollick.offline.column_names import used_columns
from rollick.offline.tables import Table
from rollick.settings.datasets import Columns
from rollick.settings.yaml_files import decode

_DELIMITERS = ",;\t|"
_LINES_FOR_A_HEADER, _BYTES_FOR_A_HEADER = 100, 1 << 20
_BLOCK_BYTES = 1 << 22
_FEWEST_TERMS = 8
"""With fewer, a last value could well be their sum by chance."""


class CSVColumns(Table):
    """Rows have the numbers that a spreadsheet shows, from 1 and with the header's."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self._content = decode(path.read_bytes()).encode(errors="replace")
        self._header_row, self._offset, self._delimiter, names = _find_header(
            self._content[:_BYTES_FOR_A_HEADER].decode(errors="ignore"), columns
        )
        # Where commas part the cells, the spreadsheet's decimal mark was a point.
        self.usual_mark = "." if self._delimiter == "," else None
        self._blank: list[Array] = []
        """The indices of the rows that were left out, among all below the header."""
        super().__init__(names, columns)

    def __getitem__(self, name: str) -> Array:
        values = super().__getitem__(name)
        last, above = values[-1], values[:-1]
        if np.count_nonzero(above) < _FEWEST_TERMS or not np.isfinite(values).all():
            return values
        if abs(last) > 2 * np.abs(above).max() and math.isclose(last, above.sum(), rel_tol=1e-3):
            problem = f"has {last:g}, the sum of the rows above. Remove the row of totals"
            raise RowError(len(above), name, problem)
        return values

    def row_number(self, index: int) -> int:
        blank = np.sort(np.concatenate([[], *self._blank]))
        earlier = np.searchsorted(blank - np.arange(len(blank)), index, "right")
        return self._header_row + 1 + index + int(earlier)

    def _read(self) -> dict[str, Any]:
        arrow, compute = self._arrow, self._compute
        pieces: dict[str, list[Any]] = {name: [] for name in self._used}
        short: list[int] = []
        empty, count, kept = [], 0, 0
        errors: list[RowError] = []
        has_quotes = b'"' in self._content
        for batch in self._batches(short):
            cells = [compute.utf8_trim_whitespace(each) for each in batch.columns]
            is_filled = functools.reduce(compute.or_, (compute.not_equal(x, "") for x in cells))
            empty.append(count + np.flatnonzero(~is_filled.to_numpy(zero_copy_only=False)))
            count += len(batch)
            cells = [each.filter(is_filled) for each in cells]
            if has_quotes and not errors:
                errors += itertools.islice(self._swallowed_rows(cells, kept), 1)
            kept += len(cells[0])
            for name, parts in pieces.items():
                parts.append(cells[self._names.index(name)])
        # Arrow's batches lack the short rows, so their indices leave those out.
        rows, gaps = np.concatenate([[], *empty]), np.array(short) - np.arange(len(short))
        self._blank = [np.array(short), rows + np.searchsorted(gaps, rows, "right")]
        if errors:
            raise errors[0]
        self._content = b""
        return {name: arrow.chunked_array(each, arrow.string()) for name, each in pieces.items()}

    def _swallowed_rows(self, columns: list[Any], first: int) -> Iterator[RowError]:
        """A note that starts with a stray quote takes in the rows below it, and is valid CSV."""
        for name, cells in zip(self._names, columns, strict=True):
            has_lines = self._compute.match_substring_regex(cells, "[\r\n]")
            for index in self._compute.indices_nonzero(has_lines).to_pylist():
                lines = cells[index].as_py().splitlines()[1:]
                rows = (x for x in lines if x.count(self._delimiter) == len(columns) - 1)
                if any(any(map(str.isdigit, row)) for row in rows):
                    problem = "opens a quote that takes in the next rows. Close or remove it"
                    yield RowError(first + index, name, problem)

    def _batches(self, short: list[int]) -> Any:
        """Of all cells as text. `short` gets the blank rows that have another number of cells."""
        reader, wrong = import_extra("pyarrow.csv", "data"), []
        if len(self._content) <= self._offset:
            return

        def judge(row: Any) -> str:
            if row.text.strip(f' \t"{self._delimiter}\x1a'):
                wrong.append(row)
                return "error"
            short.append(row.number - 1)
            return "skip"

        places = [str(place) for place in range(len(self._names))]
        try:
            yield from reader.open_csv(
                self._arrow.BufferReader(self._arrow.py_buffer(self._content)[self._offset :]),
                reader.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=places),
                reader.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=judge,
                ),
                reader.ConvertOptions(column_types=dict.fromkeys(places, "string")),
            )
        except self._arrow.ArrowInvalid:
            for row in wrong:
                raise ValueError(
                    f"row {self._header_row + row.number} has {row.actual_columns} cells, but the "
                    f"header has {row.expected_columns}: {row.text!r:.100}"
                ) from None
            raise


def _find_header(start: str, columns: Columns) -> tuple[int, int, str, list[str]]:
    """Its row, the byte after it, its delimiter and its names. Titles may come before it.

    It is the first row to hold the most of the names that are wanted, or else the most names.
    """
    lines = list(itertools.islice(io.StringIO(start, newline=""), _LINES_FOR_A_HEADER))
    candidates = []
    for delimiter in _DELIMITERS:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for number, cells in enumerate(rows, 1):
                names = [each.strip() for each in cells]
                found = sum(map(len, used_columns(names, columns)))
                words = sum(any(map(str.isalpha, each)) for each in names)
                candidates.append(((found, words, -number), rows.line_num, delimiter, names))
    if "\0" in start and not any(found for (found, *_), *_ in candidates):
        raise ValueError("it is not a CSV, Parquet, HDF5, .npz or .safetensors file")
    if not candidates:
        raise ValueError("it has no row with the columns' names")
    (*_, row), line, delimiter, names = max(candidates, key=lambda each: each[0])
    return -row, len("".join(lines[:line]).encode()), delimiter, names
