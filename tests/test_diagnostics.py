"""Warnings for a run that does not learn: when each comes, and when it must not."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick.runs.folder import RunFolder
from rollick.training.diagnostics.returns import ReferenceReturns
from rollick.training.diagnostics.scales import ScaleCheck
from rollick.training.diagnostics.stalls import StallCheck
from rollick.training.episodes import Episode

from helpers import At, assembled, assert_same_run, gather, train
from probes import Counter

UNIT = spaces.Box(-1, 1, (1,))
ANY = spaces.Box(-np.inf, np.inf, (2,))
TWO_KEYS = spaces.Dict(angle=UNIT, stock=ANY)


class Steady(Counter):
    """Always the same observation and reward, in episodes of 100 steps."""

    def __init__(self, value=(1, 1), reward=1, space=ANY, actions=Counter.action_space):
        super().__init__(100)
        self.value, self.reward = value, reward
        self.observation_space, self.action_space = space, actions

    def observe(self):
        return self.value

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.reward, *rest


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr("rollick.training.diagnostics.scales._FEWEST_STEPS", 200)


def given(path="."):
    file = Path(path) / "warnings.json"
    listed = json.loads(file.read_text()) if file.exists() else {}
    return {name: each["message"] for name, each in listed.items()}


def started(loop, kind):
    loop.training.folder = RunFolder(Path())
    check = next(each for each in loop.callbacks if isinstance(each, kind))
    check.on_start(loop.training)
    return check


def scale_warnings(task, algo="ppo", steps=200, **settings):
    with assembled(algo, lambda: Steady(**task), **settings) as loop:
        started(loop, ScaleCheck)
        for _ in range(steps):
            loop.collector.step(loop.policy.action_layout.random_policy(loop.policy.random))
    return " ".join(given().values())


def assert_says(text, expected):
    assert expected in text if expected else not text


STOCK = {"value": {"angle": [0], "stock": [0, 500]}, "space": TWO_KEYS}


@pytest.mark.parametrize(
    ("task", "settings", "expected"),
    [
        ({"value": (1, 500)}, {}, "observation[1] has a root mean square of 500"),
        ({"value": (1, 500)}, {"frame_stack": 2}, "observation[1] has"),
        ({"value": (1, 500)}, {"normalize": True}, ""),
        ({"value": (1, 500)}, {"masked_indices": [1]}, ""),
        ({"value": (30, 30)}, {}, "with normalize=True"),
        ({"value": (30, 30)}, {"activation_fn": "relu"}, ""),
        ({"value": (1, 500)}, {"algo": "dqn"}, "with normalize=True"),
        ({"value": (0, 0.002)}, {}, "the largest so far is 0.002"),
        ({"value": (1, 0.002)}, {}, ""),
        ({"value": (0, 0), "reward": 0}, {}, ""),
        ({"value": 500, "space": spaces.Discrete(600)}, {}, ""),
        (STOCK, {"normalize": {"norm_obs_keys": ["stock"]}}, ""),
        (
            STOCK,
            {"normalize": {"norm_obs_keys": ["angle"]}},
            "the key of observation['stock'][1] in normalize.norm_obs_keys",
        ),
        # The sums are 100, 200, ... 10,000 in each episode, and 100 sqrt(101 x 201 / 6) = 5,817.
        ({"reward": 100}, {"gamma": 1}, "returns have a root mean square of 5,817"),
        ({"reward": 100}, {"gamma": 1, "algo": "dqn", "n_envs": 2}, "square of 5,817"),
        ({"reward": 100}, {"gamma": 0.9}, ""),
        ({"reward": 1e6}, {"normalize": True}, ""),
        ({"reward": -1e-4}, {"gamma": 0.5}, "largest discounted return so far is 0.0002"),
    ],
)
def test_observations_and_rewards(task, settings, expected):
    assert_says(scale_warnings(task, **settings), expected)


def test_pixels_are_not_far_from_unit_scale():
    space = spaces.Box(0, 255, (8, 8), np.uint8)
    assert not scale_warnings({"value": space.high, "space": space})


@pytest.mark.parametrize(
    ("bounds", "settings", "expected"),
    [
        ((0, 600), {}, "0 to 600, but the policy starts at a mean of 0 with a standard deviation"),
        ((0, 600), {"algo": "reinforce"}, "rescale_actions=True"),
        ((0, 600), {"rescale_actions": True}, ""),
        ((0, 600), {"log_std_init": 5}, ""),
        ((0, 600), {"use_sde": True}, "only a small part"),
        ((0, 600), {"use_sde": True, "squash_output": True}, ""),
        ((0, 600), {"algo": "sac"}, ""),
        ((5, 8), {}, "clipped to one bound"),
        ((-0.01, 0.01), {}, "nearly all its actions are clipped."),
        ((-0.01, 0.01), {"log_std_init": -5}, ""),
        ((-3, 3), {"log_std_init": -3}, ""),
        ((-np.inf, np.inf), {}, ""),
        ((50, 50), {}, ""),
    ],
)
def test_action_bounds(bounds, settings, expected):
    assert_says(scale_warnings({"actions": spaces.Box(*bounds)}, steps=0, **settings), expected)


def test_a_box_among_nested_actions_is_checked():
    actions = spaces.Dict(supplier=spaces.Discrete(600), order=spaces.Box(0, 50))
    assert "from 0 to 50" in scale_warnings({"actions": actions}, steps=0)


def test_each_comes_once_however_the_run_is_resumed(capsys):
    def env():
        return Steady((1, 500), 1000, actions=spaces.Box(0, 600))

    run = train("ppo", env, 800, callback=At(100))
    assert list(given(run.path)) == ["actions"]
    rollick.resume(run.path, env=env, callback=At(400))
    rollick.resume(run.path, env=env, callback=[])
    assert list(given(run.path)) == ["actions", "observations", "rewards"]
    assert capsys.readouterr().err.count("far from unit scale") == 3


def test_observations_that_grow_are_seen_by_a_later_sample():
    env = Steady()
    grow = At(500, lambda _: setattr(env, "value", (1, 500)))
    run = train("a2c", lambda: env, 2300, n_steps=100, callback=grow)
    listed = json.loads((run.path / "warnings.json").read_text())
    assert listed["observations"]["timesteps"] == 2199


def test_spans_give_the_same_warning_as_steps_and_the_run_is_unchanged(monkeypatch):
    monkeypatch.setattr("rollick.training.diagnostics.scales._LARGE_RETURNS", 1)
    options = {"n_envs": 3, "vec_env": "compiled"}
    spans = train("ppo", "Pendulum-v1", 700, **options)
    steps = train("ppo", "Pendulum-v1", 700, callback=At(math.inf), **options)
    assert given(spans.path) == given(steps.path) != {}
    monkeypatch.setattr("rollick.api.assembly.diagnostic_callbacks", lambda *_: [])
    assert_same_run(spans.path, train("ppo", "Pendulum-v1", 700, **options).path)


def flat(step):
    return 19.5 + step // 250 % 5


def stall_warnings(metrics, returns=flat, env=Steady, steps=60_000, success=None, **settings):
    """Periods of 5,000 steps, with an episode and an update of those metrics every 250."""
    algo, act = settings.pop("algo", "ppo"), settings.pop("act", None)
    with assembled(algo, env, n_timesteps=100_000, **settings) as loop:
        check, training = started(loop, StallCheck), loop.training
        (step,) = gather(loop, 1)
        for training.timesteps in range(250, steps + 1, 250):
            now = training.timesteps
            action = act(now) if act else now % 500 / 250
            loop.collector.observer(step._replace(actions=np.float32([[action]])))
            check.on_episode(training, Episode(0, returns(now), 250, success))
            check.on_update(training, metrics)
    return " ".join(given().values())


def jumps_to(level):
    return lambda step: flat(step) + (level - 20) * (step > 5000)


USELESS, COLLAPSED = {"explained_variance": 0.01}, {"entropy": 0.001}


def steered():
    return Steady(actions=spaces.Box(-2, 2))


@pytest.mark.parametrize(
    ("metrics", "options", "expected"),
    [
        (USELESS, {}, "below 0.05 for 50,000 steps, and the return is no better than at the start"),
        (USELESS, {"normalize": True}, "Try another critic_learning_rate, or memory=gru"),
        (USELESS, {"steps": 45_000}, ""),
        (USELESS, {"returns": jumps_to(30)}, ""),
        (USELESS, {"returns": lambda step: flat(step) * (step % 500 == 0)}, ""),
        (USELESS, {"success": True}, ""),
        (USELESS, {"algo": "reinforce", "baseline": False}, ""),
        ({"explained_variance": 0.2}, {}, ""),
        ({"explained_variance": math.nan}, {}, ""),
        ({"mean_value": 400}, {"algo": "dqn"}, "is 400, but these rewards allow at most 100"),
        ({"mean_value": 250}, {"algo": "dqn"}, ""),
        ({"mean_value": 400}, {"algo": "dqn", "env": lambda: Steady(reward=2)}, ""),
        ({"mean_target": 400}, {"algo": "sac"}, ""),
        ({"mean_target": -700}, {"algo": "sac"}, "at most 200 in size. Try a lower tau"),
        ({"mean_target": -7000}, {"algo": "crossq", "env": "Pendulum-v1"}, "Try a lower gamma"),
        ({"mean_target": -7000}, {"algo": "td7", "env": "Pendulum-v1"}, "update_interval or a"),
    ],
)
def test_the_critic(metrics, options, expected):
    assert_says(stall_warnings(metrics, **options), expected)


@pytest.mark.parametrize(
    ("metrics", "options", "expected"),
    [
        (COLLAPSED, {}, "for 10,000 steps the return has stayed near 21.5, and the entropy has"),
        (COLLAPSED, {"steps": 9000}, ""),
        (COLLAPSED, {"returns": jumps_to(100)}, ""),
        (COLLAPSED, {"returns": jumps_to(100), "success": False}, "near 101.5"),
        (COLLAPSED, {"returns": float, "success": False}, ""),
        # CartPole is solved at 475.
        (COLLAPSED, {"returns": jumps_to(100), "env": "CartPole-v1"}, "near 101.5"),
        (COLLAPSED, {"returns": jumps_to(300), "env": "CartPole-v1"}, ""),
        ({"entropy": 0.1}, {}, ""),
        (COLLAPSED, {"env": steered}, ""),
        ({"entropy": 1.419 - 5}, {"env": steered}, "standard deviation is only 0.0067"),
        ({"approx_kl": 1e-8}, {}, "approx_kl is only 1e-08. Start a run with a higher learning"),
        ({"approx_kl": 1e-4}, {}, ""),
        ({"approx_kl": 0}, {"n_epochs": 1}, ""),
        ({}, {"algo": "dqn", "act": lambda step: 1}, "100% of its actions are the same"),
        ({}, {"algo": "dqn"}, ""),
        ({}, {"algo": "td3", "env": steered, "act": lambda step: -1.9}, "at one of its bounds"),
        ({}, {"algo": "td3", "env": steered, "act": lambda step: 2 - 4 * (step % 500 > 0)}, ""),
    ],
)
def test_the_policy(metrics, options, expected):
    assert_says(stall_warnings(metrics, **options), expected)


def test_the_first_episodes_come_from_every_environment_alike():
    with assembled("ppo", Steady, n_envs=20) as loop:
        started(loop, ScaleCheck)
        baseline = ReferenceReturns(loop.training, "Steady")
    for index, total in [(0, 1)] * 30 + [(index, 0) for index in range(1, 20)]:
        baseline.add(index, total)
    assert baseline.has_learned([Episode(0, 0.5, 1, None)] * 10)


def test_one_flagged_success_is_not_good():
    with assembled("ppo", Steady) as loop:
        started(loop, ScaleCheck)
        reference = ReferenceReturns(loop.training, "Steady")
    success, unflagged = Episode(0, 0, 1, True), Episode(0, 0, 1, None)
    assert not reference.are_good([success, unflagged, unflagged])
    assert reference.are_good([success, success, unflagged])


def test_a_resumed_run_is_compared_with_its_first_episodes():
    Path("episodes.csv").write_text("env,return\n" + "0,5\n0,6\n" * 10)
    with assembled("ppo", Steady) as loop:
        loop.training.episodes, loop.training.timesteps = 20, 2000
        check = started(loop, StallCheck)
        for loop.training.timesteps in range(2500, 200_000, 500):
            check.on_episode(loop.training, Episode(0, 20, 500, None))
            check.on_update(loop.training, COLLAPSED)
    assert not given()


@pytest.mark.learning
def test_a_real_run_that_cannot_move_is_told_so_once(capsys):
    options = {"n_envs": 8, "n_steps": 32, "batch_size": 256, "learning_rate": 1e-9}
    run = train("ppo", "CartPole-v1", 16_000, vec_env="compiled", **options)
    rollick.resume(run.path, n_timesteps=32_000)
    assert capsys.readouterr().err.count("approx_kl is only") == 1
