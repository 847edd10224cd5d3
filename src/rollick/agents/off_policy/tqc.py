"""Truncated quantile critics: Kuznetsov et al., arXiv 2005.04269.

SAC, with critics that each predict quantiles of the return. Leaving the highest of them out of the
target counters overestimation more finely than taking the lowest critic does.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rollick.agents.off_policy.sac import SAC
from rollick.settings import replay


def quantile_huber_loss(quantiles: Tensor, targets: Tensor, levels: Tensor) -> Tensor:
    """The mean over all pairs of |tau - [target < quantile]| huber(quantile - target), [rows, 1].

    `quantiles` is [rows, n], at the `levels` tau [n], and `targets` is [rows, m].
    Dabney et al., arXiv 1710.10044.
    """
    # With the rows last, every pass over the pairs runs along a long axis.
    pairs = quantiles.T.contiguous()[None], targets.T.contiguous()[:, None]
    (quantiles, targets), levels = torch.broadcast_tensors(*pairs), levels[:, None]
    weights = torch.where(targets < quantiles, 1 - levels, levels)
    losses = weights * functional.huber_loss(quantiles, targets, reduction="none")
    return losses.sum((0, 1))[:, None] / (losses.shape[0] * losses.shape[1])


class TQC(SAC):
    Settings = replay.TQC

    def critic_width(self) -> int:
        return self.settings.n_quantiles

    def pool(self, q: Tensor) -> Tensor:
        return q.mean(1, keepdim=True)

    def pool_for_target(self, q: Tensor) -> Tensor:
        dropped = self.settings.top_quantiles_to_drop_per_net * self.settings.n_critics
        return q.sort(1).values[:, : q.shape[1] - dropped]

    def critic_loss(self, q: Tensor, target_q: Tensor) -> Tensor:
        count = self.settings.n_quantiles
        levels = (torch.arange(q.shape[1], device=q.device) % count + 0.5) / count
        return quantile_huber_loss(q, target_q, levels)
