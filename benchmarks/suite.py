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

from bit_flipping import BitFlipping


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    threshold: float
    source: str
    score: str = "mean_return"
    preset: dict | None = None
    """The arguments of `rollick.train` for the hand-tuned preset that suits it best."""
    most_episodes: int = 1000
    """For judging a policy."""


def named(name: str, threshold: float, source: str, score: str = "mean_return", **preset) -> Task:
    """It is made by a function, so that only its preset knows its id."""
    make = functools.partial(gymnasium.make, name)
    return Task(make, threshold, source, score, preset | {"env": name} if preset else None)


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
    "CartPole": named("CartPole-v1", 475, GYMNASIUM, algo="ppo"),
    "Pendulum": named("Pendulum-v1", -200, NEAR_ZOO, algo="sac"),
    "MountainCar": named("MountainCar-v0", -110, GYMNASIUM, algo="dqn"),
    "LunarLander": named("LunarLander-v3", 200, GYMNASIUM, algo="ppo"),
    "HalfCheetah": named("HalfCheetah-v5", 4800, GYMNASIUM, algo="sac", preset="fast"),
    "Taxi": named("Taxi-v4", 7, "Near the optimum, 7.9"),
    "Breakout": Task(functools.partial(minatar, "breakout"), 10, OURS),
    "DoorKey": named("minigrid:MiniGrid-DoorKey-6x6-v0", 0.9, OURS, algo="ppo"),
    "BlindCartPole": named(
        "popgym:popgym-PositionOnlyCartPoleEasy-v0", 0.95, NEAR_POPGYM, algo="ppo", memory="gru"
    ),
    "Robot": named("rollick:rollick/TwoWheelFlat-v0", 0.9, OURS, "success_rate", algo="ppo"),
    "SlowPendulum": Task(functools.partial(slow, "Pendulum-v1"), -200, NEAR_ZOO, most_episodes=30),
    "OddPendulum": Task(functools.partial(in_odd_units, "Pendulum-v1", 1e-6), -200e-6, NEAR_ZOO),
}
HELD_OUT = {
    "OddAcrobot": Task(functools.partial(in_odd_units, "Acrobot-v1", 1e4), -100e4, GYMNASIUM),
    "MountainCarContinuous": named("MountainCarContinuous-v0", 90, GYMNASIUM, algo="ppo"),
    "Hopper": named("Hopper-v5", 2160, "SAC's after 300,000 steps", algo="sac", preset="fast"),
    "FrozenLake": named("FrozenLake-v1", 0.7, GYMNASIUM),
    "RepeatPrevious": named(
        "popgym:popgym-RepeatPreviousEasy-v0", 0.95, NEAR_POPGYM, algo="ppo", memory="gru"
    ),
    "Inventory": Task(inventory, -54.0 * 91, "The tuned base-stock rule"),
}
TASKS = TUNED | HELD_OUT
PRACTICE = {
    "Walker": named("Walker2d-v5", 2470, "SAC's after 300,000 steps"),
    "Biped": named("BipedalWalker-v3", 300, GYMNASIUM),
    "ContinuousLander": named("LunarLanderContinuous-v3", 200, GYMNASIUM),
    "Reacher": named("Reacher-v5", -3.75, GYMNASIUM),
    "DoublePendulum": named("InvertedDoublePendulum-v5", 9100, GYMNASIUM),
    "Swimmer": named("Swimmer-v5", 360, GYMNASIUM),
    "Asterix": Task(functools.partial(minatar, "asterix"), 10, OURS),
    "CountRecall": named("popgym:popgym-CountRecallEasy-v0", 0.17, NEAR_POPGYM),
    "RepeatFirst": named("popgym:popgym-RepeatFirstEasy-v0", 0.95, NEAR_POPGYM),
    "Cue": named("minigrid:MiniGrid-MemoryS7-v0", 0.9, OURS),
    "Recall": named("rollick:rollick/Recall-v0", 0.95, OURS, "success_rate"),
    "BlindPendulum": named("rollick:PendulumNoVel-v1", -250, OURS),
    "Maze": named("gymnasium_robotics:PointMaze_UMaze-v3", 0.9, OURS, "success_rate"),
    "Bits": Task(BitFlipping, 0.9, OURS, "success_rate"),
    "SlowCartPole": Task(functools.partial(slow, "CartPole-v1"), 475, GYMNASIUM, most_episodes=5),
    "Labyrinth": named("sparse:Maze-v0", 0.9, OURS, "success_rate"),
    "Glide": named("sparse:Glide-v0", 0.9, OURS, "success_rate"),
}
"""More to tune on. They are not reported."""
