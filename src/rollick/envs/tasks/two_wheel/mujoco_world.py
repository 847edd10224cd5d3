"""The robot in MuJoCo.

It has no constraint on a joint's speed. So each motor is a flywheel too heavy to slow, whose speed
is set, and the dry friction of a tendon between that and the wheel is the motor's torque.
"""

import math
from collections.abc import Iterable, Sequence

from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.model import Robot, Shape, Vector
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.world import GRAVITY, Conditions, Motion, Pose, World, pitched
from rollick.extras import import_extra

_FINER = 4
"""Steps for each of PyBullet's. A constraint takes at least two to act, where those take one."""
_DRAG = 0.04
"""PyBullet slows each link by this times (1 + its speed), each second. It belongs to the task."""
_GROUND, _BODY, _WHEELS, _ROBOT = 0, 1, slice(2, 4), slice(1, 4)
_WHEEL_SPEEDS, _MOTOR_SPEEDS = slice(6, 8), slice(8, 10)


class MujocoWorld(World):
    def __init__(self, options: Options, robot: Robot) -> None:
        super().__init__(options, robot)
        self._mujoco = mujoco = import_extra("mujoco", "mujoco")
        self._slabs = terrain.bridge_slabs() if self._has_river else []
        self._model = mujoco.MjModel.from_xml_string(self._mjcf())
        self._data = mujoco.MjData(self._model)
        self._inertia = self._model.body_inertia[_BODY].copy()
        self._at_once = _FINER * (self._substeps if self._has_ideal_motors else 1)

    def advance(self, targets: Sequence[float], push: Vector | None) -> None:
        model, data = self._model, self._data
        velocity, spins = data.qvel[:3], data.qvel[_WHEEL_SPEEDS]
        drag = _DRAG * (1 + math.hypot(*velocity)) * velocity
        data.xfrc_applied[_ROBOT, :3] = -model.body_mass[_ROBOT, None] * drag
        data.xfrc_applied[_BODY, :3] += push or 0
        torques = -_DRAG * (1 + abs(spins)) * spins * self._robot.wheel.axial_inertia
        data.xfrc_applied[_WHEELS, 3:] = torques[:, None] * data.xmat[_BODY, 1::3]
        super().advance(targets, push)

    def motion(self) -> Motion:
        data = self._data
        self._mujoco.mj_kinematics(self._model, data)
        matrix = data.xmat[_BODY].reshape(3, 3)
        vectors = data.qpos[:3], data.qvel[:3], matrix @ data.qvel[3:6], *matrix.T
        position, velocity, spin, forward, left, up = (tuple(each.tolist()) for each in vectors)
        return Motion(position, velocity, spin, (forward, left, up), self._wheel_speeds())

    def pose(self) -> Pose:
        x, y, z, qw, qx, qy, qz, left, right = self._data.qpos[:9].tolist()
        return Pose((x, y, z), (qx, qy, qz, qw), (left, right))

    def collision(self) -> str | None:
        contacts, owners = self._data.contact, self._model.geom_bodyid
        for pair, x in zip(contacts.geom.tolist(), contacts.pos[:, 0].tolist(), strict=True):
            if _GROUND in pair and self._is_wet(x):
                return "river"
            if owners[max(pair)] == _BODY:
                return "crashed"
        return None

    def close(self) -> None:
        pass

    def _reset(self, axle: Vector, lean: float, conditions: Conditions) -> None:
        model, data = self._model, self._data
        model.body_mass[_BODY] = conditions.mass_factor * self._robot.body.mass
        model.body_inertia[_BODY] = conditions.mass_factor * self._inertia
        # PyBullet multiplies two surfaces' frictions. Here the terrain's is the one that counts.
        frictions = [1.0, *[terrain.BRIDGE_FRICTION] * len(self._slabs)]
        model.geom_friction[: len(frictions), 0] = [
            conditions.friction_factor * each for each in frictions
        ]
        self._mujoco.mj_setConst(model, data)
        self._mujoco.mj_resetData(model, data)
        *parts, w = pitched(lean)
        data.qpos[:7] = *axle, w, *parts

    def _drive(
        self, speeds: Sequence[float], torques: Sequence[float], push: Vector | None
    ) -> None:
        self._data.qvel[_MOTOR_SPEEDS] = speeds
        self._model.tendon_frictionloss[:] = torques
        self._mujoco.mj_step(self._model, self._data, self._at_once)

    def _wheel_speeds(self) -> tuple[float, float]:
        left, right = self._data.qvel[_WHEEL_SPEEDS].tolist()
        return left, right

    def _mjcf(self) -> str:
        body, wheel, step = self._robot.body, self._robot.wheel, self._substep_seconds / _FINER
        solid = 'contype="0" conaffinity="1" priority="1"'
        terrains = [f'<geom type="plane" size="0 0 1" {solid}/>'] + [
            f'<geom type="box" size="{_text(x.half_size)}" pos="{_text(x.center)}" '
            f'euler="0 {x.pitch} 0" {solid}/>'
            for x in self._slabs
        ]
        inertia = wheel.other_inertia, wheel.axial_inertia, wheel.other_inertia
        wheels, motors, tendons = "", "", ""
        for name, y in (
            ("left", self._robot.track_width / 2),
            ("right", -self._robot.track_width / 2),
        ):
            wheels += f"""<body pos="0 {y} 0"><joint name="{name}" axis="0 1 0"/>
                <inertial pos="0 0 0" mass="{wheel.mass}" diaginertia="{_text(inertia)}"/>
                {_geom(wheel.shape)}</body>"""
            motors += f"""<body><joint name="{name}_motor" armature="{1e8 * wheel.axial_inertia}"/>
                <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/></body>"""
            tendons += f"""<fixed frictionloss="1" solreffriction="{2 * step} 1"
                solimpfriction="0.9999 0.9999 0.001"><joint joint="{name}" coef="1"/>
                <joint joint="{name}_motor" coef="-1"/></fixed>"""
        return f"""<mujoco>
            <compiler angle="radian" eulerseq="XYZ"/>
            <option timestep="{step}" gravity="0 0 {-GRAVITY}" cone="elliptic" impratio="10"/>
            <default><geom conaffinity="0" solref="{4 * step} 1"/></default>
            <worldbody>{"".join(terrains)}
                <body><freejoint/>
                    <inertial pos="{_text(body.center)}" mass="{body.mass}"
                        fullinertia="{_text(body.inertia)}"/>
                    {"".join(map(_geom, body.shapes))}{wheels}
                </body>{motors}
            </worldbody>
            <tendon>{tendons}</tendon>
        </mujoco>"""


def _geom(shape: Shape) -> str:
    """MuJoCo's sizes are radii and half lengths."""
    radii = shape.kind != "box"
    size = [*shape.size[:radii], *(each / 2 for each in shape.size[radii:])]
    place = f'pos="{_text(shape.center)}" euler="{_text(shape.rpy)}"'
    return f'<geom type="{shape.kind}" size="{_text(size)}" {place}/>'


def _text(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))
