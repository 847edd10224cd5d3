"""The one conversion from a policy's actions to members of an environment's action space."""

import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import Array
from rollick.envs.foreign import conversion_hint
from rollick.errors import InputError

HUGE = 1e30
"""Environments write the largest float for a bound that they do not have."""


class ActionLayout:
    """Policies give float32 [batch, components]: real numbers, or choices counted from 0.

    A MultiBinary component is a choice between two, so every discrete space is categorical.
    """

    def __init__(self, space: Any) -> None:
        match space:
            case spaces.Box():
                sizes: Any = []
            case spaces.Discrete():
                sizes = space.n
            case spaces.MultiDiscrete():
                sizes = space.nvec
            case spaces.MultiBinary():
                sizes = np.full(space.shape, 2)
            case _:
                raise InputError(
                    f"the action space is a {type(space).__name__}, but it must be Box, Discrete, "
                    "MultiDiscrete or MultiBinary."
                    + (conversion_hint(space) or " Convert it with a gymnasium.ActionWrapper.")
                )
        self.space = space
        self.sizes = np.array(sizes, np.int64).ravel()
        """Each component's number of choices; empty for a Box."""
        self.is_continuous = isinstance(space, spaces.Box)
        self.components = math.prod(self.space.shape)
        if not self.components:
            raise InputError(f"the action space {space} is empty, so there is nothing to choose.")
        self._shape, self._dtype = (-1, *self.space.shape), np.dtype(space.dtype)
        self._start = self.space.start if np.any(getattr(space, "start", 0)) else None
        if self.is_continuous:
            # With a batch axis, one environment's action needs no broadcasting, which is slow.
            self._low, self._high = space.low[None], space.high[None]

    def to_env(self, actions: Array) -> Array:
        """A new array [batch, *space.shape] in the space's dtype, whose rows are all members."""
        if not self.is_continuous:
            choices = actions.reshape(self._shape).astype(self._dtype)
            return choices if self._start is None else choices + self._start
        if actions.shape[1:] != self._shape[1:]:
            actions = actions.reshape(self._shape)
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

    def from_unit(self, actions: Array) -> Array:
        """Stretch continuous actions from -1 to 1 to the space's bounds, which must be finite."""
        if not self.is_continuous:
            return actions
        middle, half_range = self.middle_and_half_range
        return middle + half_range * actions

    def to_unit(self, actions: Array) -> Array:
        if not self.is_continuous:
            return actions
        middle, half_range = self.middle_and_half_range
        return ((actions - middle) / np.where(half_range > 0, half_range, 1)).clip(-1, 1)

    @functools.cached_property
    def middle_and_half_range(self) -> tuple[Array, Array]:
        low, high = (bound.reshape(1, -1).astype(float) for bound in (self._low, self._high))
        return ((high + low) / 2).astype(np.float32), ((high - low) / 2).astype(np.float32)

    def random_chooser(self, random: np.random.Generator) -> Any:
        """What a collector needs to take `sample`'s actions."""
        return lambda inputs, carry, first: (self.sample(len(first), random), carry)

    def sample(self, size: int, random: np.random.Generator) -> Array:
        """Uniform actions [size, components]; standard normal ones where a bound is missing."""
        shape = size, self.components
        if not self.is_continuous:
            return random.integers(self.sizes, size=shape).astype(np.float32)
        low, high = (np.ravel(bound).astype(float) for bound in (self._low, self._high))
        is_bounded = np.maximum(-low, high) < HUGE
        uniform = random.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 0), shape)
        return np.where(is_bounded, uniform, random.standard_normal(shape)).astype(np.float32)

    def split(self, actions: Array) -> Any:
        """`to_env`'s rows one by one, each as `space.sample()` would give it."""
        converted = self.to_env(actions)
        if self.is_continuous and converted.ndim == 1:
            return [np.array(action) for action in converted]
        return converted
