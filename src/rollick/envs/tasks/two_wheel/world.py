"""The robot's physics: one PyBullet client, built once."""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress
from importlib import resources
from typing import Any, NamedTuple

from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.options import PHYSICS_RATE, Options
from rollick.extras import import_extra

GRAVITY = 9.8
WHEEL_RADIUS = 0.4
_BODY_MASS, _BODY_INERTIA, _BODY_HEIGHT = 5.0, (1.333333, 1.099333, 0.299333), 0.8
"""As in robot.urdf. The height is that of the body's centre over the axle."""
_BODY, _WHEELS = -1, (0, 1)
_NO_LIMIT = 1e6
_TOUCHING = 0.005
"""PyBullet also lists contacts that are a little way apart."""
_DECK_THICKNESS = 0.2

Vector = tuple[float, float, float]


class Motion(NamedTuple):
    """In the world's frame. `position` and `velocity` are those of the axle's middle."""

    position: Vector
    velocity: Vector
    spin: Vector
    axes: tuple[Vector, Vector, Vector]
    """The body's forward, left and upward directions."""
    wheel_speeds: tuple[float, float]


class Slab(NamedTuple):
    half_size: Vector
    center: Vector
    orientation: tuple[float, ...] = (0, 0, 0, 1)


def bridge_slabs() -> list[Slab]:
    """Boxes whose top faces follow the bridge's profile."""
    slabs, half = [], _DECK_THICKNESS / 2
    for (x0, z0), (x1, z1) in itertools.pairwise(terrain.BRIDGE_PROFILE):
        rise = math.atan2(z1 - z0, x1 - x0)
        size = math.hypot(x1 - x0, z1 - z0) / 2, terrain.BRIDGE_WIDTH / 2, half
        center = (x0 + x1) / 2 + half * math.sin(rise), 0, (z0 + z1) / 2 - half * math.cos(rise)
        slabs.append(Slab(size, center, _pitched(-rise)))
    return slabs


class World:
    def __init__(self, options: Options, *, has_window: bool = False) -> None:
        self.bullet = bullet = import_extra("pybullet", "robot")
        self.client: dict[str, Any] = {
            "physicsClientId": bullet.connect(bullet.GUI if has_window else bullet.DIRECT)
        }
        """The last arguments of every call."""
        substeps = round(options.time_step_size * PHYSICS_RATE)
        # PyBullet allows each substep the impulse of a whole step.
        self._torques = [(options.max_torque or _NO_LIMIT) / substeps] * 2
        self._has_river = options.environment_type == "slope"
        bullet.setGravity(0, 0, -GRAVITY, **self.client)
        bullet.setPhysicsEngineParameter(
            fixedTimeStep=options.time_step_size,
            numSubSteps=substeps,
            deterministicOverlappingPairs=1,
            numSolverIterations=20,
            **self.client,
        )
        self._ground = self._add_solid(
            bullet.createCollisionShape(bullet.GEOM_PLANE, **self.client)
        )
        self.solids = [self._ground]
        for slab in bridge_slabs() if self._has_river else ():
            box = bullet.createCollisionShape(
                bullet.GEOM_BOX, halfExtents=slab.half_size, **self.client
            )
            self.solids.append(self._add_solid(box, terrain.BRIDGE_FRICTION, *slab[1:]))
        with resources.as_file(resources.files(__package__) / "robot.urdf") as path:
            flags = bullet.URDF_USE_INERTIA_FROM_FILE | bullet.URDF_USE_IMPLICIT_CYLINDER
            self.robot = bullet.loadURDF(str(path), flags=flags, **self.client)

    def place(
        self, x: float, y: float, lean: float, mass_factor: float, friction_factor: float
    ) -> None:
        """Stand the robot still, on the ground or the bridge."""
        bullet, robot, client = self.bullet, self.robot, self.client
        inertia = [mass_factor * each for each in _BODY_INERTIA]
        mass = mass_factor * _BODY_MASS
        bullet.changeDynamics(robot, _BODY, mass=mass, localInertiaDiagonal=inertia, **client)
        for wheel in _WHEELS:
            bullet.changeDynamics(robot, wheel, lateralFriction=friction_factor, **client)
            bullet.resetJointState(robot, wheel, 0, 0, **client)
        # The solver starts from the last contacts. Lifting the robot clears them, so that an
        # episode does not depend on the one before, and can be replayed in a new world.
        bullet.resetBasePositionAndOrientation(robot, (0, 0, 100), (0, 0, 0, 1), **client)
        bullet.performCollisionDetection(**client)
        axle = self._floor(x, y) + WHEEL_RADIUS
        center = x + _BODY_HEIGHT * math.sin(lean), y, axle + _BODY_HEIGHT * math.cos(lean)
        bullet.resetBasePositionAndOrientation(robot, center, _pitched(lean), **client)

    def advance(self, targets: Sequence[float], push: Vector | None) -> None:
        """One action's time, with the wheels at `targets` rad/s and a force on the body."""
        bullet, robot, client = self.bullet, self.robot, self.client
        bullet.setJointMotorControlArray(
            robot,
            _WHEELS,
            bullet.VELOCITY_CONTROL,
            targetVelocities=targets,
            forces=self._torques,
            **client,
        )
        if push is not None:
            center, _ = bullet.getBasePositionAndOrientation(robot, **client)
            bullet.applyExternalForce(robot, _BODY, push, center, bullet.WORLD_FRAME, **client)
        bullet.stepSimulation(**client)

    def motion(self) -> Motion:
        bullet, robot, client = self.bullet, self.robot, self.client
        (x, y, z), orientation = bullet.getBasePositionAndOrientation(robot, **client)
        (vx, vy, vz), (wx, wy, wz) = bullet.getBaseVelocity(robot, **client)
        matrix = bullet.getMatrixFromQuaternion(orientation)
        left, right = bullet.getJointStates(robot, _WHEELS, **client)
        # PyBullet reports the body's centre, and the axle is this far from it.
        dx, dy, dz = (-_BODY_HEIGHT * each for each in matrix[2::3])
        return Motion(
            (x + dx, y + dy, z + dz),
            (vx + wy * dz - wz * dy, vy + wz * dx - wx * dz, vz + wx * dy - wy * dx),
            (wx, wy, wz),
            (matrix[::3], matrix[1::3], matrix[2::3]),
            (left[1], right[1]),
        )

    def collision(self) -> str | None:
        """`river` or `crashed`, if the robot touches what it must not."""
        for contact in self.bullet.getContactPoints(self.robot, **self.client):
            other, link, x, gap = contact[2], contact[3], contact[6][0], contact[8]
            if gap < _TOUCHING:
                is_wet = self._has_river and terrain.RIVER_X[0] <= x <= terrain.RIVER_X[1]
                if is_wet and other == self._ground:
                    return "river"
                if link == _BODY:
                    return "crashed"
        return None

    def close(self) -> None:
        # PyBullet hands a closed client's number to the next, so it must be closed only once.
        client, self.client = self.client, {"physicsClientId": -1}
        with suppress(self.bullet.error):
            self.bullet.disconnect(**client)

    def _floor(self, x: float, y: float) -> float:
        if self._has_river and abs(y) <= terrain.BRIDGE_WIDTH / 2:
            for (x0, z0), (x1, z1) in itertools.pairwise(terrain.BRIDGE_PROFILE):
                if x0 <= x <= x1:
                    return z0 + (z1 - z0) * (x - x0) / (x1 - x0)
        return 0.0

    def _add_solid(
        self,
        shape: int,
        friction: float = 1.0,
        center: Vector = (0, 0, 0),
        orientation: Sequence[float] = (0, 0, 0, 1),
    ) -> int:
        body = self.bullet.createMultiBody(
            baseCollisionShapeIndex=shape,
            basePosition=center,
            baseOrientation=orientation,
            useMaximalCoordinates=True,
            **self.client,
        )
        self.bullet.changeDynamics(body, -1, lateralFriction=friction, **self.client)
        return body


def _pitched(angle: float) -> tuple[float, ...]:
    """The quaternion that tips the top towards +x."""
    return 0.0, math.sin(angle / 2), 0.0, math.cos(angle / 2)
