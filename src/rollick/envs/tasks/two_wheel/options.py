"""The robot's arguments."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from rollick.errors import InputError
from rollick.settings.fields import Count, Fraction, NonNegative, Number, Positive, Section, number
from rollick.settings.resolve import explain

PHYSICS_RATE = 240


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _seconds(value: Any) -> float:
    """From a number, or a fraction such as 1/20."""
    top, slash, bottom = value.partition("/") if isinstance(value, str) else (value, "", "")
    seconds = number(top) / (number(bottom) or float("inf")) if slash else number(top)
    if not 0.999 / PHYSICS_RATE <= seconds <= 1:
        raise ValueError(f"{value} is not from 1/{PHYSICS_RATE} to 1 second")
    return seconds


_Word = BeforeValidator(_lower)
_Spread = Annotated[Number, Field(ge=0, lt=1)]
Terrain = Annotated[Literal["flat", "slope"], _Word]
GoalType = Annotated[Literal["distance", "time"], _Word]


class Options(Section):
    environment_type: Terrain = "flat"
    goal_type: GoalType = "distance"
    x_distance_to_goal: Annotated[Positive, Field(lt=45)] = 30.0
    goal_step: Count = 400
    time_step_size: Annotated[float, BeforeValidator(_seconds)] = 1 / 20
    action_mode: Annotated[Literal["shared", "pairs", "per_wheel", "continuous"], _Word] = "shared"
    target_velocity_change: Positive = 0.5
    sensors: Annotated[Literal["state", "onboard"], _Word] = "state"
    sensor_noise: NonNegative = 0.02
    reward: Annotated[Literal["progress", "transient", "sparse"], _Word] = "progress"
    distance_to_goal_penalty: Number = 0.7
    time_penalty: Number = 0.2
    max_torque: Positive | None = None
    push_force: NonNegative = 0.0
    push_probability: Fraction = 0.02
    mass_spread: _Spread = 0.0
    friction_spread: _Spread = 0.0

    @classmethod
    def read(cls, values: dict[str, Any]) -> "Options":
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError("\n".join(explain(cls, each) for each in error.errors())) from None
