"""Gradient steps that sample for themselves, in one kernel call."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rollick.agents.base import finite
from rollick.arrays import VECTOR
from rollick.kernels import learning
from rollick.kernels.compiler import specialized
from rollick.kernels.held import hold
from rollick.kernels.threads import Race
from rollick.recording.program import Program

_PLACES = "actions", "returns", "discounts", f"inputs/{VECTOR}", f"next/{VECTOR}", "noise"


def cases_of(periods: Sequence[int]) -> set[tuple[bool, ...]]:
    """Every way in which a gradient step can end some of the `periods`, and not the others."""
    choices = itertools.product(*([1, period] for period in periods))
    return {tuple(math.lcm(*each) % period == 0 for period in periods) for each in choices}


class DirectSteps:
    """For samples of plain vectors, and an update whose every case has been recorded."""

    def __init__(
        self,
        programs: Mapping[tuple[bool, ...], Program],
        periods: Sequence[int],
        names: Sequence[str],
        describe: Callable[..., learning.Learner],
    ) -> None:
        """`names` are those of all metrics. `describe` adds the sampling to a `Learner`."""
        self._programs, self._names = [*programs.values()], names
        frames = np.zeros(1 << len(periods), np.int64)
        columns = np.full((len(frames), len(names)), -1)
        for case, program in programs.items():
            number = sum(ends << bit for bit, ends in enumerate(case))
            frames[number] = program.frame_address
            columns[number, : len(program.names)] = [*map(names.index, program.names)]
        # Inputs come first in a record, so they lie alike in every case.
        first = self._programs[0]
        arrays = [first.inputs.get(name, first.scalars) for name in _PLACES]
        self._metrics, self._steps = np.zeros((3, len(names))), np.zeros(1, np.int64)
        self.learner = hold(
            describe(
                width=first.inputs[f"inputs/{VECTOR}"].shape[-1],
                noise_size=first.inputs["noise"][0].size if "noise" in first.inputs else 0,
                periods=np.array(periods, np.int64),
                frames=frames,
                places=np.array([*map(first.place_of, [*arrays, first.scalars])]),
                columns=columns,
                metrics=self._metrics,
                gradient_steps=self._steps,
            )
        )
        self.longest_call = min(each.longest_call for each in self._programs)
        self.is_shareable = any(each.threads > 1 for each in self._programs)
        self._race = Race() if self.is_shareable else None
        self._learn = specialized(learning.learn, self.learner, 1, False)

    def prepare(self, gradient_steps: int) -> None:
        """For steps that follow so many."""
        self._steps[0] = gradient_steps
        self._metrics.fill(0)
        for program in self._programs:
            program.prepare(1, {})

    def take(self, steps: int) -> None:
        if self._race is None:
            self._learn(self.learner, steps, False)
        else:
            self._race.run(lambda is_shared: self._learn(self.learner, steps, is_shared))

    def results(self, latest: dict[str, float]) -> tuple[int, dict[str, float]]:
        """The count of gradient steps, and the means of the metrics that each since `prepare` had.

        It brings the `latest` of each metric up to date.
        """
        for program in self._programs:
            program.check_indices()
        values, totals, counts = self._metrics.tolist()
        finite(self._names, totals)
        means, steps = {}, max(counts)
        for name, value, total, count in zip(self._names, values, totals, counts, strict=True):
            if count:
                latest[name] = value
            if count == steps > 1:
                means[name] = total / count
        return self._steps.item(), means
