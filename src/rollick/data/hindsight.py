"""Hindsight experience replay (Andrychowicz et al., arXiv 1707.01495), as a function of samples."""

from typing import Any

import numpy as np

from rollick.arrays import VECTOR, Array, Arrays
from rollick.data.replay import Replay
from rollick.envs.goals import Goals
from rollick.settings.replay import Hindsight


def choose_goals(
    replay: Replay, slots: Array, goals: Goals, settings: Hindsight, random: np.random.Generator
) -> tuple[Array, Array]:
    """The rows of `slots` to relabel, and for each a goal that its episode achieved [rows, size].

    Candidates are the states that the episode's steps led to: for `future`, this step's and later
    ones. An episode that is still open counts as far as it has come.
    """
    is_chosen = random.random(len(slots)) * (settings.n_sampled_goal + 1) >= 1
    rows = np.flatnonzero(is_chosen & can_relabel(replay, slots))
    before, after = replay.reach(slots[rows])
    earliest: Any = {"future": 1, "final": after, "episode": 1 - before}[
        settings.goal_selection_strategy
    ]
    sources = replay.shift(slots[rows], random.integers(earliest, after + 1))
    return rows, replay.observations[VECTOR][sources, goals.achieved]


def can_relabel(replay: Replay, slots: Array) -> Array:
    """Where rewards read infos, a dataset's steps cannot be relabelled, since they have none."""
    return np.ones(len(slots), bool) if replay.infos is None else replay.infos.is_known[slots]


def relabel(
    replay: Replay, paths: Array, desired: Array, goals: Goals, terminated: Array
) -> tuple[Array, Array]:
    """The rewards and terminations of `paths` [rows, steps], had the goals been `desired`.

    A stored termination stands unless the environment says that the real goal caused it.
    """
    achieved = replay.observations[VECTOR][replay.shift(paths.ravel(), 1), goals.achieved]
    desired, infos = np.repeat(desired, paths.shape[1], axis=0), _infos(replay, paths.ravel())
    if goals.terminated is not None:
        ends = np.flatnonzero(terminated)
        real = replay.observations[VECTOR][paths.ravel()[ends], goals.desired]
        terminated = goals.terminated(achieved, desired, infos).reshape(paths.shape) != 0
        accidents = ends[goals.terminated(achieved[ends], real, infos[ends]) == 0]
        terminated.flat[accidents] = True
    return goals.reward(achieved, desired, infos).reshape(paths.shape), terminated


def rewards_agree(replay: Replay, slots: Array, goals: Goals) -> bool:
    """Whether `compute_reward` gives the stored rewards for the real goals, but for a few."""
    vectors = replay.observations[VECTOR]
    achieved = vectors[replay.shift(slots, 1), goals.achieved]
    computed = goals.reward(achieved, vectors[slots, goals.desired], _infos(replay, slots))
    return bool(np.isclose(computed, replay.rewards[slots], rtol=1e-3, atol=1e-4).mean() > 0.9)


def show_goals(frames: Arrays, rows: Array, desired: Array, goals: Goals) -> None:
    """Write `desired` into every stacked frame of those rows."""
    vectors = frames[VECTOR]
    vectors.reshape(len(vectors), -1, goals.frame_size)[rows, :, goals.desired] = desired[:, None]


def _infos(replay: Replay, slots: Array) -> Array:
    return np.full(len(slots), {}) if replay.infos is None else replay.infos.read(slots)
