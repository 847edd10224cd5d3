"""Named arrays as a source of data holds them, before anything is known of their meaning."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from rollick.arrays import Array

GAP = "is empty. Fill the gap, or remove the row and end its episode there"


class RowError(ValueError):
    """Something is wrong in one row, which sources number in their own ways."""

    def __init__(self, index: int, name: str, problem: str, entry: int = 0) -> None:
        """`entry` is its place within the row."""
        super().__init__(f"row {index} of {name} {problem}")
        self.index, self.name, self.problem, self.entry = index, name, problem, entry


class NamedArrays(Mapping[str, Array]):
    """Only the arrays that are asked for are read, so that any others may hold anything."""

    is_table = False
    """Its columns are a person's, who need not have marked where episodes end."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    @abstractmethod
    def __getitem__(self, name: str) -> Array:
        """[rows, ...]. Raises ValueError with the cause."""

    def labels(self, name: str) -> Array:
        """[rows], which may be text: only whether two are equal matters."""
        return self[name]

    def own_names(self) -> list[str]:
        """Those that the user knows."""
        return self._names

    def row_number(self, index: int) -> int:
        """As the user's own tools show it."""
        return index

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class MemoryArrays(NamedArrays):
    """Of a mapping, in which nested ones hold an observation's parts, or of a data frame."""

    def __init__(self, given: Any, *, is_table: bool = False) -> None:
        self._places, self.is_table = dict(_places(given, "")), is_table
        super().__init__(self._places)

    def __getitem__(self, name: str) -> Array:
        values = self._array(name)
        if values.dtype.kind not in "OUS" or not values.ndim:
            return values
        rows: list[Array] = []
        for index, cell in enumerate(values):
            try:
                rows.append(np.asarray(cell, np.float64))
            except (TypeError, ValueError):
                shown = cell.tolist() if isinstance(cell, np.ndarray | np.generic) else cell
                raise RowError(index, name, f"has {shown!r:.60}, which is not a number") from None
            if rows[-1].shape != rows[0].shape:
                problem = f"has shape {rows[-1].shape}, but the first has {rows[0].shape}"
                raise RowError(index, name, problem)
        return np.array(rows)

    def labels(self, name: str) -> Array:
        values = self._array(name)
        if values.dtype.kind not in "OU":
            return values
        text = values.astype(str)
        if (is_missing := np.isin(text, ["", "None", "nan", "<NA>", "NaT"])).any():
            raise RowError(int(is_missing.argmax()), name, "is empty")
        return text

    def _array(self, name: str) -> Array:
        holder, key = self._places[name]
        values = holder[key]
        if self.is_table and (count := list(holder.keys()).count(key)) > 1:
            raise ValueError(f"it has {count} columns called {name}. Rename them")
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
            raise RowError(int(np.atleast_1d(values.mask).nonzero()[0][0]), name, GAP)
        if hasattr(values, "detach"):  # A tensor may have a gradient, or be on a GPU.
            values = values.detach().cpu()
        try:
            return np.asarray(values)
        except ValueError:  # Its rows differ in length.
            return np.fromiter(values, object)


def _places(given: Any, prefix: str) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Each array's holder and key. An open `.npz` is not looked into, as that would read it."""
    for key in list(given.keys()):
        if isinstance(given, MutableMapping) and isinstance(given[key], Mapping):
            yield from _places(given[key], f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}".strip(), (given, key)
