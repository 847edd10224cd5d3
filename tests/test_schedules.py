"""Schedules as text and as functions, and stopping at a return."""

import json
import math

import numpy as np
import pytest
import torch

import rollick
from rollick.runs.folder import read_settings
from rollick.settings.flag_values import parse_pairs
from rollick.settings.schedules import Schedule
from rollick.settings.yaml_files import parse_yaml
from rollick.studies import spaces
from rollick.studies.jobs import Job
from rollick.studies.report.labels import by_label
from rollick.studies.report.runs import read_runs

from helpers import At, assert_same_run, settings_for, table, train, weights
from probes import Counter

CURVES = {
    "lin_4": [4, 3, 2, 1, 0],
    "cos_4": [4, 2 + math.sqrt(2), 2, 2 - math.sqrt(2), 0],
    "cos_1_to_3": [1, 2 - math.sqrt(0.5), 2, 2 + math.sqrt(0.5), 3],
    "exp_16_to_1": [16, 8, 4, 2, 1],
    "lin_0_to_6_at_0.25_to_0": [0, 6, 4, 2, 0],
    "lin_4_to_2_at_0.5": [4, 3, 2, 2, 2],
    "cos_0_to_2_at_0.5_to_0": [0, 1, 2, 1, 0],
    "exp_1e-2_to_1e-4_at_0.5_to_1": [1e-2, 1e-3, 1e-4, 1e-2, 1],
    "step_3_to_2_at_0.5_to_1_at_0.8": [3, 3, 2, 2, 1],
    "cos_2_to_2": [2] * 5,
}


@pytest.mark.parametrize(("text", "expected"), CURVES.items())
def test_each_form_in_flags_files_search_spaces_and_jobs(text, expected):
    given = parse_pairs([f"learning_rate:{text}"])
    assert given == parse_yaml(f"{{learning_rate: {text}}}", "file") == {"learning_rate": text}
    settings = spaces.applied(settings_for(), given)
    schedule = Job("job", settings.written()).settings().learning_rate
    assert schedule == settings.learning_rate
    values = [schedule.at(progress) for progress in (0, 0.25, 0.5, 0.75, 1, 1.5)]
    assert values == pytest.approx([*expected, expected[-1]])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("cosine_1", "is not a number, lin_X or cos_X"),
        ("lin_1_to_0_at_half", "is not a number"),
        ("exp_1", "values above 0"),
        ("exp_1_to_0", "values above 0"),
        ("step_1_to_0", "at which each value begins"),
        ("lin_1_to_2_to_3", "needs an _at_P"),
        ("lin_1_to_2_at_50", "fraction of the run"),
        ("lin_1_to_2_at_0.5_to_3_at_0.4", "above the one before"),
        ("lin_1_to_-1_at_0.5_to_1", "is negative"),
        (lambda remaining: 1 / remaining, "raised ZeroDivisionError.* for 0"),
        (lambda remaining: math.nan, "returned nan for a remaining progress of 1"),
        (lambda remaining: "1e-3", "must return a finite number"),
        (lambda remaining: remaining - 0.5, "value -0.5 is negative"),
    ],
)
def test_refusals(value, message):
    with pytest.raises(rollick.InputError, match=f"learning_rate: .*{message}"):
        settings_for(learning_rate=value)


def test_a_warm_up_from_zero_leaves_curiosity_a_learning_rate():
    texts = "lin_3", "lin_1_to_3", "lin_0_to_3", "lin_0.1_to_3_at_0.1_to_0"
    assert [Schedule.parse(text).base_value for text in texts] == [3, 1, 3, 3]


def test_updates_follow_a_schedule_that_ends_where_it_began(backend):
    def trained(rate):
        return weights(train("ppo", "CartPole-v1", 48, learning_rate=rate, backend=backend).path)

    assert np.array_equal(trained("step_0_to_1_at_0.1_to_0_at_0.2"), trained(0))
    assert not np.array_equal(trained("step_0_to_1e-3_at_0.5_to_0_at_0.9"), trained(0))


@pytest.mark.parametrize(
    ("algo", "names", "options"),
    [
        ("ppo", "learning_rate critic_learning_rate clip_range clip_range_vf ent_coef", {}),
        ("dqn", "learning_rate prioritized_replay_beta", {"prioritized_replay": True}),
    ],
)
def test_a_function_gets_the_remaining_progress_and_stays_recorded(algo, names, options):
    runs = [
        train(
            algo, "CartPole-v1", 64, backend="kernels", **options, **dict.fromkeys(names.split(), x)
        )
        for x in ("lin_0.015625", lambda remaining: torch.tensor(remaining / 64))
    ]
    assert_same_run(*(run.path for run in runs))


def decay(remaining):
    return 1e-3 * remaining**2


def test_a_run_with_a_function_loads_and_resumes_exactly(capsys):
    straight = train("ppo", "CartPole-v1", 96, learning_rate=decay)
    run = train("ppo", "CartPole-v1", 96, learning_rate=decay, callback=At(40))
    stored = read_settings(run.path / "settings.yaml")["learning_rate"]
    assert stored.description == "decay 0.001,0.0005625,0.00025,6.25e-05,0"
    assert rollick.load(run.path).predict(np.zeros(4))[0] in (0, 1)
    with pytest.raises(rollick.InputError, match="Pass learning_rate= again"):
        rollick.resume(run.path, callback=[])
    with pytest.raises(rollick.InputError, match="cannot become"):
        rollick.resume(run.path, learning_rate=1e-3)
    rollick.resume(run.path, learning_rate=lambda left: left**2 * 1e-3, callback=[])
    assert_same_run(straight.path, run.path)
    assert "differs" not in capsys.readouterr().err
    rollick.resume(run.path, 112, learning_rate=lambda left: 1e-4)
    assert "this one gives 0.0001,0.0001" in capsys.readouterr().err


def test_a_function_that_fails_between_its_trials_ends_the_run_which_is_saved(tmp_path):
    with pytest.raises(rollick.TrainingError, match=r"clip_range: .* returned -1 .* of 0\.333"):
        train("ppo", "CartPole-v1", 48, clip_range=lambda left: -1 if 0.31 < left < 0.34 else 0.2)
    assert len(table(tmp_path / "logs/ppo/CartPole-v1_1", "metrics")) == 1
    run = rollick.resume("logs/ppo/CartPole-v1_1", clip_range=lambda left: 0.2)
    assert run.timesteps == 48


def test_a_report_tells_two_lambdas_apart(tmp_path):
    for rate in (lambda left: 1e-3, lambda left: 1e-4, "cos_1e-3"):
        train("ppo", "CartPole-v1", 16, learning_rate=rate)
    labels = by_label(read_runs([tmp_path])[0])
    assert len(labels) == 3 and "ppo learning_rate:cos_0.001" in labels


class Improving(Counter):
    """Its k-th seeded episode returns k, and checking the environment takes the first."""

    def __init__(self, episodes=0):
        super().__init__(length=1)
        self.episodes = episodes - 1

    def reset(self, *, seed=None, options=None):
        self.episodes += seed is not None
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.episodes, *rest


def status(run):
    return json.loads((run.path / "run.json").read_text())["status"]


def test_a_run_ends_at_the_first_evaluation_that_reaches_stop_at_return(capsys):
    options = {"eval_env": Improving, "eval_freq": 10, "eval_episodes": 1}
    run = train("ppo", Counter, 100, stop_at_return=3, **options)
    assert (run.timesteps, run.evaluation.mean_return, status(run)) == (30, 3, "finished")

    again = rollick.resume(run.path, env=Counter, eval_env=Improving, verbose=1)
    assert (again.timesteps, status(again)) == (30, "finished")
    assert "has reached its stop_at_return, 3" in capsys.readouterr().err
    objects = {"env": Counter, "eval_env": Improving}
    assert rollick.resume(run.path, stop_at_return=4, **objects).timesteps == 70
    assert rollick.resume(run.path, eval_env_kwargs={"episodes": 2}, **objects).timesteps == 90
    assert rollick.resume(run.path, stop_at_return=None, **objects).timesteps == 100
    assert_same_run(train("ppo", Counter, 100, **options).path, run.path)


def test_stop_at_return_is_refused_without_evaluations(tmp_path):
    with pytest.raises(rollick.InputError, match="Set eval_freq above 0"):
        train("ppo", Counter, stop_at_return=3)
    with pytest.raises(rollick.InputError, match="Pass eval_env"):
        train("ppo", Counter(), stop_at_return=3, eval_freq=10)
    assert not (tmp_path / "logs").exists()


def test_the_zoos_reward_threshold(capsys):
    name = "stable_baselines3.common.callbacks.StopTrainingOnRewardThreshold"
    run = train("ppo", Counter, eval_freq=5, callback={name: {"reward_threshold": 3}})
    assert (run.timesteps, status(run)) == (5, "finished")
    assert "too small" not in capsys.readouterr().err
