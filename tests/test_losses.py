"""Losses against literal numbers: the pure functions, and then whole steps on both backends."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

from rollick.agents.off_policy import crr
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.dqn import dueling_q
from rollick.agents.off_policy.sac import soft_actor_loss, soft_target
from rollick.agents.off_policy.td3 import smoothed
from rollick.agents.off_policy.tqc import quantile_huber_loss
from rollick.agents.on_policy.a2c import policy_gradient_loss
from rollick.agents.on_policy.ppo import clip_values, clipped_surrogate_loss
from rollick.arrays import VECTOR
from rollick.data.dataset import Dataset
from rollick.nets.choices import Choices, expectation
from rollick.nets.distributions import log_tanh_slope, squashed_normal
from rollick.recording.padding import masked_mean
from rollick.settings.pretrain import Pretrain

from helpers import assembled
from probes import Counter, Sampler


def assert_equal(actual, expected):
    np.testing.assert_allclose(actual.detach(), expected, rtol=1e-5, atol=1e-6)


def test_the_policy_gradient_loss():
    assert_equal(policy_gradient_loss(tensor([-1.0, -0.5]), tensor([2.0, -4.0])), [2, -2])


def test_the_clipped_surrogate_has_no_gradient_past_the_clip_on_the_side_that_gains():
    ratios = tensor([0.5, 1.1, 1.5] * 2, requires_grad=True)
    losses = clipped_surrogate_loss(ratios, tensor([2.0] * 3 + [-2.0] * 3), tensor(0.2))
    assert_equal(losses, [-1, -2.2, -2.4, 1.6, 2.2, 3])
    assert_equal(*torch.autograd.grad(losses.sum(), ratios), [-2, -2, 0, 0, 2, 2])


def test_only_the_first_streams_values_are_clipped():
    values = tensor([[5.0, 5.0], [1.25, 0.0], [-5.0, -5.0]])
    assert_equal(
        clip_values(values, torch.ones(3, 2), tensor(0.5)), [[1.5, 5], [1.25, 0], [0.5, -5]]
    )


def test_dueling_values():
    assert_equal(dueling_q(tensor([[1.0, 2.0, 6.0, 10.0]]), Choices([3])), [[8, 9, 13]])


def test_sacs_target_and_actor_loss():
    q, log_probs, alpha = tensor([[4.0], [4.0]]), tensor([[-2.0], [1.0]]), tensor(0.5)
    batch = ReplayBatch(*[None] * 8)._replace(returns=1, discounts=tensor([[0.5], [0.0]]))
    assert_equal(soft_target(batch, q, log_probs, alpha), [[3.5], [1]])
    assert_equal(soft_actor_loss(q, log_probs, alpha), [[-5], [-3.5]])


def test_an_expectation_over_discrete_actions():
    assert_equal(expectation(tensor([[0.25, 0.75]]), tensor([[8.0, -4.0]])), [[-1]])


def test_target_smoothing_clips_the_noise_and_then_the_action():
    actions, noise = tensor([0.0, 0.0, 0.75, -0.75]), tensor([1.0, -9.0, 9.0, -2.0])
    assert_equal(smoothed(actions, noise, 0.2, 0.5), [0.2, -0.5, 1, -1])


def test_the_quantile_huber_loss():
    # A quantile at level 1/4 pays 3/4 for being too high, and 1/4 for being too low.
    quantiles, targets = tensor([[3.0], [3.0], [3.0]]), tensor([[0.0], [3.5], [6.0]])
    losses = quantile_huber_loss(quantiles, targets, tensor([0.25]))
    assert_equal(losses, [[2.5 * 3 / 4], [0.125 / 4], [2.5 / 4]])


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("bc", [1] * 5), ("binary", [0, 0, 1, 1, 1]), ("exp", [0.367879, 1, 1.648721, 20, 20])],
)
def test_crrs_weights(strategy, expected):
    options = Pretrain(strategy=strategy, exp_temperature=2)
    assert_equal(crr.imitation_weights(tensor([-2.0, 0.0, 1.0, 9.0, 1e9]), options), expected)


def test_the_log_slope_of_tanh_stays_exact_where_tanh_rounds_to_one():
    assert_equal(log_tanh_slope(tensor([0.0, 1.0, -30.0])), [0, -0.867562, -58.613706])


def test_padding_is_left_out_of_a_mean():
    assert masked_mean(tensor([[1.0, 2.0], [3.0, 6.0], [9.0, 9.0]]), tensor([1.0, 1.0, 0.0])) == 3


def continuous(components=1):
    return Sampler(None, spaces.Box(-1, 1, (components,)))


@pytest.mark.parametrize("use_sde", [False, True])
def test_sacs_log_probability_equals_torch_distributions(use_sde):
    with assembled("sac", continuous(3), use_sde=use_sde, log_std_init=-1) as loop:
        actor = loop.agent.actor
        outputs = actor.network({VECTOR: torch.ones(4, 1)})
        noise = torch.linspace(-1, 1, 12).reshape(4, 3)
        actions, log_probs = squashed_normal(*actor.normal(outputs), noise)
        means, rest = outputs.tensor_split([3], 1)
    std = rest.norm(dim=1, keepdim=True) * math.exp(-1) if use_sde else rest.exp()
    squashed = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(means, std), torch.distributions.TanhTransform()
    )
    expected = squashed.log_prob(actions).sum(1)
    torch.testing.assert_close(log_probs[:, 0], expected, atol=1e-4, rtol=1e-4)


STILL = {"learning_rate": 0, "gamma": 0.5, "batch_size": 1, "net_arch": []}


def set_outputs(network, *outputs):
    """Make each head give constants."""
    for head, values in zip(network.heads, outputs, strict=True):
        head.linears[-1].weight.data.zero_()
        head.linears[-1].bias.data.copy_(tensor(values))


def store(agent, action, rewards=(1,)):
    """Truncated episodes of one step each."""
    count = len(rewards)
    zeros, ended = {VECTOR: np.zeros((count, 1), np.float32)}, np.ones(count, bool)
    actions = np.full((count, 1), action, np.float32)
    agent.add_dataset(Dataset(zeros, actions, np.float32(rewards), zeros, ~ended, ended))


def one_step(agent, action):
    """The metrics of a step on one sample, with a return of 1 and a discount of 0.5."""
    store(agent, action)
    return agent.update()


@pytest.mark.parametrize(("double", "target"), [(False, 1 + 8 / 2), (True, 1 + 4 / 2)])
def test_dqn_by_hand(backend, double, target):
    with assembled("dqn", Counter, dueling=True, double_q=double, backend=backend, **STILL) as loop:
        set_outputs(loop.agent.q.network, [10.0, 11.0], [1.0])  # Values 0.5 and 1.5.
        set_outputs(loop.agent.q.target, [2.0, -2.0], [6.0])  # Values 8 and 4.
        assert one_step(loop.agent, 0)["loss"] == target - 0.5 - 0.5


def test_discrete_sac_by_hand(backend):
    with assembled("sac", Counter, ent_coef=2.0, backend=backend, **STILL) as loop:
        agent = loop.agent
        set_outputs(agent.policy.network, [0.0, 0.0])
        set_outputs(agent.critics.target, [1.0, 9.0], [7.0, 3.0])
        set_outputs(agent.critics.network, [0.0, 4.0], [2.0, 6.0])
        metrics, target = one_step(agent, 1), 1 + (2 + 2 * math.log(2)) / 2
    assert metrics["mean_target"] == pytest.approx(target)
    assert metrics["critic_loss"] == pytest.approx(((4 - target) ** 2 + (6 - target) ** 2) / 2)
    assert metrics["actor_loss"] == pytest.approx(-2 - 2 * math.log(2))


def test_td3_by_hand(backend):
    with assembled("td3", continuous(), policy_delay=1, backend=backend, **STILL) as loop:
        set_outputs(loop.agent.critics.target, [6.0], [4.0])
        set_outputs(loop.agent.critics.network, [6.0], [1.0])
        metrics = one_step(loop.agent, 0)
    assert metrics["critic_loss"] == (6 - 3) ** 2 + (1 - 3) ** 2
    assert metrics["actor_loss"] == -6


QUANTILES = {"n_quantiles": 2, "top_quantiles_to_drop_per_net": 1, "ent_coef": 0}


def test_tqc_by_hand(backend):
    with assembled("tqc", continuous(), backend=backend, **QUANTILES | STILL) as loop:
        set_outputs(loop.agent.critics.target, [8.0, 50.0], [2.0, 60.0])  # Targets 2 and 5.
        set_outputs(loop.agent.critics.network, [2.0, 3.0], [3.0, 7.0])
        metrics = one_step(loop.agent, 0)
    # At the levels 1/4 and 3/4, each quantile's Huber loss against 2 and then 5:
    losses = [0, 2.5 / 4, 0.5 / 4, 1.5 * 3 / 4, 0.5 * 3 / 4, 1.5 / 4, 4.5 / 4, 1.5 / 4]
    assert metrics["critic_loss"] == pytest.approx(np.mean(losses))
    assert metrics["actor_loss"] == pytest.approx(-3.75)


@pytest.mark.parametrize(
    ("algo", "env", "options", "outputs", "losses", "errors"),
    [
        ("dqn", Counter, {}, [[1.0, 1.0]], [1.5, 7.5], [2, 8]),
        ("sac", Counter, {"ent_coef": 0}, [[1.0, 1.0], [2.0, 2.0]], [2.5, 56.5], [2, 8]),
        ("sac", continuous, {"ent_coef": 0}, [[1.0], [2.0]], [2.5, 56.5], [2, 8]),
        ("tqc", continuous, QUANTILES, [[1.0, 1.0], [2.0, 2.0]], [0.5, 3.5], [1.5, 7.5]),
        ("td3", continuous, {}, [[1.0], [2.0]], [5, 113], [1.5, 7.5]),
        ("ddpg", continuous, {}, [[1.0]], [4, 64], [2, 8]),
    ],
)
def test_priorities_weight_the_loss_and_follow_its_errors(
    backend, algo, env, options, outputs, losses, errors
):
    """The targets are 3 and 9, and their priorities 1 and 4: one draw in five is of the first."""
    options = options | {"prioritized_replay_alpha": 0.5, "prioritized_replay_beta": 0.5}
    options |= STILL | {"gamma": 0, "batch_size": 5, "backend": backend}
    with assembled(algo, env, prioritized_replay=True, **options) as loop:
        agent = loop.agent
        set_outputs(agent.train_states["q" if algo == "dqn" else "critics"].network, *outputs)
        store(agent, 0, rewards=[3, 9])
        priorities, slots = agent.replay.priorities, agent.replay.draw(np.array([0.25, 0.75]))
        priorities.update(slots, np.array([1, 4]), alpha=1)
        loss = agent.update()["loss" if algo == "dqn" else "critic_loss"]
    assert loss == pytest.approx((losses[0] + 4 * losses[1] / math.sqrt(4)) / 5, 1e-5)
    np.testing.assert_allclose(priorities.state(9)["leaves"][slots], np.sqrt(errors), 1e-5)


def imitating(env, backend, **options):
    pretrain = {"batch_size": 1, "n_action_samples": 2} | options
    return assembled("sac", env, pretrain=pretrain, pretrain_buffer="x", backend=backend, **STILL)


# The mean is 1. The better of two draws is worth 4 x (1 - 0.75^2) = 1.75.
@pytest.mark.parametrize(("reduce", "advantage"), [("mean", 3), ("max", 2.25)])
def test_discrete_crr_by_hand(backend, reduce, advantage):
    with imitating(Counter, backend, reduce=reduce, exp_temperature=2) as loop:
        set_outputs(loop.agent.policy.network, [0.0, math.log(3)])
        set_outputs(loop.agent.critics.network, [4.0, 0.0], [5.0, 9.0])
        store(loop.agent, 0)
        loss = loop.agent.pretrain(1, imitates=True)["actor_loss"]
    assert loss == pytest.approx(math.exp(advantage / 2) * math.log(4), 1e-5)


class OwnActions:
    """A generator with which a standard normal policy draws the actions -0.5 and 0.1."""

    def random(self, size):
        return np.zeros(size)

    def standard_normal(self, shape, dtype):
        return np.arctanh([0, -0.5, 0.1], dtype=dtype).reshape(shape)


@pytest.mark.parametrize(
    ("options", "logged", "expected"),
    [
        ({"reduce": "mean"}, 0, math.exp(0.2) * 0.918939),
        ({"reduce": "max"}, 0, math.exp(-0.1) * 0.918939),
        ({"strategy": "bc"}, 1, 1.92459),
    ],
)
def test_continuous_crr_by_hand(backend, options, logged, expected):
    with imitating(continuous, backend, **options) as loop:
        agent, loop.agent.random = loop.agent, OwnActions()
        agent.sampler.for_kernels = lambda: None  # A kernel would need a real generator.
        set_outputs(agent.policy.network, [0.0, 0.0])
        set_outputs(agent.critics.network, [0.0], [9.0])
        agent.critics.network.heads[0].linears[0].weight.data[0, 1] = 1  # Q(s, a) = a
        store(agent, logged)
        assert agent.pretrain(1, imitates=True)["actor_loss"] == pytest.approx(expected, 1e-3)
