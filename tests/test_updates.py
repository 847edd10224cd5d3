"""Each algorithm's whole update, recorded, against eager torch on the same experience."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.agents.actor import Diverged
from rollick.agents.on_policy.base import OnPolicy
from rollick.nets.mlp import ACTIVATIONS
from rollick.nets.parameters import to_arrays
from rollick.offline.datasets import read_dataset
from rollick.recording import program

from helpers import assembled, assert_resumes_exactly, gather, slow, table, train, weights
from probes import Noise

BOX, DISCRETE = spaces.Box(-1, 2, (3,)), spaces.Discrete(5)
VECTORS, IMAGES = spaces.Box(-1, 1, (5,)), spaces.Box(0, 255, (13, 15, 3), np.uint8)
ON_POLICY = ("ppo", "a2c", "maa2c", "reinforce")
REPLAY = {
    "dqn": ("dqn", DISCRETE),
    "discrete sac": ("sac", DISCRETE),
    **{algo: (algo, BOX) for algo in ("sac", "tqc", "td3", "ddpg")},
}
LEARNERS = REPLAY | {"ppo": ("ppo", BOX), "discrete ppo": ("ppo", DISCRETE), "a2c": ("a2c", BOX)}
DERIVED = {algo: (algo, BOX) for algo in ("crossq", "td7", "iql", "td3bc")}
DERIVED |= {"qrdqn": ("qrdqn", DISCRETE), "discrete iql": ("iql", DISCRETE)}


class Uneven(Noise):
    """Episodes have any length, and end in either way."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, *(self.np_random.random(2) < 0.08), {}


def small(algo, **settings):
    """With a large eps, Adam does not blow up the rounding in a gradient near zero."""
    usual = {"net_arch": [9], "n_envs": 2, "learning_rate": 0.01, "optimizer_kwargs": {"eps": 0.01}}
    if algo not in ON_POLICY:
        usual |= {"batch_size": 7, "learning_starts": 10, "train_freq": 7, "gradient_steps": 2}
        usual |= {} if algo in ("crossq", "td7") else {"tau": 0.3}
        usual |= {"target_update_interval": 9} if algo.endswith("dqn") else {}
    elif algo == "ppo":
        usual |= {"n_steps": 7, "batch_size": 7}
    return usual | ({"n_quantiles": 5} if algo in ("tqc", "qrdqn") else {}) | settings


def flattened(tree, path=""):
    if isinstance(tree, dict | list):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {k: x for key, item in items for k, x in flattened(item, f"{path}/{key}").items()}
    return {} if tree is None else {path: np.array(tree, float)}


def learned(agent):
    """Every number that an update may change: weights, targets, moments and priorities."""
    state = agent.state() | {"actor": to_arrays(agent.actor.network.state_dict())}
    state |= {"replay": state.get("replay", {}).get("priorities"), "rollout": None, "cloning": None}
    state |= {"latest": None, "curiosity": agent.context.rewards.state().get("distillation")}
    return flattened(state)


def outcome(algo, env, settings, transitions):
    """What two updates change, their metrics, and the actions on the way.

    The agent stores the `transitions`, or fills that list if it is empty. Or else it pretrains.
    """
    # With backend=kernels, whatever cannot be recorded is an error.
    with assembled(algo, lambda: copy.deepcopy(env), **settings) as loop:
        agent, carry, actions, metrics = loop.agent, {}, [], []
        trained = [agent] if isinstance(agent, OnPolicy) else agent.train_states.values()
        for values in (each.optimizer.parameters.values for each in trained):
            values += 0.1 * torch.randn(len(values))  # Well away from their start.
        before = learned(agent)
        if "pretrain" in settings:
            agent.add_dataset(read_dataset(str(settings["pretrain_buffer"]), loop.collector.envs))
            metrics = [agent.pretrain(2, imitates=True) for _ in range(2)]
        while len(metrics) < 2:
            if len(actions) == len(transitions):
                transitions.append(step := loop.collector.step(agent.explore)[0])
                actions.append(step.actions)
            else:
                step = transitions[len(actions)]
                chosen, carry = agent.explore(step.inputs, carry, step.first)
                actions.append(chosen)
            agent.store(step)
            if agent.is_ready():
                agent.progress += 0.3
                metrics.append(agent.update() | agent.context.rewards.take_metrics())
                carry, loop.collector.carry = map(
                    agent.actor.refresh, (carry, loop.collector.carry)
                )
        assert agent.actor.backend.has_eager_parts == (settings["backend"] == "torch")
        changes = {
            name: x - before[name] if np.isfinite(start).all() and start.shape == x.shape else x
            for name, x in learned(agent).items()
            for start in [before.get(name, np.array(np.nan))]
        }
    return changes, metrics, np.array(actions)


def check(algo, actions, observations=VECTORS, *, threads=(1,), **settings):
    """The kernels do what torch does, and to the same bits with any of `threads`."""
    env, settings, transitions = Uneven(observations, actions), small(algo, **settings), []
    theirs, ours, *others = (
        outcome(algo, env, settings | {"backend": backend, "num_threads": count}, transitions)
        for backend, count in [("torch", 1), *(("kernels", each) for each in threads)]
    )
    np.testing.assert_allclose(ours[2], theirs[2], atol=1e-4, rtol=1e-4)
    for our_metrics, their_metrics in zip(ours[1], theirs[1], strict=True):
        assert our_metrics == pytest.approx(their_metrics, rel=1e-3, abs=1e-4, nan_ok=True)
    assert ours[0].keys() == theirs[0].keys()
    for name, change in theirs[0].items():
        tolerance = 2e-3 * np.abs(change[np.isfinite(change)]).max(initial=0) + 2e-6
        np.testing.assert_allclose(ours[0][name], change, atol=tolerance, err_msg=name)
    assert any(x.any() for name, x in ours[0].items() if name.startswith("/actor"))
    for other in others:
        np.testing.assert_equal(other, ours)
    return ours[0]


def pick(random, *options):
    return options[random.integers(len(options))]


def random_settings(random, *networks):
    widths = {name: random.integers(1, 40, random.integers(4)).tolist() for name in networks}
    return {
        "seed": int(random.integers(1000)),
        "net_arch": widths.get("q", widths),
        "activation_fn": pick(random, "tanh", "relu"),
        "learning_rate": pick(random, 0.002, "lin_0.003"),
        "optimizer_class": pick(random, "adam", "adamw", "rmsprop"),
        "optimizer_kwargs": {"eps": 0.01, "weight_decay": pick(random, 0, 0.1)},
        "max_grad_norm": pick(random, 0.5, None),
        "observations": spaces.Box(-1, 1, (int(random.integers(1, 9)),)),
    }


def seeds(count):
    return [*range(count), *map(slow, range(count, 10 * count))]


@pytest.mark.parametrize("number", seeds(5))
@pytest.mark.parametrize("name", ON_POLICY)
def test_a_policy_gradient_with_random_sizes_and_options(name, number):
    random = np.random.default_rng([number, ON_POLICY.index(name)])
    actions = [DISCRETE, spaces.MultiDiscrete([3, 1, 4]), spaces.MultiBinary(3)]
    actions += [spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (2, 2))]
    settings = random_settings(random, "pi", "vf") | {
        "n_envs": pick(random, 1, 3),
        "n_steps": pick(random, 2, 7, 22),
        "ent_coef": pick(random, 0, "lin_0.3"),
        "vf_coef": 0.7,
        "normalize_advantage": pick(random, True, False),
    }
    if name == "reinforce":
        settings["baseline"] = bool(number % 2)
    if name == "ppo":
        settings |= {"batch_size": pick(random, 5, 64), "clip_range": "lin_0.05"}
        settings |= {"clip_range_vf": pick(random, None, 0.01)}
    check(name, actions[number % 5], **settings)


@pytest.mark.parametrize("number", seeds(4))
@pytest.mark.parametrize("name", REPLAY)
def test_a_replay_learner_with_random_sizes_and_options(name, number):
    random, (algo, kind) = np.random.default_rng([number, list(REPLAY).index(name)]), REPLAY[name]
    size = int(random.integers(1, 5))
    settings = random_settings(random, *(["q"] if algo == "dqn" else ["pi", "qf"]))
    settings |= {"batch_size": pick(random, 1, 2, 7, 65), "n_steps": pick(random, 1, 3)}
    settings |= {"prioritized_replay": number % 4 == 3, "gradient_steps": 3}
    if algo == "dqn":
        settings |= {"double_q": bool(number & 1), "dueling": bool(number & 2)}
    else:
        settings |= {"n_critics": pick(random, 1, 2, 3)}
    if algo in ("sac", "tqc"):
        settings |= {"ent_coef": pick(random, "auto", "auto_0.3", 0.2, 0)}
        settings |= {"target_update_interval": pick(random, 1, 2)}
    check(
        algo, spaces.Box(-1, 1, (size,)) if kind is BOX else spaces.Discrete(size + 1), **settings
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation(activation):
    check("a2c", DISCRETE, activation_fn=activation, net_arch=[19, 3])


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {"use_sde": True, "sde_sample_freq": 3, "ent_coef": 0.1}),
        ("ppo", {"use_sde": True, "squash_output": True, "log_std_init": -2, "ent_coef": 0.1}),
        ("a2c", {"use_sde": True, "full_std": False, "use_expln": True}),
        ("sac", {"use_sde": True, "use_sde_at_warmup": True, "clip_mean": 0.3}),
        ("ppo", {"dropout": [0.3, 0.1], "net_arch": [9, 5]}),
        ("dqn", {"dropout": [0.3], "double_q": True}),
        ("td3", {"dropout": [0.3]}),
        ("ppo", {"layer_norm": True}),
        ("tqc", {"layer_norm": "critics", "policy_delay": 3}),
        ("qrdqn", {"dueling": True, "double_q": True, "prioritized_replay": True}),
        ("crossq", {"renorm_warmup_steps": 1, "use_sde": True, "policy_delay": 2}),
        ("crossq", {"memory": {"kind": "gru", "dim": 5, "chunk_length": 3}}),
        ("td7", {"embedding_dim": 6, "target_update_interval": 3}),
        ("iql", {"n_steps": 3, "beta": 1, "normalize": False}),
        ("discrete iql", {"normalize_advantage": False, "normalize": False}),
        ("td3bc", {"normalize": False}),
        ("ppo", {"critic_learning_rate": "lin_0.03", "layer_weight_decay": [0.2]}),
        ("sac", {"critic_learning_rate": "lin_0.03", "layer_weight_decay": [0.2]}),
        ("discrete ppo", {"curiosity": {"warm_up_rollouts": 0, "net_arch": [7], "embedding": 3}}),
        ("dqn", {"curiosity": {"warm_up_rollouts": 0, "net_arch": [7], "embedding": 3}}),
    ],
    ids=str,
)
def test_each_option(name, settings):
    check(*(LEARNERS | DERIVED)[name], **settings)


@pytest.mark.parametrize(("rows", "steps"), [(15, 2), (16, 3), (19, 3)])
def test_a_last_minibatch_that_is_padded(rows, steps):
    changes = check("ppo", BOX, n_envs=1, n_steps=rows, n_epochs=3)
    assert changes["/optimizer/count"] == 2 * 3 * steps


def test_target_kl_stops_both_before_the_same_step():
    options = {"n_epochs": 50, "batch_size": None, "clip_range": 10, "target_kl": 0.01}
    assert 2 < check("ppo", DISCRETE, **options)["/optimizer/count"] < 50


def memory(kind, **options):
    sizes = {"heads": 2, "length": 4} if "trxl" in kind else {}
    return {"memory": {"kind": kind, "dim": 6, "chunk_length": 3} | sizes | options}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", memory("lstm", layers=2)),
        ("discrete ppo", memory("gru", shared=True)),
        ("a2c", memory("trxl", shared=True)),
        slow("a2c", memory("trxl", positions="absolute", layers=2)),
        ("a2c", memory("gtrxl", positions="learned", learned_positions=5, shared=True)),
        ("dqn", memory("lstm", burn_in=2) | {"prioritized_replay": True, "n_steps": 2}),
        ("dqn", memory("trxl")),
        ("sac", memory("gru", burn_in=2)),
        slow("discrete sac", memory("gtrxl")),
        slow("tqc", memory("lstm") | {"prioritized_replay": True}),
        slow("td3", memory("trxl")),
    ],
    ids=str,
)
def test_each_memory(name, settings):
    check(*LEARNERS[name], **settings)


@pytest.mark.parametrize(
    ("name", "observations", "settings"),
    [
        ("discrete ppo", IMAGES, {}),
        ("dqn", spaces.Dict(camera=IMAGES, vector=VECTORS), {"frame_stack": 2}),
        slow("sac", IMAGES, {}),
        slow("a2c", IMAGES, memory("gru", reconstruction_coef=0.5)),
    ],
)
def test_the_standard_cnn(name, observations, settings):
    width = {"cnn_output_dim" if isinstance(observations, spaces.Dict) else "features_dim": 11}
    check(*LEARNERS[name], observations, features_extractor_kwargs=width, **settings)


CRR = [
    {"strategy": "bc"},
    {"strategy": "binary", "n_action_samples": 3},
    {"strategy": "exp", "n_action_samples": 2, "exp_temperature": 0.1},
    {"strategy": "exp", "n_action_samples": 4, "reduce": "max"},
]


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, each) for name in ("sac", "discrete sac") for each in CRR]
    + [("tqc", CRR[2]), ("td3", CRR[0]), ("ppo", CRR[0]), ("discrete ppo", CRR[0])],
    ids=str,
)
def test_imitation(name, options):
    algo, actions = LEARNERS[name]
    path = rollick.collect(None, lambda: Uneven(VECTORS, actions), 40, "data.npz", seed=0).path
    check(algo, actions, pretrain_buffer=path, pretrain=options | {"batch_size": 11})


@pytest.mark.usefixtures("everything_is_shared_among_threads")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ppo", {"target_kl": 0.002, "n_epochs": 4}),
        ("discrete ppo", memory("gru")),
        *((name, {}) for name in REPLAY if name != "ddpg"),
    ],
    ids=str,
)
def test_threads_change_no_bit(name, settings):
    check(*LEARNERS[name], threads=[1, 2], **settings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("discrete ppo", {"n_steps": 50, "batch_size": 50}),
        ("dqn", {"batch_size": 70}),
        ("sac", {"batch_size": 140}),
        slow("td3", {"batch_size": 70}),
    ],
)
def test_wide_networks(name, settings):
    check(*LEARNERS[name], threads=[1, 2], net_arch=[100, 70], learning_rate=1e-3, **settings)


@pytest.mark.parametrize("share_off", [0.5, 0.995, 1.0])
def test_wide_layers_with_units_that_are_off_for_the_whole_batch(share_off):
    gradients = []
    for backend in ("kernels", "torch"):
        options = {"net_arch": [208] * 3, "batch_size": 400, "learning_rate": 0}
        with assembled("dqn", "CartPole-v1", backend=backend, **options) as loop:
            random, q = np.random.default_rng(0), loop.agent.q
            for layer in q.network.heads[0].linears[1:3]:
                layer.bias.data[random.permutation(208)[: round(208 * share_off)]] = -100
            gather(loop, 20)
            for _ in range(2):
                loop.agent.update()
            gradients.append(q.optimizer.moments[0])
    np.testing.assert_allclose(*gradients, atol=1e-3 * gradients[1].abs().max().item())


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_threads_resume_exactly_and_stop_together_when_a_loss_diverges(
    name, everything_is_shared_among_threads
):
    env = "CartPole-v1" if name == "dqn" else "Pendulum-v1"
    options = {"num_threads": 2, "train_freq": 3, "gradient_steps": 3}
    assert_resumes_exactly(name, lambda: env, 60, (35,), **options)
    with pytest.raises(rollick.TrainingError, match="diverged"):
        train(name, env, learning_rate=1e25, **options)


@pytest.mark.parametrize("target_kl", [None, 0.003])
def test_a_long_rollout_update_is_cut_into_calls_that_change_nothing(target_kl, monkeypatch):
    options = {"n_steps": 50, "batch_size": 12, "n_epochs": 9, "target_kl": target_kl}
    options |= {"learning_rate": 0.003, "vec_env": "compiled"}
    whole = train("ppo", "CartPole-v1", 100, **options).path
    for limit, value in (
        ("recording.program._LONGEST_CALL", 1),
        ("agents.on_policy.base._NUMBERS_AT_ONCE", 100),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(f"rollick.{limit}", value)
            cut = train("ppo", "CartPole-v1", 100, **options).path
        np.testing.assert_array_equal(weights(cut), weights(whole))
        for name in ("loss", "approx_kl", "gradient_norm"):
            ours, theirs = ([row[name] for row in table(each, "metrics")] for each in (cut, whole))
            assert ours == theirs


@pytest.mark.parametrize(
    ("name", "settings"),
    [("dqn", {}), ("sac", {"target_update_interval": 4}), ("td3", {"policy_delay": 3})],
)
def test_many_steps_in_one_call_equal_one_step_in_each(name, settings, monkeypatch):
    algo, actions = REPLAY[name]
    env, settings = Uneven(VECTORS, actions), small(algo, gradient_steps=9, **settings)
    at_once = outcome(algo, env, settings | {"backend": "kernels"}, [])
    monkeypatch.setattr(program, "_LONGEST_CALL", 1)
    np.testing.assert_equal(outcome(algo, env, settings | {"backend": "kernels"}, []), at_once)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "td3"])
def test_a_loss_that_is_not_finite_is_named_and_changes_no_weight(name, backend):
    algo, actions = LEARNERS[name]
    with assembled(algo, lambda: Uneven(VECTORS, actions), **small(algo, backend=backend)) as loop:
        agent = loop.agent
        for _ in range(7):
            step = loop.collector.step(agent.explore)[0]
            agent.store(step._replace(rewards=(bad := step.rewards * math.nan), scaled_rewards=bad))
        trained = (
            agent if algo == "ppo" else agent.train_states["q" if algo == "dqn" else "critics"]
        )
        before = trained.optimizer.parameters.values.clone()
        named = {"ppo": "policy_loss", "dqn": "loss"}.get(algo, "critic_loss")
        with pytest.raises(Diverged, match=f"^{named}$"):
            agent.update()
        assert torch.equal(trained.optimizer.parameters.values, before)
        assert not trained.optimizer.moments.any()


@pytest.mark.parametrize(
    ("algo", "env"),
    [
        *((algo, "CartPole-v1") for algo in ("ppo", "reinforce", "dqn", "sac")),
        *((algo, "Pendulum-v1") for algo in ("a2c", "sac", "td3")),
    ],
)
def test_whole_runs_on_the_two_backends_agree(algo, env):
    steps = 400 if algo in ON_POLICY else 100
    runs = [train(algo, env, steps, n_envs=2, backend=name) for name in ("kernels", "torch")]
    assert [run.backend for run in runs] == ["kernels", "torch"]
    untrained = weights(train(algo, env, 0).path)
    ours, theirs = (weights(run.path) - untrained for run in runs)
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_an_update_on_one_hot_inputs_takes_the_steps_that_torch_takes():
    options = {"n_envs": 2, "n_steps": 64, "batch_size": 128}
    runs = [train("ppo", "Taxi-v4", 256, backend=each, **options) for each in ("kernels", "torch")]
    np.testing.assert_allclose(*(weights(run.path) for run in runs), atol=1e-4)
