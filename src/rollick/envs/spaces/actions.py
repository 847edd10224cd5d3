"""The one conversion from a policy's actions to members of an environment's action space."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import MASK, Array
from rollick.envs.foreign import conversion_hint
from rollick.envs.spaces.nesting import Path, name_of, nest, walk
from rollick.errors import InputError

HUGE = 1e30
"""Environments write the largest float for a bound that they do not have."""
TOLERANCE = 1e-5
"""An action may pass a bound by this fraction, since files round it."""
_MOST_MEMBERS = 1024


class Segment:
    """A part of an action that is not a Dict or a Tuple.

    A MultiBinary component is a choice between two, so every discrete space is categorical.
    """

    columns: slice
    """Its place among a policy's components."""

    def __init__(self, path: Path, space: Any) -> None:
        self.path, self.space, self.name = path, space, name_of("action", path)
        match space:
            case spaces.Box():
                sizes: Any = []
                # With a batch axis, one environment's action needs no broadcasting, which is slow.
                self._low, self._high = space.low[None], space.high[None]
            case spaces.Discrete():
                sizes = space.n
            case spaces.MultiDiscrete():
                sizes = space.nvec
            case spaces.MultiBinary():
                sizes = np.full(space.shape, 2)
            case _:
                raise InputError(
                    f"the {self.name} space is a {type(space).__name__}, but it must be Box, "
                    "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
                    + (conversion_hint(space) or " Convert it with a gymnasium.ActionWrapper.")
                )
        self.sizes = np.array(sizes, np.int64).ravel()
        """Each component's number of choices; empty for a Box."""
        self.is_continuous = isinstance(space, spaces.Box)
        self.components = math.prod(self.space.shape)
        self._shape, self._dtype = self.space.shape, np.dtype(space.dtype)
        self._start = self.space.start if np.any(getattr(space, "start", 0)) else None
        self._members: dict[float, Any] = {}
        """Of a small Discrete space. Looking them up is faster than converting."""
        if isinstance(space, spaces.Discrete) and space.n <= _MOST_MEMBERS:
            self._members = dict(enumerate(self.to_env(np.arange(space.n))))

    def to_env(self, actions: Array) -> Array:
        """A new array [batch, *space.shape] in the space's dtype, whose rows are all members."""
        if not self.is_continuous:
            choices = actions.reshape(len(actions), *self._shape).astype(self._dtype)
            return choices if self._start is None else choices + self._start
        if actions.shape[1:] != self._shape:
            actions = actions.reshape(len(actions), *self._shape)
        if self._dtype.kind != "f":
            # Clipping before the cast keeps it from wrapping around.
            actions = np.rint(actions.astype(np.float64)).clip(self._low, self._high)
        # Bounds are applied last and in the space's own dtype, so rounding cannot leave them.
        actions = np.maximum(actions.astype(self._dtype, copy=False), self._low)
        return np.minimum(actions, self._high, out=actions)

    def from_env(self, members: Array) -> Array:
        """The inverse of `to_env`."""
        actions = members if self._start is None else members - self._start
        return actions.reshape(len(actions), self.components).astype(np.float32)

    def split(self, actions: Array) -> Any:
        """`to_env`'s rows one by one, each as `space.sample()` would give it."""
        if self._members:
            return [*map(self._members.__getitem__, actions.ravel().tolist())]
        converted = self.to_env(actions)
        if self.is_continuous and converted.ndim == 1:
            return [np.array(action) for action in converted]
        return converted

    @property
    def first_choices(self) -> Array:
        """[components]: the lowest member of each, if it is discrete."""
        return np.broadcast_to(getattr(self.space, "start", 0), self.space.shape).ravel()

    def pick(self, action: Any) -> Any:
        """This segment's part of anything that is nested as an action is."""
        return functools.reduce(operator.getitem, self.path, action)


class ActionLayout:
    """Policies give float32 [batch, components]: all real numbers, then all choices, from 0."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.segments = [Segment(path, part) for path, part in walk(space)]
        """In the space's order."""
        self._in_order = sorted(self.segments, key=lambda each: not each.is_continuous)
        self.components = 0
        for segment in self._in_order:
            segment.columns = slice(self.components, self.components + segment.components)
            self.components = segment.columns.stop
        if not self.components:
            raise InputError(f"the action space {space} is empty, so there is nothing to choose.")
        self.sizes = np.concatenate([each.sizes for each in self.segments])
        """Each discrete component's number of choices."""
        self.choices = int(self.sizes.sum())
        """Their sum: the width of a mask, and of logits."""
        self.continuous = self.components - len(self.sizes)
        """The number of continuous components."""
        self.is_continuous, self.is_discrete = not len(self.sizes), not self.continuous
        self._lone = None if self.segments[0].path else self.segments[0]

    def to_env(self, actions: Array) -> Any:
        """A batch as vector environments take it: new arrays, whose rows are all members."""
        return self._lone.to_env(actions) if self._lone else nest(self.space, self.parts(actions))

    def split(self, actions: Array) -> Any:
        """That batch's members one by one, each as `space.sample()` would give it."""
        if self._lone:
            return self._lone.split(actions)
        parts = [each.split(actions[:, each.columns]) for each in self.segments]
        return [nest(self.space, row) for row in zip(*parts, strict=True)]

    def parts(self, actions: Array) -> list[Array]:
        """Each segment's array in `to_env`."""
        return [each.to_env(actions[:, each.columns]) for each in self.segments]

    def from_parts(self, parts: Sequence[Array]) -> Array:
        """The inverse of `parts`."""
        by_segment = dict(zip(self.segments, parts, strict=True))
        return np.concatenate([each.from_env(by_segment[each]) for each in self._in_order], 1)

    def agrees_with(self, other: "ActionLayout") -> bool:
        """Gymnasium's Dicts are equal in any order, but their components would be swapped."""
        paths = [[segment.path for segment in each.segments] for each in (self, other)]
        return self.space == other.space and paths[0] == paths[1]

    def lies_within(self, other: "ActionLayout") -> bool:
        """Whether each of its actions is one of the other's, but for a bound's rounding."""
        ours, theirs = (
            [(each.path, each.is_continuous, each.components) for each in layout.segments]
            for layout in (self, other)
        )
        if ours != theirs:
            return False
        (low, high), (lowest, highest) = self.bounds, other.bounds
        slack = TOLERANCE * np.clip(np.abs(self.bounds), 1, HUGE)
        shift = self.first_choices - other.first_choices
        has_choices = ((shift >= 0) & (shift + self.sizes <= other.sizes)).all()
        return bool(
            has_choices and ((low + slack[0] >= lowest) & (high - slack[1] <= highest)).all()
        )

    @functools.cached_property
    def first_choices(self) -> Array:
        """What each discrete component's choice 0 is in the environment."""
        parts = [each.first_choices for each in self.segments if not each.is_continuous]
        return np.concatenate([[], *parts])

    @functools.cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lowest and highest of each continuous component, float64 [continuous]."""
        boxes = [each.space for each in self.segments if each.is_continuous]
        low, high = ([np.ravel(getattr(box, end)) for box in boxes] for end in ("low", "high"))
        return np.concatenate([[], *low], dtype=float), np.concatenate([[], *high], dtype=float)

    @functools.cached_property
    def is_bounded(self) -> Array:
        """[continuous]: it has both bounds."""
        return np.maximum(-self.bounds[0], self.bounds[1]) < HUGE

    @functools.cached_property
    def middle_and_half_range(self) -> tuple[Array, Array]:
        """float32 [1, components]. They are 0 and 1 for a choice, and where a bound is missing."""
        low, high = np.full((2, 1, self.components), [[[-1.0]], [[1.0]]])
        columns = np.flatnonzero(self.is_bounded)
        low[0, columns], high[0, columns] = (bound[columns] for bound in self.bounds)
        return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)

    def from_unit(self, actions: Array) -> Array:
        """Stretch the continuous components from -1 to 1 to their bounds."""
        if self.is_discrete:
            return actions
        middle, half_range = self.middle_and_half_range
        return middle + half_range * actions

    def to_unit(self, actions: Array) -> Array:
        middle, half_range = self.middle_and_half_range
        unit = (actions - middle) / np.where(half_range > 0, half_range, 1)
        unit[:, : self.continuous] = unit[:, : self.continuous].clip(-1, 1)
        return unit

    def random_policy(self, random: np.random.Generator) -> Any:
        """What a collector needs to take `sample`'s actions."""
        return lambda inputs, carry, first: (
            self.sample(len(first), random, inputs.get(MASK)),
            carry,
        )

    def sample(self, size: int, random: np.random.Generator, masks: Array | None = None) -> Array:
        """Uniform legal actions [size, components]; standard normal where a bound is missing."""
        shape, is_bounded = (size, self.continuous), self.is_bounded
        low, high = (np.where(is_bounded, bound, 0) for bound in self.bounds)
        uniform = random.uniform(low, high, shape)
        numbers = np.where(is_bounded, uniform, random.standard_normal(shape))
        return np.concatenate([numbers, self.choose(size, random, masks)], 1, dtype=np.float32)

    def choose(self, size: int, random: np.random.Generator, masks: Array | None = None) -> Array:
        """The discrete components alone, uniform over what `masks` [size, choices] allow."""
        if masks is None:
            return random.integers(self.sizes, size=(size, len(self.sizes))).astype(np.float32)
        parts = np.split((1 - random.random(masks.shape)) * masks, self.sizes.cumsum()[:-1], 1)
        return np.stack([each.argmax(1) for each in parts], 1, dtype=np.float32)

    def are_legal(self, actions: Array, masks: Array) -> Array:
        """[batch]: whether `masks` [batch, choices] allow every choice of each action."""
        places = actions[:, self.continuous :].astype(np.int64) + self.sizes.cumsum() - self.sizes
        return np.take_along_axis(masks, places, 1).min(1) > 0
