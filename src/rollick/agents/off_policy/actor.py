"""The actor of every off-policy algorithm."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from torch import Tensor

from rollick.agents.actor import Actor
from rollick.arrays import Array, Arrays, Carry
from rollick.envs.spaces.actions import ActionLayout
from rollick.nets.choices import Choices
from rollick.nets.distributions import describe_squashed, stretched
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.recording.recorder import Tensors

_SPACE_NAMES = {
    spaces.Box: "a Box",
    spaces.Discrete: "a Discrete one",
    spaces.MultiDiscrete: "a MultiDiscrete one",
    spaces.Dict: "a mixed one",
}


def _kind(actions: ActionLayout) -> Any:
    """The space that it is like to an actor, however its components are nested."""
    if actions.is_continuous:
        return spaces.Box
    if not actions.is_discrete:
        return spaces.Dict
    return spaces.Discrete if actions.components == 1 else spaces.MultiDiscrete


class ReplayActor(Actor):
    """A subclass gives `build` and `sample`, whose continuous actions run from -1 to 1.

    Public: those two, `action_spaces`, `noise_shape`, `heads`, `action_size` and `settings`.
    """

    action_spaces: ClassVar[tuple[Any, ...]] = (spaces.Box, spaces.Discrete)
    """The kinds that it can act in. `Dict` stands for a mix of continuous and discrete parts."""
    network: Heads

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        if _kind(actions) not in cls.action_spaces:
            return f"it needs {' or '.join(_SPACE_NAMES[each] for each in cls.action_spaces)}"
        if not actions.is_bounded.all():
            return "it needs finite bounds, so give the action space some"
        return None

    @property
    def action_size(self) -> int:
        """The number of discrete choices or, where there are none, of continuous components."""
        return self.actions.choices or self.actions.continuous

    @functools.cached_property
    def choices(self) -> Choices:
        return Choices(self.actions.sizes.tolist())

    def heads(self, hidden: Sequence[int], widths: Sequence[int]) -> Heads:
        """The run's encoder and memory, then an MLP with `hidden` layers for each of `widths`."""
        return Heads(self.preprocessor, self.settings, hidden, widths)

    def q_of(self, critics: Heads, observations: Inputs, actions: Tensor) -> Tensor:
        """Each critic's values of `actions`, [rows, outputs].

        A critic reads the continuous part, and has an output for each choice of the discrete one.
        """
        count = self.actions.continuous
        if self.actions.is_continuous:
            return critics(observations, actions)
        outputs = critics(observations, actions[:, :count] if count else None)
        q = outputs.unflatten(1, (-1, self.action_size))
        return self.choices.mean_of(q, actions[:, None, count:].expand(-1, q.shape[1], -1))[..., 0]

    def deterministic_actions(self, observations: Inputs, masks: Tensor | None) -> Tensor:
        """The actions for a minibatch, as the replay holds them."""
        return super().most_likely(self.network(observations), masks).float()

    def choose(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        """Like `act`, but with actions as the replay holds them."""
        return super().act(inputs, carry, first, random)

    def uniform(self, size: int, random: np.random.Generator, masks: Array | None) -> Array:
        """Random legal actions, in that same form."""
        numbers = random.uniform(-1, 1, (size, self.actions.continuous))
        return np.hstack([numbers, self.actions.choose(size, random, masks)], dtype=np.float32)

    def act(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        actions, carry = self.choose(inputs, carry, first, random)
        return self.actions.from_unit(actions), carry

    def most_likely(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        actions = super().most_likely(outputs, masks)
        if self.actions.is_discrete:
            return actions
        middle, half_range = map(outputs.new_tensor, self.actions.middle_and_half_range)
        return middle + half_range * actions

    def _describe_normal(self, means: Tensor, log_std: Tensor) -> Tensors:
        """Of the continuous components, where they are normal before a tanh."""
        bounds = (each[:, : self.actions.continuous] for each in self.actions.middle_and_half_range)
        return stretched(describe_squashed(means, log_std.exp()), *map(means.new_tensor, bounds))
