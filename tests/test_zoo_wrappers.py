"""The wrappers that RL Baselines3 Zoo's files name, in each of their spellings."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rollick
from rollick.envs.building import Recipe, make_env
from rollick.envs.wrappers import tasks as task_wrappers
from rollick.runs.settings import new_settings

from helpers import assert_resumes_exactly
from probes import Counter


class Mirror(Counter):
    """Observes the action that reached it, and succeeds where that is positive."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def step(self, action):
        assert self.action_space.contains(action)
        return action, *super().step(action)[1:4], {"is_success": action[0] > 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.array([-1.0, 0.0])


def wrapped(wrapper, env="Pendulum-v1", **arguments):
    settings = new_settings("ppo", env, {"env_wrapper": [{wrapper: arguments}]}, {})
    made = make_env(env, Recipe.of(settings, {}))
    made.reset(seed=0)
    return made


def steps(env, *actions):
    return [env.step(np.float32([action])) for action in actions]


def test_smoothing_starts_each_episode_at_zero():
    env = wrapped("rl_zoo3.wrappers.ActionSmoothingWrapper", Mirror, smoothing_coef=0.75)
    for _ in range(2):
        assert [step[0].item() for step in steps(env, 1, 1)] == [0.25, 0.4375]
        env.reset()


def test_noise_has_its_standard_deviation_and_stays_in_bounds():
    env = wrapped("rl_zoo3.wrappers.ActionNoiseWrapper", Mirror, noise_std=0.2)
    assert np.std([step[0] for step in steps(env, *[0] * 1000)]) == pytest.approx(0.2, abs=0.03)
    assert max(step[0].item() for step in steps(env, *[1] * 50)) == 1


def test_delayed_rewards_are_all_paid():
    env = wrapped("rl_zoo3.wrappers.DelayedRewardWrapper", lambda: Mirror(5), delay=2)
    assert [step[1] for step in steps(env, 0, 0, 0, 0, 0)] == [0, 2, 0, 2, 1]


def test_success_truncates_and_in_the_old_zoo_terminates():
    env = wrapped("rl_zoo3.wrappers.TruncatedOnSuccessWrapper", lambda: Mirror(9), n_successes=2)
    assert [step[1:4] for step in steps(env, 1, -1, 1, 1)] == [
        *[(1, False, False)] * 3,
        (1, False, True),
    ]
    old = wrapped("utils.wrappers.DoneOnSuccessWrapper", Mirror)
    assert steps(old, 1)[0][1:4] == (2, True, False)
    assert old.compute_reward(None, None, {}).tolist() == [0, 1]
    plain = wrapped("utils.wrappers.DoneOnSuccessWrapper", lambda: gymnasium.make("CartPole-v1"))
    assert not plain.has_wrapper_attr("compute_reward")


def test_velocities_are_masked():
    env = wrapped("rl_zoo3.wrappers.MaskVelocityWrapper", "CartPole-v1")
    assert np.flatnonzero(env.step(0)[0]).tolist() == [0, 2]
    with pytest.raises(rollick.InputError, match="set masked_indices"):
        wrapped("rl_zoo3.wrappers.MaskVelocityWrapper", "Acrobot-v1")


def test_a_run_with_them_resumes_exactly():
    wrappers = [
        task_wrappers.ActionNoise,
        (task_wrappers.ActionSmoothing, {"smoothing_coef": 0.5}),
        (task_wrappers.DelayedReward, {"delay": 3}),
    ]
    options = {"env_wrapper": wrappers, "env_kwargs": {"max_episode_steps": 10}}
    assert_resumes_exactly("ppo", lambda: "Pendulum-v1", 64, (25,), **options)


class Screen(Counter):
    observation_space = gymnasium.spaces.Box(0, 255, (20, 30, 3), np.uint8)

    def observe(self):
        return np.zeros((20, 30, 3), np.uint8)


@pytest.mark.parametrize(
    ("wrapper", "arguments", "env", "shape"),
    [
        ("utils.wrappers.TimeFeatureWrapper", {}, "Pendulum-v1", (4,)),
        ("utils.wrappers.HistoryWrapper", {"horizon": 2}, "Pendulum-v1", (8,)),
        ("utils.wrappers.HistoryWrapper", {}, "Pendulum-v1", (20,)),
        ("utils.wrappers.PlotActionWrapper", {}, "Pendulum-v1", (3,)),
        ("gym.wrappers.time_limit.TimeLimit", {"max_episode_steps": 7}, "Pendulum-v1", (3,)),
        ("gym.wrappers.FrameStack", {"num_stack": 2}, "Pendulum-v1", (2, 3)),
        ("gym.wrappers.resize_observation.ResizeObservation", {"shape": 8}, Screen, (8, 8, 3)),
        ("gymnasium.wrappers.ResizeObservation", {"shape": [8, 9]}, Screen, (8, 9, 3)),
        ("gymnasium.wrappers.GrayScaleObservation", {"keep_dim": True}, Screen, (20, 30, 1)),
        ("gym_minigrid.wrappers.FlatObsWrapper", {}, "MiniGrid-Empty-5x5-v0", (2835,)),
    ],
)
def test_earlier_names(wrapper, arguments, env, shape):
    assert wrapped(wrapper, env, **arguments).reset()[0].shape == shape


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("from gymnasium import Wrapper as TimeFeatureWrapper", (3,)),
        ("import a_package_of_2020", (4,)),
    ],
    ids=["the user's", "the Zoo's checkout"],
)
def test_a_utils_package_in_the_working_folder(source, shape, monkeypatch):
    Path("utils").mkdir()
    Path("utils/__init__.py").touch()
    Path("utils/wrappers.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    try:
        assert wrapped("utils.wrappers.TimeFeatureWrapper").observation_space.shape == shape
    finally:
        for name in ("utils", "utils.wrappers"):
            sys.modules.pop(name, None)


def test_vector_wrappers_become_settings(capsys):
    names = {"VecMonitor": {}, "VecFrameStack": {"n_stack": 3}, "VecNormalize": {"clip_obs": 5}}
    wrappers = [{f"stable_baselines3.common.vec_env.{name}": each} for name, each in names.items()]
    settings = new_settings("ppo", "Pendulum-v1", {"vec_env_wrapper": wrappers}, {"preset": "none"})
    assert (settings.frame_stack, settings.normalize.norm_obs) == (3, True)
    assert settings.normalize.clip_obs == 5
    assert "VecMonitor is left out" in capsys.readouterr().err
