"""The user's own values in a checkpoint, which gives them back with the types that they had.

A packed value is a tree of JSON values and arrays in which no key is the user's, since keys name
tensors and mark them.
"""

from typing import Any

import numpy as np

STORABLE = "None, booleans, numbers, text, NumPy arrays of numbers, and lists, tuples and dicts"
_DEEPEST = 32
_NUMBERS_IN_AN_ITEM = 32
"""An array's numbers are this much cheaper to keep and to write than a list's items."""


def pack(value: Any, depth: int = 0) -> Any:
    """A copy that a checkpoint can hold. Raises ValueError with the part that it cannot."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if depth > _DEEPEST:
        raise ValueError(f"more than {_DEEPEST} levels")
    if kind is list:
        return [pack(item, depth + 1) for item in value]
    if kind is tuple:
        return {"tuple": [pack(item, depth + 1) for item in value]}
    if kind is dict:
        return {"dict": [[pack(part, depth + 1) for part in item] for item in value.items()]}
    if kind is np.str_:
        return str(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        dtype = value.dtype
        if dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative:
            raise ValueError(f"an array of {dtype}")
        shape = list(value.shape) if kind is np.ndarray else None
        return {"array": value.flatten(), "shape": shape}
    raise ValueError(f"a {kind.__name__}")


def unpack(packed: Any) -> Any:
    """A new copy of the value."""
    if isinstance(packed, list):
        return [unpack(item) for item in packed]
    if not isinstance(packed, dict):
        return packed
    if "tuple" in packed:
        return tuple(unpack(packed["tuple"]))
    if "dict" in packed:
        return dict(unpack(packed["dict"]))
    array, shape = packed["array"], packed["shape"]
    return array[0] if shape is None else array.reshape(shape).copy()


def weight(packed: Any) -> int:
    """About how many items it has."""
    if isinstance(packed, dict | list):
        return sum(map(weight, packed.values() if isinstance(packed, dict) else packed))
    return 1 + (len(packed) // _NUMBERS_IN_AN_ITEM if isinstance(packed, np.ndarray | str) else 0)
