"""Signals, kills and full disks never cost the run."""

import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

import rollick
from rollick import clock
from rollick.agents.off_policy.dqn import DQN
from rollick.agents.on_policy.base import OnPolicy
from rollick.cli.main import main
from rollick.runs import checkpoint
from rollick.training import evaluation, saving, signals
from rollick.training.collector import Collector

from helpers import At, assert_same_run, finish, launch, table, train, weights
from probes import Counter

OPTIONS = {"n_envs": 2, "eval_freq": 100, "eval_episodes": 2, "save_freq": 150}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("owner", "function"),
    [
        (Collector, "step"),
        (OnPolicy, "update"),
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
        "-params n_envs:2 n_workers:2 autosave_seconds:0.01"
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


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize("event", ["on_episode", "on_update", "on_step", "on_evaluation"])
def test_a_callback_that_fails_costs_nothing(event, error):
    def late(self, training, *details):
        if training.timesteps >= 100:
            raise error

    options = {"n_envs": 4, "eval_freq": 100, "eval_episodes": 1}
    with pytest.raises(error) as caught:
        train(
            "ppo", Counter, callback=type("Late", (rollick.Callback,), {event: late})(), **options
        )
    step = {"on_episode": 108, "on_update": 128}.get(event, 100)
    assert f"from step {step}," in caught.value.__notes__[0]
    path = rollick.resume("logs/ppo/Counter_1", env=Counter, callback=[]).path
    straight = train("ppo", Counter, **options).path
    assert_same_run(straight, path)
    assert table(straight, "evaluations") == table(path, "evaluations")


def misbehaving(misdeed, when="step"):
    """A class that does it at its 40th step, or when it is closed."""

    class Misbehaving(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == 40 and when == "step":
                misdeed()
            return super().step(action)

        def close(self):
            if when == "close":
                misdeed()

    return Misbehaving


def test_an_environment_that_exits_is_saved_first(capsys):
    with pytest.raises(SystemExit):
        train("ppo", misbehaving(sys.exit))
    assert "sys.exit() was called" in capsys.readouterr().err
    assert saved_step("logs/ppo/Misbehaving_1") == 39


def saved_step(path):
    (state,) = checkpoint.read(Path(path, "checkpoints/last.safetensors"), "training")
    return state["collector"]["timesteps"]


def test_an_update_that_fails_is_saved_and_done_again(monkeypatch):
    def update(agent, original=DQN.update):
        if agent.progress > 0.95:
            raise MemoryError
        return original(agent)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(DQN, "update", update)
        train("dqn", Counter, 64)
    assert saved_step("logs/dqn/Counter_1") == 64
    path = rollick.resume("logs/dqn/Counter_1", env=Counter).path
    assert_same_run(train("dqn", Counter, 64).path, path)


@pytest.fixture
def hang(monkeypatch):
    """A function that signals this process, even from a worker, and then never returns."""
    monkeypatch.setattr(signals, "GRACE_SECONDS", 0.05)
    trainer = os.getpid()

    def hang(*arguments):
        Path("hung.pid").write_text(str(os.getpid()))
        os.kill(trainer, signal.SIGTERM)
        time.sleep(600)

    return hang


@pytest.mark.parametrize("vec_env", ["dummy", "subproc"])
@pytest.mark.parametrize("where", ["env", "eval_env"])
def test_a_signal_saves_though_an_environment_hangs(where, vec_env, hang):
    envs = {"env": Counter, "eval_env": Counter} | {where: misbehaving(hang)}
    with pytest.raises(rollick.Interrupted) as caught:
        train("ppo", vec_env=vec_env, eval_freq=50, eval_episodes=20, **envs)
    assert saved_step(caught.value.path) == {"env": 39, "eval_env": 50}[where]
    assert vec_env == "dummy" or not is_alive(int(Path("hung.pid").read_text()))
    again = {"env": Counter, "eval_env": Counter, "vec_env": "dummy"}
    assert rollick.resume(caught.value.path, **again).timesteps == 200


def test_a_signal_ends_a_run_whose_environment_hangs_as_it_closes(hang):
    with pytest.raises(rollick.Interrupted) as caught:
        train("ppo", misbehaving(hang, "close"), 32)
    assert saved_step(caught.value.path) == 32


@pytest.mark.parametrize(
    ("algo", "owner", "options"),
    [
        ("ppo", OnPolicy, {"memory": "gru"}),
        ("dqn", DQN, {"prioritized_replay": True, "curiosity": {"warm_up_rollouts": 1}}),
    ],
)
def test_a_slow_update_is_undone_and_the_run_resumes_exactly(
    algo, owner, options, hang, monkeypatch
):
    straight, update = train(algo, "CartPole-v1", 64, **options).path, owner.update
    with monkeypatch.context() as patch, pytest.raises(rollick.Interrupted) as caught:
        patch.setattr(saving, "_SLOW_SECONDS", 0)
        patch.setattr(
            owner,
            "update",
            lambda agent: hang(update(agent)) if agent.progress == 1 else update(agent),
        )
        train(algo, "CartPole-v1", 64, **options)
    assert saved_step(caught.value.path) == 64
    assert_same_run(straight, rollick.resume(caught.value.path).path)


def test_a_signal_while_a_step_compiles_leaves_the_run_exact(hang, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(rollick.Interrupted) as caught:
        patch.setattr(clock, "is_compiling", lambda: True)
        patch.setattr(OnPolicy, "store", hang)
        train("ppo", "CartPole-v1", 32)
    assert_same_run(train("ppo", "CartPole-v1", 32).path, rollick.resume(caught.value.path).path)


def test_a_callback_that_hangs_is_cut_short_and_loses_no_episode(hang, capsys):
    class Hanging(rollick.Callback):
        def on_episode(self, training, episode):
            hang()

    with pytest.raises(rollick.Interrupted) as caught:
        train("ppo", Counter, 64, n_envs=4, callback=Hanging())
    assert "a callback had not returned in time" in capsys.readouterr().err
    path = rollick.resume(caught.value.path, env=Counter, callback=[]).path
    assert_same_run(train("ppo", Counter, 64, n_envs=4).path, path)


def test_a_signal_that_also_ends_the_simulator_is_an_interruption():
    def die():
        signal.raise_signal(signal.SIGTERM)
        raise ConnectionResetError

    with pytest.raises(rollick.Interrupted) as caught:
        train("ppo", misbehaving(die))
    assert saved_step(caught.value.path) == 39


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_simulator_that_an_environment_forks_has_the_usual_handlers():
    statuses, usual = [], signal.getsignal(signal.SIGTERM)

    def fork():
        if not (child := os.fork()):
            os._exit(signal.getsignal(signal.SIGTERM) != usual)
        statuses.append(os.waitpid(child, 0)[1])

    train("ppo", misbehaving(fork))
    assert statuses == [0]


def test_a_signal_before_there_is_a_run_closes_the_workers_and_is_passed_on(hang):
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
    try:
        with pytest.raises(KeyboardInterrupt):
            train("ppo", hang, vec_env="subproc")
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM]
    assert not is_alive(int(Path("hung.pid").read_text()))
    assert not Path("logs").exists()


def test_a_closed_terminal_saves_the_run():
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        with pytest.raises(rollick.Interrupted, match="SIGHUP") as caught:
            train("ppo", Counter, callback=At(50, lambda _: signal.raise_signal(signal.SIGHUP)))
    finally:
        signal.signal(signal.SIGHUP, before)
    assert saved_step(caught.value.path) == 50


@pytest.mark.slow
def test_a_hung_worker_follows_a_trainer_that_is_killed():
    script = """
import os, pathlib, time, rollick
def make():
    pathlib.Path("hung.pid").write_text(str(os.getpid()))
    os.kill(os.getppid(), 9)
    time.sleep(600)
rollick.train("ppo", make, vec_env="subproc")
"""
    assert finish(launch("-c", script))[0] == -signal.SIGKILL
    wait_for(lambda: not is_alive(int(Path("hung.pid").read_text())))
