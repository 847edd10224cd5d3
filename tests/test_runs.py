"""Run folders, logs, callbacks and the display."""

import io
import os
import random
import re
import threading
import time
from pathlib import Path

import gymnasium
import numba
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollick
from rollick import clock
from rollick.runs.folder import RunFolder

from helpers import At, finish, launch, table, train
from probes import Counter


def test_run_ten_follows_run_nine_inside_the_log_folder():
    paths = [train("a2c", "lab/Counter-v0", 5, log_folder="runs").path for _ in range(11)]
    assert paths == [Path(f"runs/a2c/lab-Counter-v0_{number}") for number in range(1, 12)]


def test_a_deleted_runs_number_is_not_reused_below_a_later_one(tmp_path):
    (tmp_path / "logs/a2c/Counter_7").mkdir(parents=True)
    assert train("a2c", Counter, 5).path.name == "Counter_8"


def test_runs_that_start_at_once_get_folders_of_their_own(tmp_path):
    barrier = threading.Barrier(8)

    def fill(folder):
        (folder.path / "owner").write_text(threading.current_thread().name)
        barrier.wait()

    threads = [
        threading.Thread(target=RunFolder.create, args=(tmp_path, "../a", fill)) for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"a_{n}" for n in range(1, 9)]
    assert len({path.read_text() for path in tmp_path.glob("*/owner")}) == 8


def test_the_logs_hold_what_happened():
    run = train("ppo", lambda: Counter(4), 32, n_envs=2, n_steps=8, normalize=True)
    assert (run.path / "episodes.csv").read_text().splitlines()[:4] == [
        "timesteps,env,return,length,success",
        "8,0,4.0,4,",
        "8,1,4.0,4,",
        "16,0,4.0,4,",
    ]
    first, second = table(run.path, "metrics")
    assert [second[key] for key in ("timesteps", "updates", "episodes")] == ["32", "2", "8"]
    assert (first["mean_return"], first["learning_rate"]) == ("4.0", "0.0003")
    assert float(first["entropy"]) == pytest.approx(np.log(2), abs=1e-3)


def test_tensorboard_reads_the_same_figures_as_the_csv_across_a_resume():
    run = train("ppo", "CartPole-v1", 100, eval_freq=50, tensorboard_log="board")
    rollick.resume(run.path, 200)
    events = EventAccumulator("board/ppo/CartPole-v1_1").Reload()
    for tag, name in [("train/value_loss", "metrics"), ("eval/mean_return", "evaluations")]:
        logged = [
            (int(row["timesteps"]), float(row[tag.split("/")[1]])) for row in table(run.path, name)
        ]
        np.testing.assert_allclose(
            [(each.step, each.value) for each in events.Scalars(tag)], logged, 1e-6
        )


def test_a_tensorboard_folder_that_cannot_be_made_does_not_end_the_run(capsys):
    assert train("ppo", "CartPole-v1", tensorboard_log="/dev/null/board").timesteps == 200
    assert "TensorBoard logging to /dev/null/board" in capsys.readouterr().err


def test_callbacks_hear_of_everything_in_order():
    heard = []

    class Listener(rollick.Callback):
        pass

    for name in [name for name in vars(rollick.Callback) if name.startswith("on_")]:
        setattr(
            Listener,
            name,
            lambda _, training, *rest, name=name: heard.append((name[3:], training.timesteps)),
        )
    train("a2c", lambda: Counter(2), 2, n_steps=2, eval_freq=2, callback=Listener)
    assert heard == [
        ("start", 0),
        ("step", 1),
        ("episode", 2),
        ("update", 2),
        ("step", 2),
        ("checkpoint", 2),
        ("evaluation", 2),
        ("checkpoint", 2),
        ("end", 2),
    ]


def test_a_function_stops_the_run_by_returning_false():
    run = train("ppo", "CartPole-v1", callback=lambda training: training.updates < 3)
    assert run.timesteps == 48
    assert '"status": "stopped"' in (run.path / "run.json").read_text()


def test_training_leaves_the_process_as_it_found_it():
    def draw():
        return random.random(), np.random.random(), torch.rand(1).item(), torch.get_num_threads()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    expected = draw()
    seed()
    rollick.evaluate(rollick.load(train("ppo", "CartPole-v1", num_threads=3, backend="torch").path))
    assert draw() == expected


def test_environments_are_closed_unless_the_user_made_them():
    closed = []

    class Closing(Counter):
        def close(self):
            closed.append(self)

    train("ppo", Closing())
    assert not closed
    train("ppo", Closing, n_envs=2, eval_freq=100)
    assert len(closed) == 3


def test_training_works_off_the_main_thread():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(train("ppo", "CartPole-v1")))
    thread.start()
    thread.join()
    assert runs[0].timesteps == 200


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ({}, "Backend: kernels on cpu\n"),
        (
            {"features_extractor_class": torch.nn.Identity},
            "Backend: torch on cpu, because the encoder is your own\n",
        ),
    ],
)
def test_progress_in_a_log_file_is_plain_lines(settings, line, capsys):
    train("ppo", Counter, verbose=1, **settings)
    output, errors = capsys.readouterr()
    assert line in errors
    assert "200/200 steps (100%)" in errors
    assert "return 3.0" in errors
    assert not output
    assert not set(errors) & {"\r", "\x1b"}


def test_verbose_zero_is_silent_and_two_shows_the_metrics(capsys):
    train("ppo", Counter, eval_freq=100)
    assert capsys.readouterr() == ("", "")
    train("ppo", Counter, verbose=2)
    assert capsys.readouterr().err.count("value_loss") == 12


def test_progress_in_a_terminal_is_a_live_bar():
    ours, theirs = pytest.importorskip("pty").openpty()
    flags = ["--algo", "ppo", "--env", "CartPole-v1", "-n", "512"]
    process = launch(
        "-m", "rollick", "train", *flags, stderr=theirs, env={"TERM": "xterm", "PYTHONUTF8": "1"}
    )
    status, _, _ = finish(process)
    screen = os.read(ours, 1 << 16).decode(errors="replace")
    os.close(ours), os.close(theirs)
    assert status == 0
    assert "512/512 steps (100%)" in screen
    assert "━━━━" in screen
    assert screen.endswith("\x1b[?25h")


def test_numpys_false_stops_a_run_from_on_step_too():
    class Until(rollick.Callback):
        def on_step(self, training):
            return np.int64(training.timesteps) < 30

    assert train("ppo", Counter, callback=Until()).timesteps == 30


def test_runs_of_one_name_get_tensorboard_folders_of_their_own():
    runs = [train("ppo", Counter, log_folder=name, tensorboard_log="board") for name in "ab"]
    rollick.resume(runs[1].path, 300, env=Counter)
    counts = {path.name: len(list(path.iterdir())) for path in Path("board/ppo").iterdir()}
    assert counts == {"Counter_1": 1, "Counter_1-2": 2}


def test_a_resume_keeps_the_charts_of_pretraining():
    data = rollick.collect(None, "CartPole-v1", 50).path
    options = {"pretrain_buffer": data, "pretrain": {"n_steps": 5, "n_iterations": 2}}
    rollick.resume(train("dqn", "CartPole-v1", 0, tensorboard_log="board", **options).path, 30)
    events = EventAccumulator("board/dqn/CartPole-v1_1/pretrain").Reload()
    assert [each.step for each in events.Scalars("pretrain/loss")] == [5, 10]


def test_an_environment_without_spaces_is_told_so():
    with pytest.raises(rollick.InputError, match="has no observation_space"):
        train("ppo", type("Bare", (gymnasium.Env,), {}))


@pytest.mark.parametrize(
    ("env", "settings", "preset"),
    [
        ("CartPole-v1", {}, "the preset for CartPole,"),
        ("CartPole-v1", {"preset": "none"}, "no preset,"),
        ("lab/Counter-v0", {}, "no preset,"),
        (gymnasium.make("CartPole-v1"), {}, "no preset (only an id has one),"),
    ],
)
def test_the_first_line_names_the_preset(env, settings, preset, capsys):
    rollick.train("ppo", env, n_timesteps=16, n_steps=2, eval_episodes=1, **settings)
    assert f" with {preset} seed " in capsys.readouterr().err.splitlines()[0]


def test_the_defaults_that_an_option_changes_are_named(capsys):
    rollick.train("ppo", Counter, n_timesteps=0, curiosity="rnd", n_epochs=3)
    (line,) = re.findall("Turning on curiosity.*", capsys.readouterr().err)
    assert "n_steps to 128" in line
    assert "n_epochs" not in line


def test_compilation_is_shown_and_counts_in_no_time(monkeypatch, capsys):
    skipped, real = [0], time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: real() + skipped[0])
    monkeypatch.setattr(clock._compilation, "seconds", 0.0)

    def compile_for_a_day(training):
        watchers = [*clock.watchers, lambda: skipped.__setitem__(0, 86_400)]
        monkeypatch.setattr(clock, "watchers", watchers)
        numba.njit(lambda: 1)()

    run = train("ppo", Counter, 32, callback=At(5, compile_for_a_day), verbose=1)
    assert re.search(r"Compiling took 864\d\d s", capsys.readouterr().err)
    assert max(run.seconds, *(float(row["seconds"]) for row in table(run.path, "metrics"))) < 3600


def test_what_an_environment_prints_under_the_live_bar_stays_text(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    for name in ("sys.stdout", "sys.stderr"):
        monkeypatch.setattr(name, screen := Terminal())
    say = At(5, lambda training: print("[/data] :smile: [red]", end="", flush=True))
    train("ppo", Counter, 16, callback=say, verbose=1)
    assert "[/data] :smile: [red]" in screen.getvalue()


def test_escape_codes_in_a_name_do_not_reach_the_terminal(capsys):
    train("ppo", type("\x1b[31mRed", (Counter,), {}), 16, verbose=1)
    assert "on \\x1b[31mRed" in capsys.readouterr().err
