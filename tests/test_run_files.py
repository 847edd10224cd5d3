"""A run's files after people, kills and strangers have been at them."""

import errno
import os
import re
from pathlib import Path

import gymnasium
import pytest
import yaml

import rollick
from rollick.runs import storage
from rollick.runs.folder import find_run

from helpers import table, train
from probes import Counter

TASK = "lab/Counter-v0"


def edit(run, **changes):
    file = run.path / "settings.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))


@pytest.mark.parametrize("which", ["last", "best"])
def test_evaluation_uses_the_environment_that_the_settings_show(which, capsys):
    run = train("ppo", TASK, 16, env_kwargs={"length": 4}, eval_freq=16, save_freq=16)
    edit(run, env_kwargs={"length": 9})
    assert rollick.evaluate(rollick.load(run.path, which)).mean_length == 9
    assert "{'length': 9} there, and {'length': 4} in the checkpoint" in capsys.readouterr().err
    assert rollick.evaluate(rollick.load(run.path, 16)).mean_length == 4
    assert "What the checkpoint says is used" in capsys.readouterr().err


def test_an_edit_that_loading_cannot_follow_is_named(capsys):
    run = train("ppo", TASK, 16)
    edit(run, frame_stack=2)
    assert rollick.load(run.path).predict([0])[1] is None
    assert "frame_stack is 2 there, and 1 in the checkpoint" in capsys.readouterr().err
    edit(run, frame_stack="two")
    rollick.load(run.path)
    assert "cannot be used, so the checkpoint's own settings are" in capsys.readouterr().err
    edit(run, frame_stack=2)
    with pytest.raises(rollick.InputError, match="trained_agent") as caught:
        rollick.resume(run.path)
    assert "-conf" not in str(caught.value)


def test_resuming_names_what_was_edited_and_nothing_else(capsys):
    options = {"env_kwargs": {"length": float("nan")}, "eval_freq": -1, "save_freq": 16}
    run = train("ppo", TASK, 16, **options)
    rollick.load(rollick.resume(run.path, 32, log_interval=2).path, 16)
    assert not capsys.readouterr().err
    edit(run, n_timesteps=48)
    assert rollick.resume(run.path).timesteps == 48
    assert "n_timesteps is 48 there, and 32 in the checkpoint" in capsys.readouterr().err


def test_a_lost_settings_file_is_written_again(capsys):
    run = train("ppo", TASK, 16, gamma=0.5)
    (run.path / "settings.yaml").unlink()
    rollick.resume(run.path, 32)
    assert "is missing" in capsys.readouterr().err
    assert "gamma: 0.5" in (run.path / "settings.yaml").read_text()


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_resuming_writes_through_no_linked_file(link, tmp_path):
    run = train("ppo", TASK, 32, eval_freq=16)
    (run.path / ".lock").write_text("precious")
    files = [file for file in run.path.rglob("*") if file.is_file()]
    originals = {}
    for number, file in enumerate(files):
        outside = file.rename(tmp_path / str(number))
        originals[outside] = outside.read_bytes()
        link(file, outside)
    rollick.resume(run.path, 66, env_kwargs={"length": 6})
    assert {file: file.read_bytes() for file in originals} == originals
    assert len(table(run.path, "episodes")) == 16


def test_resuming_says_what_it_writes_elsewhere(tmp_path, capsys):
    run = train("dqn", TASK, 30, tensorboard_log="board")
    (run.path / "checkpoints").rename("disk")
    (run.path / "checkpoints").symlink_to(tmp_path / "disk")
    edit(run, save_replay_buffer="replay.npz")
    rollick.resume(run.path, 40)
    (line,) = re.findall("outside its folder.*", capsys.readouterr().err)
    assert all(str(tmp_path / name) in line for name in ("disk", "board/dqn", "replay.npz"))


def test_what_a_kill_left_behind_is_removed():
    run = train("ppo", TASK, 16)
    left = [run.path / "checkpoints/.tmpAb3dE9", run.path / ".run.json.partial"]
    (scratch := run.path / "checkpoints/.0badf00d.partial").mkdir()
    for file in (*left, scratch / ".tmpAb3dE9", mine := run.path / ".tmp-notes"):
        file.touch()
    rollick.resume(run.path, 32)
    assert [each.exists() for each in (*left, scratch, mine)] == [False, False, False, True]

    (staged := run.path.with_name(".new-" + "0" * 32)).mkdir()
    os.utime(staged, (0, 0))
    train("ppo", TASK, 16)
    assert not staged.exists()


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:-99] + bytes(99)])
def test_a_damaged_best_checkpoint_is_set_aside(damage, capsys):
    run = train("ppo", TASK, 16, eval_freq=16)
    best = run.path / "checkpoints/best.safetensors"
    best.write_bytes(damaged := damage(best.read_bytes()))
    rollick.load(rollick.resume(run.path, 32).path, "best")
    assert "kept as best.damaged" in capsys.readouterr().err
    assert best.with_suffix(".damaged").read_bytes() == damaged


def test_a_long_name_is_cut_to_the_bytes_that_a_folder_may_have():
    run = train("ppo", type("倉" * 120, (Counter,), {}), 16, uuid=True)
    assert run.path.name.startswith("倉" * 69 + "_1_")


def test_ids_that_share_a_folder_name_are_told_apart(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("lab-Counter-v0", Counter)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    paths = [train("ppo", name, 16).path for name in (TASK, spec.id)]
    assert [find_run("logs", "ppo", name, 0) for name in (TASK, spec.id)] == paths


@pytest.mark.parametrize(
    ("number", "remedy"),
    [(errno.ENOSPC, "free space"), (errno.EACCES, "permissions"), (errno.ENOENT, "moved")],
)
def test_a_failed_write_gets_its_own_remedy(number, remedy):
    in_rust = storage.SafetensorError(f"I/O error: {os.strerror(number)} (os error {number})")
    for error in (OSError(number, os.strerror(number)), in_rust):
        with pytest.raises(rollick.TrainingError, match=remedy), storage.writing(Path("a")):
            raise error


def test_a_write_waits_for_a_reader_as_windows_requires(monkeypatch):
    refusals, replace = [PermissionError] * 2, Path.replace

    def reluctant(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", reluctant)
    storage.write_text(Path("a"), "new")
    assert [(file.name, file.read_text()) for file in Path().iterdir()] == [("a", "new")]
