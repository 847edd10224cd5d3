"""Fitted Q evaluation: Le et al., arXiv 1903.08738.

A fresh critic learns the value of a fixed policy from logged steps. Beside it, a second network
learns the value of whatever made the data, so that the two treat episodes that were cut off alike.

    Q(s, a) = r + gamma Q(s', pi(s')),    V(s) = r + gamma V(s')
"""

from collections.abc import Callable

import numpy as np
import torch

from rollick import clock
from rollick.agents.base import AgentContext
from rollick.agents.off_policy.base import OffPolicy
from rollick.agents.off_policy.batch import ReplayBatch, batch_at
from rollick.data.rewards import Rewards
from rollick.data.sampler import Sampler
from rollick.recording.recorder import Tensors
from rollick.settings.base import OptimizerOptions
from rollick.settings.schedules import Schedule

_HIDDEN = [128, 128]
_BATCH_SIZE = 256
_HORIZONS = 6
"""The targets follow fast enough for rewards to pass back through so many times 1 / (1 - gamma)."""
_STEPS_AT_ONCE = 100
_STEPS_TO_TIME = 40
_MOST_EPISODES = 1024
_OWN_SETTINGS = {
    **dict.fromkeys(["her", "curiosity", "critic_learning_rate", "max_grad_norm"]),
    **{"n_steps": 1, "prioritized_replay": False, "compile": False},
    **{"activation_fn": "relu", "layer_norm": True, "dropout": [], "layer_weight_decay": []},
    **{"optimizer_class": "adam", "optimizer_kwargs": OptimizerOptions(eps=1e-8)},
    "learning_rate": Schedule(1e-3, 1e-4),
}


class FittedQ(OffPolicy):
    """For `agent`'s likeliest actions, on its logged data and in the data's own rewards."""

    def __init__(self, agent: OffPolicy, random: np.random.Generator) -> None:
        self._data = (agent.mixed.logged if agent.mixed else agent.sampler).replay
        settings = agent.settings.model_copy(update=_OWN_SETTINGS)
        super().__init__(settings, agent.actor, AgentContext(None, None, Rewards()), random)

    def _new_sampler(self, envs: int, size: int) -> Sampler:
        return Sampler(self._data, self.settings, self.actor.preprocessor, *self.context)

    def build(self) -> None:
        self.q = self.train_critics(_HIDDEN, [self.actor.actions.choices or 1])
        value = self._critic_network(_HIDDEN, [1], action_size=0)
        self.value = self._train_critic("value", value, has_target=True)
        data, steps = self._data, self.settings.pretrain.fqe_steps
        ends = np.count_nonzero(data.terminated[data.is_step]) / len(data)
        horizon = 1 / max(1 - self.settings.gamma * (1 - ends), 1 / steps)
        self._tau = min(1.0, max(0.02, _HORIZONS * horizon / steps))
        self._scale = float(np.abs(data.rewards[data.is_step]).mean(dtype=float) * horizon) or 1.0
        """About the size of a return, so that the networks' outputs are near 1."""

    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        later, rewards = batch.next_observations, batch.returns / self._scale
        with torch.no_grad():
            next_actions = self.actor.deterministic_actions(later, batch.next_action_masks)
            target_q = rewards + batch.discounts * self.actor.q_of(
                self.q.target, later, next_actions
            )
            target_v = rewards + batch.discounts * self.value.target(later)
        q = self.actor.q_of(self.q.network, batch.observations, batch.actions)
        self.minimize(self.q, loss := batch.mean((q - target_q).square()))
        value = self.value.network(batch.observations)
        self.minimize(self.value, batch.mean((value - target_v).square()))
        self.q.polyak_update(self._tau)
        self.value.polyak_update(self._tau)
        return {"loss": loss}

    def is_possible(self, value: float) -> bool:
        """Whether the data's rewards could add up to that, give or take a tenth of a return."""
        rewards, slack = self._data.rewards[self._data.is_step], 0.1 * max(self._scale, abs(value))
        steady_reward = (1 - self.settings.gamma) * (value - np.clip(value, -slack, slack))
        return bool(min(rewards.min(), 0) <= steady_reward <= max(rewards.max(), 0))

    def seconds_needed(self) -> float:
        """For another one's `estimate`, as a few steps of this one show."""
        times = [clock.now()]
        for _ in range(3):  # The first two also record and compile.
            self._learn(_STEPS_TO_TIME, self._rows(), imitates=False)
            times.append(clock.now())
        each = (times[-1] - times[-2]) / _STEPS_TO_TIME
        return times[-2] - times[0] + each * self.settings.pretrain.fqe_steps

    def estimate(self, check: Callable[[], None]) -> dict[str, float]:
        """The mean discounted returns from the episodes' first states. `check` may raise."""
        total, size = self.settings.pretrain.fqe_steps, self._rows()
        for done in range(0, total, _STEPS_AT_ONCE):
            check()
            self.progress = done / total
            self._learn(min(_STEPS_AT_ONCE, total - done), size, imitates=False)

        data, sums, count = self._data, np.zeros(2), 0
        starts = self.random.permutation(np.flatnonzero(data.is_step & (data.ages == 0)))
        starts, at_once = starts[:_MOST_EPISODES], size // self.settings.chunk_length()
        for slots in np.split(starts, range(at_once, len(starts), at_once)):
            batch, sample = batch_at(slots, self.sampler, self.actor, self.settings, self.random)
            with torch.no_grad():
                actions = self.actor.deterministic_actions(batch.observations, batch.action_masks)
                q = self.actor.q_of(self.q.target, batch.observations, actions)
                values = torch.cat([q, self.value.target(batch.observations)], 1).cpu().numpy()
            # With memory, each of those slots has begun a chunk of steps.
            sums += values[is_first := data.ages[sample.slots] == 0].sum(0)
            count += is_first.sum()
        estimated, own = (self._scale * sums / count).tolist()
        return {"estimated_return": estimated, "data_return": own}

    def _rows(self) -> int:
        return max(_BATCH_SIZE, self.settings.chunk_length())
