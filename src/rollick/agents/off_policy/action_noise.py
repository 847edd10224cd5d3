"""What SAC, TQC and TD3 share besides: noise on the actions that they explore with."""

import numpy as np

from rollick.agents.exploration import action_noise
from rollick.agents.off_policy.base import OffPolicy
from rollick.arrays import Array, Arrays, Carry, State, restore
from rollick.errors import InputError


class NoisyOffPolicy(OffPolicy):
    def _set_up(self) -> None:
        super()._set_up()
        if self.settings.noise_type and not self.actor.actions.is_continuous:
            raise InputError(
                "noise_type is for continuous actions, and these have discrete ones. Leave it out."
            )
        self._noise = np.zeros((self.settings.n_envs, self.actor.actions.components))

    def exploration_action(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        actions, carry = super().exploration_action(inputs, carry, first)
        if self.settings.noise_type is None:
            return actions, carry
        self._noise = action_noise(self.settings, self._noise, first, self._progress, self.random)
        return np.clip(actions + self._noise, -1, 1).astype(np.float32), carry

    def state(self) -> State:
        return super().state() | {"noise": self._noise}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        restore(self._noise, state["noise"])
