"""Schedules as tensors, which a recording reads anew each time that it is replayed."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rollick.arrays import LARGEST_RATE, Array
from rollick.settings.base import Settings
from rollick.settings.schedules import Schedule


class Scheduled:
    """Has the present value of each setting that is a schedule, by its name, and `progress`."""

    def __init__(self, settings: Settings, device: torch.device) -> None:
        schedules = {name: each for name, each in settings if isinstance(each, Schedule)}
        schedules |= {"progress": Schedule(0.0, 1.0)}
        self._host = torch.zeros(len(schedules), device="cpu")
        self._values = self._host.to(device)
        self.on_host = dict(zip(schedules, self._host, strict=True))
        self._on_device = dict(zip(schedules, self._values, strict=True))
        self._numbers, self._moving = self._host.numpy(), list(enumerate(schedules.values()))
        self.set(0.0)
        self._moving = [(place, each) for place, each in self._moving if not each.is_constant]

    def __getattr__(self, name: str) -> Tensor:
        if name not in (tensors := vars(self).get("_on_device", {})):
            raise AttributeError(f"{name} is not one of the schedules, {', '.join(tensors)}")
        return tensors[name]

    def table(self, progresses: Sequence[float]) -> tuple[Array, Array]:
        """Their values [progresses, schedules], and the array that a kernel copies a row to."""
        rows = np.tile(self._numbers, (len(progresses), 1))
        for place, schedule in self._moving:
            rows[:, place] = np.clip([*map(schedule.at, progresses)], -LARGEST_RATE, LARGEST_RATE)
        return rows, self._numbers

    def set(self, progress: float) -> None:
        for place, schedule in self._moving:
            self._numbers[place] = max(-LARGEST_RATE, min(schedule.at(progress), LARGEST_RATE))
        if self._values is not self._host:
            self._values.copy_(self._host)
