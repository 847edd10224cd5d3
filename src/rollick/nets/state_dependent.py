"""Generalised state-dependent exploration, gSDE: Raffin et al., arXiv 2005.05719.

The noise on an action is a random linear function of the actor's last hidden layer. That function
is held for several steps, so the noise changes as smoothly as the state does.
"""

import math

import torch
from torch import Tensor, nn

from rollick.nets.mlp import MLP

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def means_and_latents(heads: list[MLP], features: Tensor) -> Tensor:
    """[batch, components + heads x latent size]: the outputs that `StateDependent` reads."""
    latents = [head.hidden(features) for head in heads]
    means = [head.linears[-1](latent) for head, latent in zip(heads, latents, strict=True)]
    return torch.cat([*means, *latents], dim=1)


class StateDependent(nn.Module):
    """Normal actions. The noise that `sample` takes is [batch, components, latent size]."""

    def __init__(self, components: int, latent_size: int, log_std: float) -> None:
        super().__init__()
        self.widths = [1] * components
        self.width = components
        self.log_std = nn.Parameter(torch.full((components, latent_size), log_std))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return outputs[:, : self.width] + (self._scaled_latents(outputs) * noise).sum(2)

    def log_spread(self, outputs: Tensor) -> Tensor:
        """Each action's log standard deviation over all possible noise, [batch, components]."""
        return 0.5 * (self._scaled_latents(outputs).square().sum(2) + 1e-6).log()

    def assess(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `actions` and the entropy, both [batch].

        As in Stable-Baselines3, the spread does not train the hidden layers here.
        """
        log_spread = self.log_spread(outputs.detach())
        scores = (actions - outputs[:, : self.width]) / log_spread.exp()
        log_normalizer = (log_spread + _HALF_LOG_TWO_PI).sum(1)
        return -0.5 * scores.square().sum(1) - log_normalizer, log_normalizer + 0.5 * self.width

    def _scaled_latents(self, outputs: Tensor) -> Tensor:
        latents = outputs[:, self.width :].unflatten(1, (-1, self.log_std.shape[1]))
        return latents * self.log_std.exp()
