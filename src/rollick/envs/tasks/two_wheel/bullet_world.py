"""The robot in PyBullet: one client, built once."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.model import Robot, Shape, Vector
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.world import GRAVITY, Conditions, Motion, Pose, World, pitched
from rollick.extras import import_extra

_BODY, _WHEELS = -1, (0, 1)
_TOUCHING = 1 / 80
"""In wheels' radii. PyBullet also lists contacts that are a little way apart."""
_SHELL, _TYRE, _SPOKE = "0.95 0.55 0.15 1", "0.2 0.2 0.24 1", "0.9 0.9 0.9 1"
_UNTURNED = 0, 0, 0, 1


class BulletWorld(World):
    def __init__(self, options: Options, robot: Robot, *, has_window: bool = False) -> None:
        super().__init__(options, robot)
        self.bullet = bullet = import_extra("pybullet", "robot")
        self.client: dict[str, Any] = {
            "physicsClientId": bullet.connect(bullet.GUI if has_window else bullet.DIRECT)
        }
        """The last arguments of every call."""
        is_whole = self._has_ideal_motors
        self._at_once = self._substeps if is_whole else 1
        bullet.setGravity(0, 0, -GRAVITY, **self.client)
        bullet.setPhysicsEngineParameter(
            fixedTimeStep=options.time_step_size if is_whole else self._substep_seconds,
            numSubSteps=self._at_once,
            deterministicOverlappingPairs=1,
            numSolverIterations=20,
            **self.client,
        )
        self._ground = self._add_solid(
            bullet.createCollisionShape(bullet.GEOM_PLANE, **self.client)
        )
        self.solids = [self._ground]
        for slab in terrain.bridge_slabs() if self._has_river else ():
            box = bullet.createCollisionShape(
                bullet.GEOM_BOX, halfExtents=slab.half_size, **self.client
            )
            self.solids.append(
                self._add_solid(box, terrain.BRIDGE_FRICTION, slab.center, pitched(slab.pitch))
            )
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "robot.urdf")).write_text(_urdf(robot), "utf-8")
            flags = bullet.URDF_USE_INERTIA_FROM_FILE | bullet.URDF_USE_IMPLICIT_CYLINDER
            self.robot = bullet.loadURDF(str(path), flags=flags, **self.client)
        # PyBullet's frame for the body is at its centre, along its principal axes.
        self._inertia, _, self._turn = bullet.getDynamicsInfo(self.robot, _BODY, **self.client)[2:5]
        self._turn_back = (*(-each for each in self._turn[:3]), self._turn[3])

    def motion(self) -> Motion:
        bullet, robot, client = self.bullet, self.robot, self.client
        (x, y, z), orientation = bullet.getBasePositionAndOrientation(robot, **client)
        (vx, vy, vz), (wx, wy, wz) = bullet.getBaseVelocity(robot, **client)
        matrix = bullet.getMatrixFromQuaternion(self._turned(orientation, self._turn_back))
        cx, cy, cz = self._robot.body.center
        dx, dy, dz = (
            -(cx * matrix[i] + cy * matrix[i + 1] + cz * matrix[i + 2]) for i in (0, 3, 6)
        )
        return Motion(
            (x + dx, y + dy, z + dz),
            (vx + wy * dz - wz * dy, vy + wz * dx - wx * dz, vz + wx * dy - wy * dx),
            (wx, wy, wz),
            (matrix[::3], matrix[1::3], matrix[2::3]),
            self._wheel_speeds(),
        )

    def pose(self) -> Pose:
        _, orientation = self.bullet.getBasePositionAndOrientation(self.robot, **self.client)
        left, right = self.bullet.getJointStates(self.robot, _WHEELS, **self.client)
        orientation = self._turned(orientation, self._turn_back)
        return Pose(self.motion().position, orientation, (left[0], right[0]))

    def show(self, pose: Pose) -> None:
        """Put the robot where another simulator has it."""
        bullet, client = self.bullet, self.client
        center = bullet.multiplyTransforms(*pose[:2], self._robot.body.center, self._turn)
        bullet.resetBasePositionAndOrientation(self.robot, *center, **client)
        for wheel, angle in zip(_WHEELS, pose.wheel_angles, strict=True):
            bullet.resetJointState(self.robot, wheel, angle, 0, **client)

    def collision(self) -> str | None:
        for contact in self.bullet.getContactPoints(self.robot, **self.client):
            other, link, x, gap = contact[2], contact[3], contact[6][0], contact[8]
            if gap < _TOUCHING * self._robot.wheel.radius:
                if other == self._ground and self._is_wet(x):
                    return "river"
                if link == _BODY:
                    return "crashed"
        return None

    def close(self) -> None:
        # PyBullet hands a closed client's number to the next, so it must be closed only once.
        client, self.client = self.client, {"physicsClientId": -1}
        with suppress(self.bullet.error):
            self.bullet.disconnect(**client)

    def _reset(self, axle: Vector, lean: float, conditions: Conditions) -> None:
        bullet, robot, client = self.bullet, self.robot, self.client
        inertia = [conditions.mass_factor * each for each in self._inertia]
        mass = conditions.mass_factor * self._robot.body.mass
        bullet.changeDynamics(robot, _BODY, mass=mass, localInertiaDiagonal=inertia, **client)
        for wheel in _WHEELS:
            friction = conditions.friction_factor
            bullet.changeDynamics(robot, wheel, lateralFriction=friction, **client)
            bullet.resetJointState(robot, wheel, 0, 0, **client)
        # The solver starts from the last contacts. Lifting the robot clears them.
        bullet.resetBasePositionAndOrientation(robot, (0, 0, 100), _UNTURNED, **client)
        bullet.performCollisionDetection(**client)
        (x, y, z), (cx, cy, cz) = axle, self._robot.body.center
        sine, cosine = math.sin(lean), math.cos(lean)
        center = x + cz * sine + cx * cosine, y + cy, z + cz * cosine - cx * sine
        orientation = self._turned(pitched(lean), self._turn)
        bullet.resetBasePositionAndOrientation(robot, center, orientation, **client)

    def _drive(
        self, speeds: Sequence[float], torques: Sequence[float], push: Vector | None
    ) -> None:
        bullet, robot, client = self.bullet, self.robot, self.client
        # PyBullet allows each substep the impulse of a whole step.
        forces = [each / self._at_once for each in torques]
        bullet.setJointMotorControlArray(
            robot,
            _WHEELS,
            bullet.VELOCITY_CONTROL,
            targetVelocities=speeds,
            forces=forces,
            **client,
        )
        if push is not None:
            center, _ = bullet.getBasePositionAndOrientation(robot, **client)
            bullet.applyExternalForce(robot, _BODY, push, center, bullet.WORLD_FRAME, **client)
        bullet.stepSimulation(**client)

    def _wheel_speeds(self) -> tuple[float, float]:
        left, right = self.bullet.getJointStates(self.robot, _WHEELS, **self.client)
        return left[1], right[1]

    def _turned(self, orientation: Any, turn: Any) -> Any:
        if turn == _UNTURNED:  # PyBullet would round it to float32.
            return orientation
        return self.bullet.multiplyTransforms((0, 0, 0), orientation, (0, 0, 0), turn)[1]

    def _add_solid(
        self,
        shape: int,
        friction: float = 1.0,
        center: Vector = (0, 0, 0),
        orientation: Sequence[float] = _UNTURNED,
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


def _urdf(robot: Robot) -> str:
    body, wheel = robot.body, robot.wheel
    # Where meshes were all that the body had, a post up through its centre is drawn.
    post = Shape("box", (wheel.radius, robot.track_width / 2, 2 * body.center[2]), body.center)
    drawn = [(each, _SHELL) for each in body.shapes or [post]]
    parts = [_link("body", body.mass, body.center, body.inertia, body.shapes, drawn)]
    spoke = Shape("box", (1.75 * wheel.radius, 1.08 * wheel.width, 0.2 * wheel.radius))
    inertia = wheel.other_inertia, wheel.axial_inertia, wheel.other_inertia, 0, 0, 0
    drawn = [(wheel.shape, _TYRE), (spoke, _SPOKE)]
    for name, y in (("left", robot.track_width / 2), ("right", -robot.track_width / 2)):
        parts.append(_link(name, wheel.mass, (0, 0, 0), inertia, [wheel.shape], drawn))
        parts.append(
            f'<joint name="{name}" type="continuous"><parent link="body"/><child link="{name}"/>'
            f'<origin xyz="0 {y} 0"/><axis xyz="0 1 0"/></joint>'
        )
    return f'<robot name="two_wheel">{"".join(parts)}</robot>'


def _link(
    name: str,
    mass: float,
    center: Vector,
    inertia: Sequence[float],
    solid: list[Shape],
    drawn: list[tuple[Shape, str]],
) -> str:
    moments = 'ixx="{}" iyy="{}" izz="{}" ixy="{}" ixz="{}" iyz="{}"'.format(*inertia)
    origin = '<origin xyz="{} {} {}"/>'.format(*center)
    parts = [f'<inertial>{origin}<mass value="{mass}"/><inertia {moments}/></inertial>']
    parts += [f"<collision>{_geometry(each)}</collision>" for each in solid]
    for shape, rgba in drawn:
        material = f'<material name="{rgba}"><color rgba="{rgba}"/></material>'
        parts.append(f"<visual>{_geometry(shape)}{material}</visual>")
    return f'<link name="{name}">{"".join(parts)}</link>'


def _geometry(shape: Shape) -> str:
    sizes = {"box": 'size="{} {} {}"', "cylinder": 'radius="{}" length="{}"'}
    size = sizes.get(shape.kind, 'radius="{}"').format(*shape.size)
    origin = '<origin xyz="{} {} {}" rpy="{} {} {}"/>'.format(*shape.center, *shape.rpy)
    return f"{origin}<geometry><{shape.kind} {size}/></geometry>"
