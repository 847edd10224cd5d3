"""What the loop needs from an algorithm."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import nn

from rollick.arrays import Array, Arrays, Carry, State
from rollick.data.dataset import Dataset
from rollick.data.normalizers import RewardScaler
from rollick.data.preprocessor import Preprocessor
from rollick.data.rewards import Rewards
from rollick.data.transition import Transition
from rollick.envs.goals import Goals
from rollick.envs.spaces.actions import ActionLayout
from rollick.nets.mlp import MLP
from rollick.nets.network import Network
from rollick.nets.optimizer import Optimizer
from rollick.settings.base import Settings


class Backend(NamedTuple):
    name: str
    """`kernels` or `torch`."""
    device: torch.device


class AgentContext(NamedTuple):
    """All that an agent knows of its environments and its machine."""

    preprocessor: Preprocessor
    actions: ActionLayout
    reward_scaler: RewardScaler | None
    goals: Goals | None
    """Present where hindsight replay is on."""
    threads: int
    rewards: Rewards
    may_pair: bool = False
    """Two threads may take a network each, in place of `threads` for BLAS."""


class Diverged(ArithmeticError):  # noqa: N818
    """A loss, a gradient or an action is no longer finite. The loop words the remedy."""


def finite(names: Sequence[str], values: Iterable[float]) -> dict[str, float]:
    """The metrics by name, unless one of them shows that training has diverged."""
    metrics = dict(zip(names, map(float, values), strict=True))
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise Diverged(name)
    return metrics


class Actor(ABC):
    """The part of an agent that chooses actions, which is all that a saved policy needs."""

    has_kernels: ClassVar[bool] = True
    network: Network

    @abstractmethod
    def __init__(
        self, settings: Any, preprocessor: Preprocessor, actions: ActionLayout, backend: Backend
    ) -> None: ...

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        """Why it cannot act in this action space, or None if it can."""
        return None

    @abstractmethod
    def act(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        """Return actions, float32 [batch, components], and the next carry.

        `carry` is what the actor remembers between steps: empty at first, and opaque to callers.
        Its tensors change in place. `first` [batch] marks the rows that start an episode. Without
        `random`, it takes the most likely actions.
        """

    @abstractmethod
    def most_likely(self, outputs: torch.Tensor) -> torch.Tensor:
        """What `act` makes of the network's outputs without `random`, in torch, for export."""


class Agent(ABC):
    """An actor, the experience it has stored, and the rule by which it learns."""

    actor_class: ClassVar[type[Actor]]
    actor: Actor
    random: np.random.Generator
    rewards: Rewards
    progress = 0.0
    """The share of the run that is done, which the loop keeps up to date."""

    @abstractmethod
    def __init__(
        self, settings: Any, actor: Any, task: AgentContext, random: np.random.Generator
    ) -> None: ...

    def adjust(
        self, optimizer: Optimizer, heads: list[MLP], critic: nn.Module | None, settings: Settings
    ) -> None:
        """Apply `layer_weight_decay` to the `heads`, and `critic_learning_rate` to any `critic`."""
        optimizer.set_decays(heads, settings.layer_weight_decay)
        if critic is not None and (rate := settings.critic_learning_rate):
            optimizer.set_rate(critic, lambda: rate.at(self.progress))

    def explore(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        """Choose the actions to train on."""
        return self.actor.act(inputs, carry, first, self.random)

    def plan_span(self, most: int) -> tuple[Any, Array] | None:
        """What `rollout.run` needs to explore in its place, until an update or for `most` steps.

        That is the actor and the noise. None where only `explore` will do.
        """
        return None

    @abstractmethod
    def store(self, transition: Transition) -> None: ...

    @abstractmethod
    def truncate(self) -> None:
        """Treat every open episode as truncated at the latest stored step."""

    @abstractmethod
    def is_ready(self) -> bool:
        """Whether an update is due."""

    @abstractmethod
    def update(self) -> dict[str, float]:
        """Learn, and return metrics by name; none if there was nothing to learn from."""

    @abstractmethod
    def add_dataset(self, data: Dataset) -> int:
        """Keep logged data to pretrain on. Returns how many of its rows there was room for."""

    @abstractmethod
    def pretrain(self, steps: int, imitates: bool) -> dict[str, float]:
        """Take gradient steps on that data, by imitation or else as usual. Returns mean metrics."""

    def forget_data(self) -> None:  # noqa: B027
        """Pretraining is over. Drop whatever only it needed."""

    def warm_start(self) -> State:
        """What a new run needs besides the policy, for the checkpoints that hold no `state`."""
        return {}

    def inherit(self, state: State) -> None:  # noqa: B027
        """Take over another run's `warm_start` or `state`, after its policy's weights."""

    def compile(self) -> None:  # noqa: B027
        """On the torch backend, pass what it can of an update through torch.compile."""

    def pool_threads(self, threads: int) -> int:
        """How many of the run's threads go to torch or BLAS, and are not the agent's own."""
        return threads

    @abstractmethod
    def first_update(self) -> str:
        """What the first update needs, in words, for when a budget falls short of it."""

    @abstractmethod
    def state(self) -> State:
        """Everything that an exact resume needs, but for the actor's weights and `random`."""

    @abstractmethod
    def load_state(self, state: State) -> None: ...
