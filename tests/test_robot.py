"""The two-wheel robot as an environment."""

import math
import warnings

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import rollick
from rollick.robot import Controller

from helpers import assert_resumes_exactly, finish, launch, train
from robots import BALANCE, FLAT, KEEP, SLOPE, UPRIGHT, in_units, play


@pytest.mark.parametrize("name", [FLAT, SLOPE, BALANCE])
@pytest.mark.parametrize("mode", ["shared", "pairs", "per_wheel", "continuous"])
def test_it_passes_gymnasiums_checks(make_robot, name, mode):
    sensors = "onboard" if mode == "pairs" else "state"
    env = make_robot(name, action_mode=mode, sensors=sensors, push_force=20, mass_spread=0.2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*symmetric and normalized")
        check_env(env.unwrapped, skip_render_check=True)


def test_other_libraries_can_make_it_without_importing_torch():
    script = (
        "import gymnasium, sys; env = gymnasium.make('rollick:rollick/TwoWheelFlat-v0');"
        "env.reset(); env.step(0); print('torch' in sys.modules)"
    )
    assert finish(launch("-c", script))[:2] == (0, "False\n")


def test_driving_forward_tips_it_backward_as_the_prototype_did(make_robot):
    env = make_robot(action_mode="continuous")
    env.reset(options=UPRIGHT)
    leans = [in_units(env.step([1.0])[0])["lean"] for _ in range(10)]
    assert [leans[step - 1] for step in (1, 2, 5, 10)] == pytest.approx(
        [-0.016, -0.033, -0.086, -0.198], rel=0.02
    )


def test_random_actions_fall_in_about_18_steps(make_robot):
    env, random = make_robot(), np.random.default_rng(0)
    lengths = [len(play(env, lambda _: random.integers(9), seed)[1]) for seed in range(200)]
    assert np.mean(lengths) == pytest.approx(18, abs=3)


@pytest.mark.parametrize(
    ("name", "speed", "mode", "steps"),
    [
        (FLAT, 1.5, "shared", 430),
        (FLAT, 1.5, "pairs", 430),
        (SLOPE, 1.5, "continuous", 550),
        (BALANCE, 0, "per_wheel", 400),
    ],
)
def test_the_controller_solves_each_task(make_robot, name, speed, mode, steps):
    seen, rewards, ending, info = play(
        make_robot(name, action_mode=mode), Controller(speed, action_mode=mode)
    )
    assert (ending, info["outcome"], info["is_success"]) == ((True, False), 1, True)
    assert len(rewards) == pytest.approx(steps, abs=0 if name == BALANCE else 6)
    assert max(in_units(each)["z"] for each in seen) == pytest.approx(
        1.4 if name == SLOPE else 0.4, abs=0.01
    )
    if name != BALANCE:
        assert sum(rewards) == pytest.approx(info["x"] + 0.05 * len(rewards) + 10)


def test_standing_still_is_truncated_after_2000_steps(make_robot):
    _, rewards, ending, info = play(make_robot(), Controller(0))
    assert (len(rewards), ending, info["outcome"], info["is_success"]) == (
        2000,
        (False, True),
        0,
        False,
    )


@pytest.mark.parametrize(
    ("name", "speed", "start", "failure", "x"),
    [
        (FLAT, -1, {}, "outside", -5),
        (FLAT, 0, {"y": 15.1}, "outside", 0),
        (SLOPE, 1, {"y": 6}, "river", 6.5),
        (SLOPE, 0, {"x": 20, "y": -5}, "river", 20),
        # One wheel is over the edge, so the robot drops onto its body.
        (SLOPE, 0, {"x": 20, "y": 2.7}, "crashed", 20),
    ],
)
def test_each_way_to_fail(make_robot, name, speed, start, failure, x):
    _, rewards, ending, info = play(make_robot(name), Controller(speed), **start)
    assert (ending, info["outcome"], info["failure"]) == ((True, False), -1, failure)
    assert info["x"] == pytest.approx(x, abs=0.2) and rewards[-1] < -0.8


def test_it_has_fallen_at_45_degrees(make_robot):
    seen, _, _, info = play(make_robot(), lambda _: KEEP, lean=0.05)
    assert info["failure"] == "fell"
    assert abs(in_units(seen[-2])["lean"]) < math.pi / 4 < abs(in_units(seen[-1])["lean"])


@pytest.mark.parametrize(
    ("mode", "action", "targets"),
    [
        ("shared", 0, [-2.5, -2.5]),
        ("shared", 5, [0.05, 0.05]),
        ("pairs", 9 * 8 + 2, [2.5, -0.5]),
        ("per_wheel", [1, 7], [-1.5, 1.5]),
        ("continuous", [9.0], [6.15, 6.15]),
    ],
)
def test_actions_set_the_targets(make_robot, mode, action, targets):
    env = make_robot(action_mode=mode)
    env.reset(seed=0)
    state = in_units(env.step(action)[0])
    for name in ("target", "speed"):
        assert [state[f"left_{name}"], state[f"right_{name}"]] == pytest.approx(targets, abs=0.01)
    assert (state["turn_rate"] > 0.1) == (targets[1] > targets[0])


def test_the_other_rewards(make_robot):
    def first(name, reward, action):
        env = make_robot(name, reward=reward)
        env.reset(options=UPRIGHT)
        _, paid, _, _, info = env.step(action)
        return paid, info["x"]

    paid, x = first(FLAT, "transient", 7)
    assert paid == pytest.approx(0.2 / 400 + 0.7 * (x + 5) / 35)
    assert first(FLAT, "transient", 1)[0] == pytest.approx(0.2 / 400)
    assert first(BALANCE, "transient", 7)[0] == pytest.approx(0.2 / 400 + 0.2 - 0.03)
    assert first(BALANCE, "progress", KEEP)[0] == pytest.approx(0.1, abs=1e-3)
    sparse = make_robot(reward="sparse", x_distance_to_goal=1)
    for controller, last in ((Controller(), 1), (lambda _: 8, -1)):
        *rest, final = play(sparse, controller, lean=-0.3 * (last < 0))[1]
        assert (set(rest), final) == ({0}, last)


def test_onboard_sensors_feel_gravity_through_their_noise(make_robot):
    env = make_robot(sensors="onboard")
    readings = np.array([env.reset(seed=seed, options={"lean": 0.3})[0] for seed in range(300)])
    expected = [0, 0, 0, -math.sin(0.3), 0, math.cos(0.3), 0, 0]
    assert readings.mean(0) == pytest.approx(expected, abs=0.005)
    assert readings.std(0) == pytest.approx([0.02] * 8, abs=0.004)


def test_a_torque_limit_slows_the_wheels(make_robot):
    env = make_robot(action_mode="continuous", max_torque=2)
    env.reset(options=UPRIGHT)
    world = env.unwrapped.world
    world.bullet.resetBasePositionAndOrientation(
        world.robot, (0, 0, 5), (0, 0, 0, 1), **world.client
    )
    # In the air, 2 N m for 0.05 s turns a wheel of 0.08 kg m2 one way, and the body the other.
    state = in_units(env.step([6.0])[0])
    assert state["left_speed"] + state["lean_rate"] == pytest.approx(1.25, rel=0.01)


@pytest.mark.parametrize(
    "option",
    [{"push_force": 30, "push_probability": 1}, {"mass_spread": 0.5}, {"friction_spread": 0.9}],
)
def test_disturbances_are_seeded_and_change_the_motion(make_robot, option):
    def course(env, seed):
        return play(env, lambda _: 8, seed, lean=0.0)[0][4]

    plain, disturbed = make_robot(), make_robot(**option)
    assert np.array_equal(course(plain, 0), course(plain, 1))
    assert np.array_equal(course(disturbed, 0), course(disturbed, 0))
    assert np.abs(course(disturbed, 0) - course(disturbed, 1)).max() > 1e-3


def test_an_episode_does_not_depend_on_those_before(make_robot):
    used, random = make_robot(SLOPE, action_mode="pairs"), np.random.default_rng(0)
    for seed in range(10):
        play(used, lambda _: random.integers(81), seed, x=5.0 + seed)
        courses = [
            play(env, lambda _: 60, seed, x=6.0)[0]
            for env in (used, make_robot(SLOPE, action_mode="pairs"))
        ]
        np.testing.assert_array_equal(*courses)


def test_memory_stays_flat_over_10000_resets(make_robot):
    env, sizes = make_robot(SLOPE, mass_spread=0.1), []
    for resets in (200, 10_000):
        for _ in range(resets):
            env.reset()
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[1] - sizes[0] < 2e6


def test_closing_twice_leaves_other_robots_running(make_robot):
    first = make_robot()
    first.close()
    second = make_robot()
    first.close()
    assert second.reset(seed=0)[0] in second.observation_space


def test_frames_show_the_robot_and_leave_the_physics_alone(make_robot):
    filmed = make_robot(SLOPE, render_mode="rgb_array")
    np.testing.assert_array_equal(
        *(play(env, lambda _: 6)[0] for env in (filmed, make_robot(SLOPE)))
    )
    filmed.reset(options={"x": 20})
    red, green, blue = filmed.render()[130, 215].tolist()
    assert red > 1.4 * green > 2 * blue


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"environment_type": "MOON"}, "'flat' or 'slope'"),
        ({"goal_type": "speed"}, "'distance', 'time' or 'command'"),
        ({"action_mode": "both"}, "'shared', 'pairs', 'per_wheel', 'continuous' or"),
        ({"time_step_size": "1/0"}, "not from 1/240 to 1 second"),
        ({"push_forse": 1}, "Did you mean push_force"),
        ({"render_mode": "human"}, "needs a display"),
    ],
)
def test_bad_arguments_are_refused_with_the_choices(monkeypatch, arguments, message):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(rollick.InputError, match=message):
        train("ppo", FLAT, env_kwargs=arguments)


@pytest.mark.parametrize(
    ("algo", "space"),
    [
        ("dqn", spaces.Discrete(9)),
        ("maa2c", spaces.MultiDiscrete([9, 9])),
        ("sac", spaces.Box(-6.15, 6.15, (1,))),
    ],
)
def test_the_action_mode_follows_the_algorithm_to_other_tasks(algo, space):
    run = train(algo, FLAT, 30, eval_freq=30, eval_env_kwargs={"push_force": 5})
    policy = rollick.load(run.path)
    assert policy.action_space == space
    assert rollick.evaluate(policy, SLOPE, 1).success_rate == 0


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_resuming_is_exact(algo):
    rough = {"push_force": 20, "push_probability": 0.2, "mass_spread": 0.2, "friction_spread": 0.2}
    assert_resumes_exactly(algo, lambda: SLOPE, env_kwargs=rough | {"sensors": "onboard"}, n_envs=2)
