"""What the robot asks of a simulator, and the motors, which are the same in each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.model import Robot, Vector
from rollick.envs.tasks.two_wheel.options import Options

GRAVITY = 9.8
NO_LIMIT = 1e6
"""As a torque."""

Quaternion = tuple[float, float, float, float]
"""x, y, z and then w."""


class Motion(NamedTuple):
    """In the world's frame. `position` and `velocity` are those of the axle's middle."""

    position: Vector
    velocity: Vector
    spin: Vector
    axes: tuple[Vector, Vector, Vector]
    """The body's forward, left and upward directions."""
    wheel_speeds: tuple[float, float]

    @property
    def lean(self) -> float:
        return math.atan2(-self.axes[0][2], self.axes[2][2])

    @property
    def heading(self) -> float:
        return math.atan2(-self.axes[1][0], self.axes[1][1])

    @property
    def speeds(self) -> Vector:
        """Forward and to the left over the ground, and upward."""
        (vx, vy, vz), heading = self.velocity, self.heading
        cosine, sine = math.cos(heading), math.sin(heading)
        return cosine * vx + sine * vy, cosine * vy - sine * vx, vz


class Pose(NamedTuple):
    """Enough to draw it."""

    position: Vector
    orientation: Quaternion
    wheel_angles: tuple[float, float]


class Conditions(NamedTuple):
    """Of one episode."""

    mass_factor: float = 1
    friction_factor: float = 1
    max_torque: float = NO_LIMIT
    motor_lag: float = 0
    motor_stiffness: float | None = None


class World(ABC):
    """A motor turns its wheel at a speed, as far as a torque lets it. That is a constraint, which
    the simulator solves together with the contacts, and so it never overshoots.
    """

    def __init__(self, options: Options, robot: Robot) -> None:
        self._robot, self._has_river = robot, options.environment_type == "slope"
        self._substeps = round(options.time_step_size * options.physics_rate)
        self._substep_seconds = options.time_step_size / self._substeps
        self._has_ideal_motors = options.has_ideal_motors
        self._conditions, self._lagged_targets = Conditions(), [0.0, 0.0]
        # A body that is free to tip resists a push on its axle with a quarter of its mass, and
        # each wheel carries half of that.
        carried = (robot.wheel.mass + robot.body.mass / 8) * robot.wheel.radius**2
        self._rigid_stiffness = (robot.wheel.axial_inertia + carried) / self._substep_seconds
        """A motor that is stiffer reaches its speed within a substep."""

    def place(self, x: float, y: float, lean: float, conditions: Conditions) -> None:
        """Stand the robot still, on the ground or the bridge."""
        self._conditions, self._lagged_targets = conditions, [0.0, 0.0]
        floor = terrain.bridge_height(x, y) if self._has_river else 0.0
        self._reset((x, y, floor + self._robot.wheel.radius), lean, conditions)

    def advance(self, targets: Sequence[float], push: Vector | None) -> None:
        """One action's time, with the wheels' `targets` in rad/s, and a force on the body."""
        _, _, limit, lag, stiffness = self._conditions
        if self._has_ideal_motors:
            self._drive(targets, [limit] * 2, push)
            return
        share = -math.expm1(-self._substep_seconds / lag) if lag else 1
        for _ in range(self._substeps):
            pairs = zip(self._lagged_targets, targets, strict=True)
            self._lagged_targets = [now + share * (target - now) for now, target in pairs]
            torques = [limit] * 2
            if stiffness is not None and stiffness < self._rigid_stiffness:
                pairs = zip(self._lagged_targets, self._wheel_speeds(), strict=True)
                torques = [min(stiffness * abs(wanted - now), limit) for wanted, now in pairs]
            self._drive(self._lagged_targets, torques, push)

    @abstractmethod
    def motion(self) -> Motion: ...

    @abstractmethod
    def pose(self) -> Pose: ...

    @abstractmethod
    def collision(self) -> str | None:
        """`river` or `crashed`, if the robot touches what it must not."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _reset(self, axle: Vector, lean: float, conditions: Conditions) -> None:
        """So that an episode does not depend on the one before."""

    @abstractmethod
    def _drive(
        self, speeds: Sequence[float], torques: Sequence[float], push: Vector | None
    ) -> None:
        """For an action's whole time if the motors are ideal, and otherwise for one substep."""

    @abstractmethod
    def _wheel_speeds(self) -> tuple[float, float]: ...

    def _is_wet(self, x: float) -> bool:
        return self._has_river and terrain.RIVER_X[0] <= x <= terrain.RIVER_X[1]


def pitched(angle: float) -> Quaternion:
    """What tips the top towards +x."""
    return 0.0, math.sin(angle / 2), 0.0, math.cos(angle / 2)
