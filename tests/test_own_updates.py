"""A user's loss is what runs: recorded where that can be, and never with a frozen value."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.agents import DQN, PPO, SAC
from rollick.cli.main import main
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint

from helpers import SHORT_UPDATES, SMALL_REPLAY, At, assert_same_run, table, train, weights
from munchausen_dqn import Munchausen
from probes import Echo
from simple_policy_optimization import SPO

SHORT_PPO = SHORT_UPDATES["ppo"] | {"net_arch": [8]}
GRU = {"memory": {"kind": "gru", "dim": 4, "chunk_length": 4}}


class Penalised(PPO):
    """The subclasses each keep the penalty's weight in another way."""

    def policy_loss(self, batch, log_probs):
        penalty = self.weight() * batch.mean((log_probs - batch.old_log_probs - 1).square())
        return super().policy_loss(batch, log_probs) + penalty


class InATensor(Penalised):
    def build(self):
        self.beta = torch.ones((), device=self.device)

    def weight(self):
        return self.beta.mul_(1.05).clone()


class OnASchedule(Penalised):
    def weight(self):
        return 5 * self.scheduled.progress


class ChangedInTheLoss(Penalised):
    def build(self):
        self.beta = 1

    def weight(self):
        self.beta *= 1.05
        return self.beta


class ChangedBetweenUpdates(Penalised):
    beta = 1.0

    def weight(self):
        return self.beta

    def update(self):
        metrics = super().update()
        self.beta *= 1.5
        return metrics


class ByProgress(Penalised):
    def weight(self):
        return 5 * self.progress


class ReadFromATensor(Penalised):
    def weight(self):
        return 5 * self.scheduled.progress.item()


class Smoothed(SAC):
    def critic_loss(self, q, target_q):
        return ((q - target_q).square() + 1).sqrt().sum(1, keepdim=True)


class Averaged(rollick.OffPolicy):
    """DDPG on the bare base, with the mean of two critics and an actor on every third step."""

    class Actor(rollick.OffPolicy.Actor):
        action_spaces = (spaces.Box,)

        def build(self):
            self.noise_shape = (self.action_size,)
            return self.heads([8], [self.action_size])

        def sample(self, outputs, noise):
            return (outputs + 0.3 * noise).tanh()

    def build(self):
        self.policy = self.train_actor(has_target=False)
        self.critics = self.train_critics([8], [1, 1])

    def gradient_step(self, batch):
        with torch.no_grad():
            actions = self.policy.network(batch.next_observations).tanh()
            next_q = self.critics.target(batch.next_observations, actions).mean(1, keepdim=True)
        q = self.critics.network(batch.observations, batch.actions)
        errors = q - batch.returns - batch.discounts * next_q
        self.minimize(self.critics, loss := batch.mean(batch.weights * errors.square()))
        if self.every(3):
            actions = self.policy.network(batch.observations).tanh()
            q = self.critics.network(batch.observations, actions)
            self.minimize(self.policy, -batch.mean(q))
            self.critics.polyak_update(0.1)
        return {"loss": loss, "td_errors": errors}


BARE_REPLAY = {key: value for key, value in SMALL_REPLAY.items() if key != "net_arch"}


def assert_follows_torch_and_resumes(algo, env, settings):
    straight, eager = (train(algo, env, 64, backend=x, **settings) for x in ("auto", "torch"))
    np.testing.assert_allclose(
        weights(straight.path, algo=algo), weights(eager.path, algo=algo), atol=1e-3
    )
    halted = train(algo, env, 64, callback=At(41), **settings)
    rollick.resume(halted.path, algo=algo, callback=[])
    assert_same_run(straight.path, halted.path)


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        (InATensor, "CartPole-v1", SHORT_PPO),
        (OnASchedule, "CartPole-v1", SHORT_PPO | {"vec_env": "compiled"}),
        (SPO, "Pendulum-v1", SHORT_PPO | GRU | {"penalty": 2}),
        (Smoothed, "Pendulum-v1", SMALL_REPLAY),
        (Averaged, "Pendulum-v1", BARE_REPLAY | {"gradient_steps": 2}),
        (Munchausen, "CartPole-v1", BARE_REPLAY | GRU | {"prioritized_replay": True}),
    ],
)
def test_it_is_recorded_and_resumes_exactly(algo, env, settings, capsys):
    assert_follows_torch_and_resumes(algo, env, settings)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "cause"),
    [
        (ChangedInTheLoss, "it changes self.beta"),
        (ChangedBetweenUpdates, "self.beta changes"),
        (ByProgress, "it reads self.progress"),
        (ReadFromATensor, ".item()"),
    ],
)
def test_python_state_makes_it_eager_with_the_cause(algo, cause, capsys):
    assert_follows_torch_and_resumes(algo, "CartPole-v1", SHORT_PPO | {"learning_rate": 3e-3})
    assert cause in capsys.readouterr().err
    with pytest.raises(rollick.InputError, match="backend=kernels: the update cannot be recorded"):
        train(algo, "CartPole-v1", 64, backend="kernels", **SHORT_PPO)


def test_an_edited_loss_is_the_one_that_is_minimised():
    class Flat(PPO):
        def loss(self, batch, prediction):
            return {"loss": 0 * batch.mean(prediction.log_probs) + 7, "answer": torch.tensor(42.0)}

    run = train(Flat, "CartPole-v1", 48, save_freq=16, backend="kernels", **SHORT_PPO)
    np.testing.assert_array_equal(weights(run.path, algo=Flat), weights(run.path, 16, algo=Flat))
    assert {(row["loss"], row["answer"]) for row in table(run.path, "metrics")} == {("7.0", "42.0")}


@pytest.mark.parametrize(
    ("returned", "settings", "message"),
    [
        (lambda metrics: metrics["loss"], {}, "must return a dict of tensors"),
        (lambda metrics: {"loss": 1.0}, {}, "returned 'loss', which is not a tensor"),
        (lambda metrics: {"errors": metrics["td_errors"]}, {}, "Take its batch.mean"),
        (lambda metrics: {}, {"prioritized_replay": True}, "must return 'td_errors'"),
    ],
)
def test_a_step_that_returns_something_else_is_told_what(returned, settings, message):
    class Mistaken(DQN):
        def gradient_step(self, batch):
            return returned(super().gradient_step(batch))

    with pytest.raises(rollick.InputError, match=rf"Mistaken\.gradient_step .*{message}"):
        train(Mistaken, "CartPole-v1", 30, **SMALL_REPLAY | settings)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algo", "settings"),
    [(SPO, SHORT_PPO | {"n_epochs": 4}), (Munchausen, BARE_REPLAY | {"train_freq": 2})],
)
def test_the_examples_learn_and_export(algo, settings):
    def env():
        return Echo(spaces.Discrete(3), [2, 0])

    run = train(algo, env, 1000, learning_rate=5e-3, **settings)
    signs = np.float32([[-1], [1]])
    assert rollick.load(run.path).predict(signs)[0].tolist() == [2, 0]
    assert main(["export", str(run.path), "-o", "policy.onnx"]) == 0
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": signs})
    assert actions.tolist() == [2, 0]


class WithASecondCritic(SAC):
    def build(self):
        super().build()
        self.second = self.train_critics([4], [1])
        self.best = np.full(3, np.nan)

    def gradient_step(self, batch):
        errors = self.second.network(batch.observations, batch.actions) - batch.returns
        self.minimize(self.second, loss := batch.mean(errors.square()))
        return super().gradient_step(batch) | {"second_loss": loss}


def test_a_second_critic_is_saved_and_an_array_of_nan_is_unchanged():
    options = SHORT_UPDATES["sac"] | {"backend": "kernels"}
    run = train(WithASecondCritic, "Pendulum-v1", 60, **options)
    saved = checkpoint.read(find_checkpoint(run.path), "training")[0]["agent"]["learners"]
    assert {"critics", "critics_"} <= saved.keys()
