"""The one conversion from an environment's observations to Rollick's `Arrays`."""

import functools
import math
import operator
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import MASK, VECTOR, Array, Arrays
from rollick.envs.foreign import conversion_hint
from rollick.envs.spaces.nesting import name_of, walk
from rollick.envs.spaces.values import to_array
from rollick.errors import InputError, suggestion
from rollick.notices import warn

_SMALLEST_GREY_IMAGE = 8
_SMALLEST_GRID = 3
_INT64 = np.dtype(np.int64)


@dataclass(eq=False)
class Leaf:
    """A part of an observation that is not a Dict or a Tuple."""

    path: tuple[Any, ...]
    space: spaces.Space[Any]
    key: str
    """Its array: `VECTOR`, or a key of its own for an image."""
    columns: slice
    """Its place in `VECTOR`."""
    has_warned: bool = False

    @property
    def name(self) -> str:
        return name_of("observation", self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.space.shape or ()

    @property
    def has_channels_first(self) -> bool:
        """As a grid. The channels are what is left beside a square, or else the shorter end."""
        if len(self.shape) != 3 or self.shape[0] == self.shape[1]:
            return False
        return self.shape[1] == self.shape[2] or self.shape[0] < self.shape[2]

    @property
    def cells(self) -> tuple[int, ...]:
        """A grid's rows and columns."""
        return self.shape[1:] if self.has_channels_first else self.shape[:2]

    @property
    def is_grid(self) -> bool:
        """It is no image, but has cells that are all alike, in at least 3 rows and columns."""
        if self.key != VECTOR or len(self.shape) not in (2, 3) or self.path[:1] == (MASK,):
            return False
        if isinstance(self.space, spaces.MultiDiscrete):
            # A cell's one-hot categories are its channels, so they must lie side by side.
            sizes = self.space.nvec
            if self.has_channels_first or (sizes != sizes[0, 0]).any():
                return False
        return min(self.cells) >= _SMALLEST_GRID

    def unpack(self, columns: Array) -> Array:
        """From this leaf's columns of `VECTOR` back to the environment's form, [rows, *shape].

        Values that the space's own dtype cannot hold stay floats.
        """
        values = columns.reshape(len(columns), *self.shape) + _start(self.space)
        return values.astype(self.space.dtype if self._holds(values) else np.float32)

    def restore(self, packed: Arrays) -> Array:
        """The inverse of `write`."""
        if self.key == VECTOR:
            return self.unpack(packed[VECTOR][:, self.columns])
        images = packed[self.key].reshape(-1, math.prod(self.shape))
        return images.take(self.pixel_order().argsort(), 1).reshape(-1, *self.shape)

    def pixel_order(self) -> Array:
        """For each byte of a flat channels-last image, its place in the environment's flat one."""
        return _channels_last(np.arange(math.prod(self.shape)).reshape(1, *self.shape)).ravel()

    def write(self, packed: Arrays, rows: slice, values: Array) -> None:
        """Copy a batch of this leaf into those rows."""
        if values.shape[1:] != self.shape:
            if _squeezed(values.shape[1:]) != _squeezed(self.shape):
                raise ValueError(
                    f"{self.name} has shape {values.shape[1:]}, but its space is {self.space}"
                )
            values = values.reshape(len(values), *self.shape)
        if self.key != VECTOR:
            if values.dtype != np.uint8:
                if not ((values >= 0) & (values <= 255)).all():
                    raise ValueError(f"{self.name} has pixels that are not from 0 to 255")
                self._check_type(values, "They are cut to whole numbers. Scale them to 0 to 255")
            packed[self.key][rows] = _channels_last(values)
            return
        if isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            values = values - _start(self.space)
        else:
            self._check_type(values, "They are used as they are. Correct them")
        width = self.columns.stop - self.columns.start
        packed[VECTOR][rows, self.columns] = values.reshape(len(values), width)

    def write_one(self, packed: Arrays, row: int, observation: Any) -> None:
        """Copy this leaf of one observation. The usual types need no look, which is much faster."""
        try:
            value = functools.reduce(operator.getitem, self.path, observation)
        except (LookupError, TypeError, ValueError):
            value = None  # `pick` says what is wrong.
        shape, dtypes = self._usual
        if type(value) is np.ndarray and value.shape == shape and value.dtype in dtypes:
            packed[VECTOR][row, self.columns] = value if value.ndim == 1 else value.ravel()
        elif type(value) in (int, np.int64) and _INT64 in dtypes and not shape:
            packed[VECTOR][row, self.columns.start] = value
        else:
            self.write(packed, slice(row, row + 1), self.pick(observation)[None])

    @functools.cached_property
    def _usual(self) -> tuple[tuple[int, ...], set[np.dtype[Any]]]:
        """The shape and the dtypes of values that go into `VECTOR` as they are."""
        if self.key != VECTOR or np.any(_start(self.space)):
            return self.shape, set()
        own = np.dtype(self.space.dtype)
        return self.shape, {own, *map(np.dtype, ("f4", "f8") if own.kind == "f" else ())}

    def pick(self, observation: Any) -> Array:
        """This leaf's part of one observation or of a batch."""
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{self.name} is missing or malformed ({error!r})") from None
        try:
            return to_array(observation)
        except ValueError as error:
            raise ValueError(f"{self.name} {error}") from None

    def _holds(self, values: Array) -> bool:
        """Whether the space's dtype keeps these values, but for a float's rounding."""
        dtype = np.dtype(self.space.dtype)
        if dtype.kind == "f" or values.dtype == dtype:
            return True
        with np.errstate(invalid="ignore"):
            return bool((values.astype(dtype) == values).all())

    def _check_type(self, values: Array, outcome: str) -> None:
        # The collector refuses what is not finite, and names the entry.
        if not (self.has_warned or self._holds(values)) and np.isfinite(values).all():
            self.has_warned = True
            warn(
                f"{self.name} has values that the {self.space.dtype} of its space cannot hold. "
                f"{outcome}, or declare a float32 Box."
            )


class ObservationLayout:
    """Copies observations into `Arrays`, with categories from 0 and images channels-last."""

    def __init__(
        self, space: spaces.Space[Any], mask_size: int = 0, absent: Sequence[str] = ()
    ) -> None:
        """With a `mask_size`, the arrays have room for action masks. `MaskLayout` fills those.

        The keys of a Dict that are `absent` are never read, and zeros stand in for them.
        """
        self.space, self.mask_size, self.absent = space, mask_size, absent
        self.leaves: list[Leaf] = []
        self.image_shapes: dict[str, tuple[int, ...]] = {}
        categories: list[int] = []
        for path, part in walk(space):
            _require_supported(path, part)
            start, key = len(categories), VECTOR
            if is_image(part):
                key = f"image{len(self.image_shapes)}"
                example = np.empty((1, *(part.shape or ())), np.uint8)
                self.image_shapes[key] = _channels_last(example).shape[1:]
            else:
                categories += _categories(part)
            self.leaves.append(Leaf(path, part, key, slice(start, len(categories))))
        if not categories and not self.image_shapes:
            raise InputError(f"the observation space {space} is empty, so there is nothing to see.")
        self._present, _ = self.groups(absent)
        self._blank: Any = np.zeros if absent else np.empty
        self.categories = np.array(categories, np.int64)
        """For each column of `VECTOR`: its number of categories, or 0 if it is a plain number."""
        is_flat = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._flat_shape = space.shape if is_flat else None
        self._flat_dtypes = [space.dtype]
        """Arrays of that shape and one of these need no further look."""
        if is_flat and np.dtype(space.dtype).kind == "f":
            self._flat_dtypes += [np.dtype(np.float32), np.dtype(np.float64)]

    def groups(self, critic_only: Sequence[str]) -> tuple[list[Leaf], list[Leaf]]:
        """The leaves that an actor sees, and those under the keys that are `critic_only`."""
        self.require_keys("critic_only", critic_only)
        hidden = [leaf for leaf in self.leaves if leaf.path[:1] and leaf.path[0] in critic_only]
        if len(hidden) == len(self.leaves):
            raise InputError("critic_only names every key, and the actor needs one to act on.")
        return [leaf for leaf in self.leaves if leaf not in hidden], hidden

    def space_without(self, keys: Sequence[str]) -> spaces.Space[Any]:
        if not isinstance(self.space, spaces.Dict):
            return self.space
        return spaces.Dict([(key, part) for key, part in self.space.items() if key not in keys])

    def require_keys(self, setting: str, keys: Sequence[str]) -> None:
        """Refuse a setting that names keys which the observation, as a Dict, does not have."""
        names = [str(key) for key in self.space] if isinstance(self.space, spaces.Dict) else []
        for key in (key for key in keys if key not in names):
            raise InputError(
                f"{setting}: the observation has no key {key!r}."
                + (suggestion(key, names) or f" Its space is {self.space}.")
            )

    def empty(self, size: int) -> Arrays:
        arrays: Arrays = {VECTOR: self._blank((size, len(self.categories)), np.float32)}
        for key, shape in self.image_shapes.items():
            arrays[key] = self._blank((size, *shape), np.uint8)
        if self.mask_size:
            arrays[MASK] = np.empty((size, self.mask_size), np.uint8)
        return arrays

    def write(self, packed: Arrays, row: int, observation: Any) -> None:
        """Copy one observation into a row. Raises ValueError if it does not fit."""
        if (
            type(observation) is np.ndarray
            and observation.shape == self._flat_shape
            and observation.dtype in self._flat_dtypes
        ):
            packed[VECTOR][row] = observation
            return
        for leaf in self._present:
            leaf.write_one(packed, row, observation)

    def pack(self, observation: Any) -> Arrays:
        """Convert one observation to a batch of one."""
        packed = self.empty(1)
        self.write(packed, 0, observation)
        return packed

    def pack_batch(self, batch: Any, size: int) -> Arrays:
        """Convert a batch as vector environments give it: each leaf has `size` rows."""
        packed = self.empty(size)
        for leaf in self._present:
            values = leaf.pick(batch)
            if values.shape[:1] != (size,):
                raise ValueError(f"{leaf.name} has shape {values.shape}, not {size} rows")
            leaf.write(packed, slice(None), values)
        return packed

    def read(self, given: Any) -> tuple[Arrays, bool]:
        """Convert one observation, a list of them or a batch, and say whether there are several."""
        is_nested = isinstance(self.space, spaces.Dict | spaces.Tuple)
        if (
            is_nested
            and type(given) is list
            and all(isinstance(each, dict | tuple) for each in given)
        ):
            packed = self.empty(len(given))
            for row, observation in enumerate(given):
                self.write(packed, row, observation)
            return packed, True
        if (
            isinstance(self.space, spaces.Tuple)
            and isinstance(given, Sized)
            and len(given) != len(self.space)
        ):
            raise ValueError(
                f"observation has {len(given)} parts, but its space has {len(self.space)}"
            )
        shapes = [(leaf.pick(given).shape, leaf.shape) for leaf in self._present]
        sizes = {shape[0] for shape, own in shapes if len(shape) == len(own) + 1}
        is_single = all(_squeezed(shape) == _squeezed(own) for shape, own in shapes)
        # Spare axes make a batch of one only where they lead every part.
        if (sizes and not is_single) or all(shape == (1, *own) for shape, own in shapes):
            return self.pack_batch(given, max(sizes)), True
        return self.pack(given), False

    def describe_entry(self, column: int, value: float) -> str:
        """What is wrong with an entry of `VECTOR`, in the environment's own terms."""
        leaf = next(
            leaf for leaf in self.leaves if leaf.columns.start <= column < leaf.columns.stop
        )
        offset = column - leaf.columns.start
        index = [int(position) for position in np.unravel_index(offset, leaf.shape)]
        name = leaf.name + (str(index) if index else "")
        if not math.isfinite(value):
            return f"{name} is {value}"
        return f"{name} is {value + np.ravel(_start(leaf.space))[offset]:g}, outside {leaf.space}"

    def agrees_with(self, other: "ObservationLayout") -> bool:
        """Whether a policy for one can read the other. A Box's bounds and dtype do not matter."""
        return self._signature() == other._signature()

    def _signature(self) -> list[Any]:
        leaves = [
            (leaf.path, leaf.key, leaf.shape, np.ravel(_start(leaf.space)).tolist())
            for leaf in self.leaves
        ]
        return [leaves, self.categories.tolist()]


def is_image(space: spaces.Space[Any]) -> bool:
    """uint8 from 0 to 255, with three or four axes, or with two that are both long."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    is_grey = len(space.shape) == 2 and min(space.shape) >= _SMALLEST_GREY_IMAGE
    has_range = bool((space.low == 0).all() and (space.high == 255).all())
    return has_range and (is_grey or len(space.shape) in (3, 4))


def _channels_last(images: Array) -> Array:
    """[batch, height, width, channels], from grey, channels-first or already stacked images."""
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 5:
        return np.concatenate([_channels_last(frames) for frames in images.swapaxes(0, 1)], axis=-1)
    return np.moveaxis(images, 1, -1) if images.shape[1] < images.shape[3] else images


def _require_supported(path: tuple[Any, ...], space: spaces.Space[Any]) -> None:
    kinds = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    if not isinstance(space, kinds):
        raise InputError(
            f"{name_of('observation', path)} is a {type(space).__name__} space, but "
            "observations must be Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple "
            "of those."
            + (
                conversion_hint(space)
                or " Drop or convert it with a wrapper, such as FilterObservation."
            )
        )


def _categories(space: spaces.Space[Any]) -> list[int]:
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist()
    return [0] * math.prod(space.shape or ())


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _start(space: spaces.Space[Any]) -> Any:
    return np.asarray(getattr(space, "start", 0), np.int64)
