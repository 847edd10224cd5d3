"""QR-DQN, CrossQ, TD7, IQL, TD3+BC and the options beside them, against numbers worked by hand."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_losses import STILL, assert_equal, continuous, one_step, set_outputs, store
from torch import nn, tensor

import rollick
from rollick.agents.off_policy.iql import expectile_loss
from rollick.arrays import VECTOR
from rollick.nets.batch_renorm import BatchRenorm
from rollick.nets.embeddings import avg_l1_norm
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint

from helpers import assembled, assert_resumes_exactly, settings_for, train
from probes import Counter, Echo, Noise

RAW = STILL | {"normalize": False}


def test_qrdqn_by_hand(backend):
    with assembled("qrdqn", Counter, n_quantiles=2, backend=backend, **STILL) as loop:
        set_outputs(loop.agent.q.network, [2.0, 3.5, 9.0, 9.0])
        set_outputs(loop.agent.q.target, [0.0, 7.0, 2.0, 6.0])  # The second has the better mean.
        metrics = one_step(loop.agent, 0)
    # The targets are 2 and 4. The quantiles, at the levels 1/4 and 3/4, are 2 and 3.5.
    assert metrics["loss"] == pytest.approx((0 + 1.5 / 4) / 2 + (1 / 4 + 0.125 * 3 / 4) / 2)
    assert metrics["mean_value"] == 2.75


def test_qrdqn_acts_on_the_mean_of_dueling_quantiles():
    with assembled("qrdqn", Counter, n_quantiles=2, dueling=True, **STILL) as loop:
        set_outputs(loop.agent.q.network, [0.0, 8.0, 5.0, 5.0], [10.0, 20.0])
        observation = loop.collector.envs.observation_layout.space.sample()
        assert loop.policy.inspect(observation).q_values.tolist() == [14.5, 15.5]
        assert loop.policy.predict(observation)[0] == 1


def test_qrdqns_epsilon_follows_the_batch_size():
    assert settings_for("qrdqn", None, batch_size=50).optimizer_epsilon() == 2e-4
    assert settings_for("qrdqn", None, optimizer_kwargs={"eps": 0.1}).optimizer_epsilon() == 0.1


def test_batch_renorm_begins_as_batch_norm():
    x = torch.randn(9, 3, generator=torch.manual_seed(0), requires_grad=True)
    results = [norm(x) for norm in (BatchRenorm(3, 0.1, 1e-3, 5), nn.BatchNorm1d(3, 1e-3))]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(each[0].exp().sum(), x) for each in results))


def test_batch_renorm_then_corrects_towards_its_running_statistics_within_limits():
    norm, x = BatchRenorm(2, 0.5, 0.0, 0), tensor([[1.0, 90.0], [5.0, 110.0]])
    # Running statistics of 0 and 1 would leave x as it is, but r is at most 3, and d at most 5.
    assert_equal(norm(x), [[1, 2], [5, 8]])
    assert_equal(norm.running_mean, [1.5, 50])
    assert_equal(norm.running_var, [2.5, 50.5])
    assert_equal(norm.eval()(x[:1]), [[-0.5 / math.sqrt(2.5), 40 / math.sqrt(50.5)]])
    assert norm.steps == 1


def test_crossq_by_hand(backend):
    options = STILL | {"ent_coef": 0, "batch_size": 2, "gradient_steps": 6}
    with assembled("crossq", continuous(), backend=backend, **options) as loop:
        agent = loop.agent
        set_outputs(agent.critics.network, [4.0], [8.0])
        metrics = one_step(agent, 0)
        # The critics themselves give the target, 1 + 4 / 2.
        assert (metrics["mean_target"], metrics["critic_loss"]) == (3, (1 + 25) / 2)
        assert agent.critics.state()["target"] is None
        networks = agent.critics.network, agent.policy.network
        assert [each.heads[0].input_norms[0].steps for each in networks] == [6, 2]


def test_crossq_keeps_its_betas_beside_other_options_of_the_optimizer():
    options = settings_for("crossq", None, optimizer_kwargs={"eps": 0.1}).optimizer_kwargs
    assert (options.betas, options.eps) == ([0.5, 0.999], 0.1)


def test_the_average_l1_norm():
    assert_equal(avg_l1_norm(tensor([[1.0, -3.0], [0.0, 0.0]])), [[0.5, -1.5], [0, 0]])


def test_td7_by_hand(backend):
    options = STILL | {"target_update_interval": 1}
    with assembled("td7", continuous(), backend=backend, **options) as loop:
        agent = loop.agent
        set_outputs(agent.critics.network, [4.0], [1.5])
        set_outputs(agent.critics.target, [8.0], [9.0])
        # Before the first copy, the next value is clipped to 0. The errors are 3 and 0.5.
        first = one_step(agent, 0)
        assert (first["mean_target"], first["critic_loss"]) == (1, 2.5 + 0.125)
        assert agent.replay.state()["priorities"]["leaves"][0] == pytest.approx(3**0.4)
        # Then to the range of the earlier targets, until that takes in the lower critic's 1.5.
        assert [agent.update()["mean_target"] for _ in range(3)] == [1.5, 1.75, 1.75]
        set_outputs(agent.critics.network, [1.7], [1.7])
        agent.update()
        assert agent.replay.state()["priorities"]["leaves"][0] == pytest.approx(1, abs=1e-5)


def test_td7s_learners_read_the_embeddings_of_one_copy_ago_and_its_targets_of_two(backend):
    with assembled("td7", continuous(), backend=backend, target_update_interval=2) as loop:
        agent = loop.agent
        store(agent, 0.5)
        held = agent.embeddings.network, agent.policy.network.embeddings
        held += (agent.policy.target.embeddings,)
        history = []
        for _ in range(5):
            history.append([each.g.linears[-1].bias.tolist() for each in held])
            agent.update()
    learned = [each[0] for each in history]
    assert [[*map(learned.index, each)] for each in history] == [
        [0, 0, 0],
        [1, 0, 0],
        [2, 2, 0],
        [3, 2, 0],
        [4, 4, 2],
    ]


def test_a_run_from_a_td7_agent_keeps_its_embeddings_and_its_range_of_targets():
    first = train("td7", "Pendulum-v1", 60)
    second = train("td7", "Pendulum-v1", 0, trained_agent=first.path)
    before, after = (
        checkpoint.read(find_checkpoint(each.path), "training")[0]["agent"]
        for each in (first, second)
    )
    np.testing.assert_equal(after["ranges"], before["ranges"])
    np.testing.assert_equal(*(x["learners"]["embeddings"]["weights"] for x in (before, after)))
    actor = after["learners"]["actor"]
    np.testing.assert_equal(actor["target"], actor["weights"])


def test_the_expectile_loss():
    assert_equal(expectile_loss(tensor([2.0, -2.0]), 0.75), [3, 1])


@pytest.mark.parametrize(
    ("options", "weight"),
    [
        ({"normalize_advantage": False}, math.exp(0.5 * 2)),
        ({"normalize_advantage": False, "max_weight": 2}, 2),
        ({}, math.exp(0.5)),
    ],
)
def test_iql_by_hand(backend, options, weight):
    with assembled("iql", continuous(), backend=backend, beta=0.5, **RAW | options) as loop:
        agent = loop.agent
        set_outputs(agent.critics.network, [3.0], [5.0])
        set_outputs(agent.critics.target, [7.0], [4.0])
        set_outputs(agent.value.network, [2.0])
        set_outputs(agent.policy.network, [0.0])
        metrics = one_step(agent, 1)
    assert (metrics["mean_target"], metrics["critic_loss"]) == (2, 1 + 9)
    assert metrics["value_loss"] == pytest.approx(0.7 * 2**2)
    assert metrics["actor_loss"] == pytest.approx(weight * (0.5 + 0.918939))


def test_discrete_iql_by_hand(backend):
    options = RAW | {"n_critics": 1, "beta": 1, "normalize_advantage": False}
    with assembled("iql", Counter, backend=backend, **options) as loop:
        agent = loop.agent
        set_outputs(agent.critics.target, [9.0, 1.0])
        set_outputs(agent.value.network, [2.0])
        set_outputs(agent.policy.network, [math.log(3), 0.0])
        metrics = one_step(agent, 1)
    assert metrics["value_loss"] == pytest.approx(1 - 0.9)
    assert metrics["actor_loss"] == pytest.approx(math.log(4) / math.e)


@pytest.mark.parametrize(("value", "bounded"), [(50.0, 2), (1.5, 1.5), (-50.0, 0)])
def test_iql_bootstraps_from_no_value_that_the_rewards_rule_out(backend, value, bounded):
    with assembled("iql", continuous(), backend=backend, **RAW) as loop:
        set_outputs(loop.agent.value.network, [value])
        assert one_step(loop.agent, 1)["mean_target"] == 1 + 0.5 * bounded


def test_iql_shows_its_std_in_the_environments_units():
    with assembled("iql", "Pendulum-v1") as loop:
        assert loop.policy.inspect(np.zeros(3)).std.tolist() == [2]


def test_td3bc_by_hand(backend):
    with assembled("td3bc", continuous(), backend=backend, policy_delay=1, **RAW) as loop:
        set_outputs(loop.agent.critics.network, [-40.0], [7.0])
        set_outputs(loop.agent.policy.network, [0.0])
        assert one_step(loop.agent, 0.5)["actor_loss"] == pytest.approx(2.5 + 0.25)


@pytest.mark.parametrize("algo", ["td3", "td3bc", "td7"])
def test_a_deterministic_actor_explores_with_noise(algo):
    assert settings_for(algo, "Pendulum-v1").noise_type == "normal"


def test_td7s_embeddings_learn_at_the_actors_rate():
    with assembled("td7", continuous(), learning_rate=0, critic_learning_rate=0.1) as loop:
        before = [each.clone() for each in loop.agent.embeddings.network.parameters()]
        one_step(loop.agent, 0)
        assert all(map(torch.equal, before, loop.agent.embeddings.network.parameters()))


def test_td7_goes_on_from_the_embeddings_of_a_lone_policy():
    with assembled("td7", continuous()) as loop, torch.no_grad():
        for each in loop.agent.policy.network.embeddings.parameters():
            each.fill_(3)
        loop.agent.inherit({})
        assert all((each == 3).all() for each in loop.agent.embeddings.network.parameters())


def test_layer_norm_says_what_it_takes_and_where_it_does_nothing(capsys):
    with pytest.raises(rollick.InputError, match="'critic' is not true, false or critics"):
        settings_for("sac", layer_norm="critic")
    train("qrdqn", "CartPole-v1", 0, net_arch=[], layer_norm=True, verbose=1)
    assert "layer_norm has no effect" in capsys.readouterr().err


@pytest.mark.parametrize("algo", ["sac", "tqc"])
def test_a_delayed_actor_and_its_temperature_take_every_third_step(algo, backend):
    with assembled(algo, continuous(), backend=backend, policy_delay=3, gradient_steps=7) as loop:
        one_step(agent := loop.agent, 0)
        counts = [each.optimizer.count for each in (agent.critics, agent.policy, agent.temperature)]
        assert counts == [7, 2, 2]


@pytest.mark.parametrize(
    ("algo", "layer_norm", "expected"),
    [
        ("ppo", True, [2, 0]),
        ("ppo", "critics", [1, 0]),
        ("dqn", "critics", [1, 1]),
        ("sac", True, [1, 3]),
        ("sac", "critics", [0, 2]),
        ("sac", False, [0, 0]),
    ],
)
def test_which_networks_have_layer_norm(algo, layer_norm, expected):
    with assembled(algo, "CartPole-v1", layer_norm=layer_norm, net_arch=[4]) as loop:
        learners = [each.network for each in getattr(loop.agent, "train_states", {}).values()]
        groups = loop.policy.actor.network, nn.ModuleList(learners)
        counts = [sum(type(x) is nn.LayerNorm for x in each.modules()) for each in groups]
    assert counts == expected


def test_layer_norm_bounds_a_critics_values_far_from_any_data():
    with assembled("sac", continuous(), layer_norm="critics") as loop:
        q = loop.agent.critics.network({VECTOR: tensor([[1e6]])}, tensor([[0.0]]))
    assert q.abs().max() < 5


@pytest.mark.learning
@pytest.mark.parametrize("algo", ["qrdqn", "crossq", "td7"])
def test_the_right_action_is_learned_and_survives_loading(algo):
    space, answers = spaces.Box(2, 6, (1,)), [[3], [5]]
    if algo == "qrdqn":
        space, answers = spaces.Discrete(3, start=-1), [1, -1]
    options = {"learning_rate": "lin_0.003", "batch_size": 64, "net_arch": [32]}
    if algo == "td7":  # An actor that is as fast as its new critics runs into tanh's bounds.
        options |= {"learning_rate": "lin_0.0005", "critic_learning_rate": "lin_0.005"}
        options |= {"embedding_dim": 32, "target_update_interval": 100}
    run = train(algo, lambda: Echo(space, answers), 900, learning_starts=200, **options)
    actions, _ = rollick.load(run.path).predict([[-1], [1]])
    np.testing.assert_allclose(actions, answers, atol=0.4)


@pytest.mark.parametrize("algo", ["crossq", "td7"])
def test_running_statistics_and_ranges_resume_exactly_and_export(algo):
    onnxruntime = pytest.importorskip("onnxruntime")

    def make():
        return Noise(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 2, (2,)), length=7)

    _, path = assert_resumes_exactly(algo, make, 90, (41, 63))
    rollick.export(path, Path("policy.onnx"))
    session = onnxruntime.InferenceSession("policy.onnx")
    observations = np.float32([[0.1, -0.5, 0.9], [0.0, 0.3, -1.0]])
    (actions,) = session.run(None, {session.get_inputs()[0].name: observations})
    np.testing.assert_allclose(actions, rollick.load(path).predict(observations)[0], atol=1e-5)


@pytest.mark.parametrize(("given", "name"), [("QR-DQN", "qrdqn"), ("TD3+BC", "td3bc")])
def test_the_papers_spellings(given, name):
    assert rollick.algorithms.algorithm_name(given) == name
