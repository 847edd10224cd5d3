"""Running statistics, and the reward scaling built on them."""

import math

import numpy as np

from rollick.arrays import Array, State, restore
from rollick.kernels import statistics

EPSILON = 1e-8


def new_moments(size: int, epsilon: float = EPSILON) -> Array:
    """[3, size], from a faint prior of mean 0 and variance 1, as in Stable-Baselines3.

    It would hide a small variance just as `epsilon` does, so it fades with that.
    """
    return np.repeat([[1e-4 * min(epsilon / EPSILON, 1)], [0.0], [1.0]], size, axis=1)


class RewardScaler:
    """Divides rewards by the standard deviation of their discounted sum (arXiv 2005.12729)."""

    def __init__(self, envs: int, gamma: float, clip: float, epsilon: float = EPSILON) -> None:
        self._gamma, self._clip, self._epsilon = float(gamma), float(clip), epsilon
        self._sums = np.zeros(envs)
        self._moments = new_moments(1, epsilon)

    def __call__(self, rewards: Array, first: Array, valid: Array) -> Array:
        """Include one step's rewards [envs] in the statistics, and return them scaled."""
        scaled = np.empty(len(rewards))
        statistics.scale_rewards(rewards, first, valid, *self.for_kernels(), scaled)
        return scaled

    def observe(self, rewards: Array, first: Array) -> None:
        """Include logged episodes, whose steps follow one another in `rewards`."""
        statistics.include_returns(rewards, first, self._gamma, self._moments)

    def scale(self, rewards: Array) -> Array:
        """Rewards of any shape, scaled as the statistics now stand."""
        std = math.sqrt(self._moments[statistics.VARIANCE, 0] + self._epsilon)
        return (rewards / std).clip(-self._clip, self._clip)

    def for_kernels(self) -> tuple[float, float, float, Array, Array]:
        """The last fields of `statistics.Scaling`."""
        return self._gamma, self._clip, self._epsilon, self._sums, self._moments

    def state(self) -> State:
        return {"sums": self._sums, "moments": self._moments}

    def load_state(self, state: State) -> None:
        restore(self._sums, state["sums"])
        self.load_moments(state["moments"])

    def load_moments(self, moments: Array) -> None:
        restore(self._moments, moments)
