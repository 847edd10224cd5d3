"""What the loop needs from an algorithm, and what all algorithms have for their updates."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from rollick.agents import actor
from rollick.agents.actor import Diverged, inherits, runs_users_code
from rollick.agents.attributes import OwnAttributes
from rollick.agents.scheduled import Scheduled
from rollick.arrays import VECTOR, Array, Arrays, Carry, State
from rollick.data.dataset import Dataset
from rollick.data.normalizers import RewardScaler
from rollick.data.rewards import Rewards
from rollick.data.transition import Transition
from rollick.envs.goals import Goals
from rollick.errors import InputError
from rollick.kernels import rollout
from rollick.kernels.held import Held, hold
from rollick.nets.optimizer import Optimizer, optimizer_config
from rollick.nets.parameters import FlatParameters
from rollick.recording.backend import Recorded, Steps
from rollick.recording.recorder import Tensors, is_recording
from rollick.recording.views import NotRecordable

SpanPlan = tuple[rollout.Plan, Carry]
NO_LIMIT = 2**62


class SpanLimits(NamedTuple):
    """How far a span may go before the loop has something to do."""

    steps: int
    """Of each environment."""
    episodes: int = NO_LIMIT
    """It ends with the step in which so many have ended."""
    quiet_steps: int = 0
    """Updates may run in the span, unreported, for so many steps or until `quiet_episodes` end."""
    quiet_episodes: int = 0
    progress_after: Callable[[int], float] = float
    """The run's progress once the span has taken so many steps."""


class AgentContext(NamedTuple):
    """What shapes the rewards and goals that an agent learns from."""

    reward_scaler: RewardScaler | None
    goals: Goals | None
    """Present where hindsight replay is on."""
    rewards: Rewards


class Agent(ABC):
    """An actor, the experience it has stored, and the rule by which it learns."""

    Settings: ClassVar[Any]
    Actor: ClassVar[type[actor.Actor]]
    uses_action_masks: ClassVar[bool] = False
    """Its losses leave out illegal actions, so it may be trained with `action_mask`."""

    def __init__(
        self, settings: Any, actor: Any, context: AgentContext, random: np.random.Generator
    ) -> None:
        given = set(vars(self))
        self.settings, self.actor, self.context, self.random = settings, actor, context, random
        self.device = actor.backend.device
        self.scheduled = Scheduled(settings, self.device)
        self._progress, is_users = 0.0, runs_users_code(self, settings)
        step = self._checked_step if is_users else self._step
        sparse = [f"inputs/{VECTOR}"] * actor.preprocessor.is_mostly_zeros
        self._recorded = Recorded(
            step, actor.backend, "the update", is_users=is_users, sparse=sparse
        )
        self._set_up()
        self._own = OwnAttributes(self, {*vars(self), "_own"} - given) if is_users else None
        self.build()

    def build(self) -> None:  # noqa: B027
        """Make any networks and tensors besides the actor's."""

    @property
    def progress(self) -> float:
        """The fraction of the run that is done, which the loop keeps up to date."""
        if is_recording():
            raise NotRecordable("it reads self.progress, in place of self.scheduled.progress")
        return self._progress

    @progress.setter
    def progress(self, value: float) -> None:
        self._progress = value

    @abstractmethod
    def explore(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        """Choose the actions to train on."""

    @abstractmethod
    def plan_span(
        self, inputs: Arrays, carry: Carry, first: Array, limits: SpanLimits
    ) -> SpanPlan | None:
        """What `rollout.run` needs to take its place, or None where only `explore` will do."""

    @abstractmethod
    def store(self, transition: Transition) -> int:
        """Keep a step or a span. Returns how many updates were made within that span."""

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
    def first_update(self) -> str:
        """What the first update needs, in words, for when a budget falls short of it."""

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

    def state(self) -> State:
        """Everything that an exact resume needs, but for the actor's weights and `random`."""
        if self._own is None:
            return {}
        return {"attributes": self._own.state(), "eager_reason": self._recorded.eager_reason}

    def load_state(self, state: State) -> None:
        if self._own is not None:
            self._own.load_state(state.get("attributes", {}))
        if state.get("eager_reason") and not self.actor.backend.is_required:
            self._recorded.run_eagerly(state["eager_reason"])

    @abstractmethod
    def _set_up(self) -> None:
        """Make the storage, before `build`."""

    @abstractmethod
    def _step(self, tensors: Tensors) -> Tensors:
        """One gradient step: the function that is recorded."""

    @functools.cached_property
    def _held_random(self) -> Held:
        return hold(self.random)

    def _plan_acting(
        self, inputs: Arrays, carry: Carry, first: Array, steps: int
    ) -> SpanPlan | None:
        """A span of at most so many steps with the policy's own actions."""
        if not (inherits(self, "explore") and inherits(self.actor, "act", "noise")):
            return None
        if (found := self.actor.for_span(inputs, carry, first)) is None:
            return None
        acting, program, carry = found
        steps, is_shareable = min(steps, program.longest_call), program.threads > 1
        return rollout.Plan(steps, NO_LIMIT, is_shareable, acting, self._held_random), carry

    def _optimizer(self, parameters: FlatParameters) -> Optimizer:
        config = optimizer_config(self.settings, self.settings.max_grad_norm)
        return Optimizer(parameters, config, self.scheduled.on_host["learning_rate"])

    def _take_steps(self, inputs: Arrays, count: int, variant: Hashable = None) -> Steps:
        self.scheduled.set(self._progress)
        if self._own is not None and not self._recorded.is_eager and (name := self._own.changed()):
            self._recorded.run_eagerly(f"self.{name} changes, and is not a tensor changed in place")
        return self._recorded.steps(inputs, count, variant)

    def _checked_step(self, tensors: Tensors) -> Tensors:
        assert self._own is not None
        if not is_recording():
            return self._step(tensors)
        with self._own.left_unchanged():
            return self._step(tensors)


def mean_metrics(steps: Steps) -> dict[str, float]:
    """The mean of each scalar, unless one of them shows that training has diverged."""
    rows = steps.scalars
    means = rows[0] if len(rows) == 1 else rows.sum(0, np.float64) / len(rows)
    return finite(steps.names, means.tolist())


def finite(names: Sequence[str], values: Sequence[float]) -> dict[str, float]:
    if not math.isfinite(sum(values)):
        raise Diverged(next(k for k, x in zip(names, values, strict=True) if not math.isfinite(x)))
    return dict(zip(names, values, strict=True))


def require_metrics(results: Any, method: Callable[..., Any], needed: Sequence[str]) -> None:
    """Refuse what a user's `method` returned, unless it is scalar tensors with those `needed`."""
    if not isinstance(results, dict):
        raise InputError(f"{method.__qualname__} must return a dict of tensors by name.")
    for name in (name for name in needed if name not in results):
        raise InputError(f"{method.__qualname__} must return {name!r} with these settings.")
    for name, each in results.items():
        if not isinstance(each, Tensor) or (each.ndim and name != "td_errors"):
            raise InputError(
                f"{method.__qualname__} returned {name!r}, which is not a tensor without axes. "
                "Take its batch.mean, and leave out .item()."
            )
