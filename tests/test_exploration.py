"""Epsilon schedules, action noise and gSDE."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.agents.exploration import action_noise, epsilon
from rollick.arrays import VECTOR
from rollick.kernels.acting import add_action_noise

from helpers import assembled, assert_resumes_exactly, gather, settings_for, slow, train
from probes import Constant, Echo


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [0.725, 0.5, 0.275]),
        ("exponential", [0.89375, 0.725, 0.44375]),
        ("stretched", [0.9295, 0.3789, 0.0732]),
    ],
)
def test_epsilon_schedules(schedule, expected):
    ends = {"exploration_initial_eps": 0.95, "exploration_final_eps": 0.05}
    settings = settings_for(
        "dqn", None, exploration_schedule=schedule, exploration_fraction=0.4, **ends
    )
    values = [epsilon(settings, progress) for progress in (0, 0.1, 0.2, 0.3, 0.4, 1)]
    assert values == pytest.approx([0.95, *expected, 0.05, 0.05], abs=1e-4)


def test_a_very_sharp_stretched_schedule_does_not_overflow():
    settings = settings_for(
        "dqn", None, exploration_schedule="stretched", stretched_b=1e-9, stretched_c=0
    )
    assert [epsilon(settings, progress) for progress in (0.04, 0.06)] == pytest.approx([1, 0.05])


def test_each_environment_draws_its_own_random_actions():
    options = {"learning_starts": 0, "exploration_initial_eps": 0.5, "n_envs": 50}
    with assembled("dqn", Constant, **options) as loop:
        actions = np.array([step.actions[:, 0] for step in gather(loop, 60)])
    assert min(actions.mean(), 1 - actions.mean()) == pytest.approx(0.25, abs=0.03)
    assert actions.std(axis=1).min() > 0


def noise_series(steps, first_at=None, progress=0.0, **settings):
    settings, random = settings_for("td3", None, **settings), np.random.default_rng(0)
    series = [np.zeros((3000, 1))]
    for step in range(steps):
        first = (np.arange(3000) < 1500) & (step == first_at)
        series.append(noise := series[-1].copy())
        actions, normals = np.zeros(noise.shape, np.float32), random.standard_normal(noise.shape)
        add_action_noise(actions, noise, normals, first, *action_noise(settings, progress))
        np.testing.assert_allclose(actions, noise.clip(-1, 1), rtol=1e-6)
    return np.hstack(series[1:])


def test_normal_noise_is_independent_and_can_decay():
    series = noise_series(2, noise_std=0.3, progress=0.5)
    assert series.std() == pytest.approx(0.3, rel=0.05)
    assert abs(np.corrcoef(series.T)[0, 1]) < 0.06
    decaying = noise_series(
        2, noise_type="lin_normal", noise_std=0.5, noise_std_final=0.1, progress=0.75
    )
    assert decaying.std() == pytest.approx(0.2, rel=0.05)


def test_ornstein_uhlenbeck_noise_drifts_and_restarts_with_its_own_episode():
    series = noise_series(101, first_at=100, noise_type="ornstein-uhlenbeck", noise_std=0.5)
    kept = 1 - 0.15 * 0.01
    after_100 = 0.05 * np.sqrt((1 - kept**200) / (1 - kept**2))
    assert series[:, 99].std() == pytest.approx(after_100, rel=0.05)
    assert series[:1500, 100].std() == pytest.approx(0.05, rel=0.06)
    assert np.corrcoef(series[1500:, 99:].T)[0, 1] > 0.99


def continuous(length=1000):
    env = Constant(length)
    env.action_space = spaces.Box(-10, 10, (2,))
    return env


def test_the_warm_up_is_uniform_and_noise_is_in_the_spaces_own_scale():
    with assembled("td3", continuous, n_envs=20, learning_starts=1000, noise_std=0.05) as loop:
        warm_up, later = (np.vstack([step.actions for step in gather(loop, 50)]) for _ in range(2))
    np.testing.assert_allclose(warm_up.std(0), 20 / np.sqrt(12), rtol=0.05)
    np.testing.assert_allclose(later.std(0), 0.5, rtol=0.08)


@pytest.mark.parametrize(
    ("algo", "settings", "changes"),
    [
        ("ppo", {"sde_sample_freq": 4}, [4, 8]),
        ("a2c", {}, [5, 10]),
        ("reinforce", {}, [7]),
        ("sac", {"train_freq": 3, "learning_starts": 0}, [3, 6, 9]),
        ("tqc", {"train_freq": [1, "episode"], "learning_starts": 0}, [7]),
    ],
)
def test_gsde_holds_each_environments_noise(algo, settings, changes):
    with assembled(algo, lambda: continuous(7), n_envs=2, use_sde=True, **settings) as loop:
        actions = np.array([step.actions for step in gather(loop, 12)])
    assert (1 + np.flatnonzero(np.diff(actions, axis=0).any((1, 2)))).tolist() == changes
    assert (actions[:, 0] != actions[:, 1]).all()


@pytest.mark.parametrize("algo", ["ppo", "maa2c"])
def test_gsdes_log_probability_describes_its_samples(algo):
    with assembled(algo, continuous, use_sde=True, log_std_init=-1) as loop:
        actor, inputs = loop.agent.actor, {VECTOR: np.ones((5000, 1), np.float32)}
        actions, _ = actor.act(inputs, {}, np.ones(5000, bool), np.random.default_rng(0))
        outputs = actor.network.outputs(torch.ones(5000, 1))
        log_probs, _ = actor.network.distribution.evaluate_actions(outputs, torch.tensor(actions))
    fitted = torch.distributions.Normal(torch.tensor(actions.mean(0)), torch.tensor(actions.std(0)))
    assert (log_probs - fitted.log_prob(torch.tensor(actions)).sum(1)).abs().mean() < 0.05


@pytest.mark.parametrize("algo", ["ppo", "a2c", "sac"])
def test_gsde_resumes_exactly(algo):
    options = {"use_sde": True, "sde_sample_freq": 8, "n_envs": 2}
    assert_resumes_exactly(algo, lambda: "Pendulum-v1", 100, (30, 54), **options)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algo", "steps", "settings"),
    [("ppo", 2000, {"n_envs": 8, "n_steps": 4}), slow("sac", 600, {"batch_size": 64})],
)
def test_gsde_learns(algo, steps, settings):
    def make():
        return Echo(spaces.Box(-2, 2, (1,)), [[1], [-1]])

    options = {"use_sde": True, "sde_sample_freq": 1, "log_std_init": -1, "net_arch": [16]}
    run = train(algo, make, steps, learning_rate="lin_0.01", **options, **settings)
    assert run.backend == "kernels"
    np.testing.assert_allclose(
        rollick.load(run.path).predict([[-1], [1]])[0], [[1], [-1]], atol=0.3
    )
