"""The two simulators beside each other and beside theory, with motors, sensors and commands."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import rollick
from rollick.robot import Controller

from helpers import assert_resumes_exactly, train
from robots import BALANCE, FLAT, FOLLOW, KEEP, SLOPE, UPRIGHT, in_units, play

SIMULATORS = "pybullet", "mujoco"
in_both = pytest.mark.parametrize("simulator", SIMULATORS)
ROUGH = {"action_delay": [0, 2], "motor_lag": [0, 0.02], "motor_stiffness": [0.02, 0.1]}
ROUGH |= {"max_torque": [0.3, 0.6], "sensor_bias": [-0.05, 0.05], "sensors": "both"}
ROUGH |= {"push_force": 2, "mass_spread": 0.2, "friction_spread": 0.2}


def course(env, action, steps, **start):
    """The state after each step, in units."""
    env.reset(seed=0, options=UPRIGHT | start)
    return [env.unwrapped.sensors.in_units(env.step(action)[0]) for _ in range(steps)]


def test_mujoco_tips_backward_as_the_prototype_did(make_robot):
    states = course(make_robot(action_mode="continuous", simulator="mujoco"), [1.0], 10)
    assert [states[step - 1]["lean"] for step in (1, 2, 5, 10)] == pytest.approx(
        [-0.016, -0.033, -0.086, -0.198], rel=0.05
    )


def test_random_actions_fall_in_about_18_steps_in_mujoco(make_robot):
    env, random = make_robot(simulator="mujoco"), np.random.default_rng(0)
    lengths = [len(play(env, lambda _: random.integers(9), seed)[1]) for seed in range(100)]
    assert np.mean(lengths) == pytest.approx(18, abs=3)


@pytest.mark.parametrize(
    ("name", "speed", "steps"), [(FLAT, 1.5, 430), (SLOPE, 1.5, 550), (BALANCE, 0, 400)]
)
def test_the_controller_solves_each_task_in_mujoco(make_robot, name, speed, steps):
    _, rewards, _, info = play(make_robot(name, simulator="mujoco"), Controller(speed))
    assert info["is_success"] and len(rewards) == pytest.approx(steps, abs=8)


@pytest.mark.parametrize(
    ("speed", "start", "failure"),
    [(1, {"y": 6}, "river"), (0, {"x": 20, "y": -5}, "river"), (0, {"x": 20, "y": 2.7}, "crashed")],
)
def test_mujoco_knows_the_river_and_the_bridge(make_robot, speed, start, failure):
    info = play(make_robot(SLOPE, simulator="mujoco"), Controller(speed), **start)[3]
    assert info["failure"] == failure


@pytest.mark.parametrize(
    "arguments",
    [
        {"action_mode": "continuous_per_wheel"},
        {"motor_lag": 0.05},
        {"motor_stiffness": 0.01},
        {"max_torque": 0.03},
        {"push_force": 1, "push_probability": 1, "mass_spread": 0.5},
        {"body_size": [0.05, 0.1, 0.3], "body_mass": 2, "wheel_radius": 0.06, "track_width": 0.3},
    ],
    ids=lambda each: next(iter(each)),
)
def test_the_simulators_agree(make_robot, arguments):
    arguments = {"robot": "desk", "action_mode": "continuous", "motor_lag": 0.02} | arguments
    action = [2.0, 4.0] if "per_wheel" in arguments["action_mode"] else [3.0]
    first, second = (course(make_robot(simulator=x, **arguments), action, 15) for x in SIMULATORS)
    for name in ("lean", "forward_speed", "turn_rate", "left_speed"):
        slack = 0.03 if name == "turn_rate" else 0.005
        assert first[-1][name] == pytest.approx(second[-1][name], rel=0.1, abs=slack), name


@in_both
def test_a_falling_robot_keeps_to_the_pendulums_equation(make_robot, simulator):
    """With locked wheels it rocks as one solid on their rims, so a lean grows as cosh(rate t)."""
    env = make_robot(robot="desk", simulator=simulator)
    body, height, wheels, radius = 0.8, 0.09, 0.2, 0.04
    about_the_ground = body * ((0.06**2 + 0.18**2) / 12 + (height + radius) ** 2)
    rate = math.sqrt(body * 9.8 * height / (about_the_ground + 1.5 * wheels * radius**2))
    lean = course(env, KEEP, 30, lean=0.01)[-1]["lean"]
    assert lean == pytest.approx(0.01 * math.cosh(0.3 * rate), rel=0.03)


@in_both
def test_a_lag_is_a_time_constant(make_robot, simulator):
    env = make_robot(action_mode="continuous", motor_lag=0.1, simulator=simulator)
    speeds = [each["left_speed"] for each in course(env, [1.0], 4)]
    assert speeds == pytest.approx([1 - math.exp(-0.5 * step) for step in (1, 2, 3, 4)], rel=0.02)


@in_both
def test_a_motor_gives_way_by_its_torque_over_its_stiffness(make_robot, simulator):
    env = make_robot(motor_stiffness=25, simulator=simulator)
    state = course(env, KEEP, 4, lean=0.1)[-1]
    stiffer = course(make_robot(motor_stiffness=50, simulator=simulator), KEEP, 4, lean=0.1)[-1]
    assert state["left_speed"] == pytest.approx(2 * stiffer["left_speed"], rel=0.1)
    rigid = course(make_robot(motor_stiffness=1e4, simulator=simulator), KEEP, 4, lean=0.1)[-1]
    assert state["left_speed"] < -0.01 and rigid["left_speed"] == pytest.approx(0, abs=1e-3)


def test_a_delay_holds_actions_back_and_is_drawn_for_each_episode(make_robot):
    def first_step_in_motion(env, seed):
        env.reset(seed=seed, options=UPRIGHT)
        states = [in_units(env.step([1.0])[0]) for _ in range(5)]
        assert states[0]["left_target"] == pytest.approx(1)
        return [each["left_speed"] > 0.5 for each in states].index(True)

    fixed, drawn = (make_robot(action_mode="continuous", action_delay=x) for x in (2, [1, 3]))
    assert {first_step_in_motion(fixed, seed) for seed in range(5)} == {2}
    assert {first_step_in_motion(drawn, seed) for seed in range(20)} == {1, 2, 3}


def test_a_bias_lasts_for_an_episode_and_spares_the_encoders_and_the_state(make_robot):
    env = make_robot(sensors="both", sensor_noise=0, sensor_bias=[0.1, 0.2])
    gravity = np.eye(8)[5]
    first, other = (env.reset(seed=seed, options=UPRIGHT)[0] for seed in (1, 0))
    biases = other["onboard"] - gravity
    assert (biases[:6] >= 0.1).all() and len({*biases[:6]}) == 6 and not biases[6:].any()
    assert (first["onboard"] != other["onboard"])[:6].all()
    np.testing.assert_array_equal(other["state"], make_robot().reset(options=UPRIGHT)[0])
    assert env.step(KEEP)[0]["onboard"] - gravity == pytest.approx(biases, abs=0.01)


@in_both
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_the_controller_follows_commands_and_standing_still_does_not(make_robot, simulator):
    arguments = {"goal_type": "command", "robot": "desk", "action_mode": "continuous_per_wheel"}
    env = make_robot(FOLLOW, simulator=simulator)
    seen, rewards, ending, info = play(env, Controller(**arguments))
    assert (len(rewards), ending, info["is_success"]) == (1000, (False, True), True)
    assert len(np.unique(seen[:-1, -2:], axis=0)) == 4 and 45 < sum(rewards) < 100

    deaf = Controller(**arguments)
    info = play(env, lambda observation: deaf(observation * (np.arange(18) < 16)))[3]
    commands = [env.unwrapped.sensors.in_units(each)["commanded_speed"] for each in seen[:-1]]
    assert (info["failure"], info["outcome"]) == ("strayed", -1)
    assert info["speed_error"] == pytest.approx(np.abs(commands).mean(), abs=0.01)
    check_env(make_robot(FOLLOW, simulator=simulator, **ROUGH).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("algo", "space"),
    [
        ("dqn", spaces.Discrete(81)),
        ("ppo", spaces.MultiDiscrete([9, 9])),
        ("sac", spaces.Box(-30, 30, (2,))),
    ],
)
def test_every_learner_can_steer_when_it_has_to(algo, space):
    assert rollick.load(train(algo, FOLLOW, 30).path).action_space == space


@in_both
def test_a_randomised_robot_resumes_exactly(simulator):
    arguments = {"env_kwargs": ROUGH | {"simulator": simulator}, "critic_only": ["state"]}
    assert_resumes_exactly("ppo", lambda: FOLLOW, 300, (137,), n_envs=2, **arguments)


def test_both_simulators_are_drawn_alike_with_a_caption(make_robot):
    envs = [make_robot(FOLLOW, simulator=each, render_mode="rgb_array") for each in SIMULATORS]
    for env in envs:
        env.reset(seed=0)
    first, second = (env.render() for env in envs)
    assert (first != second).any(-1).mean() < 0.01
    assert (first[:60, :200].max(-1) < 90).sum() > 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"action_delay": 1.5}, "action_delay"),
        ({"action_delay": [3, 1]}, "lower end first"),
        ({"motor_lag": [0, 1, 2]}, "not a number, or a range"),
        ({"motor_stiffness": 0}, "motor_stiffness"),
        ({"body_size": [1, 1]}, "body_size"),
        ({"sensor_bias": 0.1}, "for onboard readings"),
        ({"command_turn": 1}, "need goal_type command"),
        ({"goal_type": "command"}, "one that steers"),
        ({"simulator": "ode"}, "'pybullet' or 'mujoco'"),
        ({"robot": "dsek"}, "dsek is not tall, desk or a URDF file"),
        ({"robot": "mine.urdf", "body_mass": 2}, "body_mass comes from the URDF"),
    ],
)
def test_bad_arguments_are_refused(make_robot, arguments, message):
    with pytest.raises(rollick.InputError, match=message):
        make_robot(**arguments)
