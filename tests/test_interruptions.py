"""Signals, kills and full disks never cost the run."""

import json
import os
import shlex
import signal
import time
from pathlib import Path

import pytest

import rollick
from rollick.agents.policy_gradient import PolicyGradient
from rollick.cli.main import main
from rollick.training import checkpoint, evaluation
from rollick.training.collector import Collector

from helpers import At, assert_same_run, finish, launch, table, train, weights

OPTIONS = {"n_envs": 2, "eval_freq": 100, "eval_episodes": 2, "save_freq": 150}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("owner", "function"),
    [
        (Collector, "step"),
        (PolicyGradient, "update"),
        (checkpoint, "write_tensors"),
        (evaluation, "Collector"),
    ],
    ids=["collecting", "updating", "saving", "evaluating"],
)
def test_a_signal_saves_at_a_safe_point(owner, function, number, monkeypatch, capsys):
    straight = train("ppo", "CartPole-v1", 600, **OPTIONS).path
    original, calls, handler = getattr(owner, function), [], signal.getsignal(number)

    def signalled(*arguments, **keywords):
        calls.append(None)
        if len(calls) == 3:
            os.kill(os.getpid(), number)
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, function, signalled)
    with pytest.raises(rollick.Interrupted) as caught:
        train("ppo", "CartPole-v1", 600, **OPTIONS)
    path = caught.value.path
    assert caught.value.signal_number == number
    assert signal.getsignal(number) == handler
    assert f"rollick resume {path}" in capsys.readouterr().err
    assert json.loads((path / "run.json").read_text())["status"] == "interrupted"
    rollick.resume(path)
    assert_same_run(straight, path)
    assert table(straight, "evaluations") == table(path, "evaluations")


def test_a_second_ctrl_c_stops_at_once_and_the_run_still_resumes():
    def twice(training):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train("ppo", "CartPole-v1", callback=At(50, twice))
    path = rollick.resume("logs/ppo/CartPole-v1_1").path
    assert_same_run(train("ppo", "CartPole-v1").path, path)


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="looks for workers in /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_real_process_with_workers(number, tmp_path):
    flags = shlex.split(
        "train --algo a2c --env probes:lab/Chatty-v0 --seed 0 --vec-env subproc --eval-freq -1 "
        "-params n_envs:2 autosave_seconds:0.01"
    )
    process = launch("-m", "rollick", *flags, "-f", "my logs", start_new_session=True)
    path = tmp_path / "my logs/a2c/lab-Chatty-v0_1"
    try:
        wait_for(lambda: (path / "metrics.csv").exists() and len(table(path, "metrics")) > 1)
        workers = [int(file.stem) for file in tmp_path.glob("*.pid")]
        assert len(workers) == 2
        assert all(map(is_alive, workers))
        os.killpg(process.pid, number)
    finally:
        status, _, errors = finish(process)
    wait_for(lambda: not any(map(is_alive, workers)))
    command = "rollick resume 'my logs/a2c/lab-Chatty-v0_1' --gym-packages probes"
    if number != signal.SIGKILL:
        assert status == 128 + number
        assert command in errors
        assert "Traceback" not in errors

    total = str(int(table(path, "episodes")[-2]["timesteps"]) + 2000)
    calmer = ["-n", total, "--vec-env", "dummy", "-params", "autosave_seconds:60"]
    assert main([*shlex.split(command)[1:], *calmer]) == 0
    assert main([*flags, *calmer]) == 0
    assert_same_run("logs/a2c/lab-Chatty-v0_1", path)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_hundred_kills_at_random_moments():
    status, output, errors = finish(
        launch(Path(__file__).parents[1] / "benchmarks/stress.py", "kills")
    )
    assert (status, output.count("killed 50 times")) == (0, 2), errors


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_the_logs():
    run = train("ppo", "CartPole-v1", 600, callback=At(5))

    class Fill(rollick.Callback):
        def on_start(self, training):
            (training.path / "episodes.csv").symlink_to("/dev/full")

    with pytest.raises(rollick.TrainingError, match=r"episodes\.csv: No space left"):
        rollick.resume(run.path, callback=Fill())
    (run.path / "episodes.csv").unlink()
    assert_same_run(train("ppo", "CartPole-v1", 600).path, rollick.resume(run.path).path)


def test_a_checkpoint_that_does_not_fit_leaves_the_earlier_one():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    run = train("ppo", "CartPole-v1", 300)
    before = weights(run.path)

    class Fill(rollick.Callback):
        def on_start(self, training):
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))

        def on_end(self, training):
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(rollick.TrainingError, match=r"cannot write .*last\.safetensors"):
        rollick.resume(run.path, 600, callback=Fill())
    assert (weights(run.path) == before).all()
    assert [file.name for file in (run.path / "checkpoints").iterdir()] == ["last.safetensors"]
    assert_same_run(train("ppo", "CartPole-v1", 600).path, rollick.resume(run.path).path)
