"""Budgets in episodes, the critics' own learning rate, and options for single layers."""

import numpy as np
import pytest
import torch

import rollick
from rollick.nets.optimizer import Optimizer, optimizer_config
from rollick.nets.parameters import FlatParameters

from helpers import assembled, assert_resumes_exactly, gather, settings_for, table, train, weights


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop"])
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "eps": 1e-2}])
def test_optimiser_steps_equal_torch_optims(name, options):
    torch.manual_seed(0)
    ours, theirs = torch.nn.Linear(7, 3), torch.nn.Linear(7, 3)
    theirs.load_state_dict(ours.state_dict())
    config = optimizer_config(settings_for(optimizer_class=name, optimizer_kwargs=options), 2.0)
    optimizer = Optimizer(FlatParameters(ours), config, torch.tensor(0.01))
    peer = getattr(torch.optim, name)(theirs.parameters(), 0.01, **{"eps": 1e-5, **options})
    for step in range(30):
        inputs = torch.randn(5, 7) * (3 if step % 2 else 0.1)
        peer.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2.0)
        peer.step()
        optimizer.minimize(ours(inputs).square().mean())
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_own_rates_and_decays_equal_torchs_parameter_groups(kind):
    options = {"layer_weight_decay": [0.3, 0], "optimizer_kwargs": {"weight_decay": 0.1}}
    options |= {"learning_rate": 0.01, "critic_learning_rate": 0.05, "optimizer_class": kind}
    with assembled("ppo", "CartPole-v1", max_grad_norm=None, **options) as loop:
        ours, named = loop.agent.optimizer, loop.policy.actor.parameters.named
        copies = {name: each.detach().clone() for name, each in named.items()}
        groups = [
            {
                "params": [each],
                "lr": 0.05 if name.startswith("critic") else 0.01,
                "weight_decay": (0.3, 0, 0.1)[int(name.split(".")[-2])],
            }
            for name, each in copies.items()
        ]
        theirs = kind(groups, eps=1e-5)
        for _ in range(3):
            for each in copies.values():
                each.grad = torch.randn_like(each)
            ours.minimize(sum((named[name] * each.grad).sum() for name, each in copies.items()))
            theirs.step()
        for name, each in copies.items():
            torch.testing.assert_close(named[name].detach(), each, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("algo", ["a2c", "dqn", "sac"])
def test_dropout_acts_in_updates_only_and_resumes_exactly(algo, backend):
    settings = {"net_arch": [16], "backend": backend}
    path, _ = assert_resumes_exactly(algo, lambda: "CartPole-v1", 80, [45], dropout=0.5, **settings)
    assert not np.array_equal(
        weights(path), weights(train(algo, "CartPole-v1", 80, **settings).path)
    )
    policy, observations = rollick.load(path), np.random.default_rng(0).normal(size=(200, 4))
    np.testing.assert_array_equal(*(policy.predict(observations)[0] for _ in range(2)))


def test_a_critic_rate_of_zero_leaves_only_the_critics_unchanged(backend):
    with assembled("sac", "Pendulum-v1", critic_learning_rate=0, backend=backend) as loop:
        learners = loop.agent.train_states
        after = {name: each.optimizer.parameters.values for name, each in learners.items()}
        before = {name: each.clone() for name, each in after.items()}
        gather(loop, 5)
        loop.agent.update()
    assert torch.equal(before["critics"], after["critics"])
    assert not torch.equal(before["actor"], after["actor"])


def test_more_values_than_layers_are_refused():
    with pytest.raises(rollick.InputError, match="dropout has 3 values, but a network has 2"):
        train("ppo", "CartPole-v1", dropout=[0.1] * 3)


def test_a_budget_in_episodes_ends_the_run_and_drives_its_schedules():
    run = train("ppo", "Pendulum-v1", 10**6, n_episodes=4, n_steps=200, learning_rate="lin_1e-3")
    assert run.timesteps == 800
    rates = [float(row["learning_rate"]) for row in table(run.path, "metrics")]
    assert rates == pytest.approx([7.5e-4, 5e-4, 2.5e-4, 0])
    assert rollick.resume(run.path, n_episodes=5).timesteps == 1000


def moved_parts(loop):
    """The parts of a policy gradient's network that one update changes."""
    named = loop.agent.actor.parameters.named
    before = {name: each.detach().clone() for name, each in named.items()}
    gather(loop, 16)
    loop.agent.update()
    moved = (name for name, each in named.items() if not torch.equal(each, before[name]))
    return {".".join(name.split(".")[: 1 + name.startswith("memory")]) for name in moved}


@pytest.mark.parametrize(
    ("rates", "shared", "parts"),
    [
        ((0.01, 0), False, {"actors", "memory.0"}),
        ((0, 0.01), False, {"critic", "memory.1"}),
        ((0, 0.01), True, {"critic"}),
    ],
)
def test_the_critics_rate_covers_a_memory_that_serves_only_the_critic(rates, shared, parts):
    options = dict(zip(("learning_rate", "critic_learning_rate"), rates, strict=True))
    memory = {"kind": "lstm", "dim": 8, "shared": shared}
    with assembled("ppo", "CartPole-v1", memory=memory, **options) as loop:
        loop.agent.load_state(loop.agent.state())
        assert moved_parts(loop) == parts


def test_a_stored_run_whose_critics_memory_had_the_actors_rate_keeps_that():
    memory = {"kind": "lstm", "dim": 8}
    with assembled("ppo", "CartPole-v1", memory=memory, critic_learning_rate=0) as loop:
        state = loop.agent.state()
        del state["memory_follows_critic"]
        loop.agent.load_state(state)
        loop.agent.load_state(loop.agent.state())
        assert moved_parts(loop) == {"actors", "memory.0", "memory.1"}


def test_a_critics_rate_without_a_critic_gets_a_warning(capsys):
    train("reinforce", "CartPole-v1", 0, baseline=False, critic_learning_rate=0.1)
    assert "critic_learning_rate has no effect" in capsys.readouterr().err
