"""The robot's arguments."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from rollick.envs.tasks.two_wheel.model import Body, Robot, Wheel
from rollick.envs.tasks.two_wheel.urdf import read_urdf
from rollick.errors import InputError
from rollick.settings.fields import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Number,
    Positive,
    Section,
    as_list,
    number,
)
from rollick.settings.resolve import explain

PHYSICS_RATE, _FOR_OTHER_ROBOTS = 240, 400
SIZES = "body_size", "body_mass", "wheel_radius", "wheel_width", "wheel_mass", "track_width"
_MODELS: dict[str, tuple[Any, ...]] = {
    "tall": ((0.28, 0.8, 1.6), 5.0, 0.4, 0.24, 1.0, 1.2),
    "desk": ((0.06, 0.14, 0.18), 0.8, 0.04, 0.025, 0.1, 0.18),
}
"""Their `SIZES`."""
_UNLESS_TALL = {"time_step_size": 1 / 100, "target_velocity_change": 1.0}
STEERING = "pairs", "per_wheel", "continuous_per_wheel"


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _seconds(value: Any) -> float:
    """From a number, or a fraction such as 1/20."""
    top, slash, bottom = value.partition("/") if isinstance(value, str) else (value, "", "")
    seconds = number(top) / (number(bottom) or float("inf")) if slash else number(top)
    if not 0.999 / PHYSICS_RATE <= seconds <= 1:
        raise ValueError(f"{value} is not from 1/{PHYSICS_RATE} to 1 second")
    return seconds


def _model_name(value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return _lower(value) if isinstance(value, str) and _lower(value) in _MODELS else value


def _ends(value: Any) -> Any:
    """A number is a range of its own."""
    ends = as_list(value)
    if len(ends) not in (1, 2):
        raise ValueError(f"{value} is not a number, or a range such as [0, 2]")
    return ends[0], ends[-1]


def _in_order(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError(f"the range {[*ends]} must have its lower end first")
    return ends


def draw(ends: tuple[Any, Any], random: np.random.Generator) -> Any:
    """Uniformly, with both ends. A single number takes nothing from `random`."""
    if ends[0] == ends[1]:
        return ends[0]
    is_whole = isinstance(ends[0], int)
    return int(random.integers(*ends, endpoint=True)) if is_whole else random.uniform(*ends)


_Word = BeforeValidator(_lower)
_T = TypeVar("_T")
_Range = Annotated[tuple[_T, _T], BeforeValidator(_ends), AfterValidator(_in_order)]
_Length = Annotated[Number, Field(ge=0.001, le=10)]
_Mass = Annotated[Number, Field(ge=0.001, le=1000)]
_Spread = Annotated[Number, Field(ge=0, lt=1)]
Terrain = Annotated[Literal["flat", "slope"], _Word]
GoalType = Annotated[Literal["distance", "time", "command"], _Word]


class Options(Section):
    environment_type: Terrain = "flat"
    goal_type: GoalType = "distance"
    x_distance_to_goal: Annotated[Positive, Field(lt=45)] = 30.0
    goal_step: Count = 400
    time_step_size: Annotated[float, BeforeValidator(_seconds)] = 1 / 20
    action_mode: Annotated[
        Literal["shared", "pairs", "per_wheel", "continuous", "continuous_per_wheel"], _Word
    ] = "shared"
    target_velocity_change: Positive = 0.5
    sensors: Annotated[Literal["state", "onboard", "both"], _Word] = "state"
    sensor_noise: NonNegative = 0.02
    reward: Annotated[Literal["progress", "transient", "sparse"], _Word] = "progress"
    distance_to_goal_penalty: Number = 0.7
    time_penalty: Number = 0.2
    max_torque: _Range[Positive] | None = None
    push_force: NonNegative = 0.0
    push_probability: Fraction = 0.02
    mass_spread: _Spread = 0.0
    friction_spread: _Spread = 0.0
    simulator: Annotated[Literal["pybullet", "mujoco"], _Word] = "pybullet"
    robot: Annotated[str, BeforeValidator(_model_name)] = "tall"
    body_size: Annotated[tuple[_Length, _Length, _Length], BeforeValidator(as_list)] | None = None
    body_mass: _Mass | None = None
    wheel_radius: _Length | None = None
    wheel_width: _Length | None = None
    wheel_mass: _Mass | None = None
    track_width: _Length | None = None
    top_speed: Annotated[Positive, Field(le=100)] | None = None
    action_delay: _Range[Annotated[Integer, Field(ge=0, le=1000)]] = (0, 0)
    motor_lag: _Range[NonNegative] = (0.0, 0.0)
    motor_stiffness: _Range[Positive] | None = None
    sensor_bias: _Range[Number] = (0.0, 0.0)
    command_speed: Positive | None = None
    command_turn: Positive | None = None

    @classmethod
    def read(cls, values: dict[str, Any]) -> "Options":
        is_tall = _model_name(values.get("robot", "tall")) == "tall"
        try:
            options = cls.model_validate(values if is_tall else _UNLESS_TALL | values)
        except ValidationError as error:
            raise InputError("\n".join(explain(cls, each) for each in error.errors())) from None
        if problem := options._problem():
            raise InputError(f"{problem}.")
        return options

    def _problem(self) -> str | None:
        sizes = [x for x in SIZES if getattr(self, x) is not None and x != "wheel_radius"]
        if sizes and self.robot not in _MODELS:
            return f"{sizes[0]} comes from the URDF. Change it there"
        if any(self.sensor_bias) and self.sensors == "state":
            return "sensor_bias is for onboard readings. Set sensors to onboard or both"
        if self.goal_type != "command":
            has_limits = self.command_speed or self.command_turn
            return "command_speed and command_turn need goal_type command" if has_limits else None
        if self.action_mode not in STEERING:
            return f"to follow a turn, action_mode must be one that steers: {', '.join(STEERING)}"
        if self.reward == "transient":
            return "the transient reward has no term for a command. Use progress or sparse"
        return None

    @property
    def physics_rate(self) -> int:
        return PHYSICS_RATE if self.robot == "tall" else _FOR_OTHER_ROBOTS

    @property
    def has_ideal_motors(self) -> bool:
        return self.motor_stiffness is None and not any(self.motor_lag)

    def build_robot(self) -> Robot:
        if self.robot in _MODELS:
            pairs = zip(SIZES, _MODELS[self.robot], strict=True)
            size, mass, radius, width, wheel_mass, track = (getattr(self, x) or y for x, y in pairs)
            body, wheel = Body.box(size, mass), Wheel.disc(wheel_mass, radius, width)
        else:
            body, wheel, track = read_urdf(Path(self.robot).expanduser(), self.wheel_radius)
        return Robot(body, wheel, track, self.top_speed or (6.15 if self.robot == "tall" else 30.0))
