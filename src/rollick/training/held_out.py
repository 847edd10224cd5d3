"""Logged episodes that are not learned from, and the errors that a learner makes on them."""

import numpy as np
import torch

from rollick.agents.off_policy.base import OffPolicy
from rollick.agents.off_policy.batch import ReplayBatch, batch_at
from rollick.arrays import State
from rollick.data.dataset import Dataset
from rollick.data.replay import Replay, slots_for
from rollick.data.rewards import Rewards
from rollick.data.sampler import Sampler
from rollick.errors import InputError

_MINIBATCHES = 16
_FEWEST_EPISODES = 5


def split(data: Dataset, share: float, random: np.random.Generator) -> tuple[Dataset, Dataset]:
    """What is learned from, and what is held out: random episodes or, of few, the last rows.

    Single rows would have near copies of themselves among the rest.
    """
    if data.size < 2:
        raise InputError("pretrain.holdout: the data has only one row. Set it to 0.")
    if (count := int(data.ended.sum())) >= max(_FEWEST_EPISODES, 0.5 / share):
        chosen = random.permutation(count) < max(1, round(share * count))
        is_held = chosen[np.cumsum(data.ended) - data.ended]
    else:
        is_held = np.arange(data.size) >= data.size - max(1, round(share * data.size))
    return data.part(~is_held), data.part(is_held)


class HeldOut:
    def __init__(self, agent: OffPolicy, size: int) -> None:
        """With room for so many observations."""
        settings, inputs = agent.settings, agent.actor.preprocessor
        shape = inputs.layout, agent.actor.actions.components, 1, size, settings.frame_stack
        self._agent, self._replay = agent, Replay(*shape, previous=inputs.previous)
        scaler = agent.context.reward_scaler
        self._sampler = Sampler(self._replay, settings, inputs, scaler, None, Rewards())

    @classmethod
    def of(cls, agent: OffPolicy, data: Dataset) -> "HeldOut":
        result = cls(agent, slots_for(data, agent.settings.frame_stack))
        result._replay.extend(agent.as_stored(data))
        return result

    @classmethod
    def from_state(cls, agent: OffPolicy, state: State) -> "HeldOut":
        result = cls(agent, state["capacity"])
        result._replay.load_state(state)
        return result

    def state(self) -> State:
        return self._replay.sized_state()

    def errors(self) -> dict[str, float]:
        """Means over the same steps each time, which are spread evenly through the episodes."""
        agent, random = self._agent, np.random.default_rng(0)
        count = _MINIBATCHES * (agent.settings.pretrain.batch_size // agent.settings.chunk_length())
        slots = np.unique(self._replay.draw((np.arange(count) + 0.5) / count))
        errors: dict[str, list[torch.Tensor]] = {}
        for part in filter(len, np.array_split(slots, _MINIBATCHES)):
            batch, _ = batch_at(part, self._sampler, agent.actor, agent.settings, random)
            for name, each in self._errors(batch).items():
                errors.setdefault(name, []).append(each)
        return {name: torch.cat(each).mean().item() for name, each in errors.items()}

    @torch.no_grad()
    def _errors(self, batch: ReplayBatch) -> dict[str, torch.Tensor]:
        """|pi(s) - a|, with 1 for a wrong choice, and |R + gamma^n Q(s', pi(s')) - Q(s, a)|."""
        actor, value = self._agent.actor, self._agent.action_value
        gaps = (
            actor.deterministic_actions(batch.observations, batch.action_masks) - batch.actions
        ).abs()
        gaps[:, actor.actions.continuous :].clamp_(max=1)
        next_actions = actor.deterministic_actions(batch.next_observations, batch.next_action_masks)
        q = value(batch.observations, batch.actions)
        next_q = value(batch.next_observations, next_actions)
        if q is None or next_q is None:
            return {"held_out_action_error": gaps}
        td_errors = batch.returns + batch.discounts * next_q - q
        return {"held_out_action_error": gaps, "held_out_td_error": td_errors.abs()}
