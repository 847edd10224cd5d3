"""Probe tasks, spaces and exact resume for every replay learner and backend."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick

from helpers import assembled, assert_resumes_exactly, gather, table, train, weights
from probes import Constant, Counter, Echo, Faulty, Sampler, assert_member

NESTED = spaces.Dict(
    mode=spaces.Discrete(4, start=10),
    parts=spaces.Tuple([spaces.Box(-1, 1, (2, 2), np.float64), spaces.MultiBinary(2)]),
)


def learned_value(learner, env):
    options = {
        "gamma": 0.9,
        "net_arch": [],
        "learning_rate": "lin_0.4",
        "optimizer_kwargs": {"betas": [0.5, 0.9]},
        "tau": 1.0,
        "log_interval": 1,
    }
    options |= {"target_update_interval": 1, "train_freq": 1} if learner.algo == "dqn" else {}
    options |= {"ent_coef": 0} if learner.algo in ("sac", "tqc") else {}
    row = table(learner.train(learner.suit(env), 220, **options).path, "metrics")[-1]
    return float(row.get("mean_target") or row["mean_value"])


@pytest.mark.learning
def test_a_truncated_episode_is_bootstrapped(learner):
    assert learned_value(learner, Constant(5, False, True)) == pytest.approx(10, abs=0.5)


@pytest.mark.learning
def test_termination_wins_over_truncation(learner):
    assert learned_value(learner, Constant(1, True, True)) == pytest.approx(1, abs=0.05)


@pytest.mark.learning
def test_the_right_action_is_learned_and_survives_loading(learner):
    if learner.is_discrete:
        space, answers = spaces.Discrete(3, start=-1), [1, -1]
    else:
        space, answers = spaces.Box(np.float32([2, 7]), np.float32([6, 7])), [[3, 7], [5, 7]]
    options = {"normalize": {"norm_reward": False}, "learning_rate": "lin_0.02", "batch_size": 64}
    options |= {"learning_starts": 200, "train_freq": 1, "net_arch": [32]}
    run = learner.train(lambda: Echo(space, answers, offset=1000), 500, **options)
    actions, _ = rollick.load(run.path).predict([[999], [1001]])
    np.testing.assert_allclose(actions, answers, atol=0.35)


def test_it_resumes_exactly_past_wrap_around(learner):
    options = {"n_envs": 2, "normalize": True, "frame_stack": 2, "n_steps": 3, "buffer_size": 70}
    options |= {
        "train_freq": 3,
        "gradient_steps": 2,
        "learning_rate": "lin_1e-3",
        "log_interval": 1,
    }
    options |= {"env_kwargs": {"max_episode_steps": 17}, "backend": learner.backend}
    options |= {} if learner.is_discrete else {"noise_type": "ornstein-uhlenbeck"}
    options |= {"prioritized_replay": learner.algo in ("tqc", "td3")}
    assert_resumes_exactly(learner.algo, lambda: learner.task, 150, (10, 46, 112), **options)


def test_an_extended_run_equals_a_longer_one():
    longer, run = train("sac", "Pendulum-v1", 300), train("sac", "Pendulum-v1", 130)
    np.testing.assert_array_equal(weights(rollick.resume(run.path, 300).path), weights(longer.path))


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_reset_steps_are_not_counted(learner, mode):
    makers = [lambda length=length: learner.suit(Counter(length)) for length in (3, 5)]
    steps = []

    def count(training):
        steps.append(training.timesteps)

    envs = SyncVectorEnv(makers, autoreset_mode=mode)
    run = learner.train(envs, 50, train_freq=1, callback=count)
    assert {row["return"] for row in table(run.path, "episodes")} == {"3.0", "5.0"}
    assert len(set(steps)) == len(steps)


def test_nested_observations_and_awkward_actions(learner):
    has_image = learner.algo in ("dqn", "sac", "td3")
    observations = copy.deepcopy(NESTED)
    if has_image:
        observations["camera"] = spaces.Box(0, 255, (3, 6, 6), np.uint8)
    actions = spaces.Box(np.array([[0.1, -3]]), np.array([[0.1, 0.7]]), dtype=np.float64)
    actions = spaces.Discrete(3, start=-1) if learner.is_discrete else actions
    options = {"frame_stack": 2, "train_freq": 4, "backend": learner.backend, "eval_freq": 50}
    options |= {"features_extractor_kwargs": {"cnn_output_dim": 8}} if has_image else {}

    def make():
        return Sampler(observations, actions)

    path, _ = assert_resumes_exactly(learner.algo, lambda: make, 50, (33,), **options)
    for deterministic in (True, False):
        action, _ = rollick.load(path).predict(observations.sample(), deterministic=deterministic)
        assert_member(action, actions)


class Normalized(torch.nn.Sequential):
    def __init__(self, space):
        super().__init__(
            torch.nn.Linear(*space.shape, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
        )


@pytest.mark.parametrize(("algo", "env"), [("dqn", "CartPole-v1"), ("td3", "Pendulum-v1")])
def test_a_users_encoder_resumes_exactly_and_its_target_follows(algo, env):
    assert_resumes_exactly(algo, lambda: env, 90, (55,), features_extractor_class=Normalized)
    with assembled(algo, env, features_extractor_class=Normalized, tau=1) as loop:
        gather(loop, 30)
        loop.agent.update()
        for learner in loop.agent.train_states.values():
            learner.polyak_update(1.0)
            torch.testing.assert_close(learner.target.state_dict(), learner.network.state_dict())


@pytest.mark.parametrize(
    ("settings", "updates", "gradient_steps"),
    [
        ({"train_freq": 4}, [24, 32, 40], 3),
        ({"train_freq": 4, "gradient_steps": -1}, [24, 32, 40], 24),
        ({"train_freq": [2, "episode"], "gradient_steps": 5}, [30, 40], 10),
        ({"train_freq": [2, "episode"], "gradient_steps": -1}, [30, 40], 20),
    ],
)
def test_when_updates_come_and_how_large_they_are(settings, updates, gradient_steps):
    seen = []
    with assembled("dqn", lambda: Counter(5), n_envs=2, **settings) as loop:
        for _ in range(20):
            gather(loop, 1)
            if loop.agent.is_ready():
                loop.agent.update()
                seen.append(loop.collector.timesteps)
        assert (seen, loop.agent.q.optimizer.count) == (updates, gradient_steps)


@pytest.mark.parametrize("tau", [1.0, 0.25])
def test_dqns_target_moves_every_interval_of_environment_steps(tau):
    with assembled("dqn", Counter, n_envs=2, target_update_interval=10, tau=tau) as loop:
        q = loop.agent.q
        bias, start = (
            q.target.heads[0].linears[0].bias,
            q.network.heads[0].linears[0].bias.detach().clone(),
        )
        q.optimizer.parameters.values += 1
        gather(loop, 4)
        torch.testing.assert_close(bias, start)
        gather(loop, 1)
        torch.testing.assert_close(bias, start + tau)


@pytest.mark.learning
@pytest.mark.parametrize(("target", "sign"), [(5, 1), (-50, -1)])
def test_the_temperature_moves_towards_the_target_entropy(backend, target, sign):
    options = {"ent_coef": "auto_0.5", "target_entropy": target, "backend": backend}
    rows = table(train("sac", Counter, 40, **options).path, "metrics")
    assert float(rows[0]["ent_coef"]) == pytest.approx(0.5)
    assert np.sign(float(rows[-1]["ent_coef"]) - 0.5) == sign


def test_a_faulty_step_never_enters_the_replay(learner, tmp_path):
    def make(fault="nan"):
        return learner.suit(Faulty(fault))

    with pytest.raises(
        rollick.TrainingError, match=r"env 2 .* at step 37: observation\[0\] is nan"
    ):
        learner.train(make, n_envs=3)
    (path,) = tmp_path.glob("logs/*/*")
    rollick.resume(path, env=lambda: make(None))
    assert np.isfinite(weights(path)).all()


def test_a_diverging_loss_stops_the_run_and_keeps_a_good_checkpoint(learner, tmp_path):
    with pytest.raises(rollick.TrainingError, match=r"diverged at step \d+"):
        learner.train(learner.task, learning_rate=1e25, autosave_seconds=0)
    assert np.isfinite(weights(*tmp_path.glob("logs/*/*"))).all()


def test_a_budget_within_the_warm_up_gets_a_warning(capsys):
    train("sac", "Pendulum-v1", 20)
    assert "learning_starts = 20" in capsys.readouterr().err


POLICY_GRADIENTS = "ppo, a2c, maa2c, reinforce"


@pytest.mark.parametrize(
    ("algos", "space", "message"),
    [
        (
            "dqn",
            spaces.Box(-1, 1, (1,)),
            f"a Discrete one.*{POLICY_GRADIENTS}, sac, tqc, crossq, td3, ddpg, td7, iql, td3bc\\.",
        ),
        (
            "tqc td3 ddpg",
            spaces.Discrete(2),
            f"needs a Box.*{POLICY_GRADIENTS}, dqn, qrdqn, sac, iql\\.",
        ),
        ("tqc td3", spaces.MultiDiscrete([2, 2]), f"{POLICY_GRADIENTS}, dqn, qrdqn, sac, iql\\."),
        ("sac tqc td3 ddpg", spaces.Box(0, np.inf, (1,)), f"finite bounds.*{POLICY_GRADIENTS}\\."),
        ("sac", spaces.Box(0, np.finfo(np.float32).max, (1,)), "finite bounds"),
    ],
)
def test_the_wrong_action_space_is_refused_with_the_right_algorithms(
    algos, space, message, tmp_path
):
    for algo in algos.split():
        with pytest.raises(rollick.InputError, match=message):
            train(algo, lambda: Sampler(None, space))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("sac", {"noise_type": "normal"}, "noise_type is for continuous actions"),
        ("sac", {"use_sde": True}, "use_sde is for continuous actions"),
        ("sac", {"ent_coef": "auto_0"}, "is not auto, auto_X"),
        ("dqn", {"train_freq": [1, "epoch"]}, r"such as 4 or \[1, episode\]"),
        ("dqn", {"buffer_size": 2}, "use 3 or more"),
        ("dqn", {"her": "past"}, "'future', 'final' or 'episode'"),
        ("ddpg", {"policy_delay": 2}, "no meaning for ddpg. Leave it out, or use: sac, tqc"),
        ("tqc", {"n_quantiles": 2}, "must be less than n_quantiles"),
    ],
)
def test_settings_that_make_no_sense_are_refused(algo, settings, message):
    with pytest.raises(rollick.InputError, match=message):
        train(algo, "CartPole-v1", **settings)
