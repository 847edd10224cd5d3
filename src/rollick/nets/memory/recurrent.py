"""LSTM (Hochreiter and Schmidhuber, 1997) and GRU (Cho et al., arXiv 1406.1078)."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.arrays import Array, episode_columns
from rollick.nets.memory.base import StateMemory
from rollick.recording.recorder import Tensors, is_recording
from rollick.recording.recurrence import recur
from rollick.settings.memory import MemorySettings


class Recurrent(StateMemory):
    """The output is the last layer's state, with the features beside it.

    The biases are the weights of a constant input. The state is [batch, layers, parts, dim], where
    an LSTM's second part is its cell.
    """

    def __init__(self, features: int, settings: MemorySettings) -> None:
        super().__init__()
        self.size = settings.dim + features
        self._is_lstm = settings.kind == "lstm"
        self.state_shape = (settings.layers, 1 + self._is_lstm, settings.dim)
        kind = nn.LSTM if self._is_lstm else nn.GRU
        widths = [features] + [settings.dim] * (settings.layers - 1)
        self.layers = nn.ModuleList(kind(width + 1, settings.dim, bias=False) for width in widths)
        self._weights: list[Any] = [
            (layer.weight_ih_l0, layer.weight_hh_l0) for layer in self.layers
        ]
        with torch.no_grad():
            for width, (incoming, recurrent) in zip(widths, self._weights, strict=True):
                incoming.normal_(0, width**-0.5)
                incoming[:, -1] = 0
                for gate in recurrent.split(settings.dim):
                    nn.init.orthogonal_(gate)

    def forward(self, features: Tensor, carry: Tensors, first: Tensor) -> tuple[Tensor, Tensors]:
        hidden, ends = features, []
        for weights, state in zip(self._weights, carry["state"].permute(1, 2, 0, 3), strict=True):
            hidden = functional.pad(hidden, (0, 1), value=1.0)
            if is_recording():
                projected = functional.linear(hidden, weights[0])
                hidden, end = recur(projected, weights[1], state, (~first).float())
            else:
                hidden, end = self._by_episode(hidden, weights, state, first.numpy())
            ends.append(end.detach())
        return torch.cat([hidden, features], 2), {"state": torch.stack(ends).permute(2, 0, 1, 3)}

    def _by_episode(
        self, inputs: Tensor, weights: Any, state: Tensor, first: Array
    ) -> tuple[Tensor, Tensor]:
        """`recur` in eager torch, whose fused call cannot reset a state midway.

        So each episode gets a column of its own, with zeros before its start. The constant input is
        zero there too, which keeps the state at exactly zero until the episode begins.
        """
        (steps, batch), columns = first.shape, episode_columns(first)
        count = int(columns[-1, -1]) + 1
        begun = state.masked_fill(self._sent(torch.from_numpy(first[0, :, None])), 0).contiguous()
        if count == batch:
            outputs, *end = self._fused(inputs, begun, weights)
            return outputs, torch.cat(end)
        places = columns[0], columns[-1], (np.arange(steps)[:, None] * count + columns).ravel()
        starts, ends, cells = (self._sent(torch.from_numpy(each)) for each in places)
        begun = state.new_zeros(len(state), count, state.shape[2]).index_copy(1, starts, begun)
        spread = inputs.new_zeros(steps * count, inputs.shape[2])
        spread = spread.index_copy(0, cells, inputs.flatten(0, 1)).view(steps, count, -1)
        outputs, *end = self._fused(spread, begun, weights)
        outputs = outputs.flatten(0, 1).index_select(0, cells).view(steps, batch, -1)
        return outputs, torch.cat(end).index_select(1, ends)

    def _fused(self, inputs: Tensor, state: Tensor, weights: Any) -> tuple[Tensor, ...]:
        """One layer's outputs, and then each part of its last state."""
        run: Any = torch.lstm if self._is_lstm else torch.gru
        start = state.split(1) if self._is_lstm else state
        # Without biases, one layer, no dropout, training, one direction, time first.
        options = False, 1, 0.0, torch.is_grad_enabled(), False, False
        if not inputs.is_cuda:
            return run(inputs, start, weights, *options)
        # cuDNN would take whatever follows these in the flat parameters for their biases.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights are not part of single")
            return run(inputs, start, [each.clone() for each in weights], *options)

    def advance(self, features: Tensor, state: Tensor, ages: Any) -> tuple[Tensor, Tensor]:
        hidden = features
        ends: list[Tensor] = []
        for weights, own in zip(self._weights, state.unbind(1), strict=True):
            hidden, parts = functional.pad(hidden, (0, 1), value=1.0), own.unbind(1)
            if self._is_lstm:
                ends += torch.lstm_cell(hidden, parts, *weights)
            else:
                ends.append(torch.gru_cell(hidden, parts[0], *weights))
            hidden = ends[-len(parts)]
        return torch.cat([hidden, features], 1), torch.cat(ends, 1).view(-1, *self.state_shape)
