"""The bonuses that depend on an episode's past."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays, State, restore
from rollick.curiosity.distillation import Distillation
from rollick.curiosity.inverse_dynamics import InverseDynamics
from rollick.curiosity.visits import Visits
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.kernels.ellipsoids import elliptical_bonuses
from rollick.recording.backend import Backend
from rollick.settings.base import Settings


class Path(NamedTuple):
    """The observations that some environments have come to. Those of each are in order."""

    observations: Arrays
    envs: Array
    is_start: Array
    """It begins an episode."""


class Steps(NamedTuple):
    """For a bonus's networks to learn from."""

    observations: Arrays
    actions: Array
    """With continuous components from -1 to 1."""
    next_observations: Arrays


class Bonus(ABC):
    learns = True

    @abstractmethod
    def observe(self, observations: Arrays) -> None:
        """Include them in any statistics."""

    @abstractmethod
    def follow(self, path: Path) -> Array:
        """Remember each observation in turn, and return the bonus for reaching it, [rows]."""

    def fit(self, steps: Steps, rows: Array, epochs: int, random: np.random.Generator) -> float:
        """If it `learns`: do so from those `rows`, and return the mean loss."""
        raise NotImplementedError

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def load_state(self, state: State) -> None: ...


class Counts(Bonus):
    """1 for a first visit or, with `revisits`, 1 / sqrt(N(s')) for the N-th."""

    learns = False

    def __init__(self, settings: Settings, layout: ObservationLayout, *_: Any) -> None:
        assert settings.curiosity is not None
        self._visits, self._pays_revisits = Visits(settings, layout), settings.curiosity.revisits

    def observe(self, observations: Arrays) -> None:
        self._visits.observe(observations)

    def follow(self, path: Path) -> Array:
        visits = self._visits.count(*path)
        return visits**-0.5 if self._pays_revisits else (visits == 1).astype(float)

    def state(self) -> State:
        return self._visits.state()

    def load_state(self, state: State) -> None:
        self._visits.load_state(state)


class NovelD(Bonus):
    """max(e(s') - e(s) / 2, 0) for a first visit, where e is the length of RND's error.

    Zhang et al., "NovelD: a simple yet effective exploration criterion", NeurIPS 2021.
    """

    def __init__(
        self, settings: Settings, layout: ObservationLayout, _: ActionLayout, backend: Backend
    ) -> None:
        self.distillation = Distillation(settings, layout, backend)
        self._visits, self._latest = Visits(settings, layout), [0.0] * settings.n_envs
        """Each environment's e(s)."""

    def observe(self, observations: Arrays) -> None:
        self._visits.observe(observations)
        self.distillation.observe(observations)

    def follow(self, path: Path) -> Array:
        errors, latest, gains = (
            np.sqrt(self.distillation.errors(path.observations)[0]),
            self._latest,
            [],
        )
        for env, error in zip(path.envs.tolist(), errors.tolist(), strict=True):
            gains.append(error - latest[env] / 2)
            latest[env] = error
        return np.maximum(gains, 0) * (self._visits.count(*path) == 1)

    def fit(self, steps: Steps, rows: Array, epochs: int, random: np.random.Generator) -> float:
        _, targets = self.distillation.errors(steps.next_observations)
        return self.distillation.fit(steps.next_observations, targets, rows, epochs, random)

    def state(self) -> State:
        return {
            "distillation": self.distillation.state(),
            "visits": self._visits.state(),
            "latest": self._latest,
        }

    def load_state(self, state: State) -> None:
        self.distillation.load_state(state["distillation"])
        self._visits.load_state(state["visits"])
        self._latest = state["latest"]


class E3B(Bonus):
    """p^T K p for the features p of s', where K is the inverse of the episode's covariance so far.

    For one-hot features that is about 1 / N(s'). Henaff et al., arXiv 2210.05805.
    """

    def __init__(
        self, settings: Settings, layout: ObservationLayout, actions: ActionLayout, backend: Backend
    ) -> None:
        self.model = InverseDynamics(settings, layout, actions, backend)
        self._inverses = np.zeros((settings.n_envs, self.model.size, self.model.size))

    def observe(self, observations: Arrays) -> None:
        self.model.standardize.observe(observations)

    def follow(self, path: Path) -> Array:
        features = self.model.features(path.observations)
        return elliptical_bonuses(self._inverses, features, path.envs, path.is_start)

    def fit(self, steps: Steps, rows: Array, epochs: int, random: np.random.Generator) -> float:
        return self.model.fit(*steps, rows, epochs, random)

    def state(self) -> State:
        return {"model": self.model.state(), "inverses": self._inverses}

    def load_state(self, state: State) -> None:
        self.model.load_state(state["model"])
        restore(self._inverses, state["inverses"])


BONUSES: dict[str, Callable[..., Bonus]] = {"episodic": Counts, "noveld": NovelD, "e3b": E3B}
