"""New runs that start from a saved agent, and modules that the user hands to an encoder."""

import numpy as np
import pytest
import torch

import rollick
from rollick.runs import checkpoint

from helpers import At, assembled, assert_same_run, gather, table, train, weights

SOURCES = {"dqn": "CartPole-v1", "sac": "Pendulum-v1", "td3": "Pendulum-v1"}


def file_of(run, name):
    return run.path / f"checkpoints/{name}.safetensors"


def training_of(run):
    return checkpoint.read(file_of(run, "last"), "training")[0]


def critics_of(run):
    return training_of(run)["agent"]["learners"]["critics"]["weights"]


def keep_only_the_policy(file):
    checkpoint.write(file, {"policy": checkpoint.read(file, "policy")[0]})


@pytest.mark.parametrize("algo", SOURCES)
def test_without_a_replay_the_policy_plays_until_learning_starts(algo):
    env = SOURCES[algo]
    old = train(algo, env, 40, save_freq=40)
    options = {"trained_agent": file_of(old, "step_40"), "learning_starts": 30, "train_freq": 1}
    straight = train(algo, env, 50, **options)
    assert table(straight.path, "metrics")[0]["timesteps"] == "31"
    run = train(algo, env, 50, callback=At(15), **options)
    rollick.resume(run.path, callback=At(30))
    np.testing.assert_array_equal(weights(run.path), weights(old.path))
    assert_same_run(rollick.resume(run.path, callback=[]).path, straight.path)


def test_the_steps_before_learning_starts_are_the_policys_own():
    old = train("td3", "Pendulum-v1", 40, save_freq=40)
    options = {"trained_agent": file_of(old, "step_40"), "noise_type": "none"}
    train("td3", "Pendulum-v1", 10, save_replay_buffer="steps.npz", **options)
    steps = np.load("steps.npz")
    wanted, _ = rollick.load(old.path).predict(steps["observations"])
    np.testing.assert_allclose(steps["actions"], wanted, atol=1e-5)


@pytest.mark.parametrize(("steps", "first_update"), [(40, "1"), (12, "19"), (0, "31")])
def test_a_last_checkpoint_waits_only_if_its_own_run_was_still_waiting(steps, first_update):
    old = train("sac", "Pendulum-v1", steps)
    new = train("sac", "Pendulum-v1", 35, trained_agent=old.path, learning_starts=30)
    assert table(new.path, "metrics")[0]["timesteps"] == first_update


def test_logged_data_takes_the_place_of_the_wait():
    old, data = (
        train("sac", "Pendulum-v1", 40, save_freq=40),
        rollick.collect(None, "Pendulum-v1", 50),
    )
    options = {"pretrain": {"n_iterations": 1, "n_steps": 1, "n_eval_episodes": 0}}
    options |= {"trained_agent": file_of(old, "step_40"), "pretrain_buffer": data.path}
    assert table(train("sac", "Pendulum-v1", 5, **options).path, "metrics")[0]["timesteps"] == "1"


@pytest.mark.parametrize("name", ["best", "step_40", "pretrained"])
def test_every_checkpoint_brings_its_critics_temperature_and_reward_scale(name):
    options = {"eval_freq": 40, "eval_episodes": 1, "save_freq": 40, "normalize": True}
    if name == "pretrained":
        options["pretrain"] = {"n_iterations": 1, "n_steps": 5, "n_eval_episodes": 0}
        options["pretrain_buffer"] = rollick.collect(None, "Pendulum-v1", 50).path
    old = train("sac", "Pendulum-v1", 0 if name == "pretrained" else 40, **options)
    alone = file_of(old, name).rename("alone.safetensors")
    new = train("sac", "Pendulum-v1", 0, trained_agent=alone, seed=99)
    np.testing.assert_equal(critics_of(new), critics_of(old))
    before, after = training_of(old), training_of(new)
    assert after["agent"]["log_temperature"] == before["agent"]["log_temperature"]
    np.testing.assert_equal(
        *(each["collector"]["reward_scaler"]["moments"] for each in (before, after))
    )


def test_a_bare_policy_takes_the_critics_beside_it_or_warns(capsys):
    old = train("sac", "Pendulum-v1", 40, save_freq=30)
    keep_only_the_policy(source := file_of(old, "step_30"))
    new = train("sac", "Pendulum-v1", 0, trained_agent=source)
    np.testing.assert_equal(critics_of(new), critics_of(old))
    np.testing.assert_array_equal(weights(new.path), weights(old.path, 30))
    assert "critics" not in capsys.readouterr().err
    file_of(train("sac", "Pendulum-v1", 0, seed=7), "last").replace(file_of(old, "last"))
    train("sac", "Pendulum-v1", 0, trained_agent=source)
    assert "last.safetensors is of another run" in capsys.readouterr().err
    file_of(old, "last").unlink()
    train("sac", "Pendulum-v1", 0, trained_agent=source)
    assert "holds no critics, so the score may fall" in capsys.readouterr().err


def test_a_source_whose_settings_were_edited_gets_a_warning(capsys):
    file = train("ppo", "CartPole-v1", 0).path / "settings.yaml"
    file.write_text(file.read_text().replace("activation_fn: tanh", "activation_fn: relu"))
    train("ppo", "CartPole-v1", 0, trained_agent=file.parent)
    assert "activation_fn is relu there, and tanh in the checkpoint" in capsys.readouterr().err


class Wrapping(torch.nn.Module):
    def __init__(self, observation_space, parts):
        super().__init__()
        self.layers = torch.nn.Sequential(*parts)

    def forward(self, observations):
        return self.layers(observations).tanh()


def with_trunk(trunk):
    return {"features_extractor_class": Wrapping, "features_extractor_kwargs": {"parts": [trunk]}}


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "tqc", "td3"])
def test_the_actor_trains_the_module_that_it_was_given(algo):
    env, width = ("CartPole-v1", 4) if algo == "dqn" else ("Pendulum-v1", 3)
    trunk = torch.nn.Linear(width, 5)
    first = trunk.weight.detach().clone()
    options = {} if algo == "dqn" else {"critic_learning_rate": 0}
    run = train(algo, env, 32, **with_trunk(trunk), **options)
    saved = checkpoint.read(file_of(run, "last"), "policy")[0]["weights"]
    assert not torch.equal(trunk.weight, first)
    np.testing.assert_array_equal(saved["encoder.module.layers.0.weight"], trunk.weight.detach())
    if algo not in ("ppo", "dqn"):
        np.testing.assert_array_equal(critics_of(run)["encoder.module.layers.0.weight"], first)


def test_the_critics_train_a_copy_of_that_module():
    trunk = torch.nn.Linear(3, 5)
    first, rates = trunk.weight.detach().clone(), {"learning_rate": 0, "critic_learning_rate": 0.1}
    with assembled("td3", "Pendulum-v1", **with_trunk(trunk), **rates) as loop:
        gather(loop, 5)
        loop.agent.update()
        loop.agent.update()
    assert torch.equal(trunk.weight, first)
    assert not torch.equal(loop.agent.critics.network.encoder.module.layers[0].weight, first)


def test_policies_that_are_loaded_with_one_module_keep_their_own_weights():
    encoder, observation = with_trunk(torch.nn.Linear(3, 5)), np.float32([1, 0, 2])
    run = train("ppo", "Pendulum-v1", 48, save_freq=16, learning_rate=0.05, **encoder)
    early = rollick.load(run.path, 16, **encoder)
    action, _ = early.predict(observation)
    assert rollick.load(run.path, **encoder).predict(observation)[0] != action
    assert early.predict(observation)[0] == action
