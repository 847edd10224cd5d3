"""What the collector needs from environments that run side by side."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import LARGEST_FLOAT32, Array, Arrays, State
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.masks import MaskLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.spaces.values import to_reward
from rollick.envs.vector.change_log import ChangeLog
from rollick.envs.vector.changes import Change
from rollick.errors import InputError
from rollick.notices import warn


class Outcome(NamedTuple):
    """One step of every environment. At an episode's end, the observation is its final one."""

    observations: Arrays
    rewards: Sequence[float] | Array
    terminated: Sequence[bool]
    truncated: Sequence[bool]
    """It may also be true where `terminated` is."""
    infos: Sequence[Any]
    """A mapping for each environment; complete at least where the episode ended."""
    lost: Sequence[int] = ()
    """Those that were lost with their worker. Their observations begin new episodes."""


class EnvFailure(Exception):  # noqa: N818
    """An environment raised, or returned something unusable. The collector adds the step."""

    def __init__(self, index: int | None, problem: str) -> None:
        super().__init__(index, problem)
        self.index = index
        self.problem = problem


class EnvGroup(ABC):
    """Environments that never reset by themselves, except where `resets_on_next_step` says so."""

    size: int
    name: str
    observation_layout: ObservationLayout
    action_layout: ActionLayout
    step_limit: int | None = None
    identities: frozenset[int] = frozenset()
    """The `id` of each of its environments that lives in this process."""
    resets_on_next_step = False
    """The step after an episode's end only resets that environment, and ignores its action."""
    gives_every_info = False
    """Set by whoever needs complete infos on every step, and not only at an episode's end."""
    masks: MaskLayout | None = None
    """Once it is asked to `use_masks`."""

    def use_masks(self) -> None:
        """From the next reset on, each observation comes with its action mask."""
        if self.masks is not None:
            return
        before = self.observation_layout
        layout = ObservationLayout(before.space, self.action_layout.choices, before.absent)
        self.masks, self.observation_layout = MaskLayout(layout, self.action_layout), layout
        self._start_reading_masks()

    def offers_masks(self) -> bool:
        """Whether the environments have action masks, as far as their resets have shown."""
        return False

    def renew_masks(self, packed: Arrays, indices: list[int]) -> None:
        """Ask those environments for their masks again, if those come from a method."""
        raise NotImplementedError

    def _start_reading_masks(self) -> None:
        raise InputError(
            f"action_mask: compiled environments and Atari games have no masks, and {self.name} "
            "is one. Leave it out."
        )

    @abstractmethod
    def start(self, seed: int) -> Arrays:
        """Reset every environment from `seed`. Separate copies get `seed`, `seed + 1` and so on."""

    @abstractmethod
    def reset(self, indices: list[int]) -> Arrays:
        """Begin the next episode in those environments, and return their rows only."""

    @abstractmethod
    def step(self, actions: Array) -> Outcome:
        """Step with a policy's actions, [size, components]."""

    def has_attr(self, name: str) -> bool:
        """Whether the environments have an attribute, such as the method `compute_reward`."""
        return False

    def call_method(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call it on the first environment, once with each tuple of arguments."""
        raise AttributeError(name)

    @functools.cached_property
    def changes(self) -> ChangeLog:
        """What `apply` has done. Once a checkpoint's are loaded, `restore` does them again."""
        return ChangeLog(0)

    @abstractmethod
    def unsupported_reason(self, name: str, is_call: bool) -> str | None:
        """Why an attribute or a method is out of reach. Ask before `get_attr` or `apply`."""

    def get_attr(self, name: str) -> list[Any]:
        """Each environment's value."""
        raise NotImplementedError

    def apply(self, change: Change) -> list[Any]:
        """Make it in each environment, record it in `changes`, and return their results."""
        raise NotImplementedError

    @abstractmethod
    def snapshot(self) -> State:
        """What `restore` needs to bring new copies of the environments to where these are."""

    @abstractmethod
    def restore(self, snapshot: State) -> tuple[Arrays, Array | None] | None:
        """Go to a snapshot, if it can. Returns the observations, and any returns of a replay."""

    @abstractmethod
    def close(self) -> None: ...


def warn_of_unused_masks(envs: EnvGroup) -> None:
    """Once they have been reset, since their `info` may be the only sign."""
    if envs.masks is None and not envs.action_layout.is_continuous and envs.offers_masks():
        warn(
            f"{envs.name} offers action masks, but they are off, so it will get illegal actions. "
            "Set action_mask=True."
        )


def checked_rewards(rewards: Sequence[Any] | Array) -> Array:
    """float64 [envs]."""
    try:
        values = np.array(rewards, np.float64)
        if values.ndim == 1 and sum(map(abs, values.tolist())) < LARGEST_FLOAT32:
            return values
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    checked = np.empty(len(rewards))
    for index, reward in enumerate(rewards):
        try:
            checked[index] = to_reward(reward)
        except ValueError as error:
            raise EnvFailure(index, str(error)) from None
    return checked
