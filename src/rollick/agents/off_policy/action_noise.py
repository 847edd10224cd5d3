"""The base of SAC, TD3, TD7 and IQL: optional Gaussian or Ornstein-Uhlenbeck action noise."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from rollick.agents.exploration import action_noise
from rollick.agents.off_policy.base import OffPolicy
from rollick.arrays import Array, Arrays, Carry, State, restore
from rollick.errors import InputError
from rollick.kernels.acting import Exploration, add_action_noise
from rollick.nets.network import Inputs


class NoisyOffPolicy(OffPolicy):
    def _set_up(self) -> None:
        super()._set_up()
        if self.settings.noise_type and not self.actor.actions.is_continuous:
            raise InputError(
                "noise_type is for continuous actions, and these have discrete ones. Leave it out."
            )
        self._noise = np.zeros((self.settings.n_envs, self.actor.actions.components))

    def action_value(self, observations: Inputs, actions: Tensor) -> Tensor:
        critics = self.train_states["critics"].network
        return self.actor.q_of(critics, observations, actions).mean(1, keepdim=True)

    def exploration_action(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        actions, carry = super().exploration_action(inputs, carry, first)
        if self.settings.noise_type is not None:
            normals = self.random.standard_normal(actions.shape)
            terms = action_noise(self.settings, self._progress)
            add_action_noise(actions, self._noise, normals, first, *terms)
        return actions, carry

    def _exploration(self, progresses: Iterable[float]) -> Exploration:
        if self.settings.noise_type is None:
            return Exploration()
        terms = np.array([action_noise(self.settings, each) for each in progresses])
        return Exploration(stds=terms[:, 1].copy(), persistence=terms.item(0), noise=self._noise)

    def state(self) -> State:
        return super().state() | {"noise": self._noise}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        restore(self._noise, state["noise"])
