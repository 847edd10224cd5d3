"""The policy-gradient network: an encoder and any memory, then actor heads and a critic head."""

import math

import torch
from torch import Tensor, nn

from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.nets.choices import mask_actions
from rollick.nets.distributions import Categorical, Distribution, Gaussian, Mixed, Rescaled
from rollick.nets.encoders import StandardEncoder, default_widths
from rollick.nets.mlp import MLP, head, initialize_orthogonally
from rollick.nets.network import Network
from rollick.nets.state_dependent import build_state_dependent, means_and_latents
from rollick.settings.policy_gradient import PolicyGradientSettings


class ActorCritic(Network):
    def __init__(
        self, preprocessor: Preprocessor, actions: ActionLayout, settings: PolicyGradientSettings
    ) -> None:
        is_separate = settings.memory and settings.baseline and not settings.memory.shared
        super().__init__(preprocessor, settings, memories=2 if is_separate else 1, values=True)
        if settings.net_arch is None:
            actor_widths = default_widths(preprocessor, settings)
            critic_widths = default_widths(preprocessor, settings, is_critic=True)
        else:
            actor_widths, critic_widths = settings.net_arch.pi, settings.net_arch.vf

        self._uses_sde = settings.use_sde
        self.distribution = _distribution(actions, settings, [self.size, *actor_widths][-1])

        def initialized(widths: list[int], last_gain: float, is_critic: bool = False) -> MLP:
            network = head(widths, settings, is_critic=is_critic)
            if settings.ortho_init:
                initialize_orthogonally(network, math.sqrt(2))
                initialize_orthogonally(network.linears[-1], last_gain)
            return network

        # A last layer near zero starts the policy out close to uniform.
        widths = self.distribution.widths if settings.multi_actor else [self.distribution.width]
        self.heads = [initialized([self.size, *actor_widths, width], 0.01) for width in widths]
        self.actors = nn.ModuleList(self.heads)
        self.streams = 1 + (settings.curiosity is not None)
        # Where rewards are rare, a critic's random first guesses would drown a bonus.
        gain = 1.0 if self.streams == 1 else 0.01
        widths = [self.critic_size, *critic_widths, self.streams]
        self.critic = initialized(widths, gain, is_critic=True) if settings.baseline else None
        for encoder in (self.encoder, self.privileged):
            if settings.ortho_init and isinstance(encoder, StandardEncoder):
                initialize_orthogonally(encoder, math.sqrt(2))

    def outputs(self, features: Tensor) -> Tensor:
        """What the distribution reads, such as logits or means, [batch, width]."""
        if self._uses_sde:
            return means_and_latents(self.heads, features)
        if len(self.heads) == 1:
            return self.heads[0](features)
        return torch.cat([actor(features) for actor in self.heads], dim=1)

    def evaluate_actions(
        self, features: Tensor, actions: Tensor, masks: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of `actions` and the entropy, both [batch], among legal actions."""
        outputs = mask_actions(self.outputs(features), masks)
        return self.distribution.evaluate_actions(outputs, actions)

    def values(self, features: Tensor) -> Tensor:
        """[batch, reward streams]; zeros when there is no critic."""
        critic = self.critic
        return (
            features.new_zeros(len(features), self.streams) if critic is None else critic(features)
        )


def _distribution(
    actions: ActionLayout, settings: PolicyGradientSettings, latent_size: int
) -> Distribution:
    if actions.is_discrete:
        return Categorical(actions.sizes.tolist())
    continuous: Distribution
    if settings.use_sde:
        continuous = build_state_dependent(settings, actions, latent_size)
    else:
        continuous = Gaussian(actions.continuous, settings.log_std_init)
    if settings.rescale_actions and not settings.squash_output:
        continuous = Rescaled(continuous, actions)
    if actions.is_continuous:
        return continuous
    return Mixed(continuous, Categorical(actions.sizes.tolist()))
