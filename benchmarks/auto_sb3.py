"""Stable-Baselines3 at its defaults on a task of `suite.py`, for `auto.py`."""

import statistics
import time

import gymnasium
import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces, wrappers
from stable_baselines3.common.callbacks import BaseCallback

from learning import EVALUATION_SEED
from suite import Task


class OrdersAsBox(gymnasium.ActionWrapper):
    """SB3 has no mixed actions. An order from a supplier that is closed becomes none."""

    action_space = spaces.Box(-1, 1, (2,))

    def action(self, action):
        supplier = min(int(1.5 * (action[0] + 1)), 2)
        largest = self.env.action_space["quantity"].high
        is_open = self.unwrapped.action_masks()["supplier"][supplier]
        return {"supplier": supplier * is_open, "quantity": round(largest * (action[1] + 1) / 2)}


def adapted(task: Task) -> gymnasium.Env:
    """With no more than SB3 needs in order to run."""
    env = task.make()
    if isinstance(env.observation_space, spaces.Dict) and "mission" in env.observation_space.keys():  # noqa: SIM118
        env = wrappers.FlattenObservation(wrappers.FilterObservation(env, ["image", "direction"]))
    return OrdersAsBox(env) if isinstance(env.action_space, spaces.Dict) else env


class Deadline(BaseCallback):
    """It goes by the clock, since a slow simulator uses no processor."""

    def __init__(self, seconds: float):
        super().__init__()
        self.seconds, self.start, self.curve = seconds, time.perf_counter(), []

    def _on_step(self) -> bool:
        spent = time.perf_counter() - self.start
        # DQN's exploration ends after a tenth of the run, which is here one of time.
        self.model._total_timesteps = self.num_timesteps * self.seconds / spent
        if self.locals["dones"][0]:
            recent = [each["r"] for each in self.model.ep_info_buffer][-19:]
            latest = self.locals["infos"][0]["episode"]["r"]
            self.curve.append((spent, statistics.fmean([*recent, latest])))
        return spent < self.seconds


def attempt(task: Task, uses_replay: bool, seed: int, seconds: float, episodes: int) -> dict:
    """The last policy's `score`, the `choice` of algorithm, and a `curve` of training returns."""
    torch.set_num_threads(1)
    env = adapted(task)
    replay = "SAC" if isinstance(env.action_space, spaces.Box) else "DQN"
    name = replay if uses_replay else "PPO"
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    model = getattr(stable_baselines3, name)(policy, env, seed=seed, device="cpu")
    model.learn(10**9, deadline := Deadline(seconds))
    scores = [play(model, env, task, EVALUATION_SEED + each) for each in range(episodes)]
    facts = {"choice": name, "steps": model.num_timesteps, "curve": deadline.curve}
    return {"score": statistics.fmean(scores), **facts}


def play(model, env: gymnasium.Env, task: Task, seed: int) -> float:
    (observation, _), ended, total = env.reset(seed=seed), [False], 0.0
    while not any(ended):
        action, _ = model.predict(observation, deterministic=True)
        observation, reward, *ended, info = env.step(action if np.ndim(action) else int(action))
        total += float(reward)
    return float(info["is_success"]) if task.score == "success_rate" else total
