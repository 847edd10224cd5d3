"""Names for the array types that cross layers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Value = TypeVar("Value")

Arrays: TypeAlias = dict[str, Array]
"""A batch of observations or network inputs.

`VECTOR` holds every part that is not an image, side by side, as float32 [batch, size]. Each image
has its own key and is uint8 [batch, height, width, channels]. With action masks, `MASK` is
[batch, choices], and 1 where a choice is legal. With `previous_action`, `PREVIOUS` is float32
[batch, size], and tells of the step that led to the observation.
"""

VECTOR, MASK, PREVIOUS = "vector", "action_mask", "previous_step"

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
LARGEST_RATE = 3e38
"""A cap, so that a value beyond float32 diverges like any other that is too high."""

Carry: TypeAlias = dict[str, Any]
"""What an actor remembers between steps: arrays or tensors, with a row for each environment."""

State: TypeAlias = dict[str, Any]
"""What a checkpoint stores of one part: nested dicts and lists of arrays and JSON values."""


class Unstacked:
    """Rows that never change. A `State` may hold them so, and only writing it stacks them."""

    def __init__(self, rows: Iterable[Array]) -> None:
        self._rows = list(rows)

    def __iter__(self) -> Iterator[Array]:
        return iter(self._rows)


def take(arrays: Arrays, rows: Any) -> Arrays:
    """The same rows of every array."""
    return {key: array[rows] for key, array in arrays.items()}


def take_each(columns: Iterable[Any], rows: Any) -> Iterator[Any]:
    """The same rows of each column, which is an array, a list or `Arrays`."""
    return (take(each, rows) if isinstance(each, dict) else each[rows] for each in columns)


def join(parts: Sequence[Arrays]) -> Arrays:
    """All their rows, in order."""
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def prefixed(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    """Several groups of arrays or tensors can then share one flat mapping."""
    return {f"{prefix}/{key}": each for key, each in named.items()}


def unprefixed(prefix: str, named: Mapping[str, Value]) -> dict[str, Value]:
    start = f"{prefix}/"
    return {key[len(start) :]: each for key, each in named.items() if key.startswith(start)}


def round_up(count: int, unit: int) -> int:
    """A multiple of `unit`, a power of two, and one of at most two sizes in each octave."""
    return count + -count % max(unit, 1 << max((count - 1).bit_length() - 2, 0))


def replace_rows(arrays: Arrays, rows: Any, values: Arrays) -> Arrays:
    """A copy of `arrays` with `values` in the given rows."""
    copies = {key: array.copy() for key, array in arrays.items()}
    for key, copy in copies.items():
        copy[rows] = values[key]
    return copies


def episode_columns(first: Array) -> Array:
    """Number the episodes in sequences [time, batch] whose starts are `first`, column by column."""
    starts = first.copy()
    starts[0] = True
    return np.cumsum(starts.T).reshape(first.shape[::-1]).T - 1


def restore(target: Array, stored: Array) -> None:
    """Copy a checkpoint's array into place. Kernels check no bounds, so shapes must be equal."""
    if stored.shape != target.shape:
        raise ValueError(f"an array has shape {stored.shape} in place of {target.shape}")
    target[...] = stored
