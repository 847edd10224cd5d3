"""Runs that earlier releases wrote, mid-episode and mid-rollout, still load and resume."""

import shutil
from pathlib import Path

import pytest

import rollick

from helpers import table

RUNS = Path(__file__).with_name("released")


@pytest.mark.parametrize("run", sorted(RUNS.iterdir()), ids=lambda run: run.name)
def test_it_resumes(run, capsys):
    copy = shutil.copytree(run, Path(run.name))
    assert rollick.resume(copy, n_timesteps=220).timesteps == 220
    assert len(table(copy, "episodes")) > len(table(run, "episodes"))
    assert "Warning" not in capsys.readouterr().err


def test_it_acts_as_it_did():
    action, _ = rollick.load(RUNS / "format-1-sac").predict([1, 0, 0.5])
    assert action == pytest.approx([0.49098665], abs=1e-6)
