"""Tune a learner of `auto` for its score in a fixed time, over tasks that are not held out.

Run one process for each core: they share the study. A trial trains on one task after another,
and is pruned when its mean so far is poor. The first trial has the shipped values.
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import rollick
from rollick.api import session
from rollick.api.auto.candidates import settings_of
from rollick.api.auto.request import Request
from rollick.api.auto.survey import look
from rollick.studies import spaces
from rollick.studies.spaces import Range
from rollick.studies.study import load_optuna, open_study

from learning import play
from suite import PRACTICE, TUNED

TASKS = TUNED | PRACTICE
FIRST_SEED, EPISODES, HIGHEST = 1000, 10, 1.2


def measure(
    candidate: str, name: str, seconds: float, seed: int, values: dict
) -> tuple[int, float, float]:
    """The steps, the mean return, and that from 0 for random actions to 1 for the threshold."""
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        given = {"seed": seed, "log_folder": folder, "verbose": 0, "num_threads": 1}
        request = Request.new(task.make, {}, given | {"time_budget": 120})
        survey = look(request.settings.model_copy(update={"time_budget": 15}))
        own = values | {"time_budget": seconds, "eval_freq": -1}
        run = session.train(spaces.applied(settings_of(candidate, survey, request), own))
        evaluation = play(rollick.load(run.path), EPISODES, env=task.make)
    chance = survey.returns.mean if survey.returns and task.score == "mean_return" else 0
    share = (getattr(evaluation, task.score) - chance) / (task.threshold - chance)
    return run.timesteps, evaluation.mean_return, min(max(share, 0), HIGHEST)


def rates(*firsts: str) -> list[str]:
    return [f"lin_{each}_to_{float(each) / 10:.1e}" for each in firsts]


class Study(NamedTuple):
    candidate: str
    seconds: dict[str, float]
    """For each task: a part of what a finalist gets, so that few trials reach the threshold."""
    space: spaces.Space


STUDIES = {
    "ppo-continuous": Study(
        "ppo",
        {"ContinuousLander": 10, "Reacher": 10, "HalfCheetah": 25, "Biped": 25, "Walker": 25},
        {
            "learning_rate": rates("5e-4", "1e-3", "2e-3", "4e-3"),
            "n_steps": [32, 64, 128],
            "batch_size": [64, 128, 256],
            "n_epochs": Range(low=5, high=16),
            "gae_lambda": Range(low=0.8, high=0.97, scale="horizon"),
            "log_std_init": Range(low=-1.6, high=-0.4),
        },
    ),
    "ppo-discrete": Study(
        "ppo",
        {"LunarLander": 10, "Taxi": 6, "Breakout": 15, "DoorKey": 20},
        {
            "learning_rate": rates("1e-3", "2e-3", "4e-3"),
            "n_steps": [32, 64, 128],
            "batch_size": [128, 256, 512],
            "n_epochs": Range(low=2, high=8),
            "gae_lambda": Range(low=0.8, high=0.98, scale="horizon"),
            "ent_coef": ["lin_0.01", "lin_0.02", "lin_0.04"],
        },
    ),
    "dqn": Study(
        "dqn",
        {"LunarLander": 8, "MountainCar": 10, "Breakout": 15, "Taxi": 6},
        {
            "learning_rate": rates("1e-3", "2e-3", "4e-3"),
            "batch_size": [64, 128],
            "gradient_steps": [1, 2],
            "n_steps": [3, 5],
            "target_update_interval": Range(low=200, high=2000, scale="log"),
            "buffer_size": [50_000, 1_000_000],
        },
    ),
    "sac": Study(
        "sac",
        {"ContinuousLander": 12, "Reacher": 10, "HalfCheetah": 25, "Walker": 35},
        {
            "learning_rate": rates("1.5e-3", "3e-3", "6e-3"),
            "net_arch": [[64, 64], [96, 96]],
            "batch_size": [64, 128],
            "n_envs": [4, 8],
            "tau": Range(low=0.01, high=0.08, scale="log"),
            "n_steps": [2, 3, 5],
        },
    ),
}


def objective(plan: Study, trial) -> float:
    values, shares = spaces.sample(plan.space, trial) if trial.number else {}, []
    for step, (name, seconds) in enumerate(plan.seconds.items()):
        shares.append(measure(plan.candidate, name, seconds, FIRST_SEED + trial.number, values)[2])
        trial.report(statistics.fmean(shares), step)
        if is_pruned := len(shares) < len(plan.seconds) and trial.should_prune():
            break
    print(trial.number, *(f"{each:.2f}" for each in shares), values, flush=True)
    if is_pruned:
        raise load_optuna().TrialPruned
    return statistics.fmean(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--journal", type=Path, default="logs/auto_tuning.log")
    parser.add_argument("--minutes", type=float, default=15)
    arguments, optuna = parser.parse_args(), load_optuna()
    study = open_study(str(arguments.journal), arguments.study)
    study.sampler = optuna.samplers.TPESampler(
        multivariate=True, constant_liar=True, n_startup_trials=8
    )
    study.pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)
    plan = STUDIES[arguments.study]
    study.optimize(functools.partial(objective, plan), timeout=60 * arguments.minutes)


if __name__ == "__main__":
    main()
