"""The `ppo-trxl` command, and the videos and tracking that its flags turn on."""

import json
import math
import shlex
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import rollick
from rollick.cli.main import main
from rollick.cli.parser import parse
from rollick.compat.ppo_trxl import to_settings
from rollick.runs.settings import new_settings

from helpers import table, train, weights
from probes import Counter

TINY = (
    "ppo-trxl --num-envs 2 --num-steps 16 --update-epochs 1 --total-timesteps 64 --trxl-dim 16 "
    "--trxl-num-layers 1 --trxl-memory-length 4 -params eval_freq:-1"
)


def written(flags=""):
    given = to_settings(parse(["ppo-trxl", *shlex.split(flags)]))
    return new_settings(given.pop("algo"), given.pop("env"), {}, given).written()


def test_the_defaults_are_the_scripts():
    settings = written()
    wanted = {
        "env": "ALE/Breakout-v5",
        "seed": 1,
        "n_timesteps": 10_000_000,
        "n_envs": 8,
        "n_steps": 128,
        "batch_size": 256,
        "n_epochs": 4,
        "clip_range": 0.1,
        "clip_range_vf": 0.1,
        "learning_rate": "lin_0.00025_to_1e-05",
        "ent_coef": "lin_0.0001_to_1e-06",
        "optimizer_class": "adamw",
        "frame_stack": 1,
        "env_kwargs": {"repeat_action_probability": 0},
        "masked_indices": [],
        "save_freq": -1,
    }
    assert {name: settings[name] for name in wanted} == wanted
    shape = [
        settings["memory"][name]
        for name in ("kind", "layers", "heads", "dim", "length", "positions")
    ]
    assert shape == ["trxl", 3, 4, 384, 119, "absolute"]


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("", "masked_indices", [1, 3]),
        ("--masked-indices ''", "masked_indices", []),
        ("--masked-indices 0", "masked_indices", [0]),
        ("--gating", "memory.kind", "gtrxl"),
        ("--num-envs 7", "memory.chunk_length", 32),
        ("--gating yes", "memory.kind", "gtrxl"),
        ("--gating Off", "memory.kind", "trxl"),
        ("--gating 0", "memory.kind", "trxl"),
        ("--trxl-positional-encoding ''", "memory.positions", "none"),
        ("--trxl-positional-encoding learned", "memory.positions", "learned"),
        ("--anneal-lr False", "learning_rate", 2.5e-4),
        ("--ent-coef 0", "ent_coef", 0),
        ("--gae false", "gae", False),
        ("--norm-adv 0", "normalize_advantage", False),
        ("--clip-vloss false", "clip_range_vf", None),
        ("--target-kl 0.03", "target_kl", 0.02),
        ("--save_model --save-interval 2", "save_freq", 2048),
        ("--save-model 1", "save_freq", 102_400),
        ("--cuda false", "device", "cpu"),
        ("--torch-deterministic false", "torch_deterministic", False),
        ("--exp-name 007", "exp_name", "007"),
        ("--total-timesteps 1e5", "n_timesteps", 100_000),
        ("--gym-id poc", "env_kwargs.freeze", False),
        ("--gym-id PocMemoryEnv-v0", "env", "rollick/Recall-v0"),
        ("--gym-id Pendulum-v1", "masked_indices", []),
        ("--gym-id Hopper-v5", "normalize.norm_reward", True),
        ("--gym-id MiniGrid-MemoryS11-v0", "minigrid.max_episode_steps", 96),
    ],
)
def test_flags(flags, name, value):
    found = written(f"--gym-id CartPole-v1 {flags}")
    for key in name.split("."):
        found = found[key]
    assert found == value


@pytest.mark.parametrize(
    "env",
    ["poc", "CartPole-v1", "Hopper-v5", "ALE/Pong-v5", "MiniGrid-MemoryS7-v0", "MysteryPath-v0"],
)
def test_a_run_in_each_family_logs_every_metric(env, capfd):
    assert main([*TINY.split(), "memory.heads:2", "--gym-id", env, "-f", "out", "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["timesteps"], result["backend"]) == (64, "kernels")
    assert Path(result["run"]).parent == Path("out/ppo")
    network, row = rollick.load(result["run"]).actor.network, table(result["run"], "metrics")[-1]
    assert network.memories[0].layers[0].heads == 2
    assert int(row["total_parameters"]) == sum(each.numel() for each in network.parameters())
    assert {"mean_return", "mean_length"} <= row.keys()
    positive = "learning_rate steps_per_second value_loss entropy gradient_norm acting_milliseconds"
    for name in f"{positive} update_seconds trainable_parameters peak_memory_gb".split():
        assert float(row[name]) > 0
    gpu = [f"gpu_{kind}_{unit}" for kind in ("allocated", "reserved") for unit in ("gb", "percent")]
    for name in (
        *gpu,
        "loss",
        "policy_loss",
        "approx_kl",
        "old_approx_kl",
        "clip_fraction",
        "explained_variance",
    ):
        assert math.isfinite(float(row[name]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--trxl-num-heads 5", "5 heads do not divide"),
        ("--gating maybe", "not true, false, 1 or 0"),
        ("--num-minibatches 0", "use 1 or more"),
        ("--num-minibatches 33", "more than the 32 steps"),
        ("--trxl-positional-encoding rope", "memory.positions"),
        ("--reconstruction-coef 0.1", "needs an image"),
        ("--gamma nan", "gamma"),
        ("--capture-video", "Set eval_freq"),
    ],
)
def test_bad_flags(flags, message, capsys):
    assert main(f"{TINY} --gym-id poc {flags}".split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("logs").exists()


def test_params_override_the_flags_choices():
    flags = "memory:lstm minigrid:symbolic --gym-id MiniGrid-MemoryS7-v0"
    assert main(f"{TINY} {flags}".split()) == 0
    policy = rollick.load("logs/ppo/MiniGrid-MemoryS7-v0_1")
    assert (policy.settings.memory.kind, policy.observation_space["image"].shape) == (
        "lstm",
        (7, 7, 3),
    )


@pytest.mark.parametrize("kind", ["gru", "mingru", "mamba2", "gtrxl"])
def test_params_can_choose_any_memory(kind):
    assert main(f"{TINY} memory:{kind} --gym-id poc".split()) == 0
    (run,) = Path("logs/ppo").iterdir()
    assert rollick.load(run).settings.memory.kind == kind


def test_tensorboard_is_a_flag():
    assert main(f"{TINY} --gym-id poc -tb runs".split()) == 0
    assert list(Path("runs").rglob("events.out.tfevents.*"))


def test_videos_show_whole_episodes_and_leave_the_run_as_it_was():
    options = {"eval_freq": 32, "eval_episodes": 1, "env_kwargs": {"max_episode_steps": 4}}
    plain, filmed = (
        train("ppo", "rollick/Recall-v0", 64, capture_video=each, **options)
        for each in (False, True)
    )
    np.testing.assert_array_equal(weights(plain.path), weights(filmed.path))
    for step in (32, 64):
        facts, *frames = imageio_ffmpeg.read_frames(filmed.path / f"videos/step_{step}.mp4")
        assert (facts["size"], len(frames)) == ((352, 32), 5)
    with pytest.raises(rollick.InputError, match="rgb_array"):
        train("ppo", Counter, capture_video=True, eval_freq=32)


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    import wandb

    yield wandb
    wandb.teardown()


def test_tracking_with_the_real_client(wandb):
    flags = "--gym-id poc --track --wandb-project-name a-project --exp-name a-label"
    assert main(f"{TINY} {flags}".split()) == 0
    wandb.teardown()
    (record,) = Path("logs/wandb").glob("offline-run-*/*.wandb")
    for text in (b"a-project", b"a-label", b"train/approx_kl", b"clip_range_vf"):
        assert text in record.read_bytes()


def test_a_tracker_that_cannot_start_does_not_end_the_run(wandb, capsys):
    assert train("ppo", "CartPole-v1", 32, track=True, wandb_project_name="a/b#c").timesteps == 32
    assert "logging to Weights & Biases is off" in capsys.readouterr().err
