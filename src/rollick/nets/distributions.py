"""Action distributions, as functions of an actor's outputs [batch, width].

Sampling is a deterministic function of noise from NumPy. So both backends and all devices follow
one random stream, and zero noise gives the most likely action.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.arrays import Array
from rollick.envs.spaces.actions import ActionLayout
from rollick.nets.choices import Choices
from rollick.recording.recorder import Tensors

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(nn.Module, ABC):
    def __init__(self, widths: list[int], noise_shape: tuple[int, ...]) -> None:
        """`widths` are the numbers of outputs that each component needs."""
        super().__init__()
        self.widths, self.width, self.noise_shape = widths, sum(widths), noise_shape

    @abstractmethod
    def noise(self, random: np.random.Generator, batch: int) -> Array:
        """[batch, *noise_shape]"""

    @abstractmethod
    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """[batch, components]"""

    @abstractmethod
    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `actions` and the entropy, both [batch]."""

    @abstractmethod
    def describe(self, outputs: Tensor) -> Tensors:
        """`probabilities` [batch, choices], or `mean` and `std` [batch, continuous], or all."""


class Categorical(Distribution):
    """Independent choices. The outputs are the logits of every component, side by side."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__(sizes, (sum(sizes),))
        self._choices = Choices(sizes)

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return random.gumbel(size=(batch, self.width))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """The Gumbel-max trick."""
        return self._choices.argmax(outputs + noise)

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self._choices.log_softmax(outputs)
        entropy = -(log_probs.exp() * log_probs).sum(1)
        return self._choices.gather(log_probs, actions).sum(1), entropy

    def describe(self, outputs: Tensor) -> Tensors:
        return {"probabilities": self._choices.log_softmax(outputs).exp()}


class Gaussian(Distribution):
    """Independent normals. The outputs are the means; the std is learned, but not by state."""

    def __init__(self, components: int, log_std: float) -> None:
        super().__init__([1] * components, (components,))
        self.log_std = nn.Parameter(torch.full((components,), log_std))

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return random.standard_normal((batch, self.width))

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return torch.addcmul(outputs, self.log_std.exp(), noise)

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        noise = (actions - outputs) / self.log_std.exp()
        log_normalizer = self.log_std.sum() + self.width * HALF_LOG_TWO_PI
        entropy = (log_normalizer + 0.5 * self.width).expand(len(outputs))
        return -0.5 * noise.square().sum(1) - log_normalizer, entropy

    def describe(self, outputs: Tensor) -> Tensors:
        return {"mean": outputs, "std": self.log_std.exp().expand_as(outputs)}


class Rescaled(Distribution):
    """Continuous actions from -1 to 1, stretched to the bounds of the space.

    Densities and entropies stay those of the unstretched actions, so they have no units.
    """

    middle: Tensor
    half_range: Tensor

    def __init__(self, unit: Distribution, actions: ActionLayout) -> None:
        super().__init__(unit.widths, unit.noise_shape)
        self.unit = unit
        middle, half_range = (x[:, : actions.continuous] for x in actions.middle_and_half_range)
        # With equal bounds the environment's clipping is enough, and the draw is not lost.
        half_range = np.where(half_range > 0, half_range, 1)
        self.register_buffer("middle", torch.tensor(middle), persistent=False)
        self.register_buffer("half_range", torch.tensor(half_range), persistent=False)

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return self.unit.noise(random, batch)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.middle + self.half_range * self.unit.sample(outputs, noise)

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return self.unit.evaluate_actions(outputs, (actions - self.middle) / self.half_range)

    def describe(self, outputs: Tensor) -> Tensors:
        return stretched(self.unit.describe(outputs), self.middle, self.half_range)


class Mixed(Distribution):
    """Independent continuous and discrete parts. Actions begin with the first, and outputs and
    noise with the second, as masks need.
    """

    def __init__(self, continuous: Distribution, discrete: Categorical) -> None:
        self._parts = [discrete.width, continuous.width]
        super().__init__(discrete.widths + continuous.widths, (sum(self._parts),))
        self.continuous, self.discrete = continuous, discrete

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return np.hstack([self.discrete.noise(random, batch), self.continuous.noise(random, batch)])

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        (logits, means), (gumbel, normal) = (x.split(self._parts, 1) for x in (outputs, noise))
        chosen = self.discrete.sample(logits, gumbel).float()
        return torch.cat([self.continuous.sample(means, normal), chosen], 1)

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        (logits, means), count = outputs.split(self._parts, 1), self.continuous.width
        first = self.continuous.evaluate_actions(means, actions[:, :count])
        second = self.discrete.evaluate_actions(logits, actions[:, count:])
        return first[0] + second[0], first[1] + second[1]

    def describe(self, outputs: Tensor) -> Tensors:
        logits, means = outputs.split(self._parts, 1)
        return self.discrete.describe(logits) | self.continuous.describe(means)


def stretched(description: Tensors, middle: Tensor, half_range: Tensor) -> Tensors:
    """With its `mean` and `std` in the space's units, from those of actions from -1 to 1."""
    moments = {key: half_range * description[key] for key in description.keys() & {"mean", "std"}}
    return description | moments | {"mean": middle + moments["mean"]}


def describe_squashed(means: Tensor, std: Tensor) -> Tensors:
    """Of tanh(u): the action at the mean of u, and half the distance between those at one std."""
    return {"mean": means.tanh(), "std": ((means + std).tanh() - (means - std).tanh()) / 2}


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
