"""The robot's action spaces and observations."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import Array
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.world import GRAVITY, Motion, Vector
from rollick.errors import InputError

TOP_SPEED = 6.15
"""Of a wheel's target, in rad/s."""
CHANGES = (-5, -3, -1, -0.1, 0, 0.1, 1, 3, 5)
"""What each choice adds to a target, in units of `target_velocity_change`."""

STATE = {
    **{"x": 30.0, "y": 3.0, "z": 1.0},
    **{"roll": 0.25, "lean": 0.25, "heading": 1.0},
    **{"forward_speed": 2.0, "sideways_speed": 2.0, "upward_speed": 2.0},
    **{"roll_rate": 1.0, "lean_rate": 1.0, "turn_rate": 1.0},
    **dict.fromkeys(("left_target", "right_target", "left_speed", "right_speed"), TOP_SPEED),
}
"""Each entry of the observation, in metres, radians and seconds, and what it is divided by."""
ONBOARD = {
    **{name: STATE[name] for name in ("roll_rate", "lean_rate", "turn_rate")},
    **dict.fromkeys(("forward_force", "sideways_force", "upward_force"), GRAVITY),
    **{name: STATE[name] for name in ("left_speed", "right_speed")},
}
_LARGEST_READING = 10.0


def action_space(mode: str) -> spaces.Space[Any]:
    if mode == "continuous":
        return spaces.Box(-TOP_SPEED, TOP_SPEED, (1,))
    if mode == "per_wheel":
        return spaces.MultiDiscrete([len(CHANGES)] * 2)
    return spaces.Discrete(len(CHANGES) ** (2 if mode == "pairs" else 1))


def next_targets(options: Options, targets: list[float], action: Any) -> list[float]:
    """The left and right wheels' targets after `action`."""
    if options.action_mode == "continuous":
        wanted = [np.asarray(action, float).item()] * 2
        if math.isnan(wanted[0]):
            raise InputError("the action is NaN.")
    else:
        if options.action_mode == "pairs":
            choices = divmod(int(action), len(CHANGES))
        else:
            choices = (action, action) if options.action_mode == "shared" else action
        if not all(0 <= choice < len(CHANGES) for choice in choices):
            raise InputError(f"the action {action} is not in {action_space(options.action_mode)}.")
        wanted = [
            target + CHANGES[choice] * options.target_velocity_change
            for target, choice in zip(targets, choices, strict=True)
        ]
    return [min(max(target, -TOP_SPEED), TOP_SPEED) for target in wanted]


def action_for(options: Options, target: float, left: float, right: float) -> Any:
    """The action that comes nearest to changing the wheels' targets by `left` and `right` rad/s.

    Modes that cannot steer go by the mean change. `target` is the wheels' mean one now.
    """
    if options.action_mode == "continuous":
        return np.clip([target + (left + right) / 2], -TOP_SPEED, TOP_SPEED).astype(np.float32)
    unit = options.target_velocity_change
    first, second, both = (
        min(range(len(CHANGES)), key=lambda choice: abs(CHANGES[choice] * unit - change))
        for change in (left, right, (left + right) / 2)
    )
    if options.action_mode == "per_wheel":
        return np.array([first, second])
    return both if options.action_mode == "shared" else first * len(CHANGES) + second


class Sensors:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._scales = np.array([*(ONBOARD if options.sensors == "onboard" else STATE).values()])
        self.space = spaces.Box(-_LARGEST_READING, _LARGEST_READING, self._scales.shape)

    def read(
        self, motion: Motion, before: Motion, targets: list[float], random: np.random.Generator
    ) -> Array:
        rates = _along(motion.axes, motion.spin)
        if self._options.sensors == "onboard":
            # An accelerometer on the axle feels its mean acceleration over the step, and gravity.
            x, y, z = (
                (now - then) / self._options.time_step_size
                for now, then in zip(motion.velocity, before.velocity, strict=True)
            )
            values = [*rates, *_along(motion.axes, (x, y, z + GRAVITY)), *motion.wheel_speeds]
            readings = random.normal(values / self._scales, self._options.sensor_noise)
        else:
            (forward, left, up), (vx, vy, vz) = motion.axes, motion.velocity
            heading = math.atan2(-left[0], left[1])
            cosine, sine = math.cos(heading), math.sin(heading)
            angles = math.asin(max(-1, min(left[2], 1))), math.atan2(-forward[2], up[2]), heading
            speeds = cosine * vx + sine * vy, cosine * vy - sine * vx, vz
            values = [*motion.position, *angles, *speeds, *rates, *targets, *motion.wheel_speeds]
            readings = values / self._scales
        return np.minimum(np.maximum(readings, -_LARGEST_READING), _LARGEST_READING, dtype="f4")


def in_units(observation: Array) -> dict[str, float]:
    """A `state` observation by name, with its scaling undone."""
    pairs = zip(STATE.items(), observation.tolist(), strict=True)
    return {name: scale * value for (name, scale), value in pairs}


def _along(axes: tuple[Vector, ...], vector: Vector) -> list[float]:
    return [x * vector[0] + y * vector[1] + z * vector[2] for x, y, z in axes]
