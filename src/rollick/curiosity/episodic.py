"""Paying a learner a bonus that depends on the episode's past."""

import collections
import math
from typing import Any

import numpy as np

from rollick.arrays import Array, State, join, take
from rollick.curiosity.bonuses import Bonus, Path, Steps
from rollick.data.dataset import Dataset
from rollick.data.normalizers import RewardScaler
from rollick.data.replay import Replay
from rollick.data.rewards import Rewards
from rollick.data.rollout import Batch
from rollick.data.transition import Transition
from rollick.envs.spaces.actions import ActionLayout
from rollick.randomness import derive_seed
from rollick.settings.base import Settings

_MOST_WAITING = 32
"""A replay learner's steps, before its first update or between two."""


class Episodic(Rewards):
    """Steps wait until a learner needs them, since they cost less together than one by one.

    Bonuses are divided by the running standard deviation of their discounted sum in an episode.
    """

    stores_bonuses = True

    def __init__(self, settings: Settings, actions: ActionLayout, bonus: Bonus) -> None:
        assert settings.curiosity is not None
        self._settings, self._options, self._actions = settings, settings.curiosity, actions
        self.bonus = bonus
        self.scaler = RewardScaler(settings.n_envs, self._options.int_gamma, math.inf)
        self.warm_up_steps = self._options.warm_up_rollouts * settings.rollout_length()
        self._random = np.random.default_rng(derive_seed(settings.seed, "curiosity"))
        self._epochs = getattr(settings, "n_epochs", 1)
        self._waiting: list[tuple[Any, ...]] = []
        self._slots: list[Array] = []
        self._earlier = np.zeros((0, settings.n_envs))
        """The last rollout's bonuses, where its open episodes stay for the next one."""
        self._history = collections.defaultdict[str, list[float]](list)

    def warm_up(self, transition: Transition) -> None:
        self.observe(transition)
        self.warm_up_steps -= 1
        if self.warm_up_steps % self._settings.rollout_length() == 0:
            steps, _, valid = self._take_waiting()
            self.bonus.observe(take(steps.next_observations, valid))
            self._fit(steps, np.flatnonzero(valid), self._epochs)
            self._history.clear()

    def add_dataset(self, data: Dataset) -> None:
        """Its steps get no bonus."""
        self.bonus.observe(data.next_observations)
        size = self._settings.rollout_length() * self._settings.n_envs
        for _ in range(self._options.warm_up_rollouts):
            part = data.part(self._random.integers(data.size, size=size))
            steps = Steps(
                part.observations, self._actions.to_unit(part.actions), part.next_observations
            )
            self._fit(steps, np.arange(size), self._epochs)
        self._history.clear()
        self.warm_up_steps = 0

    def observe(self, transition: Transition) -> None:
        step = transition.observations, transition.actions, transition.next_observations
        self._waiting.append((*step, transition.first, transition.valid))

    def of_rollout(self, batch: Batch) -> Array:
        steps, first, valid = self._take_waiting()
        bonuses = self._follow(steps, first, valid).reshape(-1, self._settings.n_envs)
        self._fit(steps, np.flatnonzero(valid), self._epochs)
        if getattr(self._settings, "whole_episodes", False):
            bonuses = self._earlier = np.concatenate([self._earlier, bonuses])[-len(batch.valid) :]
        # A rollout with no rows to learn from may have left its steps waiting: keep this batch's.
        bonuses = self.scaler.scale(bonuses[-len(batch.valid) :]).astype(np.float32)
        self._history["bonus"].append(float(bonuses.ravel()[batch.learning_rows].mean()))
        return np.stack([batch.rewards, bonuses], axis=2)

    def observe_stored(self, transition: Transition, replay: Replay, slots: Array) -> None:
        for start in range(0, len(slots), replay.envs):
            rows = slice(start, start + replay.envs)
            self.observe(transition if len(slots) == replay.envs else transition.part(rows))
            self._slots.append(slots[rows])
            if len(self._waiting) >= _MOST_WAITING:
                self._store(replay)

    def of_samples(self, rewards: Array, replay: Replay, paths: Array, progress: float) -> Array:
        if self._waiting and not replay.is_logged:
            self._store(replay)
        if self.bonus.learns:
            slots, observations = paths[:, 0], replay.observations
            successors = take(observations, replay.shift(slots, 1))
            steps = Steps(take(observations, slots), replay.actions[slots], successors)
            self._fit(steps, np.arange(len(slots)), 1)
        bonuses = self.scaler.scale(replay.bonuses[paths])
        self._history["bonus"].append(float(bonuses[:, 0].mean()))
        return self._options.ext_coef * rewards + self._options.int_coef.at(progress) * bonuses

    def take_metrics(self) -> dict[str, float]:
        metrics = {name: sum(values) / len(values) for name, values in self._history.items()}
        self._history.clear()
        return metrics

    def state(self) -> State:
        return {
            "bonus": self.bonus.state(),
            "scaler": self.scaler.state(),
            "warm_up_steps": self.warm_up_steps,
            "random": self._random.bit_generator.state,
            "waiting": self._waiting,
            "slots": self._slots,
            "earlier": self._earlier,
        }

    def load_state(self, state: State) -> None:
        self.bonus.load_state(state["bonus"])
        self.scaler.load_state(state["scaler"])
        self.warm_up_steps, self._earlier = state["warm_up_steps"], state["earlier"]
        self._waiting, self._slots = state["waiting"], state["slots"]
        self._random.bit_generator.state = state["random"]

    def _take_waiting(self) -> tuple[Steps, Array, Array]:
        """The steps in the order [time, envs], with their `first` and `valid`."""
        before, actions, after, first, valid = zip(*self._waiting, strict=True)
        self._waiting = []
        steps = Steps(join(before), self._actions.to_unit(np.concatenate(actions)), join(after))
        return steps, np.concatenate(first), np.concatenate(valid)

    def _follow(self, steps: Steps, first: Array, valid: Array) -> Array:
        """The steps' bonuses, not yet scaled. It brings all statistics up to date."""
        # A step reaches its successor, and an episode's first step its own observation before that.
        rows, is_reached = np.nonzero(np.stack([first & valid, valid], 1))
        is_start, envs = is_reached == 0, self._settings.n_envs
        observations = take(steps.next_observations, rows)
        for key, each in observations.items():
            each[is_start] = steps.observations[key][rows[is_start]]
        bonuses = np.zeros(len(valid))
        if len(rows):
            self.bonus.observe(observations)
            bonuses[valid] = self.bonus.follow(Path(observations, rows % envs, is_start))[~is_start]
        for step in zip(*(each.reshape(-1, envs) for each in (bonuses, first, valid)), strict=True):
            self.scaler(*step)
        return bonuses

    def _store(self, replay: Replay) -> None:
        (steps, first, valid), slots, self._slots = self._take_waiting(), self._slots, []
        replay.bonuses[np.concatenate(slots)[valid]] = self._follow(steps, first, valid)[valid]

    def _fit(self, steps: Steps, rows: Array, epochs: int) -> None:
        if self.bonus.learns and len(rows):
            self._history["predictor_loss"].append(
                self.bonus.fit(steps, rows, epochs, self._random)
            )
