"""Wrappers that change the task, under the arguments that RL Baselines3 Zoo's have.

Stored runs name these, so the names must last.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.envs.tasks import VELOCITIES
from rollick.envs.tasks.masked import Masked

_Env = gymnasium.Env[Any, Any]
_Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]


def _continuous_actions(env: _Env) -> spaces.Box:
    if not isinstance(env.action_space, spaces.Box):
        raise ValueError("it needs continuous actions")
    return env.action_space


class ActionNoise(_Wrapper):
    """Adds normal noise to each action, which the agent does not see."""

    def __init__(self, env: _Env, noise_std: float = 0.1) -> None:
        super().__init__(env)
        if noise_std < 0:
            raise ValueError("noise_std must be 0 or more")
        self._box, self._std = _continuous_actions(env), noise_std

    def step(self, action: Any) -> Any:
        # The environment's own generator is the one that a resumed run restores.
        noisy = self.np_random.normal(action, self._std, self._box.shape)
        return self.env.step(noisy.clip(self._box.low, self._box.high).astype(self._box.dtype))


class ActionSmoothing(_Wrapper):
    """Takes the actions' exponential moving average, which starts each episode at zero."""

    def __init__(self, env: _Env, smoothing_coef: float = 0.0) -> None:
        super().__init__(env)
        if not 0 <= smoothing_coef <= 1:
            raise ValueError("smoothing_coef must be from 0 to 1")
        self._box, self._decay = _continuous_actions(env), smoothing_coef

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._average = np.zeros(self._box.shape)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._average += (1 - self._decay) * (action - self._average)
        return self.env.step(self._average.astype(self._box.dtype))


class DelayedReward(_Wrapper):
    """Holds rewards back, and pays their sum every `delay` steps and at an episode's end."""

    def __init__(self, env: _Env, delay: int = 10) -> None:
        super().__init__(env)
        if delay < 1:
            raise ValueError("delay must be 1 or more")
        self._delay = delay
        self._pending: list[float] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._pending = []
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._pending.append(float(reward))
        released = 0.0
        if len(self._pending) >= self._delay or terminated or truncated:
            released, self._pending = sum(self._pending), []
        return observation, released, terminated, truncated, info


class EndOnSuccess(_Wrapper):
    """Ends an episode once `info["is_success"]` has held for `n_successes` steps in a row.

    That is a truncation, unless it `terminates`. Every reward, hindsight's too, gains
    `reward_offset`.
    """

    def __init__(
        self, env: _Env, reward_offset: float = 0.0, n_successes: int = 1, terminates: bool = False
    ) -> None:
        super().__init__(env)
        self._offset, self._needed, self._terminates = reward_offset, n_successes, terminates
        self._streak = 0
        if env.has_wrapper_attr("compute_reward"):
            self.compute_reward = self._compute_reward

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._streak = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._streak = self._streak + 1 if info.get("is_success") else 0
        if self._streak >= self._needed:
            terminated, truncated = (True, truncated) if self._terminates else (terminated, True)
        return observation, float(reward) + self._offset, terminated, truncated, info

    def _compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        reward = self.env.get_wrapper_attr("compute_reward")(achieved_goal, desired_goal, info)
        return reward + self._offset


class MaskVelocity(Masked):
    """Shows zero in place of each velocity, as the `NoVel` ids do."""

    def __init__(self, env: _Env) -> None:
        spec = env.unwrapped.spec
        if spec is None or spec.name not in VELOCITIES:
            raise ValueError(f"it knows only {', '.join(VELOCITIES)}; set masked_indices instead")
        super().__init__(env, VELOCITIES[spec.name])
