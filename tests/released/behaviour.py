"""What a stored run does: how its policies act, and what it learns when it is resumed."""

import csv
import shutil
from pathlib import Path

import numpy as np
from gymnasium import spaces

import rollick

import released.user_code  # noqa: F401  Importing it is the consent that its runs need.

EPISODE_LENGTHS = (20, 12)
RESUMED_TO = 220
_CLOCK = ("seconds", "steps_per_second")


def actions(checkpoint, observations):
    """[steps, components], for flattened `observations`: two episodes, with the state carried."""
    policy, taken = rollick.load(checkpoint, device="cpu"), []
    for episode in np.split(observations, EPISODE_LENGTHS[:1]):
        state = None
        for row in episode:
            action, state = policy.predict(spaces.unflatten(policy.observation_space, row), state)
            taken.append(np.ravel(action))
    return np.array(taken)


def resumed(run, **changes):
    """Resumes a copy in the working folder, and returns its last metrics and episode."""
    copy = shutil.copytree(run, Path("resumed", run.name))
    assert rollick.resume(copy, RESUMED_TO, log_interval=1, **changes).timesteps == RESUMED_TO
    return {name: _last_row(copy / f"{name}.csv") for name in ("metrics", "episodes")}


def _last_row(file):
    *_, row = csv.DictReader(file.read_text().splitlines())
    return {name: float(text) for name, text in row.items() if text and name not in _CLOCK}
