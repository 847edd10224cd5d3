"""What a GPU needs to run, fast, and to resume exactly, as far as that is seen without one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import rollick
from rollick import randomness
from rollick.inference import runtime
from rollick.kernels import threads
from rollick.offline.datasets import read_dataset
from rollick.recording.backend import Backend, Recorded

from helpers import assembled, gather
from probes import Noise


@pytest.mark.parametrize(
    ("device", "asked", "expected"),
    [("cuda", True, True), ("cuda", False, False), ("cpu", True, False)],
)
def test_cuda_runs_get_deterministic_algorithms_while_they_last(device, asked, expected):
    with runtime.threads(Backend("torch", torch.device(device)), 1, deterministic=asked):
        assert torch.are_deterministic_algorithms_enabled() == expected
        assert torch.is_deterministic_algorithms_warn_only_enabled() == expected
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.utils.deterministic.fill_uninitialized_memory


def test_the_mps_generator_is_seeded_saved_and_restored(monkeypatch):
    earlier, generator = randomness.global_state(), torch.Generator()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "manual_seed", generator.manual_seed)
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
    randomness.seed_globals(7)
    saved = randomness.global_state()
    first = torch.rand(3, generator=generator)
    randomness.restore_globals(saved)
    assert generator.initial_seed() == 7 and torch.rand(3, generator=generator).equal(first)
    randomness.restore_globals(earlier)  # A state without it leaves it alone.
    assert generator.initial_seed() == 7


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
def test_the_torch_backend_gets_every_thread_it_is_given(algo):
    with assembled(algo, "CartPole-v1", backend="torch", activation_fn="relu", num_threads=2):
        assert torch.get_num_threads() == 2


@pytest.mark.parametrize("slower", [1.5, 40])
def test_threads_are_used_while_they_are_faster(slower, monkeypatch):
    race, clock, choices = threads.Race(), [0.0], []
    monkeypatch.setattr(threads, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def work(is_shared):
        choices.append(is_shared)
        clock[0] += 1 if is_shared == sharing_pays else slower
        return 1

    for sharing_pays in (True, False, True):
        for _ in range(3000):
            race.run(work)
        # Trying the other way now and then costs under a twentieth of the time.
        assert choices[-1000:].count(not sharing_pays) * (slower - 1) < 50


class StrictDevice(TorchDispatchMode):
    """Gives `meta` a GPU's rules, and counts the waits for it. What is read from it is zero."""

    waits = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
        if any(each.is_meta for each in tensors):
            is_to_host = name == "_to_copy" and kwargs.get("device") == torch.device("cpu")
            if is_to_host or name == "_local_scalar_dense" or (name == "copy_" and args[0].is_cpu):
                self.waits += 1
                args = tree_map_only(torch.Tensor, on_host, args)
            elif name != "copy_":
                assert not any(each.is_cpu and each.ndim for each in tensors), f"{func} mixes them"
        elif name == "_to_copy" and kwargs.get("device") == torch.device("meta"):
            self.waits += not kwargs.get("non_blocking")
        result = func(*args, **kwargs)
        if torch.is_tensor(result) and result.is_meta:
            assert result.dtype != torch.float64, "MPS has no float64"
        return result


def on_host(tensor):
    return torch.zeros(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor


BOX, DISCRETE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (5, 5, 3), np.uint8)
GRU = {"kind": "gru", "dim": 4, "chunk_length": 4}
TRANSFORMER = GRU | {"kind": "gtrxl", "length": 3}
CURIOSITY = {"warm_up_rollouts": 0}
PRETRAIN = {"batch_size": 8, "reduce": "max"}


@pytest.mark.parametrize(
    ("algo", "observations", "actions", "settings"),
    [
        ("ppo", BOX, BOX, {"clip_range_vf": 0.1, "ent_coef": "lin_0.1", "curiosity": CURIOSITY}),
        ("ppo", BOX, BOX, {"use_sde": True, "squash_output": True, "memory": TRANSFORMER}),
        (
            "a2c",
            IMAGE,
            DISCRETE,
            {"memory": GRU | {"reconstruction_coef": 1}, "pretrain": PRETRAIN},
        ),
        ("reinforce", BOX, spaces.MultiBinary(2), {"baseline": False, "dropout": [0.1]}),
        (
            "dqn",
            BOX,
            DISCRETE,
            {"dueling": True, "memory": TRANSFORMER | {"positions": "absolute"}},
        ),
        ("sac", BOX, BOX, {"use_sde": True, "prioritized_replay": True, "pretrain": PRETRAIN}),
        ("sac", BOX, DISCRETE, {"pretrain": PRETRAIN, "critic_learning_rate": "lin_1e-3"}),
        ("ppo", BOX, BOX, {"memory": GRU | {"kind": "mamba2"}, "curiosity": "e3b"}),
        ("a2c", BOX, BOX, {"memory": GRU | {"kind": "mingru"}, "previous_action": True}),
        ("tqc", BOX, BOX, {"optimizer_class": "adamw"}),
        ("td3", BOX, BOX, {"memory": GRU | {"kind": "lstm"}, "pretrain": PRETRAIN}),
    ],
)
def test_every_tensor_is_on_the_device_and_no_gradient_step_waits_for_it(
    algo, observations, actions, settings, monkeypatch
):
    def make():
        return Noise(observations, actions, length=3)

    if "pretrain" in settings:
        settings = settings | {"pretrain_buffer": rollick.collect(None, make, 9, "data.npz").path}
    if algo in ("ppo", "a2c", "reinforce"):
        settings = settings | {"n_steps": 4, "net_arch": [4]}
    else:
        settings = settings | {"learning_starts": 2, "gradient_steps": 2, "batch_size": 8}
    device, waits, create = StrictDevice(), [], Recorded.__init__

    def watch(recorded, function, *given, **options):
        def watched(*tensors):
            before, results = device.waits, function(*tensors)
            waits.append(device.waits - before)
            return results

        create(recorded, watched, *given, **options)

    monkeypatch.setattr(Recorded, "__init__", watch)
    monkeypatch.setattr(runtime, "_device", lambda name: torch.device("meta"))
    # Unlike a move to a GPU, one to `meta` would otherwise make new parameters.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    with device, assembled(algo, make, **settings) as loop:
        agent = loop.agent
        if "pretrain" in settings:
            agent.add_dataset(read_dataset("data.npz", loop.collector.envs))
            assert "actor_loss" in agent.pretrain(1, imitates=True)
        while not agent.is_ready():
            gather(loop, 1)
        assert "gradient_norm" in agent.update()
        agent.load_state(agent.state())
        loop.collector.carry = agent.actor.refresh(loop.collector.carry)
        gather(loop, 1)
    assert device.waits and waits and not any(waits)
