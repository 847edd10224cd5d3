"""Values that move in a straight line over a run."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, PlainValidator

from rollick.settings.fields import number

_FORMS = "a number, lin_X (from X down to 0) or lin_X_to_Y (from X to Y)"


@dataclass(frozen=True)
class Schedule:
    start: float
    final: float

    def at(self, progress: float) -> float:
        """The value once the fraction `progress`, from 0 to 1, of the run is done."""
        return self.start + (self.final - self.start) * min(progress, 1.0)

    @classmethod
    def parse(cls, value: Any) -> "Schedule":
        if isinstance(value, cls):
            return value
        if callable(value):
            raise ValueError(f"a function cannot be stored with the run; write {_FORMS}")
        try:
            if isinstance(value, str) and value.startswith("lin_"):
                start, to, final = value.removeprefix("lin_").partition("_to_")
                return cls(number(start), number(final) if to else 0.0)
            return constant(number(value))
        except ValueError:
            raise ValueError(f"{value!r:.80} is not {_FORMS}") from None

    def written(self) -> float | str:
        """The form that `parse` reads back."""
        if self.start == self.final:
            return self.start
        return f"lin_{self.start!r}" + (f"_to_{self.final!r}" if self.final else "")


def constant(value: float) -> Schedule:
    return Schedule(value, value)


def _not_negative(schedule: Schedule) -> Schedule:
    if min(schedule.start, schedule.final) < 0:
        raise ValueError(f"{schedule.written()} is negative; use 0 or more")
    return schedule


Scheduled = Annotated[Schedule, PlainValidator(Schedule.parse)]
Rate = Annotated[Scheduled, AfterValidator(_not_negative)]
