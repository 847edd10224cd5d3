"""Counting gradient steps, which differ in the periods that they end, and their metrics."""

from collections.abc import Callable, Hashable

from rollick.agents.base import finite
from rollick.arrays import Arrays, take
from rollick.recording.backend import Steps


class GradientSteps:
    def __init__(self, take_steps: Callable[[Arrays, int, Hashable], Steps]) -> None:
        """`take_steps` is given the minibatches, their count, and the case that they all are."""
        self.count = 0
        self.periods: list[int] = []
        self.latest: dict[str, float] = {}
        """Of the metrics. One that only some steps have keeps its latest value."""
        self._take_steps = take_steps
        self._cases: set[tuple[Hashable, ...]] = set()

    def ends(self, period: int) -> bool:
        """Whether the step under way ends a `period`."""
        if period > 1 and period not in self.periods:
            self.periods.append(period)
        return (self.count + 1) % period == 0

    def take(self, inputs: Arrays, steps: int, kind: Hashable) -> list[Steps]:
        """Steps of one `kind` for which `ends` gives the same answers are taken in one call."""
        parts, done = [], 0
        while done < steps:
            left = [period - self.count % period for period in self.periods]
            case = kind, *[each == 1 for each in left]
            # A new case may ask about a period that is not known yet.
            count = max(1, min([steps - done + 1, *left]) - 1) if case in self._cases else 1
            self._cases.add(case)
            own = inputs if count == steps else take(inputs, slice(done, done + count))
            parts.append(self._take_steps(own, count, case))
            done += count
            self.count += count
        return parts

    def means(self, parts: list[Steps], steps: int) -> dict[str, float]:
        """Of the metrics that each of the steps had. It brings `latest` up to date."""
        totals: dict[str, float] = {}
        counts: dict[str, int] = {}
        for names, scalars, _ in parts:
            self.latest |= finite(names, scalars[-1].tolist())
            if steps > 1:
                for name, total in finite(names, scalars.sum(0, float).tolist()).items():
                    totals[name] = totals.get(name, 0.0) + total
                    counts[name] = counts.get(name, 0) + len(scalars)
        return {name: total / steps for name, total in totals.items() if counts[name] == steps}
