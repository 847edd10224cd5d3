"""The command line: its output, its exit status and its start-up."""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

import gymnasium
import pytest

import rollick
from rollick.cli.main import main

from helpers import finish, launch, table

TRAIN = "train --algo ppo --env CartPole-v1 --seed 0"


def run_json(command, capfd):
    assert main([*shlex.split(command), "--json"]) == 0
    return json.loads(capfd.readouterr().out)


def test_train_resume_and_eval(capfd):
    trained = run_json(f"{TRAIN} -n 512 -f out --backend torch", capfd)
    assert trained.pop("seconds") > 0
    assert trained == {"run": "out/ppo/CartPole-v1_1", "timesteps": 512, "backend": "torch"}
    assert run_json(f"resume {trained['run']} -n 1e3", capfd)["timesteps"] == 1000
    for flag, which in [("", "last"), ("--best", "best")]:
        expected = rollick.evaluate(rollick.load(trained["run"], which), episodes=3, seed=4)
        assert run_json(f"eval {trained['run']} --episodes 3 --seed 4 {flag}", capfd) == {
            "mean_return": expected.mean_return,
            "std_return": expected.std_return,
            "mean_length": expected.mean_length,
            "success_rate": None,
            "episodes": 3,
        }


def test_flags_override_params_which_add_up_and_override_the_file(capfd):
    Path("mine.yaml").write_text(
        "algo: a2c\nenv: lab/Counter-v0\nn_envs: 5\nn_steps: 3\ngamma: 0.5"
    )
    flags = "-params n_envs:2 n_timesteps:9 -params n_steps:4 -n 40 --env-kwargs length:7"
    path = run_json(f"train -conf mine.yaml {flags}", capfd)["run"]
    settings = rollick.load(path).settings
    assert (settings.n_envs, settings.n_steps, settings.gamma, settings.n_timesteps) == (
        2,
        4,
        0.5,
        40,
    )
    assert table(path, "episodes")[0]["length"] == "7"


@pytest.mark.parametrize("vec_env", ["dummy", "subproc"])
def test_json_has_standard_output_to_itself(vec_env):
    flags = f"train --algo a2c --env probes:lab/Chatty-v0 -n 20 --vec-env {vec_env} --json"
    status, output, errors = finish(launch("-m", "rollick", *flags.split()))
    assert (status, json.loads(output)["timesteps"]) == (0, 20)
    assert "hello from Python" in errors
    assert "hello from C" in errors


def test_without_json_the_result_is_for_reading(capsys):
    assert main(shlex.split(f"{TRAIN} -n 100")) == 0
    output, errors = capsys.readouterr()
    assert "logs/ppo/CartPole-v1_1\nFinal evaluation: mean return" in output
    assert "too small for any update" in errors


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("trian", "invalid choice"),
        ("train --algo trpo --env CartPole-v1", "The nearest is ppo"),
        (f"{TRAIN} --eval-frq 3", "Did you mean --eval-freq?"),
        (f"{TRAIN} -n many", "n_timesteps: 'many' is not a whole number"),
        (f"{TRAIN} -params gamma=0.9", "is not KEY:VALUE"),
        (f"{TRAIN} -params batch_size:64.5", "batch_size: 64.5"),
        (f"{TRAIN} -params n_step:64", "Did you mean n_steps?"),
        ("resume nowhere", "there is no run at nowhere"),
        ("eval .", "is not a run folder"),
    ],
)
def test_bad_input_gets_one_message_and_status_two(command, message, capsys, tmp_path):
    assert main(shlex.split(command)) == 2
    output, errors = capsys.readouterr()
    assert not output
    assert errors.count("\n") == 1
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_a_failure_while_running_gives_status_one(capsys):
    flags = "train --algo a2c --env lab/Faulty-v0 --env-kwargs fault:nan --seed 0 -params n_envs:3"
    assert main(flags.split()) == 1
    assert (
        "The last good checkpoint, from step 108, is kept. To go on: rollick resume"
        in capsys.readouterr().err
    )


@pytest.mark.parametrize(
    "command", ["--help", "train --help", "eval -h", "ppo-trxl -h", "train -h --algo ppo"]
)
def test_help_imports_nothing_heavy(command):
    status, output, imports = finish(launch("-X", "importtime", "-m", "rollick", *command.split()))
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert status == 0
    assert "usage: rollick" in output
    assert ("gae_lambda: 0.95" in output) == ("--algo" in command)
    assert "argparse" in modules
    assert not modules & {"torch", "numba"}


def test_every_public_name_exists():
    assert all(getattr(rollick, name).__name__ == name for name in rollick.__all__)
    assert not hasattr(rollick, "Loop")


class Quitter(gymnasium.Wrapper):
    """Changes the working folder as it is made and, given a `code`, exits at its first step."""

    def __init__(self, env, code="stay"):
        super().__init__(env)
        self.code = code
        os.chdir(tempfile.mkdtemp(dir="."))

    def step(self, action):
        return self.env.step(action) if self.code == "stay" else sys.exit(self.code)


@pytest.mark.parametrize(("code", "status"), [(0, 1), (7, 7), ("gone", 1)])
def test_an_environment_that_exits_is_no_success(code, status, capfd):
    wrapper = f"env_wrapper:[{{{__name__}.Quitter: {{code: {code}}}}}]"
    assert main([*TRAIN.split(), "--eval-freq", "-1", "-params", wrapper]) == status
    assert f"sys.exit({code!r})" in capfd.readouterr().err


def test_output_goes_where_it_was_meant_to_though_the_folder_changes():
    here = Path.cwd()
    assert main([*TRAIN.split(), "-n", "0", "-params", f"env_wrapper:{__name__}.Quitter"]) == 0
    assert main(["enjoy", "--no-render", "-n", "1", "--reward-log", "out"]) == 0
    assert Path.cwd() == here and Path("out/0.monitor.csv").exists()


def test_an_empty_run_is_no_name_for_the_latest(capfd):
    rollick.train("ppo", "CartPole-v1", n_timesteps=0, verbose=0)
    assert [main([command, "", *flags]) for command, *flags in (["eval"], ["enjoy"])] == [2, 2]
    assert "Traceback" not in capfd.readouterr().err
