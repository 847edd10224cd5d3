"""A feedback controller that solves the robot's tasks without learning."""

from typing import Any

from rollick.arrays import Array
from rollick.envs.tasks.two_wheel import controls
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.world import WHEEL_RADIUS
from rollick.errors import InputError


class Controller:
    """Maps a `state` observation to an action. Call `reset` before each episode.

    It drives at `speed` m/s; use 0 for the time goal. `arguments` are the environment's.
    """

    def __init__(self, speed: float = 1.5, **arguments: Any) -> None:
        self.speed = speed
        self._options = Options.read(arguments)
        if self._options.sensors != "state":
            raise InputError("the controller needs the lean, so it works only with sensors=state.")
        self.reset()

    def reset(self) -> None:
        self._integral = 0.0

    def __call__(self, observation: Array) -> Any:
        change = self.change(observation)
        target = _mean_target(controls.in_units(observation))
        return controls.action_for(self._options, target, change, change)

    def change(self, observation: Array) -> float:
        """What it wants added to both wheels' targets, in rad/s."""
        state = controls.in_units(observation)
        # To slow down it must first lean back, and so it speeds up: hence the error's sign.
        error = WHEEL_RADIUS * _mean_target(state) - self.speed
        self._integral += error * self._options.time_step_size
        pull = 30 * state["lean"] + 8 * state["lean_rate"] + 2 * error + 0.4 * self._integral
        return pull * self._options.time_step_size / WHEEL_RADIUS


def _mean_target(state: dict[str, float]) -> float:
    return (state["left_target"] + state["right_target"]) / 2
