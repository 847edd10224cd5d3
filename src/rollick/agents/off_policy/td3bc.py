"""TD3 with behaviour cloning, for logged data: Fujimoto and Gu, arXiv 2106.06860."""

from torch import Tensor

from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.td3 import TD3
from rollick.settings import offline


class TD3BC(TD3):
    Settings = offline.TD3BC

    def actor_loss(self, batch: ReplayBatch, actions: Tensor) -> Tensor:
        """-alpha Q1(s, pi(s)) / mean|Q1| + mean (pi(s) - a)^2. The divisor takes no gradient."""
        q = self.critics.network(batch.observations, actions, count=1)
        weight = self.settings.alpha / batch.mean(q.detach().abs()).clamp(min=1e-8)
        errors = batch.weights * (actions - batch.actions).square()
        return batch.mean(errors) - weight * batch.mean(q)
