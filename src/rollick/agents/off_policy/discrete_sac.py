"""SAC for actions with a discrete part: Christodoulou, arXiv 1910.07207.

A critic values every choice, so expectations over them are exact. With several components, Q is the
mean of theirs, as in DQN. Any continuous part is sampled as in SAC, and the critics read it:
Delalleau et al., arXiv 1912.11077.
"""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rollick.agents.off_policy import crr
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.sac import HIDDEN, SAC, means_and_log_std
from rollick.arrays import Array
from rollick.nets.choices import expectation, mask_actions
from rollick.nets.distributions import squashed_normal
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.recording.recorder import Tensors


class CategoricalActor(ReplayActor):
    """The outputs are the logits, and then any continuous part's means and log stds."""

    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.Dict)

    def build(self) -> Heads:
        choices, continuous = self.action_size, self.actions.continuous
        self.noise_shape = (choices + continuous,)
        return self.heads(getattr(self.settings.net_arch, "pi", HIDDEN), [choices + 2 * continuous])

    def log_probs(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """Of each choice, [rows, choices]."""
        return self.choices.log_softmax(mask_actions(outputs[:, : self.action_size], masks))

    def normal(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return means_and_log_std(outputs[:, self.action_size :])

    def log_prob(self, outputs: Tensor, masks: Tensor | None, actions: Tensor) -> Tensor:
        """Of logged actions, [rows, 1]."""
        count, log_probs = self.actions.continuous, self.log_probs(outputs, masks)
        chosen = self.choices.gather(log_probs, actions[:, count:]).sum(1, keepdim=True)
        if not count:
            return chosen
        return chosen + crr.logged_log_prob(actions[:, :count], *self.normal(outputs))

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        gumbel = random.gumbel(size=(batch, self.action_size))
        if self.actions.is_discrete:
            return gumbel
        return np.hstack([gumbel, random.standard_normal((batch, self.actions.continuous))])

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The Gumbel-max trick."""
        size = self.action_size
        chosen = self.choices.argmax(outputs[:, :size] + noise[:, :size])
        if self.actions.is_discrete:
            return chosen
        means, log_std = self.normal(outputs)
        return torch.cat([(means + log_std.exp() * noise[:, size:]).tanh(), chosen.float()], 1)

    def describe(self, outputs: Tensor, masks: Tensor | None) -> Tensors:
        normal = {} if self.actions.is_discrete else self._describe_normal(*self.normal(outputs))
        return normal | {"probabilities": self.log_probs(outputs, masks).exp()}


class DiscreteSAC(SAC):
    Actor = CategoricalActor  # type: ignore[assignment]
    actor: CategoricalActor  # type: ignore[assignment]
    uses_action_masks = True

    def critic_width(self) -> int:
        return self.actor.action_size

    def default_target_entropy(self, batch: ReplayBatch) -> Tensor | float:
        """Half of the most that the legal choices allow, and SAC's for a continuous part."""
        most: Tensor | float = float(np.log(self.actor.actions.sizes).sum())
        if (masks := batch.action_masks) is not None:
            counts = self.actor.choices.apply(lambda each: each.sum(-1, keepdim=True), masks)
            most = batch.mean(counts.log().sum(1))
        return 0.5 * most + super().default_target_entropy(batch)

    def noise_sets(self, imitates: bool) -> int:
        return 0 if self.actor.actions.is_discrete else super().noise_sets(imitates)

    def lowest_q(self, outputs: Tensor, probs: Tensor) -> Tensor:
        """Each choice's value in the critic that gives it the lowest, [rows, choices]."""
        q, choices = outputs.unflatten(1, (-1, self.actor.action_size)), self.actor.choices
        if choices.components > 1:
            # A critic can move value from one component to another, and leave every Q as it is.
            # The minimum would take that for disagreement, so each first gets the state's value.
            probs = probs.detach()[:, None]
            value = expectation(probs, q) / choices.components
            q = value + choices.apply(lambda p, each: each - expectation(p, each), probs, q)
        return q.amin(1)

    def policy_q(
        self, critics: Heads, observations: Inputs, masks: Tensor | None, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The lowest critic's value and the log-probability, in expectation over the choices."""
        actor, outputs = self.actor, self.policy.network(observations)
        log_probs = actor.log_probs(outputs, masks)
        probs, continuous = log_probs.exp(), None
        log_prob = expectation(probs, log_probs)
        if not actor.actions.is_discrete:
            continuous, log_density = squashed_normal(*actor.normal(outputs), noise[0])
            log_prob = log_prob + log_density
        with torch.set_grad_enabled(torch.is_grad_enabled() and continuous is not None):
            q = self.lowest_q(critics(observations, continuous), probs)
        return expectation(probs, q) / actor.choices.components, log_prob

    def imitation_step(self, batch: ReplayBatch) -> Tensors:
        return crr.gradient_step(self, batch, crr.discrete_terms)
