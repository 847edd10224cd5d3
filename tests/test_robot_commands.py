"""The robot's config file, and the commands that read it."""

import json
import os
import re
import subprocess
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import yaml

import rollick
from rollick.cli.main import main
from rollick.compat.robot_config import Config
from rollick.compat.robot_settings import translate
from rollick.robot import commands
from rollick.runs.settings import new_settings
from rollick.settings.merging import merge
from rollick.studies.tables import write_csv

from helpers import SAMPLES, At, finish, launch, table, weights
from robot_configs import outcome

EXAMPLES = Path(__file__).parents[1] / "examples" / "robot"
SMALL = {
    "run": {"name": "a/b $1$"},
    "model": {"name": "DQN", "hidden_layer_size": [8], "batch_size": 2},
    "training": {"num_train_episodes": 12},
    "testing": {"num_test_episodes": 3},
    "plotting": {"plot_trajectories_episode_interval": 5},
    "rollick": {"seed": 0, "eval_freq": -1, "verbose": 0},
}


def config(**sections):
    return Config.of(merge(SMALL, sections), "the test")


def robot(capfd, action, *flags, file="robot.yaml", **sections):
    Path("robot.yaml").write_text(yaml.safe_dump(merge(SMALL, sections)))
    status = main(["robot", action, "--config-file", str(file), "--json", *flags])
    output, errors = capfd.readouterr()
    return json.loads(output) if status == 0 else (status, errors)


@pytest.mark.parametrize("model", ["DQN", "DQNMA", "SAC", "A2C", "MAA2C", "Reinforce", "ppo"])
def test_the_originals_file_trains_each_model(model):
    if not (file := SAMPLES / "robot" / "main.yaml").exists():
        pytest.skip("the sample is absent")
    changes = {"model": {"name": model}, "training": {"num_train_episodes": 3}}
    given = Config.of(merge(Config.read(file).written(), changes), file)
    run = commands.train(given, {"eval_freq": -1})
    policy = rollick.load(run.path)
    assert len(table(run.path, "robot")) == 3 and run.backend == "kernels"
    assert [layer.out_features for layer in policy.actor.network.heads[0].linears[:3]] == [128] * 3
    assert policy.settings.learning_rate.start == 1e-4
    assert str(policy.action_space) == {
        "DQNMA": "Discrete(81)",
        "MAA2C": "MultiDiscrete([9 9])",
        "SAC": "Box(-6.15, 6.15, (1,), float32)",
    }.get(model, "Discrete(9)")


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*.yaml")), ids=lambda file: file.stem)
def test_the_shipped_configs_have_no_idle_keys(file):
    settings, unused = translate(Config.read(file))
    assert not unused
    assert new_settings(settings.pop("algo"), settings.pop("env"), {}, settings).n_timesteps < 1e7


def test_each_key_reaches_its_setting():
    model = {"tau": 0.1, "gamma": 0.9, "learning_rate_actor": "1e-3", "hidden_layer_size": [8, 4]}
    model |= {"weight_decay": [0.1, 0], "dropout_rate": 0.2, "learning_rate_critic": 0.01}
    translated = translate(config(model=model | {"name": "SAC"}, training={"n_step": 3}))
    assert (
        translated.settings.items()
        >= {
            **{"tau": 0.1, "gamma": 0.9, "learning_rate": 0.001, "critic_learning_rate": 0.01},
            **{"net_arch": [8, 4], "layer_weight_decay": [0.1, 0], "dropout": [0.2, 0.2]},
            **{"batch_size": 2, "train_freq": 1, "n_steps": 3, "n_episodes": 12, "n_envs": 1},
        }.items()
    )
    assert not translated.unused
    assert translate(config(model=model)).unused.keys() == {"model.learning_rate_critic"}
    assert translate(config(model=model | {"name": "A2C"})).unused.keys() == {"model.tau"}
    dqn, qrdqn = (
        translate(config(model=model | {"name": name}, epsilon_greedy={"eps_end": 0.3}))
        for name in ("DQN", "QRDQN")
    )
    assert qrdqn.settings == dqn.settings | {"algo": "qrdqn"} and qrdqn.unused == dqn.unused


@pytest.mark.parametrize("model", ["DQN", "SAC"])
def test_batch_size_is_the_minibatch_of_an_update_at_every_step(model):
    given = config(model={"name": model, "batch_size": 8, "tau": 0.1})
    updates = []
    changes = {"n_timesteps": 30, "learning_starts": 20}
    run = commands.train(given, changes | {"callback": lambda now: updates.append(now.timesteps)})
    settings = rollick.load(run.path).settings
    assert updates == list(range(21, 31))
    assert (settings.batch_size, settings.target_update_interval) == (8, 1)


EARLIER = {
    "model": {"name": "DQN2", "hidden_layer_size": None, "h_units": [6, 5], "SPIDER_TYPE": False},
    "training": {"num_train_episodes": 2, "batch": 5, "epsilon_decay_type": "exponential"},
    "environment": {"roll_penalty": 0.5, "control_steer_only": True, "render_mode": "GUI"},
    "mode": "test",
    "gpu_id": "0",
    "load_model_weights_path": "results\\best_model.pt",
}


def test_a_config_of_an_earlier_version_trains_and_tests_with_notices(capfd, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    Path("robot.yaml").write_text(yaml.safe_dump(merge(SMALL, EARLIER)))
    idle = ["model.SPIDER_TYPE", "training.batch", "load_model_weights_path"]
    idle += [f"environment.{key}" for key in EARLIER["environment"]]
    for action, more in (("train", ["mode", "gpu_id"]), ("test", [])):
        assert main(["robot", action, "--config-file", "robot.yaml", "--json"]) == 0
        output, errors = capfd.readouterr()
        notices = re.findall(r"^No effect, since .*: (.*)\.$", errors, re.MULTILINE)
        assert sorted(", ".join(notices).split(", ")) == sorted(idle + more)
    settings = rollick.load(json.loads(output)["run"]).settings
    assert (settings.algo, settings.net_arch) == ("dqn", [6, 5])
    assert (settings.exploration_schedule, settings.exploration_fraction) == ("exponential", 1)


def test_a_present_key_wins_over_its_earlier_form():
    settings, unused = translate(
        config(
            model={"h_units": [3]},
            training={"epsilon_decay_type": "exponential"},
            epsilon_greedy={"epsilon_decay_type": "linear"},
        )
    )
    assert (settings["net_arch"], settings["exploration_schedule"]) == ([8], "linear")
    assert unused.keys() == {"model.h_units", "training.epsilon_decay_type"}
    assert translate(config(model={"name": "A2C_SingleAction"})).settings["algo"] == "a2c"


@pytest.mark.parametrize("name", ["h_units.yaml", "roll_penalty.yaml"])
def test_the_originals_earlier_files_train(name):
    if not (file := SAMPLES / "robot" / name).exists():
        pytest.skip("the sample is absent")
    assert outcome(file) == ("trained", "")


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("linear", [0.725, 0.5, 0.275]),
        ("exponential", [0.89375, 0.725, 0.44375]),
        ("stretched", [0.9295, 0.3789, 0.0732]),
    ],
)
def test_epsilon_follows_the_share_of_episodes(kind, expected):
    section = {"eps_init": 0.95, "eps_end": 0.05, "epsilon_decay_type": kind}
    rows = table(commands.train(config(epsilon_greedy=section), {}).path, "robot")
    assert [float(rows[done - 1]["epsilon"]) for done in (3, 6, 9)] == pytest.approx(
        expected, abs=1e-4
    )


def test_training_twice_keeps_both_and_testing_takes_a_folder_or_a_config(capfd):
    first, second = (
        Path(robot(capfd, "train", "-params", "learning_starts:9")["run"]) for _ in "12"
    )
    assert (first.parent, second.name[-2:]) == (Path("results/train/a-b-1/dqn"), "_2")
    assert {each.stem for each in (first / "plots").iterdir()} == {
        *(
            "return",
            "steps",
            "last_episode",
            "displacement",
            "speed",
            "epsilon",
            "loss",
            "success",
        ),
        *("paths_5", "paths_10", "paths_12"),
    }
    rows = table(first, "robot")
    assert [row["steps"] for row in rows] == [row["length"] for row in table(first, "episodes")]
    assert float(rows[1]["rolling_return"]) == pytest.approx(
        np.mean([float(row["return"]) for row in rows[:2]])
    )
    assert float(rows[0]["seconds_alive"]) == pytest.approx(int(rows[0]["steps"]) / 20)
    assert len(table(first, "success")) == 10

    moved = first.rename("moved")
    results = [
        robot(capfd, "test", file=each) for each in (moved, moved / "config.yaml", "robot.yaml")
    ]
    results.append(robot(capfd, "test", file=Path(results[0]["folder"]) / "config.yaml"))
    assert len({each["folder"] for each in results}) == 4
    assert len({(each["mean_return"], each["episodes"]) for each in results}) == 1


@pytest.mark.slow
def test_a_test_finds_its_own_model_and_arguments(capfd):
    brief = {"num_train_episodes": 1}
    near = "--env-kwargs", "x_distance_to_goal:1e-9", "sensors:onboard"
    wanted = robot(capfd, "train", *near, training=brief)["run"]
    robot(capfd, "train", training=brief, model={"name": "DQNMA"})
    robot(capfd, "train", training=brief, environment={"goal_type": "time"})
    assert robot(capfd, "test", environment={"sensors": "onboard"})["run"] == wanted
    assert rollick.load(wanted).settings.eval_env_kwargs["x_distance_to_goal"] == 1e-9
    assert robot(capfd, "test", file=wanted)["success_rate"] > 0


def test_arguments_in_the_rollick_section_hold_for_the_test(capfd):
    own = {"rollick": {"env_kwargs": {"action_mode": "pairs"}}}
    run = robot(capfd, "train", training={"num_train_episodes": 1}, **own)["run"]
    assert robot(capfd, "test", **own)["run"] == run


def test_a_run_without_a_config_is_tested_and_filmed(capfd):
    run = rollick.train("sac", "rollick/TwoWheelSlope-v0", n_timesteps=0, eval_freq=-1, seed=0)
    flags = "--set", "testing.record_video:true", "testing.num_test_episodes:1"
    result = robot(capfd, "test", *flags, "testing.max_steps_per_episode:4", file=run.path)
    frames, _ = imageio_ffmpeg.count_frames_and_secs(Path(result["folder"]) / "episode_1.mp4")
    assert (frames, result["mean_length"]) == (5, 4)


def test_a_stopped_run_resumes_with_its_records():
    quick = {"learning_starts": 9}
    straight = commands.train(config(), quick).path
    stopped = commands.train(config(), quick | {"callback": At(100)}).path
    assert len(table(stopped, "robot")) < 12
    rollick.resume(stopped)
    np.testing.assert_array_equal(weights(straight), weights(stopped))
    for name in ("robot", "paths"):
        assert table(straight, name) == table(stopped, name)
    rollick.resume(stopped, n_episodes=14)
    assert len(table(stopped, "robot")) == 14


def test_it_resumes_after_a_spreadsheet_has_had_its_tables():
    run = commands.train(config(training={"num_train_episodes": 3}), {}).path
    for name in ("robot", "paths"):
        header, first, _, third = (run / f"{name}.csv").read_text().splitlines()
        lines = [";".join(line.split(",")[::-1]) for line in (header, third, first)]
        (run / f"{name}.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    elsewhere = (run / "plots").rename(Path("elsewhere").resolve())
    (run / "plots").symlink_to(elsewhere)
    rollick.resume(run, n_episodes=5)
    for name in ("robot", "paths"):
        assert [row["episode"] for row in table(run, name)] == ["1", "3", "4", "5"]
    assert [row["first"] for row in table(run, "success")] == ["1", "3", "4", "5"]
    assert (run / "plots" / "paths_5.png").exists() and not (elsewhere / "paths_5.png").exists()


def test_a_sweep_compares_its_values_and_outlives_a_failure(capfd):
    tuning = {"type": "model", "tuning_variable": "learning_rate_actor", "value_list": [1e30, 1e-3]}
    status, _ = robot(capfd, "sweep", "-params", "learning_starts:9", hyperparameter_tuning=tuning)
    (folder,) = Path("results/train").glob("*-sweep_1")
    failed, worked = table(folder, "sweep")
    assert status == 1
    assert "diverged" in failed["error"] and worked["episodes"] == "3"
    assert rollick.load(worked["run"]).settings.learning_rate.start == 1e-3
    assert (folder / "sweep.png").stat().st_size > 10_000


def test_a_sweep_can_vary_the_seed(capfd):
    tuning = {"type": "rollick", "tuning_variable": "seed", "value_list": [1, 2]}
    rows = robot(capfd, "sweep", "-n", "5", hyperparameter_tuning=tuning)["runs"]
    assert [rollick.load(row["run"]).settings.seed for row in rows] == [1, 2]


def test_what_saving_adds_to_a_config_is_accepted(capfd):
    saved = {"mode": "train", "config_path": "x", "training": {"device": "gpu", "gpu_id": 0}}
    assert robot(capfd, "train", load_model_weights_path="old.pth", **saved)["timesteps"] > 12


@pytest.mark.parametrize(
    ("action", "sections", "message"),
    [
        ("train", {"model": {"name": "SACK"}}, "Did you mean SAC? Use DQN, DQNMA, SAC"),
        ("train", {"environment": {"environment_type": "HILL"}}, "'flat' or 'slope'"),
        ("train", {"environment": {"goal_type": "far"}}, "'distance', 'time' or 'command'"),
        ("train", {"model": {"gama": 0.9}}, "Did you mean gamma"),
        ("train", {"model": {"dropout_rate": [0.1, 0.1]}}, "2 values, for 1 hidden layers"),
        (
            "train",
            {"environment": {"goal_type": "time"}, "training": {"max_steps_per_episode": 399}},
            "can never be reached",
        ),
        ("test", {}, "Train it first"),
        ("sweep", {}, "needs hyperparameter_tuning"),
        (
            "sweep",
            {"hyperparameter_tuning": {"tuning_variable": "gamma", "value_list": [0.9, 2]}},
            "model.gamma",
        ),
        (
            "sweep",
            {
                "hyperparameter_tuning": {"tuning_variable": "gamma", "value_list": [0.9, 0.8]},
                "rollick": {"gamma": 0.5},
            },
            "gives the same run",
        ),
        ("drive", {}, "needs a display"),
    ],
)
def test_bad_configs_are_refused_before_anything_is_written(
    capfd, monkeypatch, action, sections, message
):
    monkeypatch.delenv("DISPLAY", raising=False)
    status, errors = robot(capfd, action, **sections)
    assert status == 2 and message in errors
    assert not Path("results").exists()


PRINT_HELD_KEYS = """
import sys
from rollick.cli.main import main
from rollick.robot.driving import Driver

def action(self, keys, observation, act=Driver.action):
    print("held", *keys, file=sys.stderr, flush=True)
    return act(self, keys, observation)

Driver.action = action
sys.exit(main())
"""


@pytest.mark.slow
def test_keys_in_a_real_window_drive_it_and_are_recorded(screen):
    def press(*words):
        subprocess.run(["xdotool", *words], env=os.environ | screen, check=True)

    def wait_for(text):
        assert any(text in line for line in process.stderr)

    flags = "--assist", "--set", "model.name:MAA2C", "-o", "driven.npz", "--json"
    process = launch("-c", PRINT_HELD_KEYS, "robot", "drive", *flags, env=screen)
    wait_for("q quits")
    press("mousemove", "500", "400")
    for key in ("t", "Left"):
        press("keydown", key)
        # Steps, since a busy machine draws few of them in a second.
        for _ in range(30):
            wait_for(f"held {key.lower()}")
        press("keyup", key)
    press("key", "q")
    status, output, _ = finish(process)
    data = np.load("driven.npz")
    assert status == 0 and json.loads(output)["timesteps"] == len(data["actions"])
    assert data["observations"][:, 6].max() > 0.2 and data["observations"][-1, 5] > 0.02


@pytest.mark.parametrize(
    ("name", "column"),
    [("robot", "success"), ("robot", "return"), ("paths", "x"), ("paths", "outcome")],
)
def test_a_run_goes_on_from_a_table_that_lost_a_column(name, column, capsys):
    run = commands.train(config(training={"num_train_episodes": 2}), {}).path
    rows = [{key: row[key] for key in row if key != column} for row in table(run, name)]
    write_csv(run / f"{name}.csv", rows)
    capsys.readouterr()
    rollick.resume(run, n_episodes=3)
    assert [bool(row[column]) for row in table(run, name)] == [False, False, True]
    assert f"{name}.csv" in capsys.readouterr().err and (run / "plots/paths_3.png").exists()
