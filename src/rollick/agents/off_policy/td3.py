"""Twin delayed deterministic policy gradients: Fujimoto et al., arXiv 1802.09477.

With one critic, no delay and no smoothing noise, this is DDPG.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from rollick.agents.base import AgentContext, Backend
from rollick.agents.off_policy.actor_critic import ActorCriticAgent, BoundedActor
from rollick.agents.off_policy.batch import Minibatch
from rollick.arrays import Array, Arrays, Carry, State
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.kernels import td3 as kernels
from rollick.kernels.learner import Samples
from rollick.kernels.optimizer import OptimizerConfig
from rollick.nets.heads import Heads
from rollick.settings import replay


def _default_widths(preprocessor: Preprocessor) -> list[int]:
    return [256, 256] if preprocessor.image_shapes else [400, 300]


class DeterministicActor(BoundedActor):
    def __init__(
        self,
        settings: replay.TD3,
        preprocessor: Preprocessor,
        actions: ActionLayout,
        backend: Backend,
    ) -> None:
        super().__init__(actions)
        hidden = settings.net_arch.pi if settings.net_arch else _default_widths(preprocessor)
        self.adopt(Heads(preprocessor, settings, hidden, [actions.components]), backend)

    def choose(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        outputs, carry = self.outputs(inputs, carry, first)
        return np.tanh(outputs), carry


class TD3(ActorCriticAgent):
    actor_class = DeterministicActor
    metric_names = kernels.METRICS
    kernel = kernels.update
    stepwise_arguments = (2, 4)  # samples, noise
    settings: replay.TD3

    def __init__(
        self,
        settings: replay.TD3,
        actor: DeterministicActor,
        task: AgentContext,
        random: np.random.Generator,
    ) -> None:
        widths = _default_widths(task.preprocessor)
        super().__init__(
            settings,
            actor,
            task,
            random,
            critic_widths=widths,
            critic_outputs=1,
            actor_has_target=True,
        )
        self._actor_loss = np.full(self.team.size, np.nan)
        """Each member's latest: the actor does not step in every update."""

    def step_in_torch(self, batch: Minibatch, rule: OptimizerConfig) -> Sequence[float]:
        policy, critics = self.policy, self.critics
        with torch.no_grad():
            noise = self.to_device(self._smoothing(len(batch.actions)))
            next_actions = (policy.target(batch.next_inputs).tanh() + noise).clamp(-1, 1)
            futures = critics.target(batch.next_inputs, next_actions).amin(1, keepdim=True)
            targets = batch.returns + batch.discounts * futures
        critic_loss = (
            (critics.network(batch.inputs, batch.actions) - targets).square().mean(0).sum()
        )
        norm = critics.optimizer.minimize(critic_loss, rule)

        if critics.optimizer.count[0] % self.settings.policy_delay == 0:
            actions = policy.network(batch.inputs).tanh()
            if self.imitation.strategy:
                actor_loss = (actions - batch.actions).square().sum(1).mean()
            else:
                actor_loss = -critics.network(batch.inputs, actions, count=1).mean()
            self._actor_loss[0] = actor_loss.item()
            total = self.with_reconstruction(actor_loss, batch)
            norm += 0 * policy.optimizer.minimize(total, rule)  # Only a NaN shows.
            critics.polyak_update(self.settings.tau)
            policy.polyak_update(self.settings.tau)
        return critic_loss.item(), targets.mean().item(), norm

    def kernel_arguments(
        self, shares: list[Samples], rule: OptimizerConfig
    ) -> list[tuple[Any, ...]]:
        noises = self.split(self._smoothing(len(shares) * len(shares[0].actions)))
        options = self.settings.policy_delay, self.settings.tau, bool(self.imitation.strategy)
        return [
            (*learners, samples, self.share, noises[rank], *options, rule, self._actor_loss)
            for rank, (learners, samples) in enumerate(
                zip(self.learners_for_kernels, shares, strict=True)
            )
        ]

    def _smoothing(self, rows: int) -> Array:
        settings = self.settings
        noise = self.random.standard_normal((rows, self.actor.actions.components), np.float32)
        noise *= settings.target_policy_noise
        return noise.clip(-settings.target_noise_clip, settings.target_noise_clip, out=noise)

    def take_steps(self, steps: int) -> dict[str, float]:
        metrics = super().take_steps(steps)
        return metrics | {"actor_loss": sum(self._actor_loss.tolist()) / self.team.size}

    def state(self) -> State:
        return super().state() | {"actor_loss": self._actor_loss.mean()}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._actor_loss[:] = state["actor_loss"]
