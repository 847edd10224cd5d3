"""The tasks that `auto` is judged on, as plain functions, with thresholds that were fixed first.

Those in `HELD_OUT` take no part in tuning. MinAtar needs `pip install minatar`.
"""

import functools
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

make = functools.partial(functools.partial, gymnasium.make)


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    threshold: float
    source: str
    score: str = "mean_return"


def slow(name: str, seconds: float = 0.01) -> gymnasium.Env:
    def wait(reward):
        time.sleep(seconds)
        return reward

    return wrappers.TransformReward(gymnasium.make(name), wait)


def in_odd_units(name: str, reward_unit: float) -> gymnasium.Env:
    """Readings from 1e-6 to 1e4 times their size, far from 0, and actions from 100 to 5,000."""
    env = gymnasium.make(name)
    units = np.geomspace(1e-6, 1e4, *env.observation_space.shape)
    space = spaces.Box(-np.inf, np.inf, units.shape, np.float64)
    env = wrappers.TransformObservation(env, lambda reading: units * (reading + 30), space)
    if isinstance(env.action_space, spaces.Box):
        env = wrappers.RescaleAction(env, np.float32(100), np.float32(5000))
    return wrappers.TransformReward(env, lambda reward: reward_unit * reward)


def minatar(game: str) -> gymnasium.Env:
    from minatar.gym import BaseEnv

    return wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2500)


def inventory() -> gymnasium.Env:
    return _example("inventory.py")["Inventory"]()


@functools.cache
def _example(name: str) -> dict:
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


GYMNASIUM, OURS = "Gymnasium's threshold", "Ours"
NEAR_ZOO, NEAR_POPGYM = "Near RL Zoo's -172", "95% of POPGym's GRU"
TUNED = {
    "CartPole": Task(make("CartPole-v1"), 475, GYMNASIUM),
    "Pendulum": Task(make("Pendulum-v1"), -200, NEAR_ZOO),
    "MountainCar": Task(make("MountainCar-v0"), -110, GYMNASIUM),
    "LunarLander": Task(make("LunarLander-v3"), 200, GYMNASIUM),
    "HalfCheetah": Task(make("HalfCheetah-v5"), 4800, GYMNASIUM),
    "Taxi": Task(make("Taxi-v4"), 7, "Near the optimum, 7.9"),
    "Breakout": Task(functools.partial(minatar, "breakout"), 10, OURS),
    "DoorKey": Task(make("minigrid:MiniGrid-DoorKey-6x6-v0"), 0.9, OURS),
    "BlindCartPole": Task(make("popgym:popgym-PositionOnlyCartPoleEasy-v0"), 0.95, NEAR_POPGYM),
    "Robot": Task(make("rollick:rollick/TwoWheelFlat-v0"), 0.9, OURS, "success_rate"),
    "SlowPendulum": Task(functools.partial(slow, "Pendulum-v1"), -200, NEAR_ZOO),
    "OddPendulum": Task(functools.partial(in_odd_units, "Pendulum-v1", 1e-6), -200e-6, NEAR_ZOO),
}
HELD_OUT = {
    "OddAcrobot": Task(functools.partial(in_odd_units, "Acrobot-v1", 1e4), -100e4, GYMNASIUM),
    "MountainCarContinuous": Task(make("MountainCarContinuous-v0"), 90, GYMNASIUM),
    "Hopper": Task(make("Hopper-v5"), 2160, "SAC's after 300,000 steps"),
    "FrozenLake": Task(make("FrozenLake-v1"), 0.7, GYMNASIUM),
    "RepeatPrevious": Task(make("popgym:popgym-RepeatPreviousEasy-v0"), 0.95, NEAR_POPGYM),
    "Inventory": Task(inventory, -54.0 * 91, "The tuned base-stock rule"),
}
TASKS = TUNED | HELD_OUT
