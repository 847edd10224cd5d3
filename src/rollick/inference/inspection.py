"""What a policy makes of an observation, besides its action."""

from dataclasses import dataclass
from typing import Any

import torch

from rollick.agents.actor import Actor, runs_users_code
from rollick.arrays import MASK, Array, Arrays, Carry, prefixed, unprefixed
from rollick.envs.spaces.actions import ActionLayout, Segment
from rollick.envs.spaces.nesting import nest
from rollick.nets.actor_critic import ActorCritic
from rollick.recording.backend import Recorded
from rollick.recording.defaults import with_torch_defaults
from rollick.recording.recorder import Tensors

_CRITIC = "critic"


@dataclass(frozen=True)
class Inspection:
    """Each is None where the policy has no such thing, and has a leading axis for a batch.

    For a Dict or Tuple of actions, all but `value` are nested as an action is, with None for the
    parts that they do not apply to.
    """

    probabilities: Any = None
    """Of each choice, [choices], with the discrete components side by side as in a mask."""
    mean: Any = None
    """Of a continuous action, in its shape and units, before any clipping."""
    std: Any = None
    """Its standard deviation."""
    value: Any = None
    """The expected discounted return, in the rewards that were learned from."""
    q_values: Any = None
    """DQN's for each choice, laid out like `probabilities`; -inf where illegal."""


class Inspector:
    """Computes `Policy.inspect`, and steps a recurrent critic beside the actor.

    A critic with a memory of its own must follow a whole episode to value a step of it. So that
    memory's state joins the actor's in the carry of `predict`.
    """

    def __init__(self, actor: Actor) -> None:
        self._actor, self._network = actor, actor.network
        is_users = runs_users_code(actor, actor.settings)
        self._follow = Recorded(self._followed, actor.backend, "the critic", is_users=is_users)

    def split(self, carry: Carry) -> tuple[Carry, Carry]:
        """The actor's part, and the critic's."""
        own = {key: each for key, each in carry.items() if not key.startswith(f"{_CRITIC}/")}
        return own, unprefixed(_CRITIC, carry)

    def follow(self, inputs: Arrays, carry: Carry, first: Array) -> Carry:
        """The critic's entries of the next carry, from its part of this one."""
        if len(self._network.memories) < 2:
            return {}
        state = with_torch_defaults(self._network.memories[1].start)(carry, len(first))
        self._follow({key: x for key, x in inputs.items() if key != MASK} | {"first": first}, state)
        return prefixed(_CRITIC, state)

    @with_torch_defaults
    @torch.no_grad()
    def inspect(self, inputs: Arrays, carry: Carry, first: Array, sees_all: bool) -> Arrays:
        """The fields of an `Inspection`, flat. Unless it `sees_all` keys, there is no critic."""
        network, device = self._network, self._actor.backend.device
        tensors = {key: torch.tensor(each, device=device) for key, each in inputs.items()}
        masks, starts = tensors.pop(MASK, None), torch.tensor(first, device="cpu")
        encoded = network.encoder(tensors)
        features = [
            memory.step(encoded, memory.start(own, len(first)), starts)
            for memory, own in zip(network.memories, self.split(carry), strict=False)
        ] or [encoded]
        results = self._actor.describe(network.outputs(features[0]), masks)
        if isinstance(network, ActorCritic) and network.critic is not None and sees_all:
            results["value"] = network.values(network.with_privileged(features, tensors)[-1])[:, 0]
        return {name: each.cpu().numpy().copy() for name, each in results.items()}

    @torch.no_grad()
    def _followed(self, inputs: Tensors, state: Tensors) -> Tensors:
        first, memory = inputs.pop("first"), self._network.memories[1]
        return {"outputs": memory.step(self._network.encoder(inputs), state, first)}


def to_inspection(flat: Arrays, layout: ActionLayout, is_batch: bool) -> Inspection:
    def part(name: str, segment: Segment) -> Array | None:
        if segment.is_continuous != (name in ("mean", "std")):
            return None
        if segment.is_continuous:
            values = flat[name][:, segment.columns].reshape(len(flat[name]), *segment.space.shape)
        else:
            start = int(layout.sizes[: segment.columns.start - layout.continuous].sum())
            values = flat[name][:, start : start + segment.sizes.sum()]
        return values if is_batch else values[0]

    fields = {
        name: nest(layout.space, [part(name, segment) for segment in layout.segments])
        for name in flat.keys() - {"value"}
    }
    if "value" in flat:
        fields["value"] = flat["value"] if is_batch else float(flat["value"][0])
    return Inspection(**fields)
