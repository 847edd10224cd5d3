"""Truncated quantile critics: Kuznetsov et al., arXiv 2005.04269.

SAC, with critics that each predict quantiles of the return. Leaving the highest of them out of the
target counters overestimation more finely than taking the lowest critic does.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rollick.agents.off_policy.actor_critic import BoundedActor
from rollick.agents.off_policy.sac import SAC, SoftActor
from rollick.envs.spaces.actions import ActionLayout
from rollick.settings import replay


class ContinuousSoftActor(SoftActor):
    has_kernels = False

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        return BoundedActor.unsupported_reason(actions)


class TQC(SAC):
    actor_class = ContinuousSoftActor
    settings: replay.TQC

    def critic_outputs(self, settings: replay.TQC) -> int:
        return settings.n_quantiles

    def future(self, values: Tensor) -> Tensor:
        dropped = self.settings.top_quantiles_to_drop_per_net * self.settings.n_critics
        return values.sort(1).values[:, : values.shape[1] - dropped]

    def worth(self, values: Tensor) -> Tensor:
        return values.mean(1, keepdim=True)

    def critic_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """The quantile Huber loss of `values` [batch, critics x quantiles] against every target."""
        count = self.settings.n_quantiles
        levels = (torch.arange(values.shape[1], device=values.device) % count + 0.5) / count
        values, targets = torch.broadcast_tensors(values[:, :, None], targets[:, None, :])
        weights = torch.where(targets < values, 1 - levels[:, None], levels[:, None])
        return (weights * functional.huber_loss(values, targets, reduction="none")).mean()
