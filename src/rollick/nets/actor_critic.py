"""The policy-gradient network: an encoder and any memory, then actor heads and a critic head."""

import math

import torch
from torch import Tensor, nn

from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.nets.distributions import Categorical, Gaussian
from rollick.nets.encoders import StandardEncoder, default_widths
from rollick.nets.mlp import MLP, head, initialize_orthogonally
from rollick.nets.network import Network
from rollick.nets.state_dependent import StateDependent, build_state_dependent, means_and_latents
from rollick.settings.policy_gradient import PolicyGradientSettings


class ActorCritic(Network):
    def __init__(
        self, preprocessor: Preprocessor, actions: ActionLayout, settings: PolicyGradientSettings
    ) -> None:
        is_separate = settings.memory and settings.baseline and not settings.memory.shared
        super().__init__(preprocessor, settings, memories=2 if is_separate else 1)
        if settings.net_arch is None:
            actor_widths = critic_widths = default_widths(preprocessor, settings)
        else:
            actor_widths, critic_widths = settings.net_arch.pi, settings.net_arch.vf

        self.distribution: Categorical | Gaussian | StateDependent
        self._uses_sde = settings.use_sde
        if settings.use_sde:
            latent_size = [self.size, *actor_widths][-1]
            self.distribution = build_state_dependent(settings, actions, latent_size)
        elif actions.is_continuous:
            self.distribution = Gaussian(actions.components, settings.log_std_init)
        else:
            self.distribution = Categorical(actions.sizes.tolist())

        def initialized(hidden: list[int], outputs: int, last_gain: float) -> MLP:
            network = head([self.size, *hidden, outputs], settings)
            if settings.ortho_init:
                initialize_orthogonally(network, math.sqrt(2))
                initialize_orthogonally(network.linears[-1], last_gain)
            return network

        # A last layer near zero starts the policy out close to uniform.
        widths = self.distribution.widths if settings.multi_actor else [self.distribution.width]
        self.heads = [initialized(actor_widths, width, 0.01) for width in widths]
        self.actors = nn.ModuleList(self.heads)
        self.streams = len(settings.streams())
        # Where rewards are rare, a critic's random first guesses would drown a bonus.
        gain = 1.0 if self.streams == 1 else 0.01
        self.critic = initialized(critic_widths, self.streams, gain) if settings.baseline else None
        if settings.ortho_init and isinstance(self.encoder, StandardEncoder):
            initialize_orthogonally(self.encoder, math.sqrt(2))

    def outputs(self, features: Tensor) -> Tensor:
        """What the distribution reads, such as logits or means, [batch, width]."""
        if self._uses_sde:
            return means_and_latents(self.heads, features)
        if len(self.heads) == 1:
            return self.heads[0](features)
        return torch.cat([actor(features) for actor in self.heads], dim=1)

    def values(self, features: Tensor) -> Tensor:
        """[batch, reward streams]; zeros when there is no critic."""
        critic = self.critic
        return (
            features.new_zeros(len(features), self.streams) if critic is None else critic(features)
        )
