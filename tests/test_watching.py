"""`enjoy`, `record`, Weights & Biases, TensorBoard, and runs that cannot be read."""

import hashlib
import json
import re
import shutil
import socket
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
import wandb
from PIL import Image, ImageGrab, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollick
from rollick.api.video import VideoRecorder
from rollick.cli.main import main
from rollick.envs.building import Recipe
from rollick.loggers.tensorboard import TensorBoardLogger
from rollick.runs import checkpoint
from rollick.runs.settings import new_settings
from rollick.settings.families import Atari
from rollick.studies import ray_workers
from rollick.studies.jobs import Job
from rollick.studies.study import open_study
from rollick.studies.trials import Search, Trials

from helpers import finish, launch, train
from probes import Counter


def command(capfd, words):
    capfd.readouterr()
    status = main([*words.split(), "--json"])
    output, errors = capfd.readouterr()
    return json.loads(output) if status == 0 else (status, errors)


def test_enjoy_finds_runs_and_checkpoints_as_the_zoo_does(capfd):
    runs = [
        train("ppo", "Pendulum-v1", 64, seed=seed, save_freq=32, eval_freq=16, eval_episodes=1)
        for seed in (0, 1)
    ]
    words = "enjoy --algo ppo --env Pendulum-v1 -f logs --no-render -n 250 --seed 3"
    for flags, run, which in [
        ("--exp-id 0", runs[1], "last"),
        ("--exp-id 1 --load-best --deterministic", runs[0], "best"),
        ("--exp-id 1 --load-checkpoint 32", runs[0], 32),
    ]:
        result = command(capfd, f"{words} {flags}")
        expected = rollick.evaluate(rollick.load(run.path, which), episodes=1, seed=3).mean_return
        assert (result["timesteps"], result["episodes"], result["mean_return"]) == (
            250,
            1,
            expected,
        )
    assert command(capfd, f"{words} --stochastic") != command(capfd, words)
    assert "no run 3 of Pendulum-v1; it has 1, 2" in command(capfd, f"{words} --exp-id 3")[1]


def test_enjoy_draws_in_a_real_window(screen):
    run = train("ppo", "CartPole-v1", 0)
    # Memory Gym, if an earlier test made it, has told SDL to draw nothing.
    visible = screen | {"SDL_VIDEODRIVER": "x11"}
    process = launch("-m", "rollick", "enjoy", run.path, "--episodes", "30", env=visible)
    shots = (np.asarray(ImageGrab.grab(xdisplay=screen["DISPLAY"])) for _ in process.stderr)
    shows_the_pole = any((shot[..., :3] == (202, 152, 101)).all(2).sum() > 500 for shot in shots)
    process.kill()
    finish(process)
    assert shows_the_pole


def test_record_writes_mp4_and_gif_without_a_display(capfd, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    run = train("ppo", "CartPole-v1", 0)
    result = command(capfd, f"record {run.path} -o films/-a.mp4")
    assert imageio_ffmpeg.count_frames_and_secs("films/-a.mp4")[0] == result["mean_length"] + 1
    assert command(capfd, f"record {run.path} -o a.gif -n 8 --every 2 --fps 10")["frames"] == 5
    with Image.open("a.gif") as film:
        assert (film.size, film.n_frames, film.info["duration"]) == ((600, 400), 5, 100)
    assert "must end in .mp4 or .gif" in command(capfd, f"record {run.path} -o a.avi")[1]


def test_what_cannot_render_gets_the_remedy(capfd, monkeypatch):
    monkeypatch.setitem(
        gymnasium.registry, "Blind-v0", gymnasium.envs.registration.EnvSpec("Blind-v0", Counter)
    )
    run = train("ppo", "Blind-v0", 0)
    status, errors = command(capfd, f"record {run.path}")
    assert status == 2 and "have render() return the frame" in errors
    assert not list(Path().glob("*.mp4*"))
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert "`rollick record` films without one" in command(capfd, f"enjoy {run.path}")[1]


@pytest.mark.parametrize("name", ["eval", "enjoy", "record", "export", "report"])
def test_a_missing_cut_off_or_newer_run_says_which(capfd, name):
    assert re.search("there is no (run|folder) at nowhere", command(capfd, f"{name} nowhere")[1])
    path = train("ppo", "CartPole-v1", 40).path
    file = path / ("run.json" if name == "report" else "checkpoints/last.safetensors")
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    assert "cut off" in command(capfd, f"{name} {path}")[1]
    file.write_bytes(re.sub(rb'(format_version":\s?"?)1', rb"\g<1>9", whole))
    status, errors = command(capfd, f"{name} {path}")
    assert status == 2 and "version 9, from a newer Rollick" in errors


def test_tracking_sends_videos_tags_and_the_group(capfd, offline):
    flags = "--track --capture-video --wandb-group crew -tags red green --eval-episodes 1"
    result = command(capfd, f"train --algo a2c -n 40 {flags}")
    (film,) = Path("logs/wandb").glob("offline-*/files/media/videos/eval/*.mp4")
    assert film.read_bytes() == (Path(result["run"]) / "videos/step_40.mp4").read_bytes()
    log = next(Path("logs/wandb").glob("offline-*/*.wandb")).read_bytes()
    assert all(word in log for word in (b"crew", b"green", b"eval/mean_return", b"gae_lambda"))


@pytest.fixture
def offline(monkeypatch):
    """Returns the ids of the offline runs in a log folder."""
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    wandb.teardown()
    yield lambda folder: [each.stem[4:] for each in sorted(Path(folder).glob("wandb/off*/*.wandb"))]
    wandb.teardown()


def test_a_tracked_run_keeps_its_id_when_moved_and_a_repeated_one_gets_its_own(offline):
    train("a2c", "CartPole-v1", 5, track=True)
    Path("logs").rename("moved")
    (first,) = offline("moved")
    train("a2c", "CartPole-v1", 5, track=True)
    rollick.resume("moved/a2c/CartPole-v1_1", 10)
    assert set(offline("moved")) == {first} and offline("logs") not in ([], [first])


def test_a_run_that_stored_no_id_keeps_the_one_from_its_path(offline):
    path = train("a2c", "CartPole-v1", 5).path
    file = path / "checkpoints/last.safetensors"
    policy, training = checkpoint.read(file, "policy", "training")
    training.pop("run_id", None)
    checkpoint.write(file, {"policy": policy, "training": training})
    rollick.resume(path, 10, track=True)
    identity = f"{socket.gethostname()} {path.resolve()} 0"
    assert offline("logs") == [hashlib.sha256(identity.encode()).hexdigest()[:16]]


def test_tracking_leaves_the_users_own_run_open(offline):
    with wandb.init(dir="mine", id="mine") as mine:
        train("a2c", "CartPole-v1", 5, track=True)
        wandb.log({"afterwards": 1})
        assert wandb.run is mine
    (theirs,), (ours,) = (Path(each).glob("wandb/off*/*.wandb") for each in ("mine", "logs"))
    assert b"afterwards" in theirs.read_bytes() and b"value_loss" not in theirs.read_bytes()
    assert b"value_loss" in ours.read_bytes()


@pytest.mark.parametrize("is_kept", [True, False])
def test_offline_logs_come_back_from_a_ray_job(offline, is_kept):
    """The actor is called directly, so that no cluster has to start."""
    job_actor = ray_workers.JobActor(0, 1, ())
    actor = SimpleNamespace(
        start=SimpleNamespace(remote=job_actor.start), reply=SimpleNamespace(remote=job_actor.reply)
    )
    worker = ray_workers.RayWorker(SimpleNamespace(get=lambda message, timeout: message), actor)
    settings = new_settings("a2c", "CartPole-v1", {}, {"n_timesteps": 50, "track": True})
    worker.start(job := Job("job", settings.written(), is_kept=is_kept))
    while (message := worker.receive(1))[0] != "ended":
        worker.reply(True)
    (log,) = Path("logs").glob("wandb/off*/*.wandb")
    assert message[1][0] == "finished" and (job.run is not None) == is_kept
    assert b"eval/mean_return" in log.read_bytes()


def test_offline_logs_outlive_a_trial_that_is_not_kept():
    base = new_settings("ppo", "CartPole-v1", {}, {})
    search = Search({"gamma": [0.9]}, "random", "none", 1, None, 1, 1, False)
    work = Trials(open_study("journal.log", "tracked"), base, search, Path("scratch"))
    job = work.next_job()
    Path("scratch/trial_0/wandb/offline-run-1").mkdir(parents=True)
    work.ended(job)
    assert Path("logs/wandb/offline-run-1").is_dir() and not Path("scratch/trial_0").exists()


def test_tensorboard_hides_what_a_crashed_run_logged_after_its_checkpoint():
    for start, steps in ((0, (10, 20, 30)), (10, (25,))):
        with closing(TensorBoardLogger(Path("board"), ["metrics"], start)) as board:
            for step in steps:
                board.add("metrics", {"timesteps": step, "loss": step / 2})
    scalars = EventAccumulator("board").Reload().Scalars("train/loss")
    assert [(each.step, each.value) for each in scalars] == [(10, 5), (25, 12.5)]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_tensorboard_gives_up_with_one_warning_when_its_folder_goes(capsys):
    before = set(threading.enumerate())
    with closing(TensorBoardLogger(Path("board"), ["metrics"], 0)) as board:
        board.flush()
        shutil.rmtree("board")
        for step in range(50):
            board.add("metrics", {"timesteps": step, "loss": 1})
            board.flush()
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert capsys.readouterr().err.count("TensorBoard logging to board is off") == 1


@pytest.mark.parametrize(
    ("recipe", "fps"),
    [
        (Recipe(atari=Atari()), 15),
        (Recipe(atari=Atari(frame_skip=2)), 30),
        (Recipe(), 15),
        (Recipe(keywords={"frameskip": 1}), 60),
    ],
)
def test_atari_is_filmed_in_the_consoles_own_time(recipe, fps):
    with VideoRecorder("ALE/Pong-v5", recipe) as recorder, recorder.recording(Path("pong.mp4")):
        recorder.reset(seed=0)
    with closing(imageio_ffmpeg.read_frames("pong.mp4")) as frames:
        assert next(frames)["fps"] == fps


def test_a_gif_keeps_its_pace_with_no_frame_under_20_ms():
    with (
        VideoRecorder("CartPole-v1", Recipe()) as recorder,
        recorder.recording(Path("a.gif"), fps=120),
    ):
        recorder.reset(seed=0)
        for step in range(23):
            recorder.step(step % 2)
    with Image.open("a.gif") as film:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(film)]
    assert min(durations) >= 20 and sum(durations) == pytest.approx(200, abs=10)


def test_films_go_through_no_link(capsys):
    path = train("a2c", "CartPole-v1", 0).path
    Path("elsewhere").mkdir()
    (path / "videos").symlink_to(Path("elsewhere").absolute())
    rollick.resume(path, 5, capture_video=True, eval_freq=5, eval_episodes=1)
    assert (path / "videos/step_5.mp4").exists() and not any(Path("elsewhere").iterdir())
    assert "videos was a link" in capsys.readouterr().err


def test_flags_that_have_no_effect_are_named(capfd):
    assert main(["train", "-n", "0", "--sampler", "random"]) == 0
    assert main(["enjoy", "logs/ppo/CartPole-v1_1", "--no-render", "-n", "1", "--exp-id", "2"]) == 0
    errors = capfd.readouterr().err
    assert "--sampler has no effect" in errors and "--exp-id has no effect" in errors
