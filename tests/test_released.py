"""Runs that earlier releases wrote, mid-episode and mid-rollout, still load and resume."""

import json
import shutil
from pathlib import Path

import pytest

import rollick
from rollick.cli.main import main

from helpers import table, train

RUNS = Path(__file__).with_name("released")


@pytest.mark.parametrize("run", sorted(RUNS.glob("format-*")), ids=lambda run: run.name)
def test_it_resumes(run, capsys):
    copy = shutil.copytree(run, Path(run.name))
    assert rollick.resume(copy, n_timesteps=220).timesteps == 220
    assert len(table(copy, "episodes")) > len(table(run, "episodes"))
    assert "Warning" not in capsys.readouterr().err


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
