"""The robot's observations. docs/robot.md lists each reading, with its unit, axis and scale."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import Array
from rollick.envs.tasks.two_wheel.following import Command
from rollick.envs.tasks.two_wheel.model import Robot, Vector
from rollick.envs.tasks.two_wheel.options import Options, draw
from rollick.envs.tasks.two_wheel.world import GRAVITY, Motion

_LARGEST_READING = 10.0
_BIASED = 6
"""So many of the onboard readings: the gyro's and the accelerometer's."""


def scales(options: Options, robot: Robot) -> dict[str, dict[str, float]]:
    """The entries of `state` and of `onboard`, and what each is divided by."""
    rates = dict.fromkeys(("roll_rate", "lean_rate", "turn_rate"), robot.tempo)
    wheels = dict.fromkeys(("left_speed", "right_speed"), robot.top_speed)
    speeds = dict.fromkeys(("forward_speed", "sideways_speed", "upward_speed"), 2.0 * robot.pace)
    command = {"commanded_speed": speeds["forward_speed"], "commanded_turn": robot.tempo}
    command = command if options.goal_type == "command" else {}
    place = {"x": 30.0, "y": 3.0, "z": 1.0, "roll": 0.25, "lean": 0.25, "heading": 1.0}
    targets = dict.fromkeys(("left_target", "right_target"), robot.top_speed)
    forces = dict.fromkeys(("forward_force", "sideways_force", "upward_force"), GRAVITY)
    return {
        "state": place | speeds | rates | targets | wheels | command,
        "onboard": rates | forces | wheels | command,
    }


class Sensors:
    def __init__(self, options: Options, robot: Robot) -> None:
        self._options, self._named = options, scales(options, robot)
        self._scales = {kind: np.array([*each.values()]) for kind, each in self._named.items()}
        self._bias: Any = 0.0
        boxes = {
            kind: spaces.Box(-_LARGEST_READING, _LARGEST_READING, each.shape)
            for kind, each in self._scales.items()
        }
        self.space: spaces.Space[Any] = boxes.get(options.sensors) or spaces.Dict(dict(boxes))

    def reset(self, random: np.random.Generator) -> None:
        self._bias = [draw(self._options.sensor_bias, random) for _ in range(_BIASED)]

    def read(
        self,
        motion: Motion,
        before: Motion,
        targets: list[float],
        command: Command | tuple[()],
        random: np.random.Generator,
    ) -> Any:
        kind, rates, readings = self._options.sensors, _along(motion.axes, motion.spin), {}
        if kind != "state":
            # An accelerometer on the axle feels its mean acceleration over the step, and gravity.
            x, y, z = (
                (now - then) / self._options.time_step_size
                for now, then in zip(motion.velocity, before.velocity, strict=True)
            )
            values = [*rates, *_along(motion.axes, (x, y, z + GRAVITY)), *motion.wheel_speeds]
            readings["onboard"] = own = [*values, *command] / self._scales["onboard"]
            own[: len(values)] = random.normal(own[: len(values)], self._options.sensor_noise)
            own[:_BIASED] += self._bias
        if kind != "onboard":
            angles = math.asin(max(-1, min(motion.axes[1][2], 1))), motion.lean, motion.heading
            values = [*motion.position, *angles, *motion.speeds, *rates, *targets]
            readings["state"] = [*values, *motion.wheel_speeds, *command] / self._scales["state"]
        clipped = {
            name: np.minimum(np.maximum(each, -_LARGEST_READING), _LARGEST_READING, dtype="f4")
            for name, each in readings.items()
        }
        return clipped.get(kind, clipped)

    def in_units(self, observation: Any) -> dict[str, float]:
        """An observation's `state` by name, with its scaling undone."""
        values: Array = observation["state"] if isinstance(observation, dict) else observation
        pairs = zip(self._named["state"].items(), values.tolist(), strict=True)
        return {name: scale * value for (name, scale), value in pairs}


def _along(axes: tuple[Vector, ...], vector: Vector) -> list[float]:
    return [x * vector[0] + y * vector[1] + z * vector[2] for x, y, z in axes]
