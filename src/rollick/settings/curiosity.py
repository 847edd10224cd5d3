"""The `curiosity` section."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from rollick.settings.fields import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Number,
    Positive,
    Section,
    choice,
)
from rollick.settings.references import Named


class Stream(NamedTuple):
    """A column of rewards, with a value and an advantage of its own."""

    weight: float
    gamma: float
    is_episodic: bool
    """Its return ends with the episode."""


class Curiosity(Section):
    kind: Annotated[Literal["rnd"], BeforeValidator(choice)] = "rnd"
    ext_coef: NonNegative = 2.0
    int_coef: NonNegative = 1.0
    int_gamma: Annotated[Fraction, Field(lt=1)] = 0.99
    update_proportion: Annotated[Number, Field(gt=0, le=1)] = 0.25
    warm_up_rollouts: Annotated[Integer, Field(ge=0)] = 50
    learning_rate: Positive | None = None
    embedding: Count | None = None
    net_arch: list[Count] = Field(default=[128, 128], min_length=1)
    target_scale: Positive = 3.0
    target: Named | None = None
    predictor: Named | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if value is False or choice(value) == "none":
            return None
        return {} if value is True else {"kind": value} if isinstance(value, str) else value


class ReplayCuriosity(Curiosity):
    ext_coef: NonNegative = 1.0
