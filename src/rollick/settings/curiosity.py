"""The `curiosity` section."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from rollick.settings.fields import (
    Count,
    Fraction,
    Integer,
    NonNegative,
    Positive,
    PositiveFraction,
    Section,
    as_items,
    choice,
)
from rollick.settings.references import Named
from rollick.settings.schedules import Rate, constant

_EPISODIC = {"ext_coef": 1.0, "int_coef": "lin_0.1", "warm_up_rollouts": 0}
_DEFAULTS = {"episodic": _EPISODIC, "noveld": _EPISODIC, "e3b": _EPISODIC | {"learning_rate": 1e-4}}
"""Where they are not RND's. At a policy's rate, E3B's features soon tell only the action apart."""
_ONLY_FOR = {
    "revisits": ("episodic",),
    **dict.fromkeys(["cell_size", "indices"], ("episodic", "noveld")),
    **dict.fromkeys(["target_scale", "target", "predictor"], ("rnd", "noveld")),
    **dict.fromkeys(
        ["update_proportion", "learning_rate", "embedding", "net_arch"], ("rnd", "noveld", "e3b")
    ),
}


class Stream(NamedTuple):
    """A column of rewards, with a value and an advantage of its own."""

    weight: float
    gamma: float
    is_episodic: bool
    """Its return ends with the episode."""


class Curiosity(Section):
    kind: Annotated[Literal["rnd", "episodic", "noveld", "e3b"], BeforeValidator(choice)] = "rnd"
    ext_coef: NonNegative = 2.0
    int_coef: Rate = constant(1.0)
    int_gamma: Annotated[Fraction, Field(lt=1)] = 0.99
    update_proportion: PositiveFraction = 0.25
    warm_up_rollouts: Annotated[Integer, Field(ge=0)] = 50
    learning_rate: Positive | None = None
    embedding: Count | None = None
    net_arch: list[Count] = Field(default=[128, 128], min_length=1)
    target_scale: Positive = 3.0
    target: Named | None = None
    predictor: Named | None = None
    cell_size: Positive = 0.5
    indices: Annotated[list[Annotated[Integer, Field(ge=0)]], BeforeValidator(as_items)] = Field(
        default=[]
    )
    revisits: bool = False

    @model_validator(mode="before")
    @classmethod
    def _take_its_kinds_defaults(cls, value: Any) -> Any:
        if not isinstance(value := cls.expand(value), Mapping):
            return value
        return {**_DEFAULTS.get(str(choice(value.get("kind"))), {}), **value}

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        self.require_defaults_unless_for(_ONLY_FOR)
        return self

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if value is False or choice(value) == "none":
            return None
        return {} if value is True else {"kind": value} if isinstance(value, str) else value


class ReplayCuriosity(Curiosity):
    ext_coef: NonNegative = 1.0
