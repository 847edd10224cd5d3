"""A feedback controller that solves the robot's tasks without learning."""

from typing import Any

from rollick.envs.tasks.two_wheel.controls import Controls
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.sensors import Sensors
from rollick.errors import InputError


class Controller:
    """Maps an observation with the `state` to an action. Call `reset` before each episode.

    It drives at `speed` m/s; use 0 for the time goal. A command takes the place of that.
    `arguments` are the environment's.
    """

    def __init__(self, speed: float = 1.5, **arguments: Any) -> None:
        self.speed = speed
        self._options = options = Options.read(arguments)
        if options.sensors == "onboard":
            raise InputError("the controller needs the lean, so sensors must be state or both.")
        self._robot = robot = options.build_robot()
        self._controls, self._sensors = Controls(options, robot), Sensors(options, robot)
        self.reset()

    def reset(self) -> None:
        self._integral = 0.0

    def __call__(self, observation: Any) -> Any:
        state, change, robot = (
            self._sensors.in_units(observation),
            self.change(observation),
            self._robot,
        )
        targets, steer = (state["left_target"], state["right_target"]), 0.0
        if "commanded_turn" in state:
            apart = state["commanded_turn"] * robot.track_width / robot.wheel.radius
            steer = (apart - (targets[1] - targets[0])) / 2
        return self._controls.action_for(targets, change - steer, change + steer)

    def change(self, observation: Any) -> float:
        """What it wants added to both wheels' targets, in rad/s."""
        state, robot = self._sensors.in_units(observation), self._robot
        seconds, radius, tempo = self._options.time_step_size, robot.wheel.radius, robot.tempo
        # To slow down it must first lean back, and so it speeds up: hence the error's sign.
        target = (state["left_target"] + state["right_target"]) / 2
        error = radius * target - state.get("commanded_speed", self.speed)
        self._integral += error * seconds
        # The gains are the tall robot's, in this one's own time.
        pull = 30 * (state["lean"] - robot.balanced_lean) + 8 / tempo * state["lean_rate"]
        pull = pull + 2 * tempo * error + 0.4 * tempo**2 * self._integral
        return pull * seconds / radius
