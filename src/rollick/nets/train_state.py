"""A network with its optimiser and, if wanted, a slowly following target."""

import copy

import numpy as np
import torch

from rollick.arrays import State
from rollick.kernels import heads
from rollick.kernels import learner as kernels
from rollick.kernels.mlp import ACTIVATIONS
from rollick.kernels.team import Team
from rollick.nets.heads import Heads
from rollick.nets.optimizer import Optimizer
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays


class TrainState:
    def __init__(self, network: Heads, parameters: FlatParameters, *, has_target: bool) -> None:
        self.network = network
        self._has_target = has_target
        if has_target:
            self.target = copy.deepcopy(network)
            self._target_values = FlatParameters(self.target).values
            self.target.requires_grad_(False)
        self.networks = [network, self.target] if has_target else [network]
        self.parameters = parameters
        self.optimizer = Optimizer(parameters)

    @torch.no_grad()
    def polyak_update(self, tau: float) -> None:
        self._target_values.lerp_(self.parameters.values, tau)
        # Buffers, such as batch normalisation's statistics, are running averages already.
        for target, source in zip(self.target.buffers(), self.network.buffers(), strict=True):
            target.copy_(source)

    def reset_target(self) -> None:
        if self._has_target:
            self.polyak_update(1.0)

    def for_kernels(self, team: Team, rows: int, by_blocks: bool) -> list[kernels.Learner]:
        """Views of the same memory for each member of a team, with room for `rows` rows each."""
        tables, optimizer = self.parameters.tables(self.network.heads), self.optimizer
        gradients = optimizer.share_gradients(team.size)
        return [
            kernels.Learner(
                parameters=self.parameters.values.numpy(),
                target=self._target_values.numpy() if self._has_target else np.empty(0, np.float32),
                tables=tables,
                activation=ACTIVATIONS[self.network.heads[0].activation],
                gradients=gradients,
                moments=optimizer.moments.numpy(),
                steps=optimizer.count,
                buffers=heads.allocate(tables, rows, by_blocks),
                member=member,
            )
            for member in team.members
        ]

    def state(self) -> State:
        return {
            "weights": to_arrays(self.network.state_dict()),
            "target": to_arrays(self.target.state_dict()) if self._has_target else None,
            "optimizer": self.optimizer.state(),
        }

    def load_state(self, state: State) -> None:
        load_arrays(self.network.state_dict(), state["weights"])
        if self._has_target:
            load_arrays(self.target.state_dict(), state["target"])
        self.optimizer.load_state(state["optimizer"])
