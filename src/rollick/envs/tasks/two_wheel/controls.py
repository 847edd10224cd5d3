"""The robot's action spaces, and the wheels' targets that actions stand for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.envs.tasks.two_wheel.model import Robot
from rollick.envs.tasks.two_wheel.options import Options
from rollick.errors import InputError

CHANGES = (-5, -3, -1, -0.1, 0, 0.1, 1, 3, 5)
"""What each choice adds to a target, in units of `target_velocity_change`."""


class Controls:
    def __init__(self, options: Options, robot: Robot) -> None:
        self._mode, self._unit = options.action_mode, options.target_velocity_change
        self._top = top = robot.top_speed
        by_mode: dict[str, spaces.Space[Any]] = {
            "shared": spaces.Discrete(len(CHANGES)),
            "pairs": spaces.Discrete(len(CHANGES) ** 2),
            "per_wheel": spaces.MultiDiscrete([len(CHANGES)] * 2),
            "continuous": spaces.Box(-top, top, (1,)),
            "continuous_per_wheel": spaces.Box(-top, top, (2,)),
        }
        self.space = by_mode[self._mode]

    def next_targets(self, targets: Sequence[float], action: Any) -> list[float]:
        """The left and right wheels' targets after `action`."""
        if isinstance(self.space, spaces.Box):
            wanted = np.asarray(action, float).ravel().tolist()
            if len(wanted) != self.space.shape[0]:
                raise InputError(f"the action {action} is not in {self.space}.")
            if any(map(math.isnan, wanted)):
                raise InputError("the action is NaN.")
            wanted = [wanted[0], wanted[-1]]
        else:
            if self._mode == "pairs":
                choices = divmod(int(action), len(CHANGES))
            else:
                choices = (action, action) if self._mode == "shared" else action
            if not all(0 <= choice < len(CHANGES) for choice in choices):
                raise InputError(f"the action {action} is not in {self.space}.")
            pairs = zip(targets, choices, strict=True)
            wanted = [target + CHANGES[choice] * self._unit for target, choice in pairs]
        return [min(max(target, -self._top), self._top) for target in wanted]

    def action_for(self, targets: Sequence[float], left: float, right: float) -> Any:
        """The action that comes nearest to changing the `targets` by `left` and `right` rad/s.

        Modes that cannot steer go by the mean change.
        """
        if isinstance(self.space, spaces.Box):
            wanted = [targets[0] + left, targets[1] + right]
            if self._mode == "continuous":
                wanted = [sum(targets) / 2 + (left + right) / 2]
            return np.clip(wanted, -self._top, self._top).astype(np.float32)
        first, second, both = (
            min(range(len(CHANGES)), key=lambda choice: abs(CHANGES[choice] * self._unit - change))
            for change in (left, right, (left + right) / 2)
        )
        if self._mode == "per_wheel":
            return np.array([first, second])
        return both if self._mode == "shared" else first * len(CHANGES) + second
