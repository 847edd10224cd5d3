"""The two promises: each release's public interface still holds, and what it stored still works.

The runs were stopped mid-episode and mid-rollout. `released/make.py` says how each was made.
"""

import json
import pkgutil
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.numpy

import rollick
from rollick.cli.main import main
from rollick.settings.references import Reference

from helpers import table, train
from released import behaviour, interface
from released.make import SWEEP

RUNS = Path(__file__).with_name("released")
RELEASES = sorted(file.parent for file in RUNS.glob("*/interface.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
each_run = pytest.mark.parametrize(
    ("release", "name"),
    [
        pytest.param(release, file.stem, id=f"{release.name}-{file.stem}")
        for release in RELEASES
        for file in sorted(release.glob("actions/*.npz"))
    ],
)


def stored(release, name):
    return json.loads((release / f"{name}.json").read_text())


def find_run(release, name):
    return RUNS / name if name.startswith("format-") else release / "runs" / name


@each_release
@pytest.mark.parametrize("part", interface.PARTS)
def test_the_interface_has_lost_nothing(release, part):
    released = stored(release, "interface")[part]
    assert list(interface.breaches(released, interface.describe(part))) == []


def test_only_optional_additions_are_no_breach():
    def breaches(**present):
        released = {"a": {"default": 1}, "b": {}, "required": ["b"]}
        return list(interface.breaches({"f": released}, {"f": present}))

    assert breaches(a={"default": 1}, b={"default": 0}, c={"default": 2}, required=[]) == []
    assert breaches(a={"default": 2}, c={}, required=["c"]) == [
        "/f/a/default was 1, and is 2",
        "/f/b is gone",
        "/f/required has gained c",
    ]


@each_release
def test_the_names_in_stored_specs_still_resolve(release):
    for name in stored(release, "entry_points"):
        assert callable(pkgutil.resolve_name(name))


@each_run
def test_each_checkpoint_acts_as_it_did(release, name):
    recorded = dict(np.load(release / "actions" / f"{name}.npz"))
    observations, folder = recorded.pop("observations"), find_run(release, name) / "checkpoints"
    assert recorded.keys() == {file.stem for file in folder.iterdir()}
    for which, expected in recorded.items():
        taken = behaviour.actions(folder / f"{which}.safetensors", observations)
        np.testing.assert_allclose(taken, expected, atol=1e-4, strict=True)


@each_run
def test_it_resumes_as_it_would_have(release, name, capsys):
    run = find_run(release, name)
    last_rows = behaviour.resumed(run)
    for kind, expected in stored(release, "resumed")[name].items():
        # Wide enough for another processor's rounding, but not for another update or minibatch.
        shared = {column: last_rows[kind].get(column) for column in expected}
        assert shared == pytest.approx(expected, rel=5e-3, abs=1e-4)
    before, after = table(run, "episodes"), table(Path("resumed", name), "episodes")
    assert len(after) > len(before)
    assert all(old.items() <= new.items() for old, new in zip(before, after, strict=False))
    assert "Warning" not in capsys.readouterr().err


@each_release
def test_a_report_has_every_run(release, capfd):
    assert main(["report", str(release), "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert not result["left_out"]
    assert result["runs"] == len(list(release.rglob("run.json")))


@each_release
@pytest.mark.parametrize(
    ("algo", "env", "file"),
    [
        ("td3", "Pendulum-v1", "pendulum.safetensors"),
        ("dqn", "CartPole-v1", "runs/sac-discrete/replay_buffer.safetensors"),
    ],
)
def test_a_dataset_is_read_whole(release, algo, env, file):
    options = {"n_iterations": 1, "n_steps": 1, "n_eval_episodes": 0}
    settings = {"pretrain": options, "save_replay_buffer": "again.npz"}
    train(algo, env, 0, pretrain_buffer=release / file, **settings)
    again, original = np.load("again.npz"), safetensors.numpy.load_file(release / file)
    for name in ("observations", "next_observations", "actions", "rewards", "terminals"):
        np.testing.assert_allclose(again[name], original[name], atol=1e-6)


@each_release
def test_a_nested_dataset_still_trains(release):
    options = {"n_iterations": 1, "n_steps": 2, "n_eval_episodes": 0}
    data = release / "nested.npz"
    run = train("ppo", "released/Nested-v0", 0, pretrain_buffer=data, pretrain=options)
    assert table(run.path, "pretraining")[0]["gradient_steps"] == "2"


@each_release
def test_a_sweep_knows_its_finished_runs(release):
    shutil.copytree(release / "sweep", "sweep")
    assert main(SWEEP.split()) == 0
    assert len(list(Path("sweep").rglob("run.json"))) == 2
    for old, new in zip(table(release / "sweep", "sweep"), table("sweep", "sweep"), strict=True):
        assert old.items() <= new.items()


def test_a_dataset_still_trains():
    options = {"n_iterations": 1, "n_steps": 2, "n_eval_episodes": 0}
    run = train("sac", "Pendulum-v1", 0, pretrain_buffer=RUNS / "pendulum.npz", pretrain=options)
    assert table(run.path, "pretraining")[0]["gradient_steps"] == "2"


def test_a_study_goes_on(capfd):
    shutil.copy(RUNS / "study.log", "study.log")
    words = "tune --algo a2c --env CartPole-v1 -n 40 --preset none --storage study.log --n-trials 1"
    words += " --n-evaluations 1 --finalists 1 --finalist-seeds 1 --n-jobs 1 --json"
    assert main(words.split()) == 0
    assert json.loads(capfd.readouterr().out)["trials"] == 3


def test_it_acts_as_it_did():
    action, _ = rollick.load(RUNS / "format-1-sac").predict([1, 0, 0.5])
    assert action == pytest.approx([0.49098665], abs=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *(f"wrappers.{name}" for name in ("FrameSkip", "History", "Resize", "TimeFeature")),
        *(f"task_wrappers.{name}" for name in ("ActionNoise", "ActionSmoothing", "DelayedReward")),
        *(f"task_wrappers.{name}" for name in ("EndOnSuccess", "MaskVelocity")),
        "atari.AtariScreens",
        "minigrid.View",
    ],
)
def test_a_wrapper_keeps_the_name_that_it_was_released_under(name):
    found = Reference(f"rollick.envs.{name}").resolve("env_wrapper", gymnasium.Wrapper)
    assert found is pkgutil.resolve_name(f"rollick.envs.{name}")
    assert found is getattr(sys.modules[found.__module__], name.partition(".")[2])
