"""What SAC, TQC and TD3 share: bounded actions, action noise and a set of critics."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rollick.agents.base import AgentContext
from rollick.agents.exploration import action_noise
from rollick.agents.off_policy.base import HeadsActor, OffPolicy
from rollick.arrays import Array, Arrays, Carry, State, restore
from rollick.envs.spaces.actions import HUGE, ActionLayout
from rollick.errors import InputError
from rollick.nets.heads import Heads
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.nets.train_state import TrainState
from rollick.settings.replay import ActorCriticSettings


class BoundedActor(HeadsActor):
    """Chooses continuous actions from -1 to 1, which `scale` stretches to the space's bounds."""

    def __init__(self, actions: ActionLayout) -> None:
        self.actions = actions

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        space = actions.space
        if not isinstance(space, spaces.Box):
            return "it needs a Box"
        if np.abs(np.array([space.low, space.high], float)).max() >= HUGE:
            return "it needs finite bounds, so give the action space some"
        return None

    def uniform(self, size: int, random: np.random.Generator) -> Array:
        return random.uniform(-1, 1, (size, self.actions.components)).astype(np.float32)

    def scale(self, actions: Array) -> Array:
        return self.actions.from_unit(actions)

    def most_likely(self, outputs: torch.Tensor) -> torch.Tensor:
        middle, half_range = map(torch.tensor, self.actions.middle_and_half_range)
        return middle + half_range * outputs[:, : self.actions.components].tanh()


class ActorCriticAgent(OffPolicy):
    actor: BoundedActor

    def __init__(
        self,
        settings: ActorCriticSettings,
        actor: Any,
        task: AgentContext,
        random: np.random.Generator,
        *,
        critic_widths: list[int],
        critic_outputs: int,
        actor_has_target: bool,
    ) -> None:
        super().__init__(settings, actor, task, random)
        actions = task.actions
        if settings.noise_type and not actions.is_continuous:
            raise InputError(
                "noise_type is for continuous actions, and these are discrete. Leave it out."
            )
        network = (
            Heads(
                task.preprocessor,
                settings,
                settings.net_arch.qf if settings.net_arch else critic_widths,
                [critic_outputs] * settings.n_critics,
                action_size=actions.components if actions.is_continuous else 0,
                acts=False,
            )
            .to(self.device)
            .eval()
        )
        self.critics = TrainState(network, FlatParameters(network), has_target=True)
        self.policy = TrainState(actor.network, actor.parameters, has_target=actor_has_target)
        self.learners = {"actor": self.policy, "critics": self.critics}
        self.adjust(self.policy.optimizer, actor.network.heads, None, settings)
        self.adjust(self.critics.optimizer, network.heads, network, settings)
        self._noise = np.zeros((settings.n_envs, actions.components))
        if self.on_kernels:
            views = self.for_kernels(self.policy), self.for_kernels(self.critics)
            self.learners_for_kernels = list(zip(*views, strict=True))
            """The actor and the critics, for each member of the team."""

    def exploration_action(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        actions, carry = super().exploration_action(inputs, carry, first)
        if self.settings.noise_type is None:
            return actions, carry
        self._noise = action_noise(self.settings, self._noise, first, self.progress, self.random)
        return np.clip(actions + self._noise, -1, 1).astype(np.float32), carry

    def warm_start(self) -> State:
        return {"critics": to_arrays(self.critics.network.state_dict())}

    def inherit(self, state: State) -> None:
        if state:
            stored = state.get("critics") or state["learners"]["critics"]["weights"]
            load_arrays(self.critics.network.state_dict(), stored)
        super().inherit(state)

    def state(self) -> State:
        return super().state() | {"noise": self._noise}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        restore(self._noise, state["noise"])
