"""Implicit Q-learning, for logged data: Kostrikov et al., arXiv 2110.06169.

V learns a high expectile of the logged actions' values, and Q learns from V, so that no action
outside the data is ever valued. The actor imitates each action as much as Q prefers it to V.
"""

from typing import ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollick.agents.off_policy.action_noise import NoisyOffPolicy
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.discrete_sac import CategoricalActor
from rollick.agents.off_policy.sac import HIDDEN
from rollick.nets.distributions import HALF_LOG_TWO_PI
from rollick.nets.heads import Heads
from rollick.recording.recorder import Tensors
from rollick.settings import offline

_LOWEST_LOG_STD, _HIGHEST_LOG_STD = -5.0, 2.0


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """|expectile - [u < 0]| u^2"""
    return torch.where(errors < 0, 1 - expectile, expectile) * errors.square()


class ClippedNormalActor(ReplayActor):
    """Normal about the outputs' tanh, with a learned std, and clipped to the bounds.

    Logged actions often lie on a bound, where a normal that is squashed has no density.
    """

    action_spaces = (spaces.Box,)

    def build(self) -> Heads:
        self.noise_shape = (self.action_size,)
        network = self.heads(getattr(self.settings.net_arch, "pi", HIDDEN), [self.action_size])
        network.log_std = nn.Parameter(torch.zeros(self.action_size))
        return network

    def log_std(self) -> Tensor:
        return self.network.get_parameter("log_std").clamp(_LOWEST_LOG_STD, _HIGHEST_LOG_STD)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return (outputs.tanh() + self.log_std().exp() * noise).clamp(-1, 1)

    def log_prob(self, outputs: Tensor, masks: Tensor | None, actions: Tensor) -> Tensor:
        """[rows, 1]"""
        log_std = self.log_std()
        errors = (actions - outputs.tanh()) * (-log_std).exp()
        return (-0.5 * errors.square() - log_std - HALF_LOG_TWO_PI).sum(1, keepdim=True)

    def describe(self, outputs: Tensor, masks: Tensor | None) -> Tensors:
        std = self.log_std().exp() * outputs.new_tensor(self.actions.middle_and_half_range[1])
        return super().describe(outputs, masks) | {"std": std.expand_as(outputs)}


class IQL(NoisyOffPolicy):
    Settings = offline.IQL
    Actor: ClassVar[type[ReplayActor]] = ClippedNormalActor
    actor: ClippedNormalActor | CategoricalActor
    _default_expectile = 0.7

    def build(self) -> None:
        hidden = getattr(self.settings.net_arch, "qf", HIDDEN)
        widths = [self.actor.actions.choices or 1] * self.settings.n_critics
        self.policy = self.train_actor(has_target=False)
        self.critics = self.train_critics(hidden, widths)
        value = self._critic_network(hidden, [1], action_size=0)
        value.register_buffer("bounds", torch.zeros(2))
        self.value = self._train_critic("value", value, has_target=False)

    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        metrics, advantages = self.update_critics(batch)
        if self.settings.normalize_advantage:
            advantages = advantages / batch.mean(advantages.abs()).clamp(min=1e-8)
        weights = (self.settings.beta * advantages).exp().clamp(max=self.settings.max_weight)
        return metrics | self.update_actor(batch, weights)

    def imitation_step(self, batch: ReplayBatch) -> Tensors:
        """Behaviour cloning. The critics learn too, for the steps that may follow."""
        return self.update_critics(batch)[0] | self.update_actor(batch, 1.0)

    def update_critics(self, batch: ReplayBatch) -> tuple[Tensors, Tensor]:
        """The metrics, and the advantages min target Q(s, a) - V(s), [rows, 1]."""
        logged = batch.observations, batch.actions
        with torch.no_grad():
            lowest_q = self.actor.q_of(self.critics.target, *logged).amin(1, keepdim=True)
            target_q = batch.returns + batch.discounts * self.next_value(batch)
        advantages = lowest_q - self.value.network(batch.observations)
        expectile = self.settings.expectile or self._default_expectile
        value_loss = batch.mean(batch.weights * expectile_loss(advantages, expectile))
        errors = self.actor.q_of(self.critics.network, *logged) - target_q
        critic_loss = batch.mean((batch.weights * errors.square()).sum(1))
        self.minimize(self.critics, critic_loss)
        self.minimize(self.value, value_loss)
        self.critics.polyak_update(self.settings.tau)
        metrics = {"critic_loss": critic_loss, "value_loss": value_loss, "td_errors": errors}
        return metrics | {"mean_target": batch.mean(target_q)}, advantages.detach()

    def next_value(self, batch: ReplayBatch) -> Tensor:
        """V(s'), [rows, 1], within what the lowest and the highest reward so far earn for ever.

        An expectile takes Q's errors for good actions, so V would otherwise grow without end.
        """
        low, high = self.value.network.get_buffer("bounds")
        for_ever = batch.returns / (1 - batch.discounts).clamp(min=1e-6)
        low.copy_(low.minimum(for_ever.min()))
        high.copy_(high.maximum(for_ever.max()))
        return self.value.network(batch.next_observations).clamp(low, high)

    def update_actor(self, batch: ReplayBatch, weights: Tensor | float) -> Tensors:
        """-weight log pi(a | s)"""
        outputs = self.policy.network(batch.observations)
        log_prob = self.actor.log_prob(outputs, batch.action_masks, batch.actions)
        self.minimize(self.policy, loss := -batch.mean(batch.weights * weights * log_prob))
        return {"actor_loss": loss}


class DiscreteIQL(IQL):
    """For actions with a discrete part."""

    Actor = CategoricalActor
    uses_action_masks = True
    _default_expectile = 0.9
    """With less, V stays low wherever a poor controller made most of the choices, and the policy
    drifts off to states that only good episodes have reached."""
