"""`time_budget`, and the `pace` that records what one came to."""

import datetime
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from rollick.settings.fields import Count, Fraction, Integer, Positive, Section, number

ENDLESS = 10**12
"""The steps or rounds of a run that only time ends."""
_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86_400),
}
_PART = r"(\d+(?:\.\d+)?|\.\d+) *([a-z]+) *"
_LONGEST = 365 * _UNITS["d"]


def seconds(value: Any) -> float:
    """From a number of seconds, a `timedelta`, or text such as `90s`, `5m` and `1h30m`."""
    total, text = 0.0, value.strip().lower() if isinstance(value, str) else ""
    if isinstance(value, datetime.timedelta):
        total = value.total_seconds()
    elif re.fullmatch(f"(?:{_PART}){{1,4}}", text):
        with suppress(KeyError):
            total = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))
    else:
        with suppress(ValueError):
            total = number(value)
    if not 0 < total <= _LONGEST:
        raise ValueError(
            f"{reprlib.repr(value)} is not a time above 0 and up to a year; write seconds, as 90, "
            "or text such as 90s, 5m or 1h30m"
        )
    return total


def duration(total: float) -> str:
    """Seconds as `seconds` reads them: to the second, once they are many."""
    if total < 10:
        return f"{total:.2g}s"
    minutes, rest = divmod(round(total), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count)


Seconds = Annotated[float, BeforeValidator(seconds)]
Leg = tuple[int, float, int]
"""After this step, progress rises evenly from this value, to reach 1 at that step."""


class Pace(Section):
    """What a timed run did, so that it can be repeated without a clock.

    `legs` map steps to progress, piecewise linearly. `time_budget` and `step_limit` are the time
    and the `n_timesteps` that were asked for.
    """

    legs: list[tuple[Annotated[Integer, Field(ge=0)], Fraction, Count]] = Field(default=[])
    pretrain_steps: Annotated[Integer, Field(ge=0)] | None = None
    warm_up_steps: Count | None = None
    time_budget: Positive | None = None
    step_limit: Annotated[Integer, Field(ge=0)] = ENDLESS

    @field_validator("legs")
    @classmethod
    def _check_order(cls, legs: list[Leg]) -> list[Leg]:
        starts = [start for start, _, _ in legs]
        if any(starts[:1]) or starts != sorted(starts) or any(x > end for x, _, end in legs):
            raise ValueError("each is [step, progress, last step], and their steps rise from 0")
        return legs

    @property
    def n_timesteps(self) -> int:
        """The legs hold for this total alone. With another, progress is the share of that."""
        return self.legs[-1][2] if self.legs else 0

    def written(self) -> dict[str, Any]:
        return dict(self) | {"legs": [*map(list, self.legs)]}


def progress_on(legs: list[Leg], step: float) -> float:
    start, progress, end = next((each for each in reversed(legs) if each[0] < step), legs[0])
    return 1 - (1 - progress) * (end - step) / max(end - start, 1)


def as_steps(settings: Any, pace: Pace, timesteps: int) -> dict[str, Any]:
    """The changes with which a timed run's `settings` do just what it has so far, and then end."""
    legs = [each for each in pace.legs if each[0] < timesteps]
    if legs and legs[-1][2] != timesteps:
        legs.append((timesteps, 1.0, timesteps))
    asked = {"time_budget": settings.time_budget, "step_limit": settings.n_timesteps}
    pace = pace.model_copy(update={"legs": legs, **asked})
    return {"n_timesteps": timesteps, "time_budget": None, "pace": pace}


def as_asked(values: Mapping[str, Any]) -> dict[str, Any]:
    """Written settings, with their `time_budget` in place of the steps that it came to.

    Runs that were given the same time are one experiment, however far each got.
    """
    pace = values.get("pace")
    if not (isinstance(pace, Mapping) and pace.get("time_budget")):
        return dict(values)
    if values["n_timesteps"] != Pace.model_validate(pace).n_timesteps:
        return dict(values)
    asked = {"time_budget": pace["time_budget"], "n_timesteps": pace["step_limit"]}
    return {**values, **asked, "pace": None}
