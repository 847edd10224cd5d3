"""A network with its optimiser and, if wanted, a slowly following target."""

import copy
from typing import Generic, TypeVar

import torch

from rollick.arrays import State
from rollick.nets.heads import Heads
from rollick.nets.optimizer import Optimizer
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays

NetworkT = TypeVar("NetworkT", bound=Heads)


class TrainState(Generic[NetworkT]):
    """Public: `network`, `target` and `polyak_update`."""

    def __init__(self, network: NetworkT, optimizer: Optimizer, *, has_target: bool) -> None:
        self.network, self.optimizer, self._has_target = network, optimizer, has_target
        if has_target:
            self.target = copy.deepcopy(network)
            self._target_values = FlatParameters(self.target).values
            self.target.requires_grad_(False)
        self.networks = [network, self.target] if has_target else [network]

    @torch.no_grad()
    def polyak_update(self, tau: float) -> None:
        """target = (1 - tau) target + tau network"""
        self._target_values.lerp_(self.optimizer.parameters.values, tau)
        # Buffers, such as batch normalisation's statistics, are running averages already.
        for target, source in zip(self.target.buffers(), self.network.buffers(), strict=True):
            target.copy_(source)

    def reset_target(self) -> None:
        if self._has_target:
            self.polyak_update(1.0)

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
