"""Deep Q-learning: Mnih et al., Nature 518, 2015.

Double Q-learning is from van Hasselt et al., arXiv 1509.06461, and dueling networks are from Wang
et al., arXiv 1511.06581.
"""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from rollick.agents.base import AgentContext, Backend
from rollick.agents.exploration import epsilon
from rollick.agents.off_policy.base import HeadsActor, OffPolicy
from rollick.agents.off_policy.batch import Minibatch
from rollick.arrays import Array, Arrays, Carry
from rollick.data.preprocessor import Preprocessor
from rollick.data.transition import Transition
from rollick.envs.spaces.actions import ActionLayout
from rollick.kernels import dqn as kernels
from rollick.kernels.learner import Samples
from rollick.kernels.optimizer import OptimizerConfig
from rollick.nets.encoders import default_widths
from rollick.nets.heads import Heads
from rollick.nets.train_state import TrainState
from rollick.settings import replay


class GreedyActor(HeadsActor):
    def __init__(
        self,
        settings: replay.DQN,
        preprocessor: Preprocessor,
        actions: ActionLayout,
        backend: Backend,
    ) -> None:
        self.choices = int(actions.sizes[0])
        self._final_epsilon = settings.exploration_final_eps
        hidden = (
            default_widths(preprocessor, settings)
            if settings.net_arch is None
            else settings.net_arch
        )
        widths = [self.choices, 1] if settings.dueling else [self.choices]
        self.adopt(Heads(preprocessor, settings, hidden, widths), backend)

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        return None if isinstance(actions.space, spaces.Discrete) else "it needs a Discrete one"

    def choose(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        outputs, carry = self.outputs(inputs, carry, first)
        actions = outputs[:, : self.choices].argmax(1)[:, None].astype(np.float32)
        if random is not None:
            actions = self.sometimes_random(actions, self._final_epsilon, random)
        return actions, carry

    def most_likely(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.choices].argmax(1, keepdim=True)

    def uniform(self, size: int, random: np.random.Generator) -> Array:
        return np.floor(random.random((size, 1)) * self.choices).astype(np.float32)

    def sometimes_random(self, actions: Array, chance: float, random: np.random.Generator) -> Array:
        is_random = random.random(actions.shape) < chance
        return (
            np.where(is_random, self.uniform(len(actions), random), actions)
            if is_random.any()
            else actions
        )


class DQN(OffPolicy):
    actor_class = GreedyActor
    metric_names = kernels.METRICS
    kernel = kernels.update
    stepwise_arguments = (1, 3, 7)  # samples, weights, errors
    actor: GreedyActor
    settings: replay.DQN

    def __init__(
        self,
        settings: replay.DQN,
        actor: GreedyActor,
        task: AgentContext,
        random: np.random.Generator,
    ) -> None:
        super().__init__(settings, actor, task, random)
        self.q = TrainState(actor.network, actor.parameters, has_target=True)
        self.learners = {"q": self.q}
        self.adjust(self.q.optimizer, actor.network.heads, None, settings)
        self.weights = np.ones(0, np.float32)
        """Each sampled row's share in the loss."""
        self.errors = np.zeros(0, np.float32)
        """Each sampled row's latest error."""
        if self.on_kernels:
            self._q_for_kernels = self.for_kernels(self.q)

    def step_in_torch(self, batch: Minibatch, rule: OptimizerConfig) -> Sequence[float]:
        q = self.q
        with torch.no_grad():
            futures = self._values(q.target(batch.next_inputs))
            chooser = (
                self._values(q.network(batch.next_inputs)) if self.settings.double_q else futures
            )
            targets = batch.returns + batch.discounts * futures.gather(
                1, chooser.argmax(1, keepdim=True)
            )

        values = self._values(q.network(batch.inputs)).gather(1, batch.actions.long())
        losses = functional.huber_loss(values, targets, reduction="none")[:, 0]
        loss = (self.to_device(self.weights) * losses).mean()
        self.errors = (values.detach() - targets)[:, 0].cpu().numpy()
        return (
            loss.item(),
            values.mean().item(),
            q.optimizer.minimize(self.with_reconstruction(loss, batch), rule),
        )

    def _values(self, outputs: Tensor) -> Tensor:
        if not self.settings.dueling:
            return outputs
        advantages, value = outputs[:, :-1], outputs[:, -1:]
        return value + advantages - advantages.mean(1, keepdim=True)

    def kernel_arguments(
        self, shares: list[Samples], rule: OptimizerConfig
    ) -> list[tuple[Any, ...]]:
        self.errors = np.empty_like(self.weights)
        choices, double = self.actor.choices, self.settings.double_q
        parts = self._q_for_kernels, shares, self.split(self.weights), self.split(self.errors)
        return [
            (q, samples, self.share, weights, choices, double, rule, errors)
            for q, samples, weights, errors in zip(*parts, strict=True)
        ]

    def learn(self, steps: int, rule: OptimizerConfig) -> Sequence[float]:
        settings, priorities = self.settings, self.replay.priorities
        uniforms = self.random.random(steps * self.draws)
        if priorities is None:
            slots, weights = self.replay.draw(uniforms), np.ones(len(uniforms), np.float32)
        else:
            beta = settings.prioritized_replay_beta.at(self.progress)
            slots, weights = priorities.draw(uniforms, beta)
        sample = self.sampler(slots, self.random)
        windows = sample.windows
        self.weights = weights if windows is None else weights[windows.rows % windows.width]
        metrics = self.fit(sample, rule)
        if priorities is not None:
            errors = self.errors if windows is None else windows.summarize(self.errors)
            priorities.update(slots, errors, settings.prioritized_replay_alpha)
        return metrics

    def exploration_action(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        actions, carry = self.actor.choose(inputs, carry, first, None)
        chance = epsilon(self.settings, self.progress)
        return self.actor.sometimes_random(actions, chance, self.random), carry

    def store(self, transition: Transition) -> None:
        interval, before = self.settings.target_update_interval, self.timesteps
        super().store(transition)
        if self.timesteps // interval > before // interval:
            self.q.polyak_update(self.settings.tau)

    def pretrain(self, steps: int, imitates: bool) -> dict[str, float]:
        """The target moves after as many gradient steps as it would online."""
        settings, means = self.settings, collections.defaultdict[str, float](float)
        collected = settings.train_freq[0] * settings.n_envs
        each_update = settings.gradient_steps if settings.gradient_steps > 0 else collected
        period, left = each_update * max(1, settings.target_update_interval // collected), steps
        while left:
            count = min(left, period - int(self.q.optimizer.count[0]) % period)
            for name, value in super().pretrain(count, imitates).items():
                means[name] += value * count / steps
            if self.q.optimizer.count[0] % period == 0:
                self.q.polyak_update(settings.tau)
            left -= count
        return means

    def update(self) -> dict[str, float]:
        metrics = super().update()
        return metrics and metrics | {"epsilon": epsilon(self.settings, self.progress)}
