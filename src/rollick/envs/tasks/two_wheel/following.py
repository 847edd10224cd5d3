"""The task of following a commanded speed and turn."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.envs.tasks.two_wheel.model import Robot
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.world import Motion

_COMMANDS = 4
"""In an episode."""
_TOLERANCE = 0.2
"""For a mean error, as a fraction of the largest command. To stand still misses by 0.5."""
_ERROR_SCALE, _ACTION_RATE_WEIGHT = 0.25, 2.0
_FREE_LEAN, _FULL_PENALTY_LEAN = 0.2, 0.3
"""In radians. Falls alone are too rare to teach that a bold reversal fails on weaker motors."""


class Command(NamedTuple):
    speed: float
    """Forward, in m/s."""
    turn: float
    """To the left, in rad/s."""


class Following:
    def __init__(self, options: Options, robot: Robot) -> None:
        self._top_speed, self._length = robot.top_speed, math.ceil(options.goal_step / _COMMANDS)
        self.largest = Command(
            options.command_speed or robot.pace, options.command_turn or 0.6 * robot.tempo
        )
        self.command, self._balanced_lean = Command(0.0, 0.0), robot.balanced_lean

    def reset(self, random: np.random.Generator) -> None:
        self._steps, self._judged, self._totals = 0, 0, [0.0, 0.0]
        self._draw(random)

    def step(
        self,
        motion: Motion,
        targets: Sequence[float],
        previous_targets: Sequence[float],
        random: np.random.Generator,
    ) -> float:
        """The reward, from -1 to 1: tracking / (1 + 2 action rate), less a penalty for leaning."""
        errors = abs(motion.speeds[0] - self.command.speed), abs(motion.spin[2] - self.command.turn)
        # The first half of each command's time is for getting there.
        if self._steps % self._length >= self._length // 2:
            self._judged += 1
            self._totals = [a + b for a, b in zip(self._totals, errors, strict=True)]
        self._steps += 1
        if self._steps % self._length == 0 and self._steps < _COMMANDS * self._length:
            self._draw(random)
        # Unlike a Gaussian, each factor tells a far miss from a farther one. With their sum, SAC
        # gives up on the turn, and spins.
        pairs = zip(errors, self.largest, strict=True)
        tracking = math.prod(1 / (1 + error / (_ERROR_SCALE * most)) for error, most in pairs)
        changes = (a - b for a, b in zip(targets, previous_targets, strict=True))
        action_rate = sum(each**2 for each in changes) / self._top_speed**2
        lean = abs(motion.lean - self._balanced_lean)
        excess = (lean - _FREE_LEAN) / (_FULL_PENALTY_LEAN - _FREE_LEAN)
        return tracking / (1 + _ACTION_RATE_WEIGHT * action_rate) - min(max(excess, 0), 1)

    def errors(self) -> dict[str, float]:
        """Their means so far, in m/s and rad/s."""
        speed, turn = (each / max(self._judged, 1) for each in self._totals)
        return {"speed_error": speed, "turn_error": turn}

    def has_followed(self) -> bool:
        pairs = zip(self.errors().values(), self.largest, strict=True)
        return all(error <= _TOLERANCE * most for error, most in pairs)

    def _draw(self, random: np.random.Generator) -> None:
        self.command = Command(*(self.largest * random.uniform(-1, 1, 2)).tolist())
