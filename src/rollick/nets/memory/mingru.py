"""minGRU: Feng et al., arXiv 2410.01201."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rollick.nets.memory.base import StateMemory
from rollick.recording.recorder import Tensors
from rollick.settings.memory import MemorySettings


class MinGRU(StateMemory):
    """h = (1 - z) h + z c, where z = sigmoid(W x) and c = V x read only the input.

    So the products cover a whole chunk at once. The output is the last layer's state, with the
    features beside it.
    """

    def __init__(self, features: int, settings: MemorySettings) -> None:
        super().__init__()
        dim = settings.dim
        self.size, self.state_shape = dim + features, (settings.layers, dim)
        self._layers = [nn.Linear(x, 2 * dim) for x in [features] + [dim] * (settings.layers - 1)]
        self.layers = nn.ModuleList(self._layers)
        with torch.no_grad():
            for layer in self._layers:
                layer.weight.normal_(0, layer.in_features**-0.5)
                # A unit forgets over about exp(-bias) steps.
                layer.bias.zero_()[:dim].uniform_(-math.log(settings.span), 0)

    def forward(self, features: Tensor, carry: Tensors, first: Tensor) -> tuple[Tensor, Tensors]:
        hidden, ends, keep = features, [], (~self._sent(first)).float()[..., None]
        for layer, state in zip(self._layers, carry["state"].unbind(1), strict=True):
            gates, candidates = _gates_and_candidates(layer, hidden)
            states = []
            for decay, added in zip((1 - gates) * keep, gates * candidates, strict=True):
                states.append(state := added.addcmul(decay, state))
            hidden = torch.stack(states)
            ends.append(state.detach())
        return torch.cat([hidden, features], 2), {"state": torch.stack(ends, 1)}

    def advance(self, features: Tensor, state: Tensor, ages: Any) -> tuple[Tensor, Tensor]:
        hidden, ends = features, []
        for layer, own in zip(self._layers, state.unbind(1), strict=True):
            gates, candidates = _gates_and_candidates(layer, hidden)
            ends.append(hidden := own + gates * (candidates - own))
        return torch.cat([hidden, features], 1), torch.stack(ends, 1)


def _gates_and_candidates(layer: nn.Linear, inputs: Tensor) -> tuple[Tensor, Tensor]:
    gates, candidates = layer(inputs).chunk(2, -1)
    return gates.sigmoid(), candidates
