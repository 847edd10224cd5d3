"""Converting a `Dataset` from and to the named arrays of a dataset file."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import MASK, VECTOR, Array, Arrays, take
from rollick.data.dataset import Dataset
from rollick.envs.spaces.actions import TOLERANCE, ActionLayout, Segment
from rollick.envs.spaces.masks import MaskLayout
from rollick.envs.spaces.observations import Leaf, ObservationLayout
from rollick.notices import warn
from rollick.offline.arrays import RowError
from rollick.offline.column_names import ColumnNames


def column_name(prefix: str, part: Leaf | Segment) -> str:
    return "/".join([prefix, *map(str, part.path)])


def to_columns(data: Dataset, layout: ObservationLayout, actions: ActionLayout) -> Arrays:
    """In the environment's own shapes, types and units."""
    names = (column_name("actions", segment) for segment in actions.segments)
    columns = {
        **dict(zip(names, actions.parts(data.actions), strict=True)),
        "rewards": data.rewards,
        "terminals": data.terminated,
        "timeouts": data.ended & ~data.terminated,
    }
    for prefix in ("observations", "next_observations"):
        for leaf in layout.leaves:
            columns[column_name(prefix, leaf)] = leaf.restore(getattr(data, prefix))
    if layout.mask_size:
        columns["action_masks"] = data.observations[MASK] != 0
        columns["next_action_masks"] = data.next_observations[MASK] != 0
    return columns


def from_columns(
    columns: Mapping[str, Any], layout: ObservationLayout, actions: ActionLayout, limit: int | None
) -> Dataset:
    """Check and convert. Raises ValueError with the array and the row.

    Where nothing else tells how episodes were cut off, the environment's step `limit` does.
    """
    parts = [column_name("", leaf) for leaf in layout.leaves]
    segments = [column_name("", segment) for segment in actions.segments]
    nested = {"observations": parts, "next_observations": parts, "actions": segments}
    names = ColumnNames(columns, nested)
    reader = _Reader(columns, names)
    rewards = reader.numbers("rewards", ())
    observations = reader.observations("observations", layout)
    taken, terminated = reader.actions(actions), reader.flags("terminals")
    masks = _Masks(reader, names, layout, actions) if layout.mask_size else None
    if masks is not None:
        masks.fill(observations, taken)
    has_timeouts = "timeouts" in names
    ended = terminated | reader.flags("timeouts") if has_timeouts else terminated.copy()
    has_successors = any(f"next_observations{part}" in names for part in parts)
    for name in ("timeouts", f"next_observations{parts[0]}"):
        if name not in names and (advice := names.advice(name)):
            warn(f"the dataset has no array {name}, and is read without one.{advice}")
    if limit and not has_timeouts and not has_successors:
        rows = np.arange(len(ended))
        ended |= (rows - np.maximum.accumulate(rows * np.roll(ended, 1)) + 1) % limit == 0
    ended[-1] = True

    if has_successors:
        successors = reader.observations("next_observations", layout)
        for key in observations.keys() - {MASK}:
            # Shuffled rows, or a cut that no flag marks.
            differs = successors[key][:-1] != observations[key][1:]
            ended[:-1] |= differs.any(axis=tuple(range(1, differs.ndim)))
        if masks is not None:
            masks.fill_successors(successors, observations, ended)
        return Dataset(observations, taken, rewards, successors, terminated, ended)

    # Nothing is bootstrapped from a terminal row, but one that was cut off has lost its successor.
    successors = take(observations, np.arange(len(ended)) + ~ended)
    is_lost = ended & ~terminated
    if is_lost.all():
        raise ValueError("no row has a successor. Add next_observations")
    if rewards[is_lost].any() and not rewards[~is_lost].any():
        warn(
            "the dataset's only rewards are in its episodes' last rows, which are dropped since "
            "they have no next observation. If those rows end the task, mark them as terminals."
        )
    ended |= np.roll(is_lost, -1)
    return Dataset(observations, taken, rewards, successors, terminated, ended).part(~is_lost)


class _Reader:
    """Reads only the arrays that it is asked for, so that any others may hold anything."""

    def __init__(self, columns: Mapping[str, Any], names: ColumnNames) -> None:
        self._columns, self._names = columns, names
        self._rows: int | None = None

    def array(self, name: str, shape: tuple[int, ...]) -> Array:
        """[rows, *shape], from an array that may have more or fewer axes of length 1."""
        if name not in self._names:
            raise self._names.missing(name)
        name = self._names[name]
        values = np.asarray(self._columns[name])
        require_numeric(name, values)
        if not values.ndim or not len(values):
            raise ValueError(f"{name} is empty")
        if [each for each in values.shape[1:] if each != 1] != [
            each for each in shape if each != 1
        ]:
            raise ValueError(f"each row of {name} has shape {values.shape[1:]}, but needs {shape}")
        self._rows = self._rows or len(values)
        if len(values) != self._rows:
            raise ValueError(f"{name} has {len(values):,} rows, but rewards has {self._rows:,}")
        return values.reshape(len(values), *shape)

    def numbers(self, name: str, shape: tuple[int, ...]) -> Array:
        values = self.array(name, shape)
        return finite_float32(self._names[name], values)

    def flags(self, name: str) -> Array:
        values = self.array(name, ())
        require((values == 0) | (values == 1), self._names[name], values, "not 0 or 1")
        return values != 0

    def members(self, name: str, space: Any) -> Array:
        """Of a space of whole numbers."""
        values = self.array(name, space.shape)
        low: Any
        high: Any
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            low, high = 0, 1
        else:
            low = space.start
            high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
        is_member = (values >= low) & (values <= high)
        if values.dtype.kind == "f":
            is_member &= values == np.floor(values)
        require(is_member, self._names[name], values, f"outside {space}")
        return values

    def observations(self, prefix: str, layout: ObservationLayout) -> Arrays:
        assert self._rows is not None
        packed = layout.empty(self._rows)
        for leaf in layout.leaves:
            name = column_name(prefix, leaf)
            # Environments often stray past a Box's bounds, and so may their logs.
            is_free = leaf.key == VECTOR and isinstance(leaf.space, spaces.Box)
            values = self.numbers(name, leaf.shape) if is_free else self.members(name, leaf.space)
            leaf.write(packed, slice(None), values)
        return packed

    def actions(self, layout: ActionLayout) -> Array:
        return layout.from_parts([self._segment(segment) for segment in layout.segments])

    def _segment(self, segment: Segment) -> Array:
        name, space = column_name("actions", segment), segment.space
        if not segment.is_continuous:
            return self.members(name, space)
        values = self.numbers(name, space.shape)
        low, high = space.low.astype(float), space.high.astype(float)
        slack = TOLERANCE * np.maximum(1, np.abs(values))
        is_inside = (values >= low - slack) & (values <= high + slack)
        require(is_inside, self._names[name], values, f"outside {space}")
        return values


class _Masks:
    """Gives a dataset's observations their action masks."""

    def __init__(
        self, reader: _Reader, names: ColumnNames, layout: ObservationLayout, actions: ActionLayout
    ) -> None:
        self._reader, self._names, self._actions = reader, names, actions
        self._columns = MaskLayout(layout, actions).columns

    def fill(self, observations: Arrays, taken: Array) -> None:
        if (masks := self._read("action_masks", observations)) is None:
            warn(
                "the dataset has no array action_masks, so every action counts as legal in it."
                + self._names.advice("action_masks")
            )
        observations[MASK][:] = 1 if masks is None else masks
        if not (are_legal := self._actions.are_legal(taken, observations[MASK])).all():
            raise ValueError(f"the action in row {are_legal.argmin()} is illegal under its mask")

    def fill_successors(self, successors: Arrays, observations: Arrays, ended: Array) -> None:
        """After an episode's last step, a mask that is missing or empty allows everything."""
        masks = self._read("next_action_masks", successors)
        successors[MASK][:] = 1 if masks is None else masks
        successors[MASK][~ended] = observations[MASK][np.flatnonzero(~ended) + 1]
        starts = self._actions.sizes.cumsum() - self._actions.sizes
        successors[MASK][~np.maximum.reduceat(successors[MASK], starts, 1).all(1)] = 1

    def _read(self, name: str, observations: Arrays) -> Array | None:
        if self._columns is not None:
            return observations[VECTOR][:, self._columns] != 0
        space = spaces.MultiBinary(self._actions.choices)
        return self._reader.members(name, space) if name in self._names else None


def require_numeric(name: str, values: Array) -> None:
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {values.dtype}, not numbers")


def finite_float32(name: str, values: Array) -> Array:
    with np.errstate(over="ignore"):
        converted = np.ascontiguousarray(values, np.float32)
    require(np.isfinite(converted), name, values, "which is not a finite float32")
    return converted


def require(is_good: Array, name: str, values: Array, problem: str) -> None:
    """Name the first of `values` [rows, ...] that is not good."""
    if not is_good.all():
        place = int(is_good.argmin())
        row, entry = divmod(place, math.prod(values.shape[1:]))
        raise RowError(row, name, f"has {values.flat[place]:g}, {problem}", entry)
