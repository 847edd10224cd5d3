"""Shortcuts that several test files share."""

import csv
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.algorithms import ALGORITHMS
from rollick.api.assembly import assemble
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint
from rollick.settings.resolve import resolve

SAMPLES = Path(__file__).parents[2] / "shared" / "samples"
"""Other projects' files, which tests use where they are present."""
QUIET = {"seed": 0, "verbose": 0, "eval_freq": -1, "preset": "none", "device": "cpu"}
SMALL_REPLAY = {"net_arch": [16], "batch_size": 16, "learning_starts": 20, "buffer_size": 1000}
SHORT_UPDATES = {
    "ppo": {"n_steps": 16, "batch_size": 16, "n_epochs": 2},
    "dqn": SMALL_REPLAY | {"target_update_interval": 25},
    "qrdqn": SMALL_REPLAY | {"target_update_interval": 25, "n_quantiles": 5},
    "td7": SMALL_REPLAY | {"target_update_interval": 5, "embedding_dim": 8},
    **dict.fromkeys(["sac", "tqc", "crossq", "td3", "ddpg", "iql", "td3bc"], SMALL_REPLAY),
}


def train(algo, env, n_timesteps=200, **settings):
    """A quiet, seeded run with frequent updates."""
    settings = QUIET | SHORT_UPDATES.get(algo, {}) | settings
    return rollick.train(algo, env, n_timesteps=n_timesteps, **settings)


def slow(*values):
    """A parameter that only `make stress` takes."""
    return pytest.param(*values, marks=pytest.mark.slow)


def settings_for(algo="ppo", env="CartPole-v1", *layers, **settings):
    return resolve(ALGORITHMS[algo].settings_class(), algo, *layers, {"env": env, **settings})


@contextmanager
def assembled(algo, env, **settings):
    """A run's parts, for tests that drive them by hand."""
    with assemble(
        settings_for(algo, env, **QUIET | SHORT_UPDATES.get(algo, {}) | settings)
    ) as loop:
        yield loop


def gather(loop, steps):
    """Collect and store without learning, and return the transitions."""
    transitions = []
    for _ in range(steps):
        transitions.append(loop.collector.step(loop.agent.explore)[0])
        loop.agent.store(transitions[-1])
    return transitions


def assert_resumes_exactly(algo, make_env, total=600, stops=(137, 411), **settings):
    straight = train(algo, make_env(), total, **settings)
    run = train(algo, make_env(), total, callback=At(stops[0]), **settings)
    assert stops[0] <= run.timesteps < total
    for stop in stops[1:]:
        rollick.resume(run.path, env=make_env(), callback=At(stop))
    assert rollick.resume(run.path, env=make_env(), callback=[]).timesteps == straight.timesteps
    assert_same_run(straight.path, run.path)
    return straight.path, run.path


def table(path, name):
    file = Path(path) / f"{name}.csv"
    return list(csv.DictReader(file.read_text().splitlines())) if file.exists() else []


def weights(path, which="last", **options):
    network = rollick.load(path, which, **options).actor.network
    return torch.cat([tensor.flatten() for tensor in network.state_dict().values()]).cpu().numpy()


def assert_same_run(first, second):
    policies = (checkpoint.read(find_checkpoint(path), "policy")[0] for path in (first, second))
    np.testing.assert_equal(*(policy["weights"] for policy in policies))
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
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths} | options.pop("env", {})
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


class Learner(NamedTuple):
    algo: str
    is_discrete: bool
    backend: str

    def __str__(self):
        return f"{self.algo}-{'discrete' if self.is_discrete else 'continuous'}-{self.backend}"

    @property
    def task(self):
        return "CartPole-v1" if self.is_discrete else "Pendulum-v1"

    def suit(self, env):
        """Give a probe that ignores its actions the kind that this learner takes."""
        env.action_space = spaces.Discrete(2) if self.is_discrete else spaces.Box(-1, 1, (1,))
        return env

    def train(self, env, n_timesteps=200, **settings):
        return train(self.algo, env, n_timesteps, backend=self.backend, **settings)
