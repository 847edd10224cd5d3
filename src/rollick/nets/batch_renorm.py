"""Batch renormalisation: Ioffe, arXiv 1702.03275."""

import torch
from torch import Tensor, nn

_LARGEST_RATIO, _LARGEST_SHIFT = 3.0, 5.0


class BatchRenorm(nn.Module):
    """[batch, size] -> [batch, size]: weight ((x - mean) / std r + d) + bias.

    In training, mean and std are the minibatch's. r and d, which take no gradient, turn the result
    into what the running statistics would give, as far as their limits allow. For the first
    `warmup_steps` they are 1 and 0. Out of training, only the running statistics are used.
    """

    running_mean: Tensor
    running_var: Tensor
    steps: Tensor

    def __init__(self, size: int, momentum: float, eps: float, warmup_steps: int) -> None:
        super().__init__()
        self._momentum, self._eps, self._warmup_steps = momentum, eps, warmup_steps
        self.weight, self.bias = nn.Parameter(torch.ones(size)), nn.Parameter(torch.zeros(size))
        self.register_buffer("running_mean", torch.zeros(size))
        self.register_buffer("running_var", torch.ones(size))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        running_std = (self.running_var + self._eps).sqrt()
        if not self.training:
            return torch.addcmul(self.bias, x - self.running_mean, self.weight / running_std)
        mean = x.mean(0)
        centred = x - mean
        variance = (centred * centred).mean(0)
        std = (variance + self._eps).sqrt()
        with torch.no_grad():
            is_warm = self.steps >= self._warmup_steps
            r = (std / running_std).clamp(1 / _LARGEST_RATIO, _LARGEST_RATIO).where(is_warm, 1)
            d = ((mean - self.running_mean) / running_std).clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT)
            d = d.where(is_warm, 0)
            self.running_mean.lerp_(mean, self._momentum)
            self.running_var.lerp_(variance, self._momentum)
            self.steps.add_(1)
        return torch.addcmul(self.weight * d + self.bias, centred, self.weight * r / std)
