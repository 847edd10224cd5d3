"""What cannot fit is refused before any memory is taken."""

import re

import numpy as np
import pytest

import rollick
from rollick import capacity
from rollick.inference import sizes

from helpers import train
from probes import Counter

STEP = {"observations": [[1, 0, 0]], "actions": [[0]], "rewards": [0], "terminals": [True]}


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    for module in (capacity, sizes):
        monkeypatch.setattr(module, "machine_memory", lambda: 10**9)


TRANSFORMER = {"kind": "trxl", "length": 100_000, "dim": 256, "layers": 4}


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("ppo", {"n_envs": 10**9}, "1,000,000,000,000 bytes"),
        ("ppo", {"n_envs": 10**9, "vec_env": "compiled"}, "Lower n_envs"),
        ("ppo", {"n_envs": 1000, "vec_env": "subproc", "n_workers": "each"}, "Lower n_envs"),
        ("ppo", {"n_eval_envs": 10**9, "eval_freq": 9}, "n_eval_envs"),
        ("ppo", {"frame_stack": 10**9}, "24,000,000,000 bytes"),
        ("ppo", {"n_epochs": 10**9}, "128,000,000,000 bytes"),
        ("ppo", {"n_steps": 10**10, "n_timesteps": 10**11}, "Lower n_steps"),
        ("ppo", {"net_arch": [20_000] * 3}, "Check net_arch"),
        ("ppo", {"net_arch": [10**14]}, "1,200,000,000,000,000 bytes"),
        ("sac", {"batch_size": 400_000, "net_arch": [256]}, "Lower batch_size"),
        ("ppo", {"memory": {"kind": "lstm", "dim": 10_000}}, "Check net_arch, memory"),
        ("ppo", {"memory": TRANSFORMER, "n_envs": 4}, "Lower memory.length"),
        ("ppo", {"curiosity": {"net_arch": [20_000] * 2}}, "the networks"),
        ("ppo", {"num_threads": 10**6}, "the limit, 1,024"),
        ("sac", {"batch_size": 10**9}, "Lower batch_size"),
        ("td3", {"pretrain_buffer": STEP, "pretrain": {"batch_size": 10**9}}, "pretrain.batch"),
        ("tqc", {"n_quantiles": 1000, "n_critics": 100}, "Lower n_quantiles"),
    ],
)
def test_the_setting_and_its_bytes_are_named(algo, settings, message, tmp_path):
    with pytest.raises(rollick.InputError, match=re.escape(message)):
        train(algo, "Pendulum-v1", **settings)
    assert not list(tmp_path.iterdir())


def test_a_few_heavy_copies_show_that_the_rest_will_not_fit():
    made = []

    def make():
        made.append(env := Counter())
        env.world = np.ones(40_000_000, np.uint8)
        return env

    with pytest.raises(rollick.InputError, match="100 copies of the environment would need"):
        train("ppo", make, n_envs=100)
    assert len(made) < 50  # The first few may reuse memory that the process has freed.


def test_a_size_that_the_budget_never_reaches_is_no_reason_to_refuse():
    assert train("ppo", Counter, 9, n_steps=10**12, batch_size=None).timesteps == 9


def test_settings_too_large_to_read_again_are_refused_and_long_ones_are_kept(monkeypatch):
    monkeypatch.setattr("rollick.settings.yaml_files._Loader.most_values", 300)
    monkeypatch.setattr("rollick.settings.yaml_files._StoredLoader.most_values", 1000)

    def make(prices):
        return Counter(len(prices))

    run = train("ppo", make, 16, env_kwargs={"prices": [1.5] * 500})
    rollick.resume(run.path, 32, env=make)
    assert rollick.evaluate(rollick.load(run.path), make, 1).mean_length == 500
    with pytest.raises(rollick.InputError, match="env_kwargs is too large for a run to store"):
        train("ppo", make, env_kwargs={"prices": [1.5] * 1000})
