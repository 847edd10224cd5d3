"""The spaces of a dataset that comes with no environment: from its values, and from the user."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import Array
from rollick.envs.spaces.observations import is_image
from rollick.notices import notify, warn
from rollick.offline.column_names import ColumnNames, parts_of
from rollick.offline.columns import finite_float32, require_numeric
from rollick.settings.datasets import Space

_MOST_CHOICES = 20
"""More whole numbers than this are a quantity, such as a valve's opening in percent."""
_MOST_CATEGORIES = 100_000
_HOW_TO_SAY = "Set action_space to discrete or continuous"


def observation_space(columns: Mapping[str, Array], given: Space) -> spaces.Space[Any]:
    def space_of(name: str, values: Array) -> spaces.Space[Any]:
        if given.kind == "discrete":
            return _discrete(values, given, "observation_space")
        image = spaces.Box(0, 255, values.shape[1:], np.uint8)
        if values.dtype == np.uint8 and is_image(image):
            return image
        return _box(values, given, "observation_space", -np.inf, np.inf)

    return _nested(columns, "observations", space_of)


def action_space(
    columns: Mapping[str, Array], given: Space, can_act_in: Callable[[spaces.Space[Any]], bool]
) -> spaces.Space[Any]:
    def space_of(name: str, values: Array) -> spaces.Space[Any]:
        kind = _kind(name, values, can_act_in) if given.kind == "auto" else given.kind
        if kind == "discrete":
            return _discrete(values, given, "action_space")
        box = _box(values, given, "action_space", values.min(0), values.max(0))
        if given.low is None and (fixed := np.flatnonzero(box.low == box.high).tolist()):
            warn(f"{name} never vary in components {fixed}, so the policy's will not either.")
        return box

    return _nested(columns, "actions", space_of)


def _kind(name: str, values: Array, can_act_in: Callable[[spaces.Space[Any]], bool]) -> str:
    if (values != np.rint(values)).any():
        return "continuous"
    examples = {
        "discrete": spaces.MultiDiscrete(np.full(values.shape[1:], 2)),
        "continuous": spaces.Box(-1, 1, values.shape[1:]),
    }
    if len(kinds := [kind for kind, space in examples.items() if can_act_in(space)]) == 1:
        (kind,) = kinds
        notify("The dataset's %s are whole numbers, which this algorithm reads as %s.", name, kind)
        return kind
    seen = [np.unique(column) for column in values.reshape(len(values), -1).T]
    if max(map(len, seen)) > _MOST_CHOICES:
        warn(
            f"the dataset's {name} are whole numbers, but too many to be taken for choices, so "
            f"they count as continuous. {_HOW_TO_SAY} to say which they are."
        )
        return "continuous"
    for each in (each for each in seen if (np.diff(each) > 1).any()):
        raise ValueError(
            f"its {name} take only the values {', '.join(f'{x:g}' for x in each)}, which may be "
            f"choices or amounts. {_HOW_TO_SAY}. Discrete ones include every whole number between"
        )
    return "discrete"


def _nested(
    columns: Mapping[str, Array], array: str, space_of: Callable[[str, Array], spaces.Space[Any]]
) -> spaces.Space[Any]:
    """`space_of` gets each part's name, and its finite values [rows, at least one more axis]."""
    paths = parts_of(array, columns)
    names, leaves = ColumnNames(columns, {array: paths}), {}
    for path in paths:
        if array + path not in names:
            raise names.missing(array + path)
        values = np.asarray(columns[name := names[array + path]])
        require_numeric(name, values)
        if not values.ndim or not values.size:
            raise ValueError(f"{name} is empty")
        if values.dtype != np.uint8:
            values = finite_float32(name, values)
        values = values[:, None] if values.ndim == 1 else values
        leaves[tuple(path.split("/")[1:])] = space_of(array + path, values)
    return _joined(leaves)


def _joined(leaves: dict[tuple[str, ...], spaces.Space[Any]]) -> spaces.Space[Any]:
    if () in leaves:
        return leaves[()]
    parts = {
        key: _joined({path[1:]: each for path, each in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    if parts.keys() == {*map(str, range(len(parts)))}:
        return spaces.Tuple(parts[str(index)] for index in range(len(parts)))
    return spaces.Dict(list(parts.items()))


def _bounds(values: Array, given: Space, setting: str, low: Any, high: Any) -> list[Array]:
    """Each [*shape]: the user's, or else these."""
    shape, bounds = values.shape[1:], []
    for own, found in ((given.low, low), (given.high, high)):
        if isinstance(own, list) and len(own) != values[0].size:
            raise ValueError(f"{setting} has {len(own)} components, but a row has {values[0].size}")
        bound = np.reshape(own, shape) if isinstance(own, list) else found if own is None else own
        bounds.append(np.broadcast_to(bound, shape).astype(np.float64))
    if (bounds[0] > bounds[1]).any():
        raise ValueError(f"none of its values are within the bound that {setting} gives")
    return bounds


def _box(values: Array, given: Space, setting: str, low: Any, high: Any) -> spaces.Box:
    low, high = (each.astype(np.float32) for each in _bounds(values, given, setting, low, high))
    return spaces.Box(low, high)


def _discrete(values: Array, given: Space, setting: str) -> spaces.Space[Any]:
    low, high = _bounds(values, given, setting, np.floor(values.min(0)), np.ceil(values.max(0)))
    if (total := (high - low + 1).sum()) > _MOST_CATEGORIES:
        raise ValueError(f"{setting} would have {total:,.0f} choices. Number them without gaps")
    start, sizes = low.astype(np.int64), (high - low + 1).astype(np.int64)
    if sizes.size == 1:
        return spaces.Discrete(sizes.item(), start=start.item())
    return spaces.MultiDiscrete(sizes, start=start)
