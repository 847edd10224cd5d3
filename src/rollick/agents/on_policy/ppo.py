"""Proximal policy optimisation: Schulman et al., arXiv 1707.06347."""

import torch
from torch import Tensor

from rollick.agents.on_policy.base import OnPolicy
from rollick.agents.on_policy.batch import Prediction, RolloutBatch
from rollick.recording.recorder import Tensors
from rollick.settings import policy_gradient


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip_range: Tensor) -> Tensor:
    """-min(r A, clip(r, 1 - epsilon, 1 + epsilon) A), [rows], for r = pi(a|s) / old pi(a|s)."""
    clipped = ratios.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratios * advantages, clipped * advantages)


def clip_values(values: Tensor, old_values: Tensor, clip_range: Tensor) -> Tensor:
    """old V + clip(V - old V, -epsilon, epsilon), [rows, streams], in the first stream only."""
    old = old_values[:, :1]
    return torch.cat([old + (values[:, :1] - old).clamp(-clip_range, clip_range), values[:, 1:]], 1)


class PPO(OnPolicy):
    Settings = policy_gradient.PPO

    def policy_loss(self, batch: RolloutBatch, log_probs: Tensor) -> Tensor:
        ratios = (log_probs - batch.old_log_probs).exp()
        return batch.mean(
            clipped_surrogate_loss(ratios, batch.advantages, self.scheduled.clip_range)
        )

    def loss(self, batch: RolloutBatch, prediction: Prediction) -> Tensors:
        if self.settings.clip_range_vf is not None:
            values = clip_values(prediction.values, batch.old_values, self.scheduled.clip_range_vf)
            prediction = prediction._replace(values=values)
        metrics = super().loss(batch, prediction)

        log_ratios = prediction.log_probs.detach() - batch.old_log_probs
        excess = log_ratios.exp() - 1
        # Two estimates of KL(old pi, pi): Schulman, "Approximating KL divergence", 2020.
        metrics["approx_kl"] = batch.mean(excess - log_ratios)
        metrics["old_approx_kl"] = -batch.mean(log_ratios)
        metrics["clip_fraction"] = batch.mean((excess.abs() > self.scheduled.clip_range).float())
        if self.settings.target_kl is not None:
            metrics["stop"] = metrics["approx_kl"] > 1.5 * self.settings.target_kl
        return metrics

    def update(self) -> dict[str, float]:
        metrics = super().update()
        return metrics and metrics | {"clip_range": self.settings.clip_range.at(self.progress)}
