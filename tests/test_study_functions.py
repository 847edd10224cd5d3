"""`sweep`, `tune`, `report` and `record` in Python, with the user's own functions and classes."""

import argparse
import functools
import inspect
import json
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.cli import flags
from rollick.studies import sweep
from rollick.studies.jobs import Job

from helpers import assert_same_run, finish, launch, train

QUICK = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "eval_episodes": 1, "n_jobs": 1}


class Paid(gymnasium.Env):
    """Each episode's return is four times its `wage`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, wage=1.0, render_mode=None):
        self.wage, self.render_mode = wage, render_mode

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return np.float32([0]), {}

    def step(self, action):
        self.day += 1
        return np.float32([self.day]), self.wage, self.day == 4, False, {}

    def render(self):
        return np.full((16, 16, 3), 50 * self.day, np.uint8)


def test_the_scripts_own_classes_travel_and_schedules_are_told_apart():
    script = {"__module__": "__main__"}
    rates = [lambda left, first=first: first * left for first in (1, 2)]
    axes = {"algo": ["ppo"], "env": [Paid], "learning_rate": rates}
    given = {"env_wrapper": type("Mine", (gymnasium.Wrapper,), script), "seed": 0}
    first, second = sweep.plan(axes, None, given)
    assert Job.of("", first.settings).objects.keys() == {"env", "env_wrapper", "learning_rate"}
    assert first.point["learning_rate"] != second.point["learning_rate"]


def test_a_sweep_of_functions_is_a_table_and_then_a_report(capfd):
    wage = 3.0

    def rich():
        return Paid(wage)

    def poor():
        return Paid(-wage)

    options = {"vary": {"gamma": (0.5, 0.9)}, "n_timesteps": 32, "eval_freq": 32, **QUICK}
    done = rollick.sweep("ppo", [rich, poor, lambda: Paid(2.0)], seeds=range(1, 2), **options)
    table = pd.DataFrame(done.runs)
    assert done.failed == 0 and (done.folder / "sweep.csv").exists()
    assert table["env"].tolist() == ["rich", "rich", "poor", "poor", "Paid", "Paid"]
    assert table["mean_return"].tolist() == [12, 12, -12, -12, 8, 8]
    assert table["gamma"].tolist() == [0.5, 0.9] * 3 and set(table["seed"]) == {1}

    capfd.readouterr()
    assert rollick.sweep("ppo", rich, seed=1, **options).runs == done.runs[:2]
    said = capfd.readouterr().err
    assert "2 finished already" in said and "by the names of their env" in said

    report = rollick.report(done.folder, "page.html")
    scores = {(row["environment"], row["iqm"]) for row in report.scores}
    assert scores == {("Paid (rich)", 12), ("Paid (poor)", -12), ("Paid", 8)}
    assert (report.runs, report.left_out, report.path) == (6, [], Path("page.html"))


@pytest.mark.slow
def test_a_script_without_a_guard_sweeps_its_own_classes_and_resumes_them():
    Path("script.py").write_text(
        """
import json, os, signal, sys, gymnasium, rollick
from gymnasium.envs.classic_control import CartPoleEnv
from rollick.agents import PPO

class Pole(CartPoleEnv): pass
class Doubled(gymnasium.RewardWrapper):
    def reward(self, reward): return 2 * reward
class Mine(PPO):
    class Settings(PPO.Settings):
        beta: float = 1.0
def halt(training):
    if training.updates == 2 and os.path.exists("halt"):
        os.remove("halt")
        os.kill(os.getppid(), signal.SIGINT)
        __import__("time").sleep(2)

print("once")
gymnasium.register("Pole-v0", Pole)
done = rollick.sweep(
    Mine, "Pole-v0", env_wrapper=Doubled, callback=halt, learning_rate=lambda left: 1e-3 * left,
    n_timesteps=160, n_steps=32, batch_size=32, n_jobs=1, log_folder=sys.argv[1],
)
print(json.dumps(done.runs))
"""
    )

    def swept(folder):
        status, output, errors = finish(launch("script.py", folder))
        assert output.count("once") == 1, errors
        return json.loads(output.splitlines()[1])[0] if status == 0 else errors

    straight = swept("straight")
    Path("halt").touch()
    assert "interrupted" in swept("halves")
    (run,) = Path("halves").glob("*/Pole-v0_*")
    assert json.loads((run / "run.json").read_text())["timesteps"] < 160
    assert (resumed := swept("halves"))["status"] == "finished", resumed
    assert Path(resumed["run"]) == run
    assert_same_run(straight["run"], run)
    episodes = pd.read_csv(run / "episodes.csv")
    assert (episodes["return"] == 2 * episodes["length"]).all()


@pytest.mark.slow
def test_tuning_a_function_names_a_winner_and_goes_on(capfd):
    options = {"n_timesteps": 32, "n_evaluations": 1, "finalists": 1, "finalist_seeds": 1, **QUICK}
    options["search_space"] = {"defaults": False, "gamma": np.array([0.5])}
    make = functools.partial(Paid, 2.0)
    done = rollick.tune("ppo", make, n_trials=1, **options)
    assert done.folder == Path("logs/studies/ppo-Paid")
    assert [(x["state"], x["score"], x["gamma"]) for x in done.trials] == [("complete", 8, 0.5)]
    assert [row["candidate"] for row in done.finalists] == ["trial 0", "untuned"]
    assert done.best_settings == {"gamma": 0.5}
    assert rollick.train(env=make, conf_file=done.best).policy.settings.gamma == 0.5
    assert len(rollick.tune("ppo", make, n_trials=1, **options).trials) == 2
    assert "earlier trials count as these, by the names of their env" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("env", "options", "problem"),
    [
        ([lambda: Paid(1), lambda: Paid(2)], {}, "two values of env are both called Paid"),
        (Paid, {"vary": {"env_wrapper": [lambda x: x, lambda y: y]}}, "values of env_wrapper"),
        (Paid(), {}, "each run needs an env of its own"),
        (functools.partial(Paid, threading.Lock()), {}, "env cannot be sent to a worker"),
        ([], {}, "env is []"),
        (Paid, {"vary": {"gamma": 0.9}}, "vary: gamma is 0.9"),
        (Paid, {"vary": {"seed": [1]}}, "cannot have seed"),
        (Paid, {"vary": "gamma:0.9"}, "vary is 'gamma:0.9'"),
        (Paid, {"seeds": 3}, "seeds is 3"),
        (Paid, {"seeds": [1], "seed": 2}, "seed and seeds"),
        (Paid, {"pretrain_buffer": {"rewards": [1.0]}}, "cannot share data in memory"),
        (Paid, {"n_jobs": 0}, "n_jobs (--n-jobs)"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(env, options, problem):
    with pytest.raises(rollick.InputError) as error:
        rollick.sweep("ppo", env, **options)
    assert problem in str(error.value) and not Path("logs").exists()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"sampler": "grid"}, "sampler: 'grid' is not one of tpe"),
        ({"search_space": {"activation_fn": [torch.nn.ReLU]}}, "a study cannot store"),
    ],
)
def test_a_bad_study_is_refused_before_any_trial(options, problem):
    with pytest.raises(rollick.InputError, match=problem):
        rollick.tune("ppo", Paid, **options)
    assert not Path("logs").exists()


def test_record_asks_a_class_to_render_and_a_run_stands_for_its_folder():
    run = train("ppo", Paid, 16)
    video = rollick.record(run, "paid.gif", Paid, episodes=2, env_kwargs={"wage": 0.5})
    assert (video.path, video.timesteps) == (Path("paid.gif"), 8)
    assert video.evaluation.returns == (2, 2) and video.frames >= 10
    assert video._repr_html_().count("data:image/gif;base64,R0lGOD") == 1
    with pytest.raises(rollick.InputError, match="no render_mode rgb_array"):
        rollick.record(run.policy, env=lambda: Paid())
    assert rollick.report([run]).runs == 1
    assert rollick.resume(run, 32, env=Paid).timesteps == 32


@pytest.mark.parametrize(
    ("function", "add"), [(rollick.sweep, flags.add_workers), (rollick.tune, flags.add_tuning)]
)
def test_a_flag_has_the_default_of_the_argument_that_it_is_named_after(function, add):
    add(parser := argparse.ArgumentParser())
    parameters = inspect.signature(function).parameters
    for name, default in vars(parser.parse_args([])).items():
        assert parameters[name].default == default, name
