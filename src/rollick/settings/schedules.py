"""Values that change over a run: curves that are written as text, and the user's functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from pydantic import AfterValidator, PlainValidator, ValidationInfo

from rollick.errors import TrainingError, describe
from rollick.settings.fields import number, scalar
from rollick.settings.plain import Unsaved

_FORMS = (
    "a number, lin_X or cos_X (from X down to 0), lin_X_to_Y, cos_X_to_Y, exp_X_to_Y, "
    "or pieces such as lin_0_to_X_at_0.1_to_Y and step_X_to_Y_at_0.5"
)
_SHAPES: dict[str, Callable[[float, float, float], float]] = {
    "lin": lambda start, end, done: start + (end - start) * done,
    "cos": lambda start, end, done: end + (start - end) * (1 + math.cos(math.pi * done)) / 2,
    "exp": lambda start, end, done: start ** (1 - done) * end**done,
    "step": lambda start, end, done: start if done < 1 else end,
}
"""The value once the fraction `done` of a piece has passed."""
_PROBES = 20
"""A function is tried at the ends of so many equal parts of the run, before that starts."""


@dataclass(frozen=True)
class Schedule:
    start: float
    final: float
    shape: str = "lin"
    knots: tuple[tuple[float, float], ...] = ()
    """The progress and the value wherever two pieces meet, in order."""

    def at(self, progress: float) -> float:
        """The value once the fraction `progress`, from 0 to 1, of the run is done."""
        since, start, until, end = 0.0, self.start, 1.0, self.final
        for time, value in self.knots:
            if progress < time:
                until, end = time, value
                break
            since, start = time, value
        return _SHAPES[self.shape](start, end, (min(progress, 1.0) - since) / (until - since))

    @property
    def values(self) -> tuple[float, ...]:
        """At the ends of its pieces."""
        return self.start, *(value for _, value in self.knots), self.final

    @property
    def is_constant(self) -> bool:
        return len({*self.values}) == 1

    @property
    def base_value(self) -> float:
        """What it starts from after any warm-up, for whatever needs a single number."""
        return max(self.values[:-1]) or self.final

    @staticmethod
    def parse(value: Any, setting: str | None = None) -> "Schedule":
        if isinstance(value, Schedule):
            return value
        if callable(value) or isinstance(value, Unsaved):
            return FunctionSchedule.of(value, setting or "a schedule")
        shape, _, text = value.partition("_") if isinstance(value, str) else ("", "", "")
        try:
            if shape not in _SHAPES:
                return constant(number(value))
            start, *pieces = text.split("_to_")
            first, ends = number(start), [_end_of_piece(each) for each in pieces]
        except ValueError:
            raise ValueError(f"{value!r:.80} is not {_FORMS}") from None
        if problem := _curve_problem(shape, first, ends):
            raise ValueError(f"{value!r:.80} {problem}")
        knots = tuple((time, end) for time, end in ends if time < 1)
        curve = Schedule(first, ends[-1][1] if ends else 0.0, shape, knots)
        return constant(first) if curve.is_constant else curve

    def written(self) -> Any:
        """The form that `parse` reads back."""
        if self.is_constant:
            return self.start
        text = f"{self.shape}_{self.start!r}"
        text += "".join(f"_to_{value!r}_at_{time!r}" for time, value in self.knots)
        implied = self.knots[-1][1] if self.knots else 0.0
        return text if self.final == implied else f"{text}_to_{self.final!r}"


@dataclass(frozen=True, kw_only=True)
class FunctionSchedule(Schedule):
    """A function of the progress that remains, from 1 to 0, as in Stable-Baselines3.

    A run stores its name and a few of its values, which tell it from another of that name.
    """

    function: Callable[[float], Any] | Unsaved
    setting: str
    lowest: float = field(default=-math.inf, compare=False)

    @classmethod
    def of(cls, function: Callable[[float], Any] | Unsaved, setting: str) -> "FunctionSchedule":
        if isinstance(function, Unsaved):
            return cls(0.0, 0.0, function=function, setting=setting)
        times = [part / _PROBES for part in range(_PROBES + 1)]
        start, *knots, final = [(time, _called(function, time, -math.inf)) for time in times]
        return cls(start[1], final[1], knots=tuple(knots), function=function, setting=setting)

    def at(self, progress: float) -> float:
        try:
            return _called(self.function, min(progress, 1.0), self.lowest)
        except ValueError as error:
            raise TrainingError(f"{self.setting}: {error}.") from error

    @property
    def is_constant(self) -> bool:
        return False

    @property
    def samples(self) -> str:
        """Its values at the start of the run and after each quarter, as they are stored."""
        return self.written().description.rpartition(" ")[2]

    def written(self) -> Unsaved:
        if isinstance(self.function, Unsaved):
            return self.function
        samples = ",".join(f"{value:.4g}" for value in self.values[:: _PROBES // 4])
        return Unsaved(f"{Unsaved.of(self.function).description} {samples}")


def constant(value: float) -> Schedule:
    return Schedule(value, value)


def _end_of_piece(text: str) -> tuple[float, float]:
    """The progress and the value, from `Y_at_P`, or from a `Y` that is reached at the run's end."""
    value, at, time = text.partition("_at_")
    return number(time) if at else 1.0, number(value)


def _curve_problem(shape: str, start: float, ends: list[tuple[float, float]]) -> str | None:
    times, values = [time for time, _ in ends], [value for _, value in ends]
    if times != sorted({time for time in times if 0 < time <= 1}):
        return (
            "needs an _at_P after each value but the last, where P is a fraction of the run that "
            f"is above 0, at most 1, and above the one before, as in {shape}_3_to_2_at_0.5_to_1"
        )
    if shape == "exp" and min(start, *values or [0]) <= 0:
        return "needs two or more values above 0, as in exp_1e-3_to_1e-5"
    if shape == "step" and max(times, default=1) == 1:
        return "needs the fraction of the run at which each value begins: step_1_to_0.1_at_0.5"
    return None


def _called(function: Callable[[float], Any] | Unsaved, progress: float, lowest: float) -> float:
    if isinstance(function, Unsaved):
        raise ValueError("it is a Python function, which cannot be stored or sent to a worker")
    remaining = 1.0 - progress
    try:
        result = function(remaining)
    except Exception as error:
        raise ValueError(
            f"its function raised {describe(error)} for {remaining:g}. "
            "It must take the progress that remains, from 1 down to 0"
        ) from error
    if (value := scalar(result)) is None or not (math.isfinite(value) and value >= lowest):
        raise ValueError(
            f"its function returned {result!r:.60} for a remaining progress of {remaining:g}. "
            f"It must return a finite number{', 0 or more' * (lowest == 0)}"
        )
    return float(value)


def _parsed(value: Any, info: ValidationInfo) -> Schedule:
    return Schedule.parse(value, info.field_name)


def _not_negative(schedule: Schedule) -> Schedule:
    is_function = isinstance(schedule, FunctionSchedule)
    if (least := min(schedule.values)) < 0:
        what = f"its function's value {least:g}" if is_function else schedule.written()
        raise ValueError(f"{what} is negative; use 0 or more")
    return replace(schedule, lowest=0.0) if isinstance(schedule, FunctionSchedule) else schedule


Scheduled = Annotated[Schedule, PlainValidator(_parsed)]
Rate = Annotated[Scheduled, AfterValidator(_not_negative)]
