"""Advantage actor-critic: the synchronous form of Mnih et al., arXiv 1602.01783.

With whole episodes and plain returns, this is REINFORCE (Williams, Machine Learning 8, 1992).
"""

from torch import Tensor

from rollick.agents.on_policy.base import OnPolicy
from rollick.agents.on_policy.batch import RolloutBatch
from rollick.settings import policy_gradient


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """-A log pi(a | s), [rows]."""
    return -advantages * log_probs


class A2C(OnPolicy):
    Settings = policy_gradient.A2C

    def policy_loss(self, batch: RolloutBatch, log_probs: Tensor) -> Tensor:
        return batch.mean(policy_gradient_loss(log_probs, batch.advantages))
