"""Random Network Distillation: Burda et al., arXiv 1810.12894.

A step's bonus is how badly the predictor embeds the observation that the step led to.
"""

import math

import numpy as np

from rollick.arrays import Array, Arrays, State, join, take
from rollick.curiosity.distillation import Distillation
from rollick.data.dataset import Dataset
from rollick.data.normalizers import RewardScaler
from rollick.data.replay import Replay
from rollick.data.rewards import Rewards
from rollick.data.rollout import Batch
from rollick.data.transition import Transition
from rollick.envs.spaces.observations import ObservationLayout
from rollick.randomness import derive_seed
from rollick.recording.backend import Backend
from rollick.settings.base import Settings

_STEPS_BETWEEN_STATISTICS = 32
"""A replay learner's new steps are included in batches, which costs less than one by one."""


class RND(Rewards):
    def __init__(self, settings: Settings, layout: ObservationLayout, backend: Backend) -> None:
        assert settings.curiosity is not None
        self._settings, self._options = settings, settings.curiosity
        self.distillation = Distillation(settings, layout, backend)
        self.scaler = RewardScaler(settings.n_envs, self._options.int_gamma, math.inf)
        self.warm_up_steps = self._options.warm_up_rollouts * settings.rollout_length()
        self._random = np.random.default_rng(derive_seed(settings.seed, "curiosity"))
        self._waiting: list[tuple[Arrays, Array]] = []
        self._has_scale = False
        self._epochs = getattr(settings, "n_epochs", 1)
        self._history: list[list[float]] = []

    def warm_up(self, transition: Transition) -> None:
        """The predictor learns too. Its first errors are huge, and would set the scale for good."""
        self._waiting.append((transition.next_observations, transition.valid))
        self.warm_up_steps -= 1
        if self.warm_up_steps % self._settings.rollout_length() == 0:
            observations, valid = self._take_waiting()
            rows = np.flatnonzero(valid)
            if len(rows):
                self.distillation.observe(take(observations, rows))
                self._fit(
                    observations, self.distillation.errors(observations)[1], rows, self._epochs
                )

    def add_dataset(self, data: Dataset) -> None:
        size = self._settings.rollout_length() * self._settings.n_envs
        self.distillation.observe(data.next_observations)
        for _ in range(self._options.warm_up_rollouts):
            observations = take(data.next_observations, self._random.integers(data.size, size=size))
            targets = self.distillation.errors(observations)[1]
            self._fit(observations, targets, np.arange(size), self._epochs)
        self.warm_up_steps = 0

    def of_rollout(self, batch: Batch) -> Array:
        is_new = np.isin(range(batch.rewards.size), batch.learning_rows).reshape(
            batch.rewards.shape
        )
        observations = join(batch.next_observations)
        errors, targets = self._include(observations, is_new)
        bonuses = self._pay(observations, errors, targets, batch.learning_rows, self._epochs)
        return np.stack([batch.rewards, bonuses.reshape(is_new.shape)], axis=2)

    def observe_stored(self, transition: Transition, replay: Replay, slots: Array) -> None:
        envs, observations = self._settings.n_envs, transition.next_observations
        for rows in (slice(start, start + envs) for start in range(0, len(transition.valid), envs)):
            self._waiting.append((take(observations, rows), transition.valid[rows]))
            if len(self._waiting) >= _STEPS_BETWEEN_STATISTICS:
                self._include(*self._take_waiting())

    def of_samples(self, rewards: Array, replay: Replay, paths: Array, progress: float) -> Array:
        if not self._has_scale:
            if not self._waiting:
                # Pretraining collects nothing, so there is nothing to explore yet.
                return self._options.ext_coef * rewards
            self._include(*self._take_waiting())
        observations = take(replay.observations, replay.shift(paths.ravel(), 1))
        sampled = np.arange(0, paths.size, paths.shape[1])
        bonuses = self._pay(observations, *self.distillation.errors(observations), sampled, 1)
        weight = self._options.int_coef.at(progress)
        return self._options.ext_coef * rewards + weight * bonuses.reshape(paths.shape)

    def take_metrics(self) -> dict[str, float]:
        history, self._history = self._history, []
        means = (sum(column) / len(column) for column in zip(*history, strict=True))
        return dict(zip(("bonus", "predictor_loss"), means, strict=False))

    def state(self) -> State:
        return {
            "distillation": self.distillation.state(),
            "scaler": self.scaler.state(),
            "warm_up_steps": self.warm_up_steps,
            "random": self._random.bit_generator.state,
            "waiting": self._waiting,
            "has_scale": self._has_scale,
        }

    def load_state(self, state: State) -> None:
        self.distillation.load_state(state["distillation"])
        self.scaler.load_state(state["scaler"])
        self.warm_up_steps, self._has_scale = state["warm_up_steps"], state["has_scale"]
        self._random.bit_generator.state, self._waiting = state["random"], state["waiting"]

    def _include(self, observations: Arrays, is_new: Array) -> tuple[Array, Array]:
        """Bring the statistics up to date with the steps that `is_new` [time, envs] marks."""
        self.distillation.observe(
            observations if is_new.all() else take(observations, is_new.ravel())
        )
        errors, targets = self.distillation.errors(observations)
        never = np.zeros(is_new.shape[1], bool)
        for bonuses, valid in zip(errors.reshape(is_new.shape).astype(float), is_new, strict=True):
            self.scaler(bonuses, never, valid)
        self._has_scale = True
        return errors, targets

    def _take_waiting(self) -> tuple[Arrays, Array]:
        observations, valid = zip(*self._waiting, strict=True)
        self._waiting = []
        return join(observations), np.array(valid)

    def _pay(
        self, observations: Arrays, errors: Array, targets: Array, rows: Array, epochs: int
    ) -> Array:
        """The bonuses for `errors`. The predictor then learns from `rows`."""
        bonuses = self.scaler.scale(errors).astype(np.float32)
        loss = self._fit(observations, targets, rows, epochs)
        self._history.append([float(bonuses[rows].mean()), loss])
        return bonuses

    def _fit(self, observations: Arrays, targets: Array, rows: Array, epochs: int) -> float:
        return self.distillation.fit(observations, targets, rows, epochs, self._random)
