"""Tables of named columns, which Arrow reads: Parquet files, and what CSV shares with them."""

import functools
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from rollick.arrays import Array
from rollick.extras import import_extra
from rollick.offline.arrays import GAP, NamedArrays, RowError
from rollick.offline.column_names import used_columns
from rollick.offline.text_numbers import MARKS, decimal_mark, to_numbers
from rollick.settings.datasets import Columns


class Table(NamedArrays):
    is_table = True
    usual_mark: str | None = "."
    """The decimal mark, unless the cells show another. None if a file like this has either."""

    def __init__(self, names: list[str], columns: Columns) -> None:
        super().__init__(names)
        self._arrow, self._compute = (
            import_extra(each, "data") for each in ("pyarrow", "pyarrow.compute")
        )
        self._decimal = columns.decimal
        self._numeric, labels = used_columns(names, columns)
        self._used = [*dict.fromkeys([*self._numeric, *labels])]
        for name in (name for name in self._used if names.count(name) > 1):
            raise ValueError(f"it has {names.count(name)} columns called {name}. Rename them")

    @abstractmethod
    def _read(self) -> dict[str, Any]:
        """An Arrow array for each column that is used, with any text trimmed."""

    @functools.cached_property
    def _cells(self) -> dict[str, Any]:
        try:
            cells = self._read()
        except self._arrow.ArrowException as error:
            raise ValueError(f"it is damaged or cannot be read ({error})") from None
        if not any(map(len, cells.values())):
            raise ValueError("it has its columns' names, but no rows")
        return cells

    @functools.cached_property
    def _mark(self) -> str:
        if self._decimal:
            return MARKS[self._decimal]
        text = {name: self._whole(name) for name in self._numeric}
        return decimal_mark({k: x for k, x in text.items() if self._is_text(x)}, self.usual_mark)

    def __getitem__(self, name: str) -> Array:
        cells, types = self._whole(name), self._arrow.types
        if self._is_text(cells):
            return to_numbers(name, cells, self._mark)
        shape = [len(cells)]
        while hasattr(cells.type, "value_type"):  # Each cell is a list.
            lengths = self._compute.list_value_length(cells).fill_null(0).to_numpy()
            if (differs := lengths != lengths[:1]).any():
                place = int(differs.argmax())
                problem = f"has {lengths[place]} values, but the first has {lengths[0]}"
                raise RowError(place * shape[0] // len(lengths), name, problem)
            shape.append(int(lengths.max(initial=0)))
            cells = self._compute.list_flatten(cells)
        if types.is_decimal(cells.type):
            cells = cells.cast("float64")
        return np.reshape(cells.to_numpy(), shape)

    def labels(self, name: str) -> Array:
        cells = self._whole(name)
        if not self._is_text(cells):
            return cells.to_numpy()
        if (index := self._compute.index(cells, "").as_py()) >= 0:
            raise RowError(index, name, "is empty. Give every row its episode")
        labels = self._compute.unique(cells)
        # Labels that differ only in their kinds of space look alike in a spreadsheet.
        spellings = [" ".join(each.split()) for each in labels.to_pylist()]
        codes = np.unique(spellings, return_inverse=True)[1]
        return codes[self._compute.index_in(cells, labels).to_numpy()]

    def _whole(self, name: str) -> Any:
        cells = self._cells[name]
        if cells.null_count:
            raise RowError(self._compute.index(cells.is_null(), True).as_py(), name, GAP)
        return cells

    def _is_text(self, cells: Any) -> bool:
        return cells.type in (self._arrow.string(), self._arrow.large_string())


class ParquetColumns(Table):
    def __init__(self, path: Path, columns: Columns) -> None:
        self._path, self._parquet = path, import_extra("pyarrow.parquet", "data")
        try:
            names = self._parquet.read_schema(path).names
        except (OSError, ValueError) as error:
            raise ValueError(f"it is cut off or damaged ({error}). Copy it again") from None
        super().__init__(names, columns)

    def _read(self) -> dict[str, Any]:
        with self._parquet.ParquetFile(self._path) as file:
            table = file.read(self._used, use_threads=False)
        columns = {}
        for name in self._used:
            cells = table[name]
            if self._arrow.types.is_dictionary(cells.type):
                cells = cells.cast(cells.type.value_type)
            is_text = self._is_text(cells)
            columns[name] = self._compute.utf8_trim_whitespace(cells) if is_text else cells
        return columns
