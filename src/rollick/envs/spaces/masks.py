"""The one conversion from the action masks that environments and users give to Rollick's."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import MASK, VECTOR, Array, Arrays
from rollick.envs.spaces.actions import ActionLayout, Segment
from rollick.envs.spaces.observations import Leaf, ObservationLayout
from rollick.envs.spaces.values import to_array
from rollick.errors import InputError

METHOD = "action_masks"
"""sb3-contrib's name. An observation or an `info` has a mask under the key `MASK`."""


def is_in_observation(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


class MaskLayout:
    """A mask is uint8 [choices]: 1 where legal, with the discrete components side by side.

    Its methods raise ValueError with the cause.
    """

    def __init__(self, observations: ObservationLayout, actions: ActionLayout) -> None:
        if actions.is_continuous:
            raise InputError(
                f"action_mask is for discrete actions, and {actions.space} has none. Leave it out."
            )
        self._space, self.size = actions.space, actions.choices
        self._sizes = actions.sizes.tolist()
        self._segments = [each for each in actions.segments if not each.is_continuous]
        self._spans = [*itertools.pairwise([0, *actions.sizes.cumsum().tolist()])]
        self.columns: Array | None = None
        """Its columns of `VECTOR`, where the observation holds it."""
        if observations.mask_size and is_in_observation(observations.space):
            self.columns = self._find_columns(observations)

    def write(self, packed: Arrays, row: int, given: Any, is_over: bool = False) -> None:
        """Copy a mask into a row that has its observation. `given` is None if that holds it.

        Once an episode `is_over` nothing is chosen, so a missing or empty mask allows everything.
        """
        try:
            if self.columns is not None and given is None:
                given = packed[VECTOR][row, self.columns]
            elif given is None:
                raise ValueError(
                    f"action_mask is on, but it has no {METHOD}() method, and no {MASK!r} in its "
                    "observation or info"
                )
            packed[MASK][row] = self.read(given)
        except ValueError:
            if not is_over:
                raise
            packed[MASK][row] = 1

    def read(self, given: Any) -> Array:
        """From flags side by side, from a sequence of components, or nested as an action is."""
        # On one row, the methods of bytes take a fraction of the time of NumPy's.
        is_row = type(given) is np.ndarray and given.shape == (self.size,) and given.itemsize == 1
        mask, flags = given, given.tobytes() if is_row else b""
        if flags.count(0) + flags.count(1) != self.size:
            flags = (mask := self._convert(given)).tobytes()
        for number, (start, stop) in enumerate(self._spans):
            if flags.find(1, start, stop) < 0:
                raise ValueError(f"the action mask allows no {self._component_name(number)}")
        return mask

    def rows(self, given: Any, count: int, space: Any = None) -> list[Any]:
        """Each row's mask, from a sequence of them, or from a dict or tuple of such sequences."""
        space = self._space if space is None else space
        if given is None:
            return [None] * count
        if isinstance(given, Mapping):
            self._require_known_keys(dict.fromkeys(given), space)
            parts = {key: self.rows(part, count, space[key]) for key, part in given.items()}
            return [{key: part[row] for key, part in parts.items()} for row in range(count)]
        if isinstance(given, tuple) and (inner := _parts_of(space)) and len(inner) == len(given):
            return [*zip(*map(self.rows, given, [count] * len(given), inner), strict=True)]
        rows = [*(given if isinstance(given, list | tuple) else np.atleast_1d(to_array(given)))]
        if count == 1 and len(rows) > 1:
            return [given]
        if len(rows) != count or all(map(np.isscalar, rows)):
            raise ValueError(f"a batch of {count} observations needs a mask for each")
        return rows

    def _convert(self, given: Any) -> Array:
        is_by_position = isinstance(self._space, spaces.Tuple) and _has_parts(given)
        if isinstance(given, Mapping) or (is_by_position and len(given) == len(self._space)):
            self._require_known_keys(given, self._space)
            parts = [self._part(given, segment) for segment in self._segments]
            return np.concatenate(parts)
        return _flags(given, self._sizes, "the action mask")

    def _part(self, given: Any, segment: Segment) -> Array:
        """A segment that the mask leaves out, or has None for, is free."""
        try:
            part = segment.pick(given)
        except (LookupError, TypeError):
            part = None
        sizes, name = segment.sizes.tolist(), f"the mask of {segment.name}"
        return np.ones(sum(sizes), bool) if part is None else _flags(part, sizes, name)

    def _require_known_keys(self, given: Any, space: Any) -> None:
        if given is None:
            return
        if isinstance(space, spaces.Box):
            raise ValueError(f"the action mask has a part for {space}, which has no choices")
        if isinstance(given, Mapping):
            keys = space.spaces if isinstance(space, spaces.Dict) else ()
            for key in given:
                if key not in keys:
                    raise ValueError(f"the action mask has the key {key!r}, which actions lack")
                self._require_known_keys(given[key], space[key])
        elif isinstance(space, spaces.Dict | spaces.Tuple):
            is_alike = isinstance(space, spaces.Tuple) and isinstance(given, list | tuple)
            if not is_alike or len(given) != len(space):
                raise ValueError(f"the action mask is not nested as {space} is")
            for part, inner in zip(given, space, strict=True):
                self._require_known_keys(part, inner)

    def _component_name(self, number: int) -> str:
        names = [
            f"{segment.name}{list(index) if index else ''}"
            for segment in self._segments
            for index in np.ndindex(segment.space.shape)
        ]
        return "action" if names[number] == "action" else f"choice of {names[number]}"

    def _find_columns(self, observations: ObservationLayout) -> Array:
        def place(leaf: Leaf) -> int:
            paths = [segment.path for segment in self._segments]
            places = [n for n, path in enumerate(paths) if leaf.path[1:][: len(path)] == path]
            if not places and leaf.path != (MASK,):
                raise InputError(f"{leaf.name} is the mask of no part of {self._space}. Rename it.")
            return places[0] if places else 0

        leaves = sorted((leaf for leaf in observations.leaves if leaf.path[0] == MASK), key=place)
        columns = np.r_[tuple(leaf.columns for leaf in leaves)]
        if len(columns) != self.size:
            raise InputError(
                f"observation[{MASK!r}] has {len(columns)} entries, but {self._space} needs "
                f"{self.size}: one for each choice of each discrete component."
            )
        return columns


def _has_parts(given: Any) -> bool:
    """It is a sequence of masks, and not of flags."""
    return isinstance(given, list | tuple) and not all(map(np.isscalar, given))


def _parts_of(space: Any) -> list[Any]:
    """The spaces that a tuple of masks is for."""
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return [spaces.Discrete(1)] * math.prod(space.shape)
    return [*space] if isinstance(space, spaces.Tuple) else []


def _flags(given: Any, sizes: list[int], name: str) -> Array:
    size = sum(sizes)
    try:
        if not _has_parts(given):
            values = to_array(given).ravel()
        else:
            parts = [*map(_flattened, given)]
            if len(parts) == len(sizes) and (lengths := [*map(len, parts)]) != sizes:
                raise ValueError(f"has parts of {lengths} entries, for {sizes} choices")
            values = np.concatenate(parts)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None
    if len(values) != size:
        raise ValueError(f"{name} has {len(values)} entries, not one for each of {size} choices")
    flags = values.astype(bool)
    if flags.astype(values.dtype).tobytes() != values.tobytes() and (flags != values).any():
        raise ValueError(f"{name} has {values[flags != values][0]:g}, not True, False, 1 or 0")
    return flags


def _flattened(given: Any) -> Array:
    if isinstance(given, list | tuple):
        return np.concatenate([[], *map(_flattened, given)])
    return to_array(given).ravel()
