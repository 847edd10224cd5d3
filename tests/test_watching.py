"""`enjoy`, `record`, videos in Weights & Biases, and runs that cannot be read."""

import json
import re
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageGrab

import rollick
from rollick.cli.main import main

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


def test_tracking_sends_videos_tags_and_the_group(capfd, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    flags = "--track --capture-video --wandb-group crew -tags red green --eval-episodes 1"
    result = command(capfd, f"train --algo a2c -n 40 {flags}")
    (film,) = Path("logs/wandb").glob("offline-*/files/media/videos/eval/*.mp4")
    assert film.read_bytes() == (Path(result["run"]) / "videos/step_40.mp4").read_bytes()
    log = next(Path("logs/wandb").glob("offline-*/*.wandb")).read_bytes()
    assert all(word in log for word in (b"crew", b"green", b"eval/mean_return", b"gae_lambda"))


def test_flags_that_have_no_effect_are_named(capfd):
    assert main(["train", "-n", "0", "--sampler", "random"]) == 0
    assert main(["enjoy", "logs/ppo/CartPole-v1_1", "--no-render", "-n", "1", "--exp-id", "2"]) == 0
    errors = capfd.readouterr().err
    assert "--sampler has no effect" in errors and "--exp-id has no effect" in errors
