"""The actor of every off-policy algorithm."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rollick.agents.actor import Actor
from rollick.arrays import Array, Arrays, Carry
from rollick.envs.spaces.actions import HUGE, ActionLayout
from rollick.nets.heads import Heads

_SPACE_NAMES = {spaces.Box: "a Box", spaces.Discrete: "a Discrete one"}


class ReplayActor(Actor):
    """A subclass gives `build` and `sample`, whose continuous actions run from -1 to 1.

    Public: those two, `action_spaces`, `noise_shape`, `heads`, `action_size` and `settings`.
    """

    action_spaces: ClassVar[tuple[Any, ...]] = (spaces.Box, spaces.Discrete)
    """Those of the two that it can act in."""
    network: Heads

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        space: Any = actions.space
        if not isinstance(space, cls.action_spaces):
            return f"it needs {' or '.join(_SPACE_NAMES[each] for each in cls.action_spaces)}"
        if actions.is_continuous and np.abs(np.array([space.low, space.high], float)).max() >= HUGE:
            return "it needs finite bounds, so give the action space some"
        return None

    @property
    def action_size(self) -> int:
        """The number of discrete actions, or of continuous components."""
        return self.actions.components if self.actions.is_continuous else int(self.actions.sizes[0])

    def heads(self, hidden: Sequence[int], widths: Sequence[int]) -> Heads:
        """The run's encoder and memory, then an MLP with `hidden` layers for each of `widths`."""
        return Heads(self.preprocessor, self.settings, hidden, widths)

    def choose(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        """Like `act`, but with actions as the replay holds them."""
        return super().act(inputs, carry, first, random)

    def uniform(self, size: int, random: np.random.Generator) -> Array:
        """Random actions, in that same form."""
        if self.actions.is_continuous:
            return random.uniform(-1, 1, (size, self.actions.components)).astype(np.float32)
        return self.actions.sample(size, random)

    def act(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        actions, carry = self.choose(inputs, carry, first, random)
        return self.actions.from_unit(actions), carry

    def most_likely(self, outputs: Tensor) -> Tensor:
        actions = super().most_likely(outputs)
        if not self.actions.is_continuous:
            return actions
        middle, half_range = map(torch.tensor, self.actions.middle_and_half_range)
        return middle + half_range * actions
