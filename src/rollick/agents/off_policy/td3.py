"""Twin delayed deterministic policy gradients: Fujimoto et al., arXiv 1802.09477.

With one critic, no delay and no smoothing noise, this is DDPG.
"""

import math
from collections.abc import Callable

import torch
from gymnasium import spaces
from torch import Tensor

from rollick.agents.off_policy.action_noise import NoisyOffPolicy
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.nets.heads import Heads
from rollick.recording.recorder import Tensors
from rollick.settings import replay


def smoothed(actions: Tensor, noise: Tensor, std: float, limit: float) -> Tensor:
    """Target policy smoothing: clip(a + clip(std noise, -limit, limit), -1, 1)."""
    return (actions + (std * noise).clamp(-limit, limit)).clamp(-1, 1)


class DeterministicActor(ReplayActor):
    action_spaces = (spaces.Box,)

    def build(self) -> Heads:
        return self.heads(self.hidden("pi"), [self.action_size])

    def hidden(self, part: str) -> list[int]:
        usual = [256, 256] if self.preprocessor.image_shapes else [400, 300]
        return getattr(self.settings.net_arch, part, usual)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return outputs.tanh()


class TD3(NoisyOffPolicy):
    Settings = replay.TD3
    Actor = DeterministicActor
    actor: DeterministicActor

    def build(self) -> None:
        self.policy = self.train_actor(has_target=True)
        self.critics = self.train_critics(self.actor.hidden("qf"), [1] * self.settings.n_critics)
        self._steps.latest["actor_loss"] = math.nan

    def noise_sets(self, imitates: bool) -> int:
        return 1

    def target_q(self, batch: ReplayBatch) -> Tensor:
        """R + gamma^n min target Q(s', smoothed target pi(s')), [rows, 1]."""
        std, limit = self.settings.target_policy_noise, self.settings.target_noise_clip
        actions = self.policy.target(batch.next_observations).tanh()
        actions = smoothed(actions, batch.noise[0], std, limit)
        next_q = self.critics.target(batch.next_observations, actions).amin(1, keepdim=True)
        return batch.returns + batch.discounts * next_q

    def actor_loss(self, batch: ReplayBatch, actions: Tensor) -> Tensor:
        """-Q1(s, pi(s))"""
        return -batch.mean(self.critics.network(batch.observations, actions, count=1))

    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        return self._step_with(batch, self.actor_loss)

    def imitation_step(self, batch: ReplayBatch) -> Tensors:
        """Behaviour cloning: the actor's loss is |pi(s) - a|^2."""
        return self._step_with(
            batch,
            lambda _, own: batch.mean((batch.weights * (own - batch.actions).square()).sum(1)),
        )

    def _step_with(
        self, batch: ReplayBatch, actor_loss: Callable[[ReplayBatch, Tensor], Tensor]
    ) -> Tensors:
        with torch.no_grad():
            target_q = self.target_q(batch)
        errors = self.critics.network(batch.observations, batch.actions) - target_q
        loss = batch.mean((batch.weights * errors.square()).sum(1))
        self.minimize(self.critics, loss)
        metrics = {"critic_loss": loss, "mean_target": batch.mean(target_q), "td_errors": errors}

        if self.every(self.settings.policy_delay):
            metrics["actor_loss"] = actor_loss(
                batch, self.policy.network(batch.observations).tanh()
            )
            self.minimize(self.policy, metrics["actor_loss"])
            self.critics.polyak_update(self.settings.tau)
            self.policy.polyak_update(self.settings.tau)
        return metrics
