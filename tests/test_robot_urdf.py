"""A user's own robot, from a URDF."""

from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.robot import Controller

from robots import BALANCE, play


def inertial(mass, xx, yy, zz):
    moments = f'ixx="{xx}" iyy="{yy}" izz="{zz}" ixy="0" ixz="0" iyz="0"'
    return f'<inertial><mass value="{mass}"/><inertia {moments}/></inertial>'


def joint(child, kind, origin, axis="0 0 1", parent="base"):
    return f"""<joint name="{child}_joint" type="{kind}"><parent link="{parent}"/>
        <child link="{child}"/><origin {origin}/><axis xyz="{axis}"/></joint>"""


# The desk robot, but facing +y, on a massless root, in two halves, and with one axis flipped.
HALF = inertial(0.4, 0.00039, 0.000923333, 0.000773333)
HALF += '<collision><geometry><box size="0.14 0.06 0.09"/></geometry></collision>'
TYRE = '<cylinder radius="0.04" length="0.025"/>'
WHEEL = inertial(0.1, 4.52083e-5, 4.52083e-5, 8e-5)
WHEEL += f"<collision><geometry>{TYRE}</geometry></collision>"
URDF = f"""<?xml version="1.0"?><robot name="mine">
    <link name="footprint"/><link name="base">{HALF}</link><link name="top">{HALF}</link>
    <link name="a">{WHEEL}</link><link name="b">{WHEEL}</link>
    {joint("base", "fixed", 'xyz="0.3 0.1 0.085"', parent="footprint")}
    {joint("top", "fixed", 'xyz="0 0 0.09"')}
    {joint("a", "continuous", 'xyz="0.09 0 -0.045" rpy="0 1.5707963 0"')}
    {joint("b", "revolute", 'xyz="-0.09 0 -0.045" rpy="0 -1.5707963 0"')}
</robot>"""


def saved(text=URDF, encoding="utf-8"):
    Path("mine.urdf").write_text(text, encoding)
    return Path("mine.urdf")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_its_links_add_up_whatever_their_frames(make_robot, encoding):
    own, desk = (make_robot(robot=x).unwrapped.robot for x in (saved(URDF, encoding), "desk"))
    assert own.wheel == pytest.approx(desk.wheel, rel=1e-4)
    assert (own.body.mass, own.track_width) == pytest.approx((0.8, 0.18))
    assert own.body.center == pytest.approx((0, 0, 0.09), abs=1e-7)
    assert own.body.inertia == pytest.approx(desk.body.inertia, abs=1e-8)
    assert [each.rpy for each in own.body.shapes] == [pytest.approx((0, 0, -np.pi / 2))] * 2


@pytest.mark.parametrize("simulator", ["pybullet", "mujoco"])
def test_a_lopsided_robot_balances_with_its_centre_over_the_axle(make_robot, simulator):
    path = saved(URDF.replace('xyz="0 0 0.09"', 'xyz="0.01 0.036 0.09"'))
    arguments = {"robot": path, "action_mode": "continuous"}
    env = make_robot(BALANCE, simulator=simulator, **arguments)
    seen, _, _, info = play(env, Controller(0, **arguments))
    state = env.unwrapped.sensors.in_units(seen[-1])
    assert info["is_success"] and state["lean"] == pytest.approx(-np.arctan(0.2), abs=0.005)
    assert (state["z"], state["roll"], state["heading"]) == pytest.approx((0.04, 0, 0), abs=0.01)


def test_a_thin_disc_with_rounded_digits_keeps_its_inertia_in_both_simulators(make_robot):
    path, leans = saved(URDF.replace("4.52083e-05", "3.99e-05")), []
    for simulator in ("pybullet", "mujoco"):
        env = make_robot(robot=path, simulator=simulator, action_mode="continuous", max_torque=0.02)
        wheel = env.unwrapped.robot.wheel
        assert 7.9e-5 < wheel.axial_inertia < 2 * wheel.other_inertia
        env.reset(options={"lean": 0})
        leans.append([env.step(np.float32([30]))[0] for _ in range(10)][-1][4])
    assert leans[0] == pytest.approx(leans[1], rel=0.03)


def test_wheels_that_are_meshes_need_a_radius(make_robot, capsys):
    path = saved(URDF.replace(TYRE, '<mesh filename="package://mine/wheel.stl"/>'))
    with pytest.raises(rollick.InputError, match="give wheel_radius too"):
        make_robot(robot=path)
    assert make_robot(robot=path, wheel_radius=0.05).unwrapped.robot.wheel.radius == 0.05
    assert "meshes, which are not read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</robot>", "", "no element found: line"),
        ('<robot name="mine">', '<robot xmlns:x="ros/xacro"><x:macro/>', "run xacro on it"),
        ('"revolute"', '"prismatic"', r"only its two wheels may move.*b_joint \(prismatic\)"),
        ('<link name="top">', '<link name="lid">', "one tree"),
        ('"-0.09 0 -0.045"', '"-0.09 0.05 -0.045"', "one level axle"),
        (" -0.045", " 0.2", "above the axle"),
        ('"0.1"', '"0"', "a wheel needs an <inertial> with a positive mass"),
        ('izz="8e-05"', 'izz="1"', "a wheel has an inertia that no solid can have"),
        ('"0.14 0.06 0.09"', '"0.14 0.06"', "must have 3 numbers"),
        ('"0.4"', '"nan"', "not a finite number"),
    ],
)
def test_what_is_not_a_two_wheel_robot_is_refused(make_robot, old, new, message):
    assert old in URDF
    with pytest.raises(rollick.InputError, match=f"mine.urdf: .*{message}"):
        make_robot(robot=saved(URDF.replace(old, new)))
