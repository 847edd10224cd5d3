"""LSTM (Hochreiter and Schmidhuber, 1997) and GRU (Cho et al., arXiv 1406.1078)."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.arrays import Array, Carry, episode_columns
from rollick.nets.memory.base import Memory
from rollick.settings.memory import MemorySettings


class Recurrent(Memory):
    """The output is the last layer's state, with the features beside it.

    torch's fused call cannot reset a state midway, so each episode gets a column of its own, with
    zeros before its start. The biases are the weights of a constant input, which is zero there too.
    That keeps the state at exactly zero until the episode begins.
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

    def blank(self, ages: Array) -> Carry:
        """`state` is [batch, layers, parts, dim]; an LSTM's second part is its cell."""
        return {"state": torch.zeros(len(ages), *self.state_shape, device=self.device)}

    def forward(self, features: Tensor, carry: Carry, first: Array) -> tuple[Tensor, Carry]:
        (steps, batch), device = first.shape, features.device
        columns = episode_columns(first)
        count = int(columns[-1, -1]) + 1
        cells = torch.from_numpy((np.arange(steps)[:, None] * count + columns).ravel()).to(device)
        begun = carry["state"].new_zeros(count, *carry["state"].shape[1:])
        begun[columns[0, ~first[0]]] = carry["state"][~first[0]]

        hidden, ends = features.flatten(0, 1), []
        states = begun.permute(1, 2, 0, 3).contiguous()
        for weights, state in zip(self._weights, states, strict=True):
            hidden = functional.pad(hidden, (0, 1), value=1.0)
            if count > batch:
                hidden = hidden.new_zeros(steps * count, hidden.shape[1]).index_copy(
                    0, cells, hidden
                )
            hidden, *end = self._fused(hidden.view(steps, count, -1), state, weights)
            hidden = hidden.flatten(0, 1)
            if count > batch:
                hidden = hidden.index_select(0, cells)
            ends.append(torch.cat(end))
        state = torch.stack(ends).detach().permute(2, 0, 1, 3)[columns[-1]]
        return torch.cat([hidden.view(steps, batch, -1), features], 2), {"state": state}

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

    def step(self, features: Tensor, carry: Carry, first: Array) -> tuple[Tensor, Carry]:
        if "state" not in carry:
            carry = carry | self.blank(first)
        states = torch.as_tensor(carry["state"], device=features.device)
        if first.any():
            states[first] = 0
        outputs, states = self.advance(features, states)
        return outputs, carry | {"state": states}

    def advance(self, features: Tensor, state: Tensor, ages: Any = None) -> tuple[Tensor, Tensor]:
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
