"""Hiding part of an observation."""

from typing import Any

import gymnasium

from rollick.arrays import Array


class Masked(gymnasium.ObservationWrapper[Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Sets some entries to zero, which their bounds must allow."""

    def __init__(self, env: gymnasium.Env[Any, Any], indices: list[int]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, indices=indices)
        super().__init__(env)
        self._indices = indices

    def observation(self, observation: Array) -> Array:
        masked = observation.copy()
        for index in self._indices:
            masked[index] = 0
        return masked
