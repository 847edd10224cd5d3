"""The actor of every on-policy algorithm."""

import numpy as np
from torch import Tensor

from rollick.agents.actor import Actor
from rollick.arrays import Array
from rollick.kernels import acting
from rollick.nets.actor_critic import ActorCritic
from rollick.nets.choices import mask_actions
from rollick.recording.recorder import Tensors


class StochasticActor(Actor):
    network: ActorCritic

    def build(self) -> ActorCritic:
        network = ActorCritic(self.preprocessor, self.actions, self.settings)
        self._distribution = network.distribution
        self.noise_shape = network.distribution.noise_shape
        if not self.settings.use_sde:
            self.normal_noise = acting.NORMAL
        return network

    def sample(self, outputs: Tensor, noise: Tensor) -> Tensor:
        return self._distribution.sample(outputs, noise)

    def noise(self, random: np.random.Generator, batch: int) -> Array:
        return self._distribution.noise(random, batch)

    def describe(self, outputs: Tensor, masks: Tensor | None) -> Tensors:
        return self._distribution.describe(mask_actions(outputs, masks))
