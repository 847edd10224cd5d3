"""Soft actor-critic: Haarnoja et al., arXiv 1812.05905."""

import math

import torch
from gymnasium import spaces
from torch import Tensor

from rollick.agents.off_policy import crr
from rollick.agents.off_policy.action_noise import NoisyOffPolicy
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.temperature import Temperature
from rollick.arrays import State
from rollick.nets.distributions import squashed_normal
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.nets.state_dependent import build_state_dependent
from rollick.nets.train_state import TrainState
from rollick.recording.recorder import Tensors
from rollick.settings import replay

HIDDEN = [256, 256]
_LOWEST_LOG_STD, _HIGHEST_LOG_STD = -20.0, 2.0


def soft_target(batch: ReplayBatch, next_q: Tensor, log_probs: Tensor, alpha: Tensor) -> Tensor:
    """R + gamma^n (Q(s', a') - alpha log pi(a' | s')), in the shape of `next_q`."""
    return batch.returns + batch.discounts * (next_q - alpha * log_probs)


def soft_actor_loss(q: Tensor, log_probs: Tensor, alpha: Tensor) -> Tensor:
    """alpha log pi(a | s) - Q(s, a), [rows, 1], for the policy's own a."""
    return alpha * log_probs - q


def means_and_log_std(outputs: Tensor) -> tuple[Tensor, Tensor]:
    means, log_std = outputs.chunk(2, 1)
    return means, log_std.clamp(_LOWEST_LOG_STD, _HIGHEST_LOG_STD)


class SoftActor(ReplayActor):
    """Normal actions through tanh. The outputs are means and log stds, or what gSDE reads."""

    action_spaces = (spaces.Box,)

    def build(self) -> Heads:
        settings, size = self.settings, self.action_size
        hidden, self.noise_shape = getattr(settings.net_arch, "pi", HIDDEN), (size,)
        network = self.heads(hidden, [size if settings.use_sde else 2 * size])
        if settings.use_sde:
            latent_size = network.heads[0].linears[-1].in_features
            network.exploration = build_state_dependent(settings, self.actions, latent_size)
            self.noise_shape = network.exploration.noise_shape
        return network

    def normal(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The means and log stds of the actions before tanh, [rows, components]."""
        if (sde := self.network.exploration) is None:
            return means_and_log_std(outputs)
        limit = self.settings.clip_mean or math.inf
        return outputs[:, : self.action_size].clamp(-limit, limit), sde.log_std_of(outputs)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        (means, log_std), sde = self.normal(outputs), self.network.exploration
        return (
            means + (log_std.exp() * noise if sde is None else sde.offsets(outputs, noise))
        ).tanh()

    def describe(self, outputs: Tensor, masks: Tensor | None) -> Tensors:
        return self._describe_normal(*self.normal(outputs))


class SAC(NoisyOffPolicy):
    Settings = replay.SAC
    Actor = SoftActor
    actor: SoftActor

    def build(self) -> None:
        settings, rate = self.settings, self.scheduled.on_host["learning_rate"]
        self.policy = self.train_actor(has_target=False)
        self.critics = self._build_critics([self.critic_width()] * settings.n_critics)
        self.temperature = Temperature(settings, rate, self.device)
        if settings.use_sde and settings.use_sde_at_warmup:
            self._random_steps = 0
        if settings.policy_delay > 1:
            self._steps.latest |= dict.fromkeys(["actor_loss", "entropy"], math.nan)

    def _build_critics(self, widths: list[int]) -> TrainState[Heads]:
        return self.train_critics(getattr(self.settings.net_arch, "qf", HIDDEN), widths)

    def critic_width(self) -> int:
        return 1

    def target_entropy(self, batch: ReplayBatch) -> Tensor | float:
        given = self.settings.target_entropy
        return self.default_target_entropy(batch) if given is None else given

    def default_target_entropy(self, batch: ReplayBatch) -> Tensor | float:
        return -self.actor.actions.continuous

    def noise_sets(self, imitates: bool) -> int:
        return 1 + (self.settings.pretrain.n_action_samples if imitates else 1)

    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        alpha = self.temperature.alpha()
        metrics = self.update_critics(batch, alpha)
        if not self.every(self.settings.policy_delay):
            return metrics | {"ent_coef": alpha}
        q, log_probs = self.policy_q(
            self.critics.network, batch.observations, batch.action_masks, batch.noise[1:2]
        )
        loss, entropy = (
            batch.mean(soft_actor_loss(self.pool(q), log_probs, alpha)),
            -batch.mean(log_probs),
        )
        self.minimize(self.policy, loss)
        if not self.holds_actor:
            self.temperature.learn(entropy - self.target_entropy(batch))
        return metrics | {"actor_loss": loss, "entropy": entropy, "ent_coef": alpha}

    def imitation_step(self, batch: ReplayBatch) -> Tensors:
        return crr.gradient_step(self, batch, crr.continuous_terms)

    def update_critics(self, batch: ReplayBatch, alpha: Tensor) -> Tensors:
        with torch.no_grad():
            q, log_probs = self.policy_q(
                self.critics.target,
                batch.next_observations,
                batch.next_action_masks,
                batch.noise[:1],
            )
            target_q = soft_target(batch, self.pool_for_target(q), log_probs, alpha)
        metrics = self._regress(batch, self.taken_q(batch), target_q)
        if self.every(self.settings.target_update_interval):
            self.critics.polyak_update(self.settings.tau)
        return metrics

    def _regress(self, batch: ReplayBatch, q: Tensor, target_q: Tensor) -> Tensors:
        loss = batch.mean(batch.weights * self.critic_loss(q, target_q))
        self.minimize(self.critics, loss)
        errors = self.pool(q) - target_q.mean(1, keepdim=True)
        return {"critic_loss": loss, "mean_target": batch.mean(target_q), "td_errors": errors}

    def policy_q(
        self, critics: Heads, observations: Inputs, masks: Tensor | None, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The values [rows, outputs] of an action of the policy, and its log-probability."""
        normal = self.actor.normal(self.policy.network(observations))
        actions, log_probs = squashed_normal(*normal, noise[0])
        return critics(observations, actions), log_probs

    def taken_q(self, batch: ReplayBatch) -> Tensor:
        return self.actor.q_of(self.critics.network, batch.observations, batch.actions)

    def pool(self, q: Tensor) -> Tensor:
        """What the actor maximises, [rows, 1]: the lowest critic's value."""
        return q.amin(1, keepdim=True)

    def pool_for_target(self, q: Tensor) -> Tensor:
        return self.pool(q)

    def critic_loss(self, q: Tensor, target_q: Tensor) -> Tensor:
        """(Q - target)^2 / 2, summed over the critics, [rows, 1]."""
        return 0.5 * (q - target_q).square().sum(1, keepdim=True)

    def warm_start(self) -> State:
        return super().warm_start() | self.temperature.warm_start()

    def inherit(self, state: State) -> None:
        super().inherit(state)
        self.temperature.inherit(state)

    def state(self) -> State:
        return super().state() | self.temperature.state()

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.temperature.load_state(state)
