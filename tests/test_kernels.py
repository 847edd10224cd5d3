"""The kernels against autograd, `torch.optim` and literal numbers."""

import gc
import itertools
import math

import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numba.core.runtime import _nrt_python, rtsys

from rollick.agents.on_policy.base import minibatch_bounds
from rollick.agents.on_policy.policy_gradient_torch import Torch
from rollick.arrays import VECTOR
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.inference.policy import Policy
from rollick.kernels import mlp, optimizer, product
from rollick.kernels.policy_gradient import METRICS, Objective, Targets
from rollick.kernels.returns import generalized_advantages
from rollick.nets.optimizer import Optimizer, step_rule
from rollick.nets.parameters import FlatParameters

from helpers import (
    assembled,
    assert_same_run,
    finish,
    launch,
    settings_for,
    slow,
    table,
    train,
    weights,
)

ACTION_SPACES = [
    spaces.Discrete(5),
    spaces.MultiDiscrete([3, 1, 4]),
    spaces.MultiBinary(3),
    spaces.Box(-1, 1, (1,)),
    spaces.Box(-1, 1, (2, 2)),
]


def pick(random, options):
    return options[random.integers(len(options))]


def random_problem(seed):
    """A network of random depth, widths and kind, with its weights well away from their start."""
    random = np.random.default_rng(seed)
    algo = pick(random, ["ppo", "maa2c", "reinforce"])
    settings = settings_for(
        algo,
        None,
        seed=seed,
        net_arch={key: random.integers(1, 40, random.integers(4)).tolist() for key in ("pi", "vf")},
        activation_fn=pick(random, ["tanh", "relu"]),
        optimizer_class=pick(random, ["adam", "adamw", "rmsprop"]),
        optimizer_kwargs={"eps": 1e-3, "weight_decay": pick(random, [0, 0.1])},
        **({"baseline": bool(seed % 2)} if algo == "reinforce" else {}),
    )
    size, rows = int(random.integers(1, 9)), pick(random, [1, 2, 7, 65, 300])
    layouts = ObservationLayout(spaces.Box(-9, 9, (size,))), ActionLayout(ACTION_SPACES[seed % 5])
    actor = Policy(settings, *layouts).actor
    actor.parameters.values += torch.tensor(random.normal(0, 0.1, len(actor.parameters.values)))

    def noise(*shape):
        return random.normal(size=shape).astype(np.float32)

    inputs = {VECTOR: noise(rows, size)}
    actions, _ = actor.act(inputs, {}, np.ones(rows, bool), random)
    logs, values = actor.engine.evaluate_actions(inputs, actions)
    targets = Targets(
        actions, logs + 0.3 * noise(rows), noise(rows), values + noise(rows, 1), noise(rows, 1)
    )
    objective = Objective(
        clip_range=pick(random, [0.2, math.inf]),
        value_clip_range=pick(random, [0.5, math.inf]),
        kl_limit=math.inf,
        entropy_weight=pick(random, [0.0, 0.3]),
        value_weight=0.7,
        normalizes_advantages=pick(random, [True, False]),
    )
    rule = step_rule(settings, 0.0, pick(random, [0.5, None]))
    return actor, inputs, targets, objective, rule


def learn_on_both(actor, inputs, targets, objective, rule, orders, batch_size):
    """For the kernels and then torch: the metrics, the optimiser and the change in the weights."""
    bounds = minibatch_bounds(orders.shape[1], batch_size)
    start, results = actor.parameters.values.clone(), []
    for engine in (actor.engine, Torch(actor.network, torch.device("cpu"))):
        stepper = Optimizer(actor.parameters)
        metrics = engine.learn(inputs, targets, orders, bounds, objective, stepper, rule)
        results.append((metrics, stepper, (actor.parameters.values - start).numpy()))
        actor.parameters.values.copy_(start)
    return results


@pytest.mark.parametrize("seed", range(90))
def test_gradients_and_losses_equal_autograds(seed):
    actor, inputs, targets, objective, rule = random_problem(seed)
    rule = rule._replace(max_grad_norm=math.inf, weight_decay=0.0)
    rows = np.arange(len(targets.actions))
    ours, theirs = learn_on_both(actor, inputs, targets, objective, rule, rows[None], len(rows))
    scale = theirs[1].gradients.abs().max().item()
    np.testing.assert_allclose(ours[1].gradients, theirs[1].gradients, atol=2e-5 * scale + 1e-7)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(100, 130))
def test_epochs_of_minibatches_move_the_weights_as_torch_does(seed):
    actor, inputs, targets, objective, rule = random_problem(seed)
    random, rows = np.random.default_rng(seed), len(targets.actions)
    orders = np.array([random.permutation(rows) for _ in range(3)])
    ours, theirs = learn_on_both(actor, inputs, targets, objective, rule, orders, min(64, rows))
    assert ours[1].count == theirs[1].count == 3 * (5 if rows == 300 else 1)
    np.testing.assert_allclose(ours[2], theirs[2], atol=5e-3 * np.abs(theirs[2]).max())


@pytest.mark.parametrize("seed", range(20))
def test_acting_and_assessing_equal_torch(seed):
    actor, inputs, targets, _, _ = random_problem(seed)
    reference = Torch(actor.network, torch.device("cpu"))
    noise = actor.network.distribution.noise(np.random.default_rng(seed), len(targets.actions))
    for shifts in (noise, 0 * noise):
        ours, theirs = (each.act(inputs, {}, None, shifts)[0] for each in (actor.engine, reference))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    ours, theirs = (
        each.evaluate_actions(inputs, targets.actions) for each in (actor.engine, reference)
    )
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-5)
    np.testing.assert_allclose(ours[1], theirs[1], atol=2e-5)


def test_the_kl_limit_stops_both_backends_before_the_same_step():
    actor, inputs, targets, objective, rule = random_problem(0)
    targets = targets._replace(
        log_probabilities=actor.engine.evaluate_actions(inputs, targets.actions)[0]
    )
    objective = objective._replace(clip_range=10.0, kl_limit=0.01)
    rows = np.arange(len(targets.actions))
    orders = np.tile(rows, (500, 1))
    ours, theirs = learn_on_both(actor, inputs, targets, objective, rule, orders, len(rows))
    assert 0 < ours[1].count == theirs[1].count < 500


@pytest.mark.parametrize("most", [1, 3, 9], ids=["minibatches", "parts of epochs", "epochs"])
@pytest.mark.parametrize("target_kl", [None, 0.003])
def test_a_long_update_is_cut_into_calls_that_change_nothing(most, target_kl, monkeypatch):
    options = {"n_steps": 50, "batch_size": 12, "n_epochs": 9, "target_kl": target_kl}
    options |= {"learning_rate": 0.003, "vec_env": "compiled", "num_threads": 2}
    whole = train("ppo", "CartPole-v1", 100, **options).path
    for module in ("policy_gradient", "policy_gradient_kernels"):
        monkeypatch.setattr(f"rollick.agents.{module}.steps_in_a_call", lambda *_: most)
    cut = train("ppo", "CartPole-v1", 100, **options).path
    np.testing.assert_array_equal(weights(cut), weights(whole))
    for name in ("loss", "approx_kl", "gradient_norm"):
        ours, theirs = (
            [float(row[name]) for row in table(each, "metrics")] for each in (cut, whole)
        )
        assert ours == pytest.approx(theirs, rel=1e-9)


def test_a_gradient_that_is_not_finite_changes_no_weight():
    actor, inputs, targets, objective, rule = random_problem(3)
    targets.advantages[0] = np.nan
    rows = np.arange(len(targets.actions))
    for metrics, _, change in learn_on_both(
        actor, inputs, targets, objective, rule, rows[None], len(rows)
    ):
        assert math.isnan(metrics[METRICS.index("gradient_norm")])
        assert not change.any()


@numba.njit
def kernel_step(*arguments):
    return optimizer.step(*arguments)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop"])
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "eps": 1e-2}])
def test_optimiser_steps_equal_torch_optims(name, options, backend):
    ours, theirs = torch.nn.Linear(7, 3), torch.nn.Linear(7, 3)
    theirs.load_state_dict(ours.state_dict())
    stepper = Optimizer(FlatParameters(ours))
    settings = settings_for(optimizer_class=name, optimizer_kwargs=options, learning_rate=0.01)
    rule = step_rule(settings, 0.0, 2.0)
    peer = getattr(torch.optim, name)(theirs.parameters(), 0.01, **{"eps": 1e-5, **options})
    generator = torch.Generator().manual_seed(0)
    for step in range(30):
        inputs = torch.randn(5, 7, generator=generator) * (3 if step % 2 else 0.1)
        peer.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2.0)
        peer.step()
        norm = stepper.differentiate(ours(inputs).square().mean())
        if backend == "torch":
            stepper.step(rule, norm)
        else:
            buffers = stepper.parameters.values, stepper.gradients, stepper.moments
            kernel_step(*(buffer.numpy() for buffer in buffers), stepper.count, rule)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("least", [0, -9], ids=["sparse", "dense"])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", slow("FF")])
def test_products_by_blocks_equal_numpys_and_stay_inside_their_result(orders, least):
    random = np.random.default_rng(0)
    for shape in itertools.product([1, 4, 7, 8, 9, 63, 64, 65, 130], repeat=3):
        # Small whole numbers leave no rounding to allow for.
        left = random.integers(-9, 9, shape[:2]).clip(least).astype(np.float32, order=orders[0])
        right = np.asarray(random.integers(-9, 9, shape[1:]), np.float32, order=orders[1])
        left[0] = 0
        padded = np.full((shape[0] + 2, shape[2]), np.nan, np.float32)
        product.multiply_by_blocks(left, right, padded[1:-1])
        np.testing.assert_array_equal(padded[1:-1], left @ right, str(shape))
        assert np.isnan(padded[[0, -1]]).all()


def test_a_row_rounds_alike_among_sparse_rows_and_dense_ones():
    dense, right = np.random.default_rng(0).standard_normal((2, 100, 100), np.float32)
    sparse, results = dense.clip(0), np.empty((2, 100, 100), np.float32)
    dense[0] = sparse[0]
    product.multiply_by_blocks(dense, right, results[0])
    product.multiply_by_blocks(sparse, right, results[1])
    np.testing.assert_array_equal(results[0, 0], results[1, 0])


@pytest.mark.parametrize("place", [0, 63, 69])
def test_a_factor_that_is_not_a_number_is_not_skipped(place):
    left, result = np.zeros((20, 70), np.float32), np.ones((20, 64), np.float32)
    left[0, place] = np.nan
    product.multiply_by_blocks(left, np.ones((70, 64), np.float32), result)
    np.testing.assert_array_equal(result, [[np.nan] * 64] + 19 * [[0] * 64])


@pytest.mark.parametrize(
    ("algo", "env", "options"),
    [
        ("ppo", "CartPole-v1", {"n_steps": 50, "n_envs": 2, "batch_size": 50}),
        ("dqn", "CartPole-v1", {"batch_size": 70}),
        ("sac", "Pendulum-v1", {"batch_size": 140, "num_threads": 2}),
        ("td3", "Pendulum-v1", {"batch_size": 70}),
    ],
)
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_wide_networks_learn_by_blocks_as_torch_does(algo, env, options, activation, monkeypatch):
    monkeypatch.setattr(product, "SUITS_THIS_PROCESSOR", True)
    options = options | {"net_arch": [100, 70], "activation_fn": activation}
    options |= {"optimizer_kwargs": {"eps": 1e-3}}
    untrained = weights(train(algo, env, 0, **options).path)
    ours, theirs = (
        weights(train(algo, env, 100, backend=backend, **options).path) - untrained
        for backend in ("kernels", "torch")
    )
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("algo", "env", "options"),
    [
        ("ppo", "CartPole-v1", {"n_steps": 32, "vec_env": "compiled", "normalize": True}),
        ("ppo", "Pendulum-v1", {"n_steps": 32, "curiosity": "rnd"}),
        ("dqn", "CartPole-v1", {}),
        ("sac", "CartPole-v1", {}),
        ("sac", "Pendulum-v1", {}),
        ("td3", "Pendulum-v1", {}),
    ],
)
def test_kernels_free_all_that_they_allocate(algo, env, options):
    """An `in_place` helper that got an array from a call would keep it for ever."""
    _nrt_python.memsys_enable_stats()
    held = []
    for _ in range(2):
        train(algo, env, 200, net_arch=[64, 64], **options)
        gc.collect()
        counts = rtsys.get_allocation_stats()
        held.append(counts.mi_alloc - counts.mi_free)
    _nrt_python.memsys_disable_stats()
    assert counts.mi_alloc > 200
    assert held[1] == held[0]


def test_a_product_of_the_wrong_shapes_is_refused():
    left, right = np.ones((2, 70), np.float32), np.ones((69, 64), np.float32)
    with pytest.raises(ValueError, match="do not fit"):
        product.multiply_by_blocks(left, right, np.ones((2, 64), np.float32))


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_the_torch_backend_gets_every_thread_it_is_given(algo):
    with assembled(algo, "CartPole-v1", backend="torch", activation_fn="relu", num_threads=2):
        assert torch.get_num_threads() == 2


def test_tanh_is_as_good_as_float32_allows():
    tanh = numba.njit(lambda values: [mlp.tanh(value) for value in values])
    values = np.concatenate([np.linspace(-12, 12, 20_001), [1e-20, 1e30, -np.inf, np.nan]])
    np.testing.assert_allclose(tanh(values.astype(np.float32)), np.tanh(values), rtol=5e-7)


def advantages(rewards, values, next_values, discounts, traces):
    columns = rewards, values, next_values, discounts, traces
    return generalized_advantages(*(np.array(each, np.float32)[:, None] for each in columns))[:, 0]


def test_generalized_advantages_by_hand():
    # The errors are 1, 2 and 3; each step back adds 0.5 * 0.5 of the later advantage.
    result = advantages([1, 2, 1], [1, 2, 4], [2, 4, 12], [0.5] * 3, [0.5] * 3)
    assert result.tolist() == [1.6875, 2.75, 3.0]


def test_termination_drops_the_next_value_and_truncation_keeps_it():
    # Step 0 terminates, step 1 is truncated, and steps 2 and 3 are one episode.
    result = advantages([1] * 4, [0] * 4, [8, 8, 0, 8], [0, 0.5, 0.5, 0.5], [0, 0, 1, 1])
    assert result.tolist() == [1.0, 5.0, 3.5, 5.0]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_whole_runs_on_the_two_backends_agree(algo, env):
    runs = [train(algo, env, 400, n_envs=2, backend=name) for name in ("kernels", "torch")]
    assert [run.backend for run in runs] == ["kernels", "torch"]
    untrained = weights(train(algo, env, 0).path)
    ours, theirs = (weights(run.path) - untrained for run in runs)
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_kernels_compile_once_with_a_notice(tmp_path):
    script = (
        "import numpy as np; from rollick.kernels import statistics;"
        "print(statistics.first_invalid(np.array([[0, np.nan]], 'f4'), np.zeros(2, 'i8')))"
    )
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (finish(launch("-c", script, env=cache)) for _ in range(2))
    assert first[:2] == second[:2] == (0, "1\n")
    assert first[2].count("Compiling the kernels") == 1
    assert second[2] == ""
    assert list(tmp_path.glob("cache/rollick/kernels-*/*/*.nbi"))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_thread_for_each_network_changes_nothing(env):
    settings = {"target_kl": 0.002, "learning_rate": 0.003, "n_epochs": 4}
    assert_same_run(*(train("ppo", env, num_threads=count, **settings).path for count in (1, 2)))
