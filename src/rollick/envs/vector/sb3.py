"""A Stable-Baselines3 `VecEnv`, as Gymnasium's `VectorEnv`."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from rollick.envs.foreign import packages_of


def from_sb3_vec_env(env: Any) -> Any:
    """Anything but a `VecEnv` stays as it is."""
    if "stable_baselines3" not in packages_of(env) or not hasattr(env, "step_wait"):
        return env
    return FromVecEnv(env)


def convert_sb3_envs(values: dict[str, Any]) -> dict[str, Any]:
    """Settings whose environments are converted, and are still one object if they were."""
    names = [name for name in ("env", "eval_env") if name in values]
    converted = {id(values[name]): from_sb3_vec_env(values[name]) for name in names}
    return values | {name: converted[id(values[name])] for name in names}


class FromVecEnv(VectorEnv[Any, Any, Any]):
    def __init__(self, envs: Any) -> None:
        self._envs, self.num_envs = envs, envs.num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = envs.observation_space
        self.single_action_space = envs.action_space
        self.observation_space = batch_space(envs.observation_space, self.num_envs)
        self.action_space = batch_space(envs.action_space, self.num_envs)
        self.spec = envs.get_attr("spec", 0)[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if seed is not None:
            self._envs.seed(seed)
        return self._envs.reset(), self._envs.unwrapped.reset_infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        observations, rewards, dones, given = self._envs.step(actions)
        truncated = dones & np.array([each.get("TimeLimit.truncated", False) for each in given])
        infos = [
            {**new, "final_obs": info["terminal_observation"], "final_info": info} if done else info
            for done, info, new in zip(dones, given, self._envs.unwrapped.reset_infos, strict=True)
        ]
        return observations, rewards, dones & ~truncated, truncated, infos

    def call(self, name: str, *arguments: Any) -> list[Any]:
        """As Gymnasium's own kinds have it, for action masks and for hindsight's rewards."""
        if name == "has_wrapper_attr":
            return [hasattr(self._envs, *arguments) or self._envs.has_attr(*arguments)]
        results: list[Any] = self._envs.env_method(name, *arguments)
        return results
