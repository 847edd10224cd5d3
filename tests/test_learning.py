"""Probe tasks with known answers, for every algorithm and both backends."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick.agents.on_policy.batch import minibatches
from rollick.arrays import VECTOR

from helpers import assembled, gather, table, train, weights
from probes import Constant, Counter, Echo


def value_of(run, observation):
    return rollick.load(run.path).actor.network.values(torch.tensor([[float(observation)]])).item()


def fit_values(algo, env, backend, n_steps):
    options = {"gamma": 0.9, "learning_rate": "lin_0.4", "net_arch": [], "max_grad_norm": None}
    # With little momentum the value does not swing about its target.
    options |= {"optimizer_class": "adam", "optimizer_kwargs": {"betas": [0.5, 0.9]}}
    return train(algo, env, 80 * n_steps, n_steps=n_steps, backend=backend, **options)


@pytest.mark.learning
@pytest.mark.parametrize("steps", [5, 7])
def test_a_truncated_episode_is_bootstrapped(algo, backend, steps):
    run = fit_values(algo, lambda: Constant(5, False, True), backend, n_steps=steps)
    assert value_of(run, 1) == pytest.approx(10, abs=0.3)


@pytest.mark.learning
def test_termination_wins_over_truncation(algo, backend):
    run = fit_values(algo, lambda: Constant(1, True, True), backend, n_steps=4)
    assert value_of(run, 1) == pytest.approx(1, abs=0.05)


def first_targets(algo, env, steps=None, **settings):
    """The batch and targets of the first update, with a critic whose value is 10 x the input."""
    with assembled(algo, env, net_arch=[], gamma=0.5, **settings) as loop:
        agent = loop.agent
        if critic := agent.actor.network.critic:
            torch.nn.init.constant_(critic.linears[0].weight, 10)
        for _ in range(steps or 1):
            while not agent.is_ready():
                gather(loop, 1)
            batch = agent.rollout.take()
        targets = agent._targets(batch, batch.inputs, batch.bootstrap_inputs)
    rows = batch.learning_rows
    return batch.inputs[VECTOR][rows, 0].tolist(), targets["returns"][rows, 0].tolist()


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_bootstrap_is_from_the_true_final_observation(algo, backend, mode):
    env = SyncVectorEnv([lambda: Counter(2, False, True)], autoreset_mode=mode)
    plain = {} if algo == "reinforce" else {"gae": False}
    steps = 5 if mode == AutoresetMode.NEXT_STEP else 4
    seen, returns = first_targets(algo, env, n_steps=steps, backend=backend, **plain)
    assert seen == [0, 1, 0, 1]
    # The final observation is 2, so 1 + 0.5 * 20 = 11, and then 1 + 0.5 * 11.
    assert returns == [6.5, 11, 6.5, 11]


def test_lambda_zero_gives_one_step_targets(backend):
    _, returns = first_targets("ppo", lambda: Counter(3), n_steps=4, gae_lambda=0, backend=backend)
    assert returns == [6, 11, 1, 6]


@pytest.mark.parametrize("baseline", [True, False])
def test_reinforce_uses_whole_episodes_and_true_returns(backend, baseline):
    def batch(number):
        envs = SyncVectorEnv([Counter, lambda: Counter(4)], autoreset_mode=AutoresetMode.SAME_STEP)
        return first_targets(
            "reinforce", envs, number, n_envs=2, baseline=baseline, backend=backend
        )

    assert batch(1) == ([0, 0, 1, 1, 2, 2, 3], [1.75, 1.875, 1.5, 1.75, 1, 1.5, 1])
    # The step with which the first environment began its second episode has waited.
    assert batch(2) == ([0, 1, 0, 2, 1, 2, 3], [1.75, 1.5, 1.875, 1, 1.75, 1.5, 1])


@pytest.mark.learning
@pytest.mark.parametrize(
    ("space", "answers"),
    [
        (spaces.Discrete(3, start=-1), [-1, 1]),
        (spaces.MultiDiscrete([2, 3], start=[5, 0]), [[5, 2], [6, 0]]),
        (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
        (spaces.Box(-2, 2, (2,)), [[1, -0.5], [-1, 0.5]]),
    ],
)
def test_the_right_action_is_learned_in_every_action_space(algo, backend, space, answers):
    options = {"n_envs": 8, "n_steps": 4, "learning_rate": "lin_0.01", "net_arch": [16]}
    run = train(algo, lambda: Echo(space, answers), 3200, backend=backend, **options)
    actions, _ = rollick.load(run.path).predict(np.array([[-1.0], [1.0]]))
    np.testing.assert_allclose(actions, answers, atol=0.25)


@pytest.mark.learning
def test_ppo_learns_to_balance_the_pole_with_its_preset(seed):
    run = rollick.train("ppo", "CartPole-v1", seed=seed, eval_freq=100_000, vec_env="compiled")
    assert run.backend == "kernels"
    # Gymnasium's mark for solving it. A random policy scores about 22.
    assert run.evaluation.mean_return >= 475


def test_a2c_is_ppo_without_clipping_or_epochs(backend):
    shared = {"n_envs": 2, "n_steps": 5, "backend": backend}
    a2c = train("a2c", "CartPole-v1", **shared)
    as_a2c = {"n_epochs": 1, "batch_size": None, "gae_lambda": 1, "normalize_advantage": False}
    ppo = train(
        "ppo", "CartPole-v1", optimizer_class="rmsprop", learning_rate=7e-4, **as_a2c | shared
    )
    np.testing.assert_allclose(weights(a2c.path), weights(ppo.path), atol=1e-5)


def test_multi_actor_a2c_has_an_actor_for_each_component_and_one_critic():
    run = train("maa2c", lambda: Echo(spaces.MultiDiscrete([9, 4]), [[0, 0]] * 2), net_arch=[8])
    network = rollick.load(run.path).actor.network
    shapes = [[tuple(layer.weight.shape) for layer in head.layers] for head in network.actors]
    assert shapes == [[(8, 1), (9, 8)], [(8, 1), (4, 8)]]
    assert network.critic.layers[-1].out_features == 1


def test_schedules_run_to_their_final_values_and_stretch_when_extended():
    schedules = {
        "learning_rate": "lin_4e-3",
        "clip_range": "lin_0.3_to_0.1",
        "ent_coef": "lin_0_to_1",
    }
    run = train("ppo", "CartPole-v1", 32, **schedules)
    rollick.resume(run.path, 64)
    rows = [[float(row[name]) for name in schedules] for row in table(run.path, "metrics")]
    expected = [[2e-3, 0.2, 0.5], [0, 0.1, 1], [1e-3, 0.15, 0.75], [0, 0.1, 1]]
    np.testing.assert_allclose(rows, expected, atol=1e-12)


def test_the_first_ratio_is_one(backend):
    run = train("ppo", "Pendulum-v1", 64, n_epochs=1, normalize=True, backend=backend)
    assert all(abs(float(row["approx_kl"])) < 1e-7 for row in table(run.path, "metrics"))


@pytest.mark.parametrize("steps", [65, 1])
def test_a_lone_sample_and_equal_advantages_leave_finite_weights(backend, steps):
    options = {"n_steps": steps, "batch_size": 64, "backend": backend}
    run = train("ppo", lambda: Constant(1), 4 * steps, **options)
    assert len(table(run.path, "metrics")) == 4
    assert np.isfinite(weights(run.path)).all()


def test_a_budget_too_small_for_any_update_gets_a_warning(algo, capsys):
    run = train(algo, lambda: Counter(50), 4)
    assert run.timesteps == 4
    assert "Warning: n_timesteps=4 is too small for any update" in capsys.readouterr().err


def test_a_seed_decides_the_run_and_a_drawn_one_is_recorded():
    drawn = train("ppo", "CartPole-v1", seed=-1)
    again = rollick.train(conf_file=drawn.path / "settings.yaml")
    other = train("ppo", "CartPole-v1", seed=-1)
    np.testing.assert_array_equal(weights(drawn.path), weights(again.path))
    assert not np.array_equal(weights(drawn.path), weights(other.path))


@pytest.mark.parametrize(
    ("rows", "size", "sizes"),
    [(65, 64, [65]), (66, 64, [64, 2]), (129, 64, [64, 65]), (1, 64, [1]), (3, 1, [1, 1, 1])],
)
def test_a_lone_last_row_joins_the_minibatch_before_it(rows, size, sizes):
    orders = np.arange(2 * rows).reshape(2, rows)
    parts = [each for run in minibatches(orders, size, most=2) for each in run]
    assert list(map(len, parts)) == 2 * sizes
    assert np.concatenate(parts).tolist() == orders.ravel().tolist()
