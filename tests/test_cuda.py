"""Training on a CUDA GPU, and its graphs. The table of combinations runs there too."""

import numpy as np
import pytest
import torch
from test_devices import BOX, CASES, DISCRETE

import rollick
from rollick.recording.backend import Backend, Recorded
from rollick.recording.graphs import Graph

from helpers import At, assert_resumes_exactly, assert_same_run, table, train, weights
from probes import Noise

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def on_cuda(function, **options):
    return Recorded(function, Backend("torch", torch.device("cuda")), "it", **options)


def test_a_graph_reads_each_kind_of_input_anew_without_running_python():
    calls = []

    def function(given):
        calls.append(None)
        total = given["bytes"].sum() + given["flags"].sum() + given["scalar"]
        return {"total": total, "rows": given["doubles"] * given["counts"][:, None]}

    replay = on_cuda(function)
    for n in range(1, 6):
        results = replay(
            {
                "bytes": np.full(3, n, np.uint8),
                "flags": np.arange(7) < n,
                "scalar": np.array(0.5, np.float32),
                "doubles": np.arange(4.0).reshape(2, 2).T,
                "counts": np.array([n, -n]),
                "nothing": np.zeros((2, 0), np.float32),
            }
        )
        assert results["total"] == 4 * n + 0.5
        assert results["rows"].tolist() == [[0, 2 * n], [-n, -3 * n]]
    assert len(calls) == 2


def test_steps_end_at_a_stop():
    total = torch.zeros((), device="cuda")
    replay = on_cuda(lambda given: {"total": total.add_(given["x"]), "stop": total > 8})
    steps = replay.steps({"x": np.arange(9.0)}, 9)
    assert steps.names == ["total", "stop"] and total == 10
    assert steps.scalars.tolist() == [[0, 0], [1, 0], [3, 0], [6, 0], [10, 1]]


def test_states_that_share_a_graph_stay_apart():
    replay = on_cuda(lambda given, state: {"sum": state["sum"].add_(given["x"])})
    states = [{"sum": torch.full((1,), start, device="cuda")} for start in (0.0, 100.0)]
    sums = [replay({"x": np.ones(1)}, each)["sum"].item() for each in states * 3]
    assert sums == [1, 101, 2, 102, 3, 103]


def test_a_users_function_keeps_its_python_state():
    factors = iter(range(4))
    replay = on_cuda(lambda given: {"y": given["x"] * next(factors)}, is_users=True)
    assert [replay({"x": np.ones(1)})["y"].item() for _ in range(4)] == [0, 1, 2, 3]


@pytest.mark.parametrize(("algo", "observations", "actions", "settings"), CASES)
def test_graphs_give_eager_torchs_bits_and_nearly_a_cpus(
    algo, observations, actions, settings, monkeypatch
):
    def make():
        return Noise(observations, actions, length=7)

    if "pretrain" in settings:
        data = rollick.collect(None, make, 40, "data.npz").path
        settings = settings | {"pretrain_buffer": data}
        settings["pretrain"] = settings["pretrain"] | {"n_iterations": 1, "n_steps": 5}
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    replayed = train(algo, make, 64, device="cuda", **settings).path
    monkeypatch.setattr(Graph, "_step", Graph._call)
    assert_same_run(replayed, train(algo, make, 64, device="cuda", **settings).path)
    if "dropout" not in settings:  # Each device has a generator of its own.
        on_cpu = train(algo, make, 64, backend="torch", **settings).path
        assert np.abs(weights(replayed) - weights(on_cpu)).mean() < 1e-4


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"dropout": [0.2], "learning_rate": "lin_1e-3"}),
        ("ppo", {"target_kl": 1e-5, "n_epochs": 8}),
        ("ppo", {"vec_env": "compiled", "n_envs": 4, "eval_freq": 100}),
        ("ppo", {"memory": "gtrxl", "eval_freq": 100, "eval_episodes": 2}),
        ("sac", {"vec_env": "compiled", "gradient_steps": 3}),
        pytest.param("ppo", {"compile": True}, marks=pytest.mark.slow),
        pytest.param("sac", {"compile": True}, marks=pytest.mark.slow),
    ],
)
def test_it_resumes_exactly(algo, settings):
    assert_resumes_exactly(algo, lambda: "Pendulum-v1", 300, (70, 150), device="cuda", **settings)


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_run_moves_between_devices(algo, devices):
    def make():
        return Noise(BOX, DISCRETE, length=7)

    straight = train(algo, make, 64, memory="gru").path
    moved = train(algo, make, 64, memory="gru", device=devices[0], callback=At(40)).path
    rollick.resume(moved, env=make, device=devices[1], callback=[])
    assert np.abs(weights(straight) - weights(moved)).mean() < 1e-4


def test_divergence_is_reported_and_leaves_finite_weights(tmp_path):
    with pytest.raises(rollick.TrainingError, match="diverged"):
        train("ppo", "Pendulum-v1", device="cuda", learning_rate=1e30, save_freq=16)
    (path,) = tmp_path.glob("logs/ppo/*")
    assert np.isfinite(weights(path)).all()


def test_the_gpus_memory_is_logged():
    row = table(train("ppo", "CartPole-v1", device="cuda", log_resources=True).path, "metrics")[-1]
    assert 0 < float(row["gpu_allocated_gb"]) <= float(row["gpu_reserved_gb"])
