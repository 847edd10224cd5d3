"""The replay learners' kernels against autograd, and their losses against literal numbers."""

import math

import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.agents.off_policy.sac import squash
from rollick.arrays import VECTOR
from rollick.data.sampler import Sample
from rollick.kernels import team as team_kernels
from rollick.kernels.crr import BC, BINARY, EXP, Imitation
from rollick.kernels.team import Team
from rollick.nets.optimizer import step_rule

from helpers import assembled, assert_resumes_exactly, gather, train, weights
from probes import Counter, Sampler

KINDS = [("dqn", True), ("sac", True), ("sac", False), ("td3", False), ("ddpg", False)]


def pick(random, options):
    return options[random.integers(len(options))]


def random_settings(algo, random):
    def widths():
        return random.integers(1, 40, random.integers(4)).tolist()

    settings = {
        "activation_fn": pick(random, ["tanh", "relu"]),
        "batch_size": pick(random, [1, 2, 7, 64]),
        "optimizer_class": pick(random, ["adam", "adamw", "rmsprop"]),
        "optimizer_kwargs": {"eps": 1e-3},
        "learning_rate": 1e-3,
        "max_grad_norm": None,
        "tau": 0.3,
    }
    if algo == "dqn":
        options = {key: bool(random.integers(2)) for key in ("double_q", "dueling")}
        return settings | options | {"net_arch": widths()}
    settings |= {"net_arch": {"pi": widths(), "qf": widths()}, "n_critics": pick(random, [1, 2, 3])}
    if algo == "sac":
        temperature = pick(random, ["auto", "auto_0.3", 0.2, 0])
        settings |= {"ent_coef": temperature, "target_update_interval": pick(random, [1, 2])}
    return settings


def learn(algo, is_discrete, seed, backend, steps, imitation=None, **changes):
    """The agent after some gradient steps on random data from random weights, and its metrics."""
    random = np.random.default_rng(seed)
    settings = random_settings(algo, random) | changes
    size, components = int(random.integers(1, 9)), int(random.integers(1, 5))
    actions = spaces.Discrete(components) if is_discrete else spaces.Box(-1, 1, (components,))
    env = Sampler(spaces.Box(-1, 1, (size,)), actions)

    def noise(*shape):
        return random.normal(size=shape).astype(np.float32)

    with assembled(algo, env, backend=backend, seed=seed, **settings) as loop:
        agent, rows, history = loop.agent, settings["batch_size"], []
        agent.imitation = imitation or agent.imitation
        for learner in agent.learners.values():
            learner.parameters.values += torch.tensor(0.2 * noise(len(learner.parameters.values)))
        for _ in range(steps):
            taken, discounts = (
                agent.actor.uniform(rows, random),
                np.float32(random.choice([0, 0.9], rows)),
            )
            inputs, later = {VECTOR: noise(rows, size)}, {VECTOR: noise(rows, size)}
            agent.weights = random.random(rows, np.float32)
            rule = step_rule(loop.settings, 0.0, loop.settings.max_grad_norm)
            history.append(
                agent.fit(Sample(inputs, taken, 2 * noise(rows), discounts, later, None), rule)
            )
    return agent, history


IMITATIONS = [
    Imitation(BC),
    Imitation(BINARY, 3),
    Imitation(EXP, 2, False, 0.1),
    Imitation(EXP, 4, True),
]


@pytest.mark.parametrize(
    ("algo", "is_discrete", "seed", "imitation"),
    [(*kind, seed, None) for kind in KINDS for seed in range(14)]
    + [
        ("sac", is_discrete, seed, each)
        for is_discrete in (True, False)
        for seed in range(4)
        for each in IMITATIONS
    ]
    + [("td3", False, seed, Imitation(BC)) for seed in range(3)],
)
def test_gradients_and_losses_equal_autograds(algo, is_discrete, seed, imitation):
    changes = {"imitation": imitation} | ({"policy_delay": 1} if algo == "td3" else {})
    (ours, our_metrics), (theirs, their_metrics) = (
        learn(algo, is_discrete, seed, backend, 1, **changes) for backend in ("kernels", "torch")
    )
    np.testing.assert_allclose(our_metrics, their_metrics, rtol=1e-4, atol=1e-5)
    for name, learner in theirs.learners.items():
        expected = learner.optimizer.gradients
        tolerance = 1e-4 * expected.abs().max().item() + 1e-6
        np.testing.assert_allclose(
            ours.learners[name].optimizer.gradients, expected, atol=tolerance
        )
    if algo == "dqn":
        np.testing.assert_allclose(ours.errors, theirs.errors, atol=1e-5)


def leaves(tree):
    if isinstance(tree, dict):
        return [leaf for key, item in tree.items() if key != "replay" for leaf in leaves(item)]
    return [] if tree is None else [np.asarray(tree)]


@pytest.mark.parametrize(("algo", "is_discrete"), KINDS)
@pytest.mark.parametrize("seed", range(20, 26))
def test_weights_targets_and_temperature_move_as_in_torch(algo, is_discrete, seed):
    ours, theirs = (
        learn(algo, is_discrete, seed, backend, 7, max_grad_norm=1.0)[0].state()
        for backend in ("kernels", "torch")
    )
    for our_leaf, their_leaf in zip(leaves(ours), leaves(theirs), strict=True):
        np.testing.assert_allclose(our_leaf, their_leaf, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(("algo", "is_discrete"), KINDS)
@pytest.mark.parametrize(("seed", "threads"), [(30, 2), (31, 3), (32, 4)])
def test_a_team_of_threads_takes_the_same_steps_as_torch(algo, is_discrete, seed, threads):
    options = {"batch_size": 768, "max_grad_norm": 1.0}
    ours, our_metrics = learn(algo, is_discrete, seed, "kernels", 6, num_threads=threads, **options)
    theirs, their_metrics = learn(algo, is_discrete, seed, "torch", 6, **options)
    assert ours.team.size == threads
    np.testing.assert_allclose(our_metrics, their_metrics, rtol=1e-3, atol=1e-4)
    for our_leaf, their_leaf in zip(leaves(ours.state()), leaves(theirs.state()), strict=True):
        np.testing.assert_allclose(our_leaf, their_leaf, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(("algo", "is_discrete"), KINDS)
def test_a_team_resumes_exactly_and_stops_together_when_it_diverges(algo, is_discrete):
    env = "CartPole-v1" if is_discrete else "Pendulum-v1"
    options = {"num_threads": 2, "batch_size": 128, "train_freq": 3, "gradient_steps": 3}
    assert_resumes_exactly(algo, lambda: env, 100, (55,), **options)
    with pytest.raises(rollick.TrainingError, match="diverged"):
        train(algo, env, learning_rate=1e25, **options)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_member_that_fails_does_not_leave_the_others_waiting(failing):
    team, meet = Team(3), numba.njit(nogil=True)(lambda member: team_kernels.meet(member))

    def work(rank):
        return 1 / 0 if rank == failing else meet(team.members[rank])

    with pytest.raises(ZeroDivisionError):
        team.run(work)


@pytest.mark.parametrize(("algo", "is_discrete"), KINDS)
def test_whole_runs_on_the_two_backends_agree(algo, is_discrete):
    env = "CartPole-v1" if is_discrete else "Pendulum-v1"
    options = {"train_freq": 1, "n_steps": 2}
    untrained = weights(train(algo, env, 0).path)
    ours, theirs = (
        weights(train(algo, env, 120, backend=backend, **options).path) - untrained
        for backend in ("kernels", "torch")
    )
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


@pytest.mark.parametrize(("algo", "is_discrete"), KINDS)
def test_many_steps_in_one_call_equal_one_step_in_each(algo, is_discrete):
    states = []
    for size in (16, 80):
        with assembled(algo, "CartPole-v1" if is_discrete else "Pendulum-v1") as loop:
            gather(loop, 30)
            agent, rule = loop.agent, step_rule(loop.settings, 0.0, None)
            for slots in agent.replay.draw(agent.random.random(80)).reshape(-1, size):
                agent.weights = np.ones(size, np.float32)
                agent.fit(agent.sampler(slots, agent.random), rule)
            states.append(leaves(agent.state()))
    for one_by_one, at_once in zip(*states, strict=True):
        np.testing.assert_array_equal(one_by_one, at_once)


@pytest.mark.parametrize(("algo", "is_discrete"), KINDS)
@pytest.mark.parametrize("threads", [1, 2])
def test_many_steps_are_cut_into_calls_that_change_nothing(algo, is_discrete, threads, monkeypatch):
    env, results = "CartPole-v1" if is_discrete else "Pendulum-v1", []
    for most in (7, 3):
        monkeypatch.setattr("rollick.agents.off_policy.base.steps_in_a_call", lambda *_, n=most: n)
        with assembled(algo, env, batch_size=128, num_threads=threads) as loop:
            gather(loop, 30)
            results.append((loop.agent.take_steps(7), leaves(loop.agent.state())))
    np.testing.assert_equal(results[0][1], results[1][1])
    assert results[0][0] == pytest.approx(results[1][0])


def set_outputs(network, *outputs):
    """Make each head give constants."""
    for head, values in zip(network.heads, outputs, strict=True):
        head.linears[-1].weight.data.zero_()
        head.linears[-1].bias.data.copy_(torch.tensor(values))


def one_step(agent, action):
    """The metrics of a step on one sample, with a return of 1 and a discount of 0.5."""
    inputs, one = {VECTOR: np.zeros((1, 1), np.float32)}, np.ones(1, np.float32)
    sample = Sample(inputs, np.float32([[action]]), one, one / 2, inputs, None)
    agent.weights = one
    metrics = agent.fit(sample, step_rule(agent.settings, 0.0, None)._replace(learning_rate=0.0))
    return dict(zip(agent.metric_names, metrics, strict=True))


@pytest.mark.parametrize(("double", "target"), [(False, 1 + 8 / 2), (True, 1 + 4 / 2)])
def test_dqn_by_hand(backend, double, target):
    options = {"dueling": True, "double_q": double, "batch_size": 1, "backend": backend}
    with assembled("dqn", Counter, **options) as loop:
        set_outputs(loop.agent.q.network, [10.0, 11.0], [1.0])  # Values 0.5 and 1.5.
        set_outputs(loop.agent.q.target, [2.0, -2.0], [6.0])  # Values 8 and 4.
        assert one_step(loop.agent, 0)["loss"] == target - 0.5 - 0.5


def test_discrete_sac_by_hand(backend):
    with assembled("sac", Counter, ent_coef=2.0, batch_size=1, backend=backend) as loop:
        agent = loop.agent
        set_outputs(agent.policy.network, [0.0, 0.0])
        set_outputs(agent.critics.target, [1.0, 9.0], [7.0, 3.0])
        set_outputs(agent.critics.network, [0.0, 4.0], [2.0, 6.0])
        metrics, target = one_step(agent, 1), 1 + (2 + 2 * math.log(2)) / 2
    assert metrics["mean_target"] == pytest.approx(target)
    assert metrics["critic_loss"] == pytest.approx(((4 - target) ** 2 + (6 - target) ** 2) / 2)
    assert metrics["actor_loss"] == pytest.approx(-2 - 2 * math.log(2))


def test_td3_by_hand(backend):
    with assembled(
        "td3", Sampler(None, spaces.Box(-1, 1, (1,))), batch_size=1, backend=backend
    ) as loop:
        set_outputs(loop.agent.critics.target, [6.0], [4.0])
        set_outputs(loop.agent.critics.network, [1.0], [6.0])
        assert one_step(loop.agent, 0)["critic_loss"] == (1 - 3) ** 2 + (6 - 3) ** 2


def test_tqc_by_hand():
    options = {"n_quantiles": 2, "top_quantiles_to_drop_per_net": 1, "ent_coef": 0, "batch_size": 1}
    with assembled("tqc", Sampler(None, spaces.Box(-1, 1, (1,))), **options) as loop:
        set_outputs(loop.agent.critics.target, [8.0, 50.0], [2.0, 60.0])  # Targets 2 and 5.
        set_outputs(loop.agent.critics.network, [2.0, 3.0], [3.0, 7.0])
        metrics = one_step(loop.agent, 0)
    # At the levels 1/4 and 3/4, each quantile's Huber loss against 2 and then 5:
    losses = [0, 2.5 / 4, 0.5 / 4, 1.5 * 3 / 4, 0.5 * 3 / 4, 1.5 / 4, 4.5 / 4, 1.5 / 4]
    assert metrics["critic_loss"] == pytest.approx(np.mean(losses))
    assert metrics["actor_loss"] == pytest.approx(-3.75)


@pytest.mark.parametrize("use_sde", [False, True])
def test_sacs_log_probability_equals_torch_distributions(use_sde):
    with assembled(
        "sac", Sampler(None, spaces.Box(-1, 1, (3,))), use_sde=use_sde, log_std_init=-1
    ) as loop:
        actor, inputs = loop.agent.actor, {VECTOR: torch.ones(4, 1)}
        actions, logs = squash(*actor.normal(inputs), torch.linspace(-1, 1, 12).reshape(4, 3))
        means, rest = actor.network(inputs).tensor_split([3], 1)
    spread = rest.norm(dim=1, keepdim=True) * math.exp(-1) if use_sde else rest.exp()
    squashed = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(means, spread), torch.distributions.TanhTransform()
    )
    torch.testing.assert_close(logs[:, 0], squashed.log_prob(actions).sum(1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("algo", "is_discrete"), KINDS)
@pytest.mark.parametrize("share_off", [0.0, 0.5, 0.995, 1.0])
def test_wide_layers_with_units_that_are_off_for_the_whole_batch(algo, is_discrete, share_off):
    env, gradients = "CartPole-v1" if is_discrete else "Pendulum-v1", []
    for backend in ("kernels", "torch"):
        with assembled(
            algo, env, net_arch=[208, 208, 208], batch_size=400, backend=backend
        ) as loop:
            random = np.random.default_rng(0)
            for learner in loop.agent.learners.values():
                learner.optimizer.gradients.fill_(1)
                for layer in (
                    layer for head in learner.network.heads for layer in head.linears[1:3]
                ):
                    layer.bias.data[random.permutation(208)[: round(208 * share_off)]] = -100
            gather(loop, 30)
            for _ in range(2):
                loop.agent.learn(1, step_rule(loop.settings, 0.0, None)._replace(learning_rate=0.0))
            gradients.append([each.optimizer.gradients for each in loop.agent.learners.values()])
    for ours, theirs in zip(*gradients, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * theirs.abs().max().item())
