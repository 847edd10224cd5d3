"""Wrappers that RL Baselines3 Zoo's files ask for. Settings name these, so the names must last."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.arrays import Array

_Env = gymnasium.Env[Any, Any]


class _Features(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Rewrites a vector observation or, in a goal environment, its `observation` part."""

    def __init__(self, env: _Env) -> None:
        super().__init__(env)
        space = env.observation_space
        self._is_nested = isinstance(space, spaces.Dict)
        own = space.spaces.get("observation") if isinstance(space, spaces.Dict) else space
        if not isinstance(own, spaces.Box) or len(own.shape) != 1:
            raise ValueError("it needs a vector, or a Dict with one under `observation`")
        self._box = own

    def _set_bounds(self, low: Array, high: Array) -> None:
        box = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        whole: Any = self.env.observation_space
        self.observation_space = (
            spaces.Dict({**whole.spaces, "observation": box}) if self._is_nested else box
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._rewrite(observation, None), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self._rewrite(observation, action), *rest

    def _rewrite(self, observation: Any, action: Any) -> Any:
        vector = observation["observation"] if self._is_nested else observation
        features = self._features(vector, action).astype(np.float32)
        return {**observation, "observation": features} if self._is_nested else features

    def _features(self, vector: Array, action: Any) -> Array:
        """`action` is None after a reset."""
        raise NotImplementedError


class TimeFeature(_Features):
    """Appends the fraction of the episode that is left: Pardo et al., arXiv 1712.00378.

    `max_steps` serves where the environment states no limit. In `test_mode` that stays 1.
    """

    def __init__(self, env: _Env, max_steps: int = 1000, test_mode: bool = False) -> None:
        super().__init__(env)
        self._limit = (env.spec and env.spec.max_episode_steps) or max_steps
        self._pace, self._steps = int(not test_mode), 0
        self._set_bounds(np.append(self._box.low, 0), np.append(self._box.high, 1))

    def _features(self, vector: Array, action: Any) -> Array:
        self._steps = 0 if action is None else self._steps + self._pace
        return np.append(vector, 1 - self._steps / self._limit)


class History(_Features):
    """The latest `horizon` observations and then as many actions, oldest first. Zeros pad them."""

    def __init__(self, env: _Env, horizon: int = 2) -> None:
        super().__init__(env)
        if not isinstance(actions := env.action_space, spaces.Box):
            raise ValueError("it needs continuous actions; use frame_stack or memory instead")
        parts = [self._box] * horizon + [actions] * horizon
        self._set_bounds(
            np.concatenate([np.minimum(each.low, 0).ravel() for each in parts]),
            np.concatenate([np.maximum(each.high, 0).ravel() for each in parts]),
        )
        self._shapes = (horizon, self._box.low.size), (horizon, actions.low.size)

    def _features(self, vector: Array, action: Any) -> Array:
        if action is None:
            self._kept = [np.zeros(shape) for shape in self._shapes]
        for kept, latest in zip(self._kept, (vector, 0 if action is None else action), strict=True):
            kept[:-1], kept[-1] = kept[1:], np.ravel(latest)
        return np.concatenate(self._kept, axis=None)


class FrameSkip(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Repeats each action `skip` times, and sums the rewards."""

    def __init__(self, env: _Env, skip: int = 4) -> None:
        super().__init__(env)
        if skip < 1:
            raise ValueError("skip must be 1 or more")
        self._skip = skip

    def step(self, action: Any) -> Any:
        total = 0.0
        for _ in range(self._skip):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


# Its number of type parameters differs between Gymnasium's versions.
class Resize(gymnasium.wrappers.ResizeObservation):  # type: ignore[type-arg, unused-ignore]
    """Gymnasium's, which insists on a tuple where YAML gives a list."""

    def __init__(self, env: _Env, shape: Sequence[int]) -> None:
        super().__init__(env, (shape[0], shape[1]))
