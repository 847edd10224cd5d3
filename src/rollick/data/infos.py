"""The `info` of each step in a replay, kept in columns so that a checkpoint needs no pickle."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays, State
from rollick.envs.spaces.values import to_array
from rollick.notices import warn

_MOST_COLUMNS = 256
_MOST_COLUMNS_FOR_A_KEY = 16
"""A list that keeps growing must not take the columns that later keys need."""
_DEEPEST = 8
_MOST_WARNINGS = 5

_READERS: dict[str, Callable[[Array], Any]] = {
    "python": lambda rows: rows.tolist(),
    "numpy": lambda rows: rows,
    "text": lambda rows: [row.tobytes().decode(errors="replace") for row in rows],
    "none": lambda rows: [None] * len(rows),
    "empty": lambda rows: [{} for _ in rows],
}
"""From a column's rows back to values, for each form."""


class _Column(NamedTuple):
    """A key has one for each type and shape that it has had, so every value returns unchanged."""

    path: tuple[Any, ...]
    form: str
    dtype: str
    shape: tuple[int, ...]


class Infos:
    def __init__(self, capacity: int, require_room: Callable[[int, str], None]) -> None:
        """`require_room` gets the bytes for a slot with a new column, and that column's name."""
        self._capacity, self._require_room = capacity, require_room
        self.is_known = np.zeros(capacity, bool)
        """False for the steps of a dataset."""
        self._columns: dict[_Column, tuple[Array, Array]] = {}
        """The values [capacity, *shape], and which slots have one."""
        self._left_out: list[str] = []

    def write(self, slot: int, info: Any) -> None:
        entries = [
            entry
            for path, value in (_leaves(info, ()) if isinstance(info, Mapping) else ())
            if (entry := self._place(path, value)) is not None
        ]
        for _, is_present in self._columns.values():
            is_present[slot] = False
        for column, array in entries:
            values, is_present = self._columns[column]
            values[slot], is_present[slot] = array, True
        self.is_known[slot] = True

    def read(self, slots: Array) -> Array:
        """An array [rows] of new dicts, each with the keys that its step had."""
        infos: list[dict[Any, Any]] = [{} for _ in slots]
        for column, (values, is_present) in self._columns.items():
            rows, (*parents, key) = np.flatnonzero(is_present[slots]), column.path
            found = _READERS[column.form](values[slots[rows]])
            for row, value in zip(rows.tolist(), found, strict=True):
                owner = infos[row]
                for parent in parents:
                    owner = owner.setdefault(parent, {})
                owner[key] = value
        return np.array(infos, object)

    def arrays(self) -> Arrays:
        """All that has a row for each slot, which the replay saves with its own."""
        arrays = {"infos.is_known": self.is_known}
        for index, (values, is_present) in enumerate(self._columns.values()):
            arrays |= {f"infos.{index}": values, f"infos.{index}.is_present": is_present}
        return arrays

    def state(self) -> State:
        return {"columns": list(self._columns), "left_out": self._left_out}

    def load_state(self, state: State) -> None:
        """Makes the columns. The replay then fills `arrays`."""
        self._left_out = list(state["left_out"])
        for path, form, dtype, shape in state["columns"]:
            if form not in _READERS or np.dtype(dtype).kind not in "biuf" or not path:
                raise ValueError(f"a column of infos is {form!r:.20} {dtype!r:.20}")
            if (column := _Column(tuple(path), form, dtype, tuple(shape))) not in self._columns:
                self._add(column)

    def _place(self, path: tuple[Any, ...], value: Any) -> tuple[_Column, Array] | None:
        """A value's column, made if it is new, and its row. None if it cannot be kept."""
        try:
            form, array = _encode(value)
        except ValueError:
            self._leave_out(path, f"it is a {type(value).__name__}, not numbers, text or a dict")
            return None
        column = _Column(path, form, array.dtype.str, array.shape)
        if column in self._columns:
            return column, array
        if not all(isinstance(key, str | int) for key in path):
            self._leave_out(path, "its key is neither a str nor an int")
        elif sum(each.path == path for each in self._columns) >= _MOST_COLUMNS_FOR_A_KEY:
            self._leave_out(path, f"it has had over {_MOST_COLUMNS_FOR_A_KEY} shapes or types")
        elif len(self._columns) >= _MOST_COLUMNS:
            self._leave_out(path, f"the infos have had over {_MOST_COLUMNS} different entries")
        else:
            self._add(column)
            return column, array
        return None

    def _add(self, column: _Column) -> None:
        taken = sum(array[:1].nbytes for array in self.arrays().values())
        needed = np.dtype(column.dtype).itemsize * int(np.prod(column.shape)) + 1
        self._require_room(taken + needed, _name(column.path))
        values = np.zeros((self._capacity, *column.shape), column.dtype)
        self._columns[column] = values, np.zeros(self._capacity, bool)

    def _leave_out(self, path: tuple[Any, ...], reason: str) -> None:
        if len(self._left_out) < _MOST_WARNINGS and (name := _name(path)) not in self._left_out:
            self._left_out.append(name)
            warn(
                f"her.copy_info_dict cannot keep {name}: {reason}. If compute_reward reads it, "
                "make it a number or an array of one shape, under a fixed key."
            )


def _leaves(info: Mapping[Any, Any], path: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
    for key, value in info.items():
        if isinstance(value, Mapping) and value and len(path) < _DEEPEST:
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _encode(value: Any) -> tuple[str, Array]:
    """A form in `_READERS`, and an array. Raises ValueError for a value that has neither."""
    if isinstance(value, str):
        return "text", np.frombuffer(value.encode(errors="replace"), np.uint8)
    if value is None or (isinstance(value, Mapping) and not value):
        return "none" if value is None else "empty", np.zeros((), bool)
    if isinstance(value, Mapping) or (array := to_array(value)).itemsize > 8:
        raise ValueError("no checkpoint can hold it")
    return "numpy" if hasattr(value, "dtype") else "python", array


def _name(path: tuple[Any, ...]) -> str:
    return "info" + "".join(f"[{key!r:.60}]" for key in path)
