"""Generalised state-dependent exploration, gSDE: Raffin et al., arXiv 2005.05719.

The noise on an action is a random linear function of the actor's last hidden layer. That function
is held for several steps, so the noise changes as smoothly as the state does.
"""

import numpy as np
import torch
from torch import Tensor, nn

from rollick.arrays import Array
from rollick.envs.spaces.actions import ActionLayout
from rollick.errors import InputError
from rollick.nets.distributions import (
    HALF_LOG_TWO_PI,
    Distribution,
    describe_squashed,
    log_tanh_slope,
    stretched,
)
from rollick.nets.mlp import MLP
from rollick.recording.recorder import Tensors
from rollick.settings.policy_gradient import PolicyGradientSettings
from rollick.settings.replay import SAC

_ALMOST_ONE = 1 - torch.finfo(torch.float32).eps


def means_and_latents(heads: list[MLP], features: Tensor) -> Tensor:
    """[batch, components + heads x latent size]: the outputs that `StateDependent` reads."""
    latents = [head.hidden(features) for head in heads]
    means = [head.linears[-1](latent) for head, latent in zip(heads, latents, strict=True)]
    return torch.cat([*means, *latents], dim=1)


class StateDependent(Distribution):
    """Normal actions. The noise that `sample` takes is [batch, *noise_shape]."""

    def __init__(
        self,
        components: int,
        latent_size: int,
        log_std: float,
        *,
        full_std: bool = True,
        use_expln: bool = False,
    ) -> None:
        super().__init__([1] * components, (components, latent_size))
        self.log_std = nn.Parameter(
            torch.full((components if full_std else 1, latent_size), log_std)
        )
        self._uses_expln = use_expln

    def std(self) -> Tensor:
        """The standard deviation of each weight of the noise's function, [*noise_shape].

        It is exp(x), or with expln 1 + log(1 + x) where x > 0.
        """
        x = self.log_std
        std = x.clamp(max=0).exp() + x.relu().log1p() if self._uses_expln else x.exp()
        return std.expand(self.noise_shape)

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return random.standard_normal((batch, *self.noise_shape), np.float32)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return outputs[:, : self.width] + self.offsets(outputs, noise)

    def offsets(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """What the noise adds to the means, [batch, components]."""
        return (self._scaled_latents(outputs) * noise).sum(2)

    def log_std_of(self, outputs: Tensor) -> Tensor:
        """Each action's log standard deviation over all possible noise, [batch, components]."""
        return 0.5 * (self._scaled_latents(outputs).square().sum(2) + 1e-6).log()

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of `actions` and the entropy, both [batch].

        As in Stable-Baselines3, the std does not train the hidden layers here.
        """
        noise, log_normalizers = self._standardized(outputs, actions)
        log_normalizer = log_normalizers.sum(1)
        return -0.5 * noise.square().sum(1) - log_normalizer, log_normalizer + 0.5 * self.width

    def describe(self, outputs: Tensor) -> Tensors:
        return {"mean": outputs[:, : self.width], "std": self.log_std_of(outputs).exp()}

    def _standardized(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """(action - mean) / std, and log(std sqrt(2 pi)), both [batch, components]."""
        log_std = self.log_std_of(outputs.detach())
        return (actions - outputs[:, : self.width]) / log_std.exp(), log_std + HALF_LOG_TWO_PI

    def _scaled_latents(self, outputs: Tensor) -> Tensor:
        latents = outputs[:, self.width :].unflatten(1, (-1, self.log_std.shape[1]))
        return latents * self.std()


class Squashed(StateDependent):
    """Those actions through tanh, and then stretched to the bounds of the space."""

    middle: Tensor
    half_range: Tensor

    def __init__(
        self, actions: ActionLayout, latent_size: int, log_std: float, **options: bool
    ) -> None:
        super().__init__(actions.components, latent_size, log_std, **options)
        if not actions.is_bounded.all():
            raise InputError(
                "squash_output needs finite bounds. Give the action space some, or leave it out."
            )
        for name, each in zip(("middle", "half_range"), actions.middle_and_half_range, strict=True):
            self.register_buffer(name, torch.tensor(each), persistent=False)

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self.middle + self.half_range * super().sample(outputs, noise).tanh()

    def evaluate_actions(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The density is that of actions from -1 to 1. The entropy has no closed form, so it is
        estimated as minus the log-probability, as in Stable-Baselines3.
        """
        is_free = self.half_range > 0
        unit = (actions - self.middle) / self.half_range.where(is_free, 1)
        unsquashed = unit.clamp(-_ALMOST_ONE, _ALMOST_ONE).atanh()
        noise, log_normalizers = self._standardized(outputs, unsquashed)
        log_slope = log_tanh_slope(unsquashed)
        # A component with equal bounds hides what was drawn, so it has no part in the density.
        log_probs = ((-0.5 * noise.square() - log_normalizers - log_slope) * is_free).sum(1)
        return log_probs, -log_probs

    def describe(self, outputs: Tensor) -> Tensors:
        normal = super().describe(outputs)
        unit = describe_squashed(normal["mean"], normal["std"])
        return stretched(unit, self.middle, self.half_range)


def build_state_dependent(
    settings: PolicyGradientSettings | SAC, actions: ActionLayout, latent_size: int
) -> StateDependent:
    options = {"full_std": settings.full_std, "use_expln": settings.use_expln}
    if isinstance(settings, PolicyGradientSettings) and settings.squash_output:
        return Squashed(actions, latent_size, settings.log_std_init, **options)
    return StateDependent(actions.components, latent_size, settings.log_std_init, **options)
