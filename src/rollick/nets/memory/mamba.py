"""Mamba-2: Dao and Gu, arXiv 2405.21060.

Each head of size P has a state S, [P, N], which follows

    S = a S + Delta x B^T,  y = S C + D x,  a = exp(-Delta exp(l))

where x, B, C and Delta all come from the input.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.nets.memory.base import StateMemory
from rollick.recording.recorder import Tensors
from rollick.settings.memory import MemorySettings

_TAPS = 4
_LONGEST_BLOCK = 64
"""In steps. A block's work grows as their square."""


class RMSNorm(nn.Module):
    """torch's own has no lowering on every version, and no ONNX form below opset 23."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * (inputs.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * self.weight


class Layer(nn.Module):
    """Pre-norm, on a residual path. Its state is flat: the convolution's inputs, and then S."""

    def __init__(self, settings: MemorySettings) -> None:
        super().__init__()
        dim, inner, heads, size = (
            settings.dim,
            2 * settings.dim,
            settings.heads,
            settings.state_size,
        )
        self._widths = inner, size, size
        channels = sum(self._widths)
        self._shapes = (_TAPS - 1, channels), (heads, inner // heads, size)
        self.state_sizes = [*map(math.prod, self._shapes)]
        self.norm, self.gated_norm = RMSNorm(dim), RMSNorm(inner)
        self.gate, self.channels, self.delta = (
            nn.Linear(dim, width, bias=False) for width in (inner, channels, heads)
        )
        self.taps = nn.Parameter(torch.empty(_TAPS, channels).uniform_(-0.5, 0.5))
        self.taps_bias = nn.Parameter(torch.zeros(channels))
        deltas = torch.empty(heads).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.delta_bias = nn.Parameter(deltas.expm1().log())
        self.log_rate = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())
        self.skip = nn.Parameter(torch.ones(heads, 1))
        self.out = nn.Linear(inner, dim, bias=False)

    def forward(self, tokens: Tensor, state: Tensor, episodes: Tensor) -> tuple[Tensor, Tensor]:
        """A block [batch, time, dim], in the paper's dual form: attention with a mask that decays.

        `episodes` [batch, time] counts the starts so far, so the state's own episode is 0.
        """
        (earlier, matrices), normalized = self._unpacked(state), self.norm(tokens)
        steps, counts = tokens.shape[1], functional.pad(episodes, (_TAPS - 1, 0))
        channels = torch.cat([earlier, present := self.channels(normalized)], 1)
        taps = [
            channels[:, k : k + steps] * (counts[:, k : k + steps] == episodes)[..., None]
            for k in range(_TAPS - 1)
        ]
        x, b, c, delta = self._parts([*taps, present], normalized)
        added = (x * delta[..., None]).transpose(1, 2)

        is_earlier = torch.ones(steps, steps, device=tokens.device).tril()
        visible = (episodes[:, :, None] == episodes[:, None]) * is_earlier
        totals = (delta * -self.log_rate.exp()).transpose(1, 2) @ visible.transpose(1, 2)
        # [batch, heads, time, sources]: the product of a over the steps after each source.
        decays = totals[..., None] - totals[:, :, None]
        decays = decays.where(visible[:, None] > 0, -math.inf).exp()
        kept = (totals.exp() * (episodes == 0)[:, None])[..., None]
        y = ((c @ b.transpose(1, 2))[:, None] * decays) @ added
        y = y + kept * (c[:, None] @ matrices.transpose(2, 3))

        matrices = kept[:, :, -1:] * matrices
        matrices = matrices + (added * decays[:, :, -1, :, None]).transpose(2, 3) @ b[:, None]
        earlier = channels[:, steps:] * (counts[:, steps:] == episodes[:, -1:])[..., None]
        return tokens + self._output(y.transpose(1, 2), x, normalized), _packed(earlier, matrices)

    def step(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step, [batch, dim]."""
        (earlier, matrices), normalized = self._unpacked(state), self.norm(tokens)
        taps = [*earlier.unbind(1), self.channels(normalized)]
        x, b, c, delta = self._parts(taps, normalized)
        decay, added = (delta * -self.log_rate.exp()).exp(), x * delta[..., None]
        matrices = (decay[..., None, None] * matrices).addcmul(added[..., None], b[:, None, None])
        y = (matrices.flatten(1, 2) @ c[..., None]).view(x.shape)
        return tokens + self._output(y, x, normalized), _packed(torch.stack(taps[1:], 1), matrices)

    def _parts(self, taps: list[Tensor], normalized: Tensor) -> tuple[Tensor, ...]:
        """x [..., heads, P], B and C [..., N], and Delta [..., heads]. `taps` are oldest first."""
        total: Tensor = self.taps_bias
        for tap, weights in zip(taps, self.taps, strict=True):
            total = total.addcmul(tap, weights)
        x, b, c = functional.silu(total).split(self._widths, -1)
        delta = functional.softplus(self.delta(normalized) + self.delta_bias)
        return x.unflatten(-1, (delta.shape[-1], -1)), b, c, delta

    def _output(self, y: Tensor, x: Tensor, normalized: Tensor) -> Tensor:
        y = (self.skip * x + y).flatten(-2)
        return self.out(self.gated_norm(y * functional.silu(self.gate(normalized))))

    def _unpacked(self, state: Tensor) -> list[Tensor]:
        parts = zip(state.split(self.state_sizes, 1), self._shapes, strict=True)
        return [part.unflatten(1, shape) for part, shape in parts]


def _packed(earlier: Tensor, matrices: Tensor) -> Tensor:
    return torch.cat([earlier.flatten(1), matrices.flatten(1)], 1)


class Mamba2(StateMemory):
    def __init__(self, features: int, settings: MemorySettings) -> None:
        super().__init__()
        self.embedding = nn.Linear(features, settings.dim)
        self._layers = [Layer(settings) for _ in range(settings.layers)]
        self.layers, self.norm = nn.ModuleList(self._layers), RMSNorm(settings.dim)
        self.size = settings.dim
        self.state_shape = settings.layers, sum(self._layers[0].state_sizes)

    def forward(self, features: Tensor, carry: Tensors, first: Tensor) -> tuple[Tensor, Tensors]:
        states, outputs = [*carry["state"].unbind(1)], []
        blocks = (each.split(_LONGEST_BLOCK) for each in (features, self._sent(first)))
        for block, starts in zip(*blocks, strict=True):
            tokens, episodes = self.embedding(block.transpose(0, 1)), starts.float().cumsum(0).T
            for index, layer in enumerate(self._layers):
                tokens, states[index] = layer(tokens, states[index], episodes)
            outputs.append(self.norm(tokens).transpose(0, 1))
        return torch.cat(outputs), {"state": torch.stack(states, 1).detach()}

    def advance(self, features: Tensor, state: Tensor, ages: Any) -> tuple[Tensor, Tensor]:
        tokens, states = self.embedding(features), [*state.unbind(1)]
        for index, layer in enumerate(self._layers):
            tokens, states[index] = layer.step(tokens, states[index])
        return self.norm(tokens), torch.stack(states, 1)
