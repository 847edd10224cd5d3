"""The one conversion from what environments return, in any library's types, to NumPy's.

Each function raises ValueError with the cause.
"""

import copy
import numbers
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from rollick.arrays import LARGEST_FLOAT32, Array


def plain_copy(value: Any) -> Any:
    """A deep copy in which torch's tensors, on any device and with any gradient, are arrays."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        # NumPy has no bfloat16.
        return np.array((tensor.double() if tensor.is_floating_point() else tensor).numpy())
    if isinstance(value, Mapping):
        return {key: plain_copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [plain_copy(item) for item in value]
    return copy.deepcopy(value)


def to_array(value: Any) -> Array:
    """Real numbers, from a number, array, tensor or table row, or from nested lists of those."""
    try:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError, RuntimeError):
            array = np.asarray(_without_spare_axes(plain_copy(value)))
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"is malformed: {value!r:.60}") from None
    # A row of a table whose columns differ in type holds Python objects.
    if array.dtype == object and all(map(_is_real, array.flat)):
        return array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"is {value!r:.60}, not numbers")
    return array


def to_reward(value: Any) -> float:
    """From any number, its text, or an array that holds one."""
    try:
        reward = float(value if isinstance(value, str) else to_array(value).item())
    except (ValueError, OverflowError):
        raise ValueError(f"reward is {value!r:.60}, not one number") from None
    if not abs(reward) < LARGEST_FLOAT32:
        raise ValueError(f"reward is {reward}")
    return reward


def to_flag(value: Any) -> bool:
    """`terminated` or `truncated`. Python's own truth would end an episode for `[False]`."""
    if value is None or isinstance(value, bool | np.bool_):
        return bool(value)
    with suppress(ValueError):
        if (flags := to_array(value)).size <= 1 and not np.isnan(flags).any():
            return bool(flags.any())
    raise ValueError(f"terminated and truncated must each be one boolean, not {value!r:.60}")


def to_success(value: Any) -> bool:
    """From a boolean, 0 or 1, or from an array of those, which must then all be true."""
    flags = to_array(value)
    if not flags.size or ((flags != 0) & (flags != 1)).any():
        raise ValueError(f"is {value!r:.60}, not a truth value")
    return bool(flags.all())


def _without_spare_axes(value: Any) -> Any:
    """A list may mix numbers with arrays that hold one."""
    if isinstance(value, list) and len({np.shape(item) for item in value}) > 1:
        return [np.squeeze(item) for item in value]
    return value


def _is_real(item: Any) -> bool:
    return isinstance(item, numbers.Real | Decimal | np.bool_)
