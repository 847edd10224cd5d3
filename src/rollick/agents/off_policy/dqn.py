"""Deep Q-learning: Mnih et al., Nature 518, 2015.

Double Q-learning is from van Hasselt et al., arXiv 1509.06461, and dueling networks are from Wang
et al., arXiv 1511.06581. An action with several components has the mean of their Q-values, so that
each can be maximised alone: Seyde et al., arXiv 2210.12566.
"""

import collections
import math
from collections.abc import Iterable

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from rollick.agents.exploration import epsilon
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.base import OffPolicy
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.arrays import MASK, Array, Arrays, Carry
from rollick.data.transition import Transition
from rollick.kernels.acting import Exploration
from rollick.nets.choices import Choices, mask_actions
from rollick.nets.encoders import default_widths
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.recording.recorder import Tensors
from rollick.settings import replay


def dueling_q(outputs: Tensor, choices: Choices) -> Tensor:
    """Q = V + A - mean(A), [..., choices], from the advantages with the value beside them."""
    advantages, value = outputs[..., :-1], outputs[..., -1:]
    return value + choices.apply(lambda each: each - each.mean(-1, keepdim=True), advantages)


class GreedyActor(ReplayActor):
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete)

    def build(self) -> Heads:
        return self.heads(*self.widths())

    def widths(self) -> tuple[list[int], list[int]]:
        """Of the hidden layers, and of the heads."""
        settings, hidden = self.settings, self.settings.net_arch
        hidden = default_widths(self.preprocessor, settings) if hidden is None else hidden
        return hidden, [self.action_size, 1] if settings.dueling else [self.action_size]

    def q_values(self, outputs: Tensor) -> Tensor:
        return dueling_q(outputs, self.choices) if self.settings.dueling else outputs

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.choices.argmax(outputs[:, : self.action_size])

    def describe(self, outputs: Tensor, masks: Tensor | None) -> Tensors:
        q = self.q_values(outputs)
        q = q if masks is None else q.where(masks > 0, -math.inf)
        return {"q_values": q, "value": self.choices.mean_of(q, self.choices.argmax(q))[:, 0]}

    def choose(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        actions, carry = super().choose(inputs, carry, first, None)
        if random is not None:
            final = self.settings.exploration_final_eps
            actions = self.epsilon_greedy(actions, final, random, inputs.get(MASK))
        return actions, carry

    def uniform(self, size: int, random: np.random.Generator, masks: Array | None) -> Array:
        """Draws as `kernels.acting` does, so that a compiled span takes the same actions."""
        if masks is not None:
            return self.actions.choose(size, random, masks)
        sizes = self.actions.sizes
        return np.floor(random.random((size, len(sizes))) * sizes).astype(np.float32)

    def epsilon_greedy(
        self, actions: Array, epsilon: float, random: np.random.Generator, masks: Array | None
    ) -> Array:
        """Each component explores on its own."""
        if np.count_nonzero(is_random := random.random(actions.shape) < epsilon):
            return np.where(is_random, self.uniform(len(actions), random, masks), actions)
        return actions


class DQN(OffPolicy):
    Settings = replay.DQN
    Actor = GreedyActor
    actor: GreedyActor
    uses_action_masks = True

    def build(self) -> None:
        self.q = self.train_actor(has_target=True, name="q")

    def target_q(self, batch: ReplayBatch) -> Tensor:
        """R + gamma^n target Q(s', a'), [rows, 1], for the legal a' that it, or Q, prefers."""
        q_values, choices = self.actor.q_values, self.actor.choices
        next_q = best = q_values(self.q.target(batch.next_observations))
        if self.settings.double_q:
            best = q_values(self.q.network(batch.next_observations))
        next_actions = choices.argmax(mask_actions(best, batch.next_action_masks))
        return batch.returns + batch.discounts * choices.mean_of(next_q, next_actions)

    def action_value(self, observations: Inputs, actions: Tensor) -> Tensor:
        all_q = self.actor.q_values(self.q.network(observations))
        return self.actor.choices.mean_of(all_q, actions)

    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        with torch.no_grad():
            target_q = self.target_q(batch)
        q = self.action_value(batch.observations, batch.actions)
        loss = batch.mean(batch.weights * functional.huber_loss(q, target_q, reduction="none"))
        self.minimize(self.q, loss)
        return {"loss": loss, "mean_value": batch.mean(q), "td_errors": q - target_q}

    def exploration_action(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        actions, carry = self.actor.choose(inputs, carry, first, None)
        now = epsilon(self.settings, self._progress)
        return self.actor.epsilon_greedy(actions, now, self.random, inputs.get(MASK)), carry

    def store(self, transition: Transition) -> int:
        interval, before = self.settings.target_update_interval, self._timesteps
        updates = super().store(transition)
        steps = len(transition.valid) // self.settings.n_envs
        for _ in range(min(self._timesteps // interval - before // interval, steps)):
            self.q.polyak_update(self.settings.tau)
        return updates

    def _exploration(self, progresses: Iterable[float]) -> Exploration:
        epsilons = np.array([epsilon(self.settings, each) for each in progresses])
        return Exploration(epsilons, self.actor.actions.sizes)

    def _steps_until_needed(self) -> int:
        interval = self.settings.target_update_interval
        return math.ceil((interval - self._timesteps % interval) / self.settings.n_envs)

    def update(self) -> dict[str, float]:
        metrics = super().update()
        return metrics and metrics | {"epsilon": epsilon(self.settings, self._progress)}

    def pretrain(self, steps: int, imitates: bool) -> dict[str, float]:
        """The target moves after as many gradient steps as it would online."""
        settings, means = self.settings, collections.defaultdict[str, float](float)
        collected = settings.train_freq[0] * settings.n_envs
        each_update = self._steps_per_update() or collected
        period, left = each_update * max(1, settings.target_update_interval // collected), steps
        while left:
            count = min(left, period - self._steps.count % period)
            for name, value in super().pretrain(count, imitates).items():
                means[name] += value * count / steps
            if self._steps.count % period == 0:
                self.q.polyak_update(settings.tau)
            left -= count
        return means
