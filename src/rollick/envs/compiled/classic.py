"""Gymnasium's classic control tasks. Tests hold each to the original, step for step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending
from numpy.random import Generator

from rollick.arrays import Array
from rollick.envs.compiled.interface import CompiledEnv
from rollick.kernels.compiler import Function

_jitable: Callable[[Function], Function] = extending.register_jitable


class Classic(CompiledEnv):
    """Takes its spaces and constants from Gymnasium's own environment."""

    attributes: tuple[str, ...] = ()

    def __init__(self, original: Any) -> None:
        self.observation_space = original.observation_space
        self.action_space = original.action_space
        self.constants = [float(getattr(original, name)) for name in self.attributes]

    @staticmethod
    def observe(state: Array, constants: Array, observation: Array) -> None:
        for index in range(len(state)):
            observation[index] = state[index]


class CartPole(Classic):
    """Barto, Sutton and Anderson, 1983: a cart of 1 kg, and a pole of 0.1 kg and 1 m."""

    state_size, attributes = 4, ("_sutton_barto_reward",)

    @staticmethod
    def begin(state: Array, constants: Array, random: Generator) -> None:
        for index in range(4):
            state[index] = random.uniform(-0.05, 0.05)

    @staticmethod
    def advance(
        state: Array, action: Array, constants: Array, random: Generator
    ) -> tuple[float, bool]:
        _, speed, angle, spin = state
        sine, cosine = math.sin(angle), math.cos(angle)
        push = ((10.0 if action[0] else -10.0) + 0.05 * spin**2 * sine) / 1.1
        turning = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
        for index, rate in enumerate((speed, push - 0.05 * turning * cosine / 1.1, spin, turning)):
            state[index] += 0.02 * rate
        has_failed = abs(state[0]) > 2.4 or abs(state[2]) > math.radians(12)
        return -1.0 * has_failed if constants[0] else 1.0, has_failed


class Pendulum(Classic):
    """A rod of 1 kg and 1 m. The state is its angle from upright, and its spin."""

    state_size, attributes = 2, ("g",)

    @staticmethod
    def begin(state: Array, constants: Array, random: Generator) -> None:
        state[0] = random.uniform(-math.pi, math.pi)
        state[1] = random.uniform(-1.0, 1.0)

    @staticmethod
    def advance(
        state: Array, action: Array, constants: Array, random: Generator
    ) -> tuple[float, bool]:
        (angle, spin), torque = state, action[0]
        state[1] = _limited(spin + 0.05 * (1.5 * constants[0] * math.sin(angle) + 3.0 * torque), 8)
        state[0] += 0.05 * state[1]
        return -(_wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2), False

    @staticmethod
    def observe(state: Array, constants: Array, observation: Array) -> None:
        observation[0], observation[1] = math.cos(state[0]), math.sin(state[0])
        observation[2] = state[1]


class Acrobot(Classic):
    """As in Sutton and Barto's book: two links of 1 kg and 1 m, with a motor at the elbow.

    The state is the shoulder's and the elbow's angle, and then their spins.
    """

    state_size = 4

    @staticmethod
    def begin(state: Array, constants: Array, random: Generator) -> None:
        for index in range(4):
            state[index] = np.float32(random.uniform(-0.1, 0.1))

    @staticmethod
    def advance(
        state: Array, action: Array, constants: Array, random: Generator
    ) -> tuple[float, bool]:
        start, rates = (state[0], state[1], state[2], state[3]), (0.0, 0.0, 0.0, 0.0)
        # One Runge-Kutta step of 0.2 s: how far ahead each stage looks, and its weight.
        for ahead, weight in ((0.0, 1.0), (0.1, 2.0), (0.1, 2.0), (0.2, 1.0)):
            rates = _acrobot_rates(start, rates, ahead, action[0] - 1.0)
            for index in range(4):
                state[index] += 0.2 / 6 * weight * rates[index]
        state[0], state[1] = _wrapped(state[0]), _wrapped(state[1])
        state[2], state[3] = _limited(state[2], 4 * math.pi), _limited(state[3], 9 * math.pi)
        is_up = math.cos(state[0]) + math.cos(state[0] + state[1]) < -1
        return is_up - 1.0, is_up

    @staticmethod
    def observe(state: Array, constants: Array, observation: Array) -> None:
        for joint in range(2):
            observation[2 * joint] = math.cos(state[joint])
            observation[2 * joint + 1] = math.sin(state[joint])
            observation[4 + joint] = state[2 + joint]


class MountainCar(Classic):
    """Moore, 1990. The state is the car's position and velocity."""

    state_size, attributes = 2, ("goal_position", "goal_velocity")

    @staticmethod
    def begin(state: Array, constants: Array, random: Generator) -> None:
        state[0] = random.uniform(-0.6, -0.4)

    @staticmethod
    def advance(
        state: Array, action: Array, constants: Array, random: Generator
    ) -> tuple[float, bool]:
        return -1.0, _drive(state, 0.001 * (action[0] - 1.0), constants)


class ContinuousMountainCar(MountainCar):
    @staticmethod
    def advance(
        state: Array, action: Array, constants: Array, random: Generator
    ) -> tuple[float, bool]:
        is_there = _drive(state, 0.0015 * action[0], constants)
        return 100.0 * is_there - 0.1 * action[0] ** 2, is_there


COUNTERPARTS: dict[str, type[Classic]] = {
    "gymnasium.envs.classic_control.cartpole": CartPole,
    "gymnasium.envs.classic_control.pendulum": Pendulum,
    "gymnasium.envs.classic_control.acrobot": Acrobot,
    "gymnasium.envs.classic_control.mountain_car": MountainCar,
    "gymnasium.envs.classic_control.continuous_mountain_car": ContinuousMountainCar,
}
"""By the module of the original's class, which a user's subclass does not share."""


@_jitable
def _limited(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@_jitable
def _wrapped(angle: float) -> float:
    return (angle + math.pi) % math.tau - math.pi


@_jitable
def _drive(state: Array, thrust: float, goal: Array) -> bool:
    velocity = _limited(state[1] + thrust - 0.0025 * math.cos(3 * state[0]), 0.07)
    state[0] = min(max(state[0] + velocity, -1.2), 0.6)
    state[1] = max(velocity, 0.0) if state[0] == -1.2 else velocity
    return state[0] >= goal[0] and state[1] >= goal[1]


@_jitable
def _acrobot_rates(
    start: Any, rates: Any, ahead: float, torque: float
) -> tuple[float, float, float, float]:
    """The state's rate of change, `ahead` seconds along `rates` from `start`."""
    shoulder, elbow = start[0] + ahead * rates[0], start[1] + ahead * rates[1]
    swing, bend = start[2] + ahead * rates[2], start[3] + ahead * rates[3]
    inertia, coupling = 3.5 + math.cos(elbow), 1.25 + 0.5 * math.cos(elbow)
    lever, forearm = 0.5 * math.sin(elbow), 4.9 * math.sin(shoulder + elbow)
    upper = 14.7 * math.sin(shoulder) + forearm - lever * bend * (bend + 2 * swing)
    lower = torque - forearm - lever * swing**2
    bending = (lower + coupling / inertia * upper) / (1.25 - coupling**2 / inertia)
    return swing, bend, -(coupling * bending + upper) / inertia, bending
