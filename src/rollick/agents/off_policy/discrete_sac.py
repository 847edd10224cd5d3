"""SAC for discrete actions: Christodoulou, arXiv 1910.07207.

A critic values every action, so expectations over the policy are exact.
"""

import math

import torch
from torch import Tensor

from rollick.agents.off_policy import crr
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.sac import HIDDEN, SAC
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.recording.recorder import Tensors


def expectation(log_probs: Tensor, values: Tensor) -> Tensor:
    """The sum over a of pi(a | s) values(s, a): [rows, actions] -> [rows, 1]."""
    return (log_probs.exp() * values).sum(1, keepdim=True)


class CategoricalActor(ReplayActor):
    def build(self) -> Heads:
        self.noise_shape = (self.action_size,)
        return self.heads(getattr(self.settings.net_arch, "pi", HIDDEN), [self.action_size])

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The Gumbel-max trick."""
        return (outputs + noise).argmax(1, keepdim=True)


class DiscreteSAC(SAC):
    Actor = CategoricalActor  # type: ignore[assignment]

    def critic_width(self) -> int:
        return self.actor.action_size

    def usual_entropy(self) -> float:
        return 0.5 * math.log(self.actor.action_size)

    def noise_sets(self, imitates: bool) -> int:
        return 0

    def all_q(self, critics: Heads, observations: Inputs) -> Tensor:
        """[rows, critics, actions]"""
        return critics(observations).unflatten(1, (-1, self.actor.action_size))

    def policy_q(
        self, critics: Heads, observations: Inputs, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The lowest critic's value and the log-probability, both in expectation, [rows, 1]."""
        log_probs = self.policy.network(observations).log_softmax(1)
        with torch.no_grad():
            q = self.all_q(critics, observations).amin(1)
        return expectation(log_probs, q), expectation(log_probs, log_probs)

    def taken_q(self, batch: ReplayBatch) -> Tensor:
        q = self.all_q(self.critics.network, batch.observations)
        return q.gather(2, batch.actions.long()[:, None].expand(-1, q.shape[1], 1))[..., 0]

    def imitation_step(self, batch: ReplayBatch) -> Tensors:
        return crr.gradient_step(self, batch, crr.discrete_terms)
