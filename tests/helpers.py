"""Shortcuts that several test files share."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import rollick
from rollick.algorithms import ALGORITHMS
from rollick.settings.resolve import resolve

QUIET = {"seed": 0, "verbose": 0, "eval_freq": -1, "preset": "none", "device": "cpu"}
SHORT_UPDATES = {"ppo": {"n_steps": 16, "batch_size": 16, "n_epochs": 2}}


def train(algo, env, n_timesteps=200, **settings):
    """A quiet, seeded run with frequent updates."""
    settings = QUIET | SHORT_UPDATES.get(algo, {}) | settings
    return rollick.train(algo, env, n_timesteps=n_timesteps, **settings)


def settings_for(algo="ppo", env="CartPole-v1", *layers, **settings):
    return resolve(ALGORITHMS[algo].settings_class(), algo, *layers, {"env": env, **settings})


def table(path, name):
    with (Path(path) / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def weights(path, which="last", **options):
    network = rollick.load(path, which, **options).actor.network
    return torch.cat([tensor.flatten() for tensor in network.state_dict().values()]).cpu().numpy()


def assert_same_run(first, second):
    np.testing.assert_array_equal(weights(first), weights(second))
    assert table(first, "episodes") == table(second, "episodes")
    timeless = [
        [{**row, "seconds": 0, "steps_per_second": 0} for row in table(path, "metrics")]
        for path in (first, second)
    ]
    assert timeless[0] == timeless[1]


class At(rollick.Callback):
    """Does something once, when the run reaches a step. By default it stops the run."""

    def __init__(self, timesteps, action=rollick.Training.stop):
        self.timesteps, self.action = timesteps, action

    def on_step(self, training):
        if training.timesteps >= self.timesteps:
            self.timesteps = np.inf
            self.action(training)


def launch(*words, **options):
    """Start a new Python process that can import `probes`."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent)} | options.pop("env", {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, *map(str, words)], env=environment, **streams | options
    )


def finish(process):
    """The exit status, standard output and standard error."""
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    return process.returncode, output, errors
