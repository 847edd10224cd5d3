"""Action distributions, as functions of an actor's outputs [batch, width].

Sampling is a deterministic function of noise from NumPy. So both backends and all devices follow
one random stream, and zero noise gives the most likely action.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.arrays import Array

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(nn.Module):
    """Independent choices. The outputs are the logits of every component, side by side."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.widths = sizes
        self.width = sum(sizes)
        self.noise_shape = (self.width,)

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return random.gumbel(size=(batch, self.width))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The Gumbel-max trick. Returns [batch, components]."""
        if len(self.widths) == 1:
            return (outputs + noise).argmax(1, keepdim=True)
        return torch.stack([part.argmax(1) for part in (outputs + noise).split(self.widths, 1)], 1)

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `actions` and the entropy, both [batch]."""
        parts = outputs.split(self.widths, 1) if len(self.widths) > 1 else [outputs]
        log_probs = [part.log_softmax(1) for part in parts]
        choices = zip(log_probs, actions.long().split(1, 1), strict=True)
        chosen = [each.gather(1, choice) for each, choice in choices]
        everything = _side_by_side(log_probs)
        return _side_by_side(chosen).sum(1), -(everything.exp() * everything).sum(1)


def _side_by_side(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


class Gaussian(nn.Module):
    """Independent normals. The outputs are the means; the std is learned, but not by state."""

    def __init__(self, components: int, log_std: float) -> None:
        super().__init__()
        self.widths = [1] * components
        self.width = components
        self.noise_shape = (components,)
        self.log_std = nn.Parameter(torch.full((components,), log_std))

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return random.standard_normal((batch, self.width))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return torch.addcmul(outputs, self.log_std.exp(), noise)

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `actions` and the entropy, both [batch]."""
        noise = (actions - outputs) / self.log_std.exp()
        log_normalizer = self.log_std.sum() + self.width * HALF_LOG_TWO_PI
        entropy = (log_normalizer + 0.5 * self.width).expand(len(outputs))
        return -0.5 * noise.square().sum(1) - log_normalizer, entropy


def squashed_normal(means: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Differentiable actions tanh(mean + std noise), and log-probabilities [..., batch, 1]."""
    unsquashed = means + log_std.exp() * noise
    return unsquashed.tanh(), squashed_log_prob(unsquashed, noise, log_std)


def squashed_log_prob(unsquashed: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """Of tanh(u), [..., batch, 1], where u = mean + std noise."""
    log_density = -0.5 * noise.square() - log_std - HALF_LOG_TWO_PI
    return (log_density - log_tanh_slope(unsquashed)).sum(-1, keepdim=True)


def log_tanh_slope(u: Tensor) -> Tensor:
    """log(1 - tanh(u)^2), in a form that stays exact where tanh rounds to 1."""
    return 2 * (math.log(2) - u - functional.softplus(-2 * u))
