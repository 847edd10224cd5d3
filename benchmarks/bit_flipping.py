"""The bit-flipping task of Andrychowicz et al., arXiv 1707.01495, section 3.1."""

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlipping(gymnasium.Env):
    """Each action flips one bit. Every step pays -1 until the bits match a random goal."""

    def __init__(self, bits: int = 15) -> None:
        self.bits = bits
        keys = ("achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.goal = np.zeros(self.bits, np.int8)
        while (self.state == self.goal).all():
            self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        solved = bool(self.compute_terminated(self.state, self.goal, {}))
        return (
            self._observe(),
            solved - 1.0,
            solved,
            self.steps >= self.bits,
            {"is_success": solved},
        )

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def _observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}
