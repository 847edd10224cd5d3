"""Transformer-XL (Dai et al., arXiv 1901.02860) and, with gates, GTrXL.

A step attends to itself and to at most `length - 1` earlier steps of its own episode.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.arrays import Array, Carry
from rollick.nets.memory.base import Memory
from rollick.nets.memory.blocks import Layer, PositionTable, Sinusoids
from rollick.settings.memory import MemorySettings


class TransformerXL(Memory):
    def __init__(self, features: int, settings: MemorySettings) -> None:
        super().__init__()
        self.size, self.length = settings.dim, settings.length
        heads = settings.heads
        self.state_shape = (settings.layers, 2, heads, settings.length, settings.dim // heads)
        self.embedding = nn.Linear(features, settings.dim)
        self.positions: nn.Module | None = None
        if settings.positions == "absolute":
            self.positions = Sinusoids(settings.dim)
        elif settings.positions == "learned":
            self.positions = PositionTable(settings.learned_positions, settings.dim)
        self._layers = [Layer(settings) for _ in range(settings.layers)]
        self.layers = nn.ModuleList(self._layers)

    def embed(self, features: Tensor, ages: Array | Tensor) -> Tensor:
        """The first layer's input, for steps that are `ages` into their episodes."""
        tokens = self.embedding(features)
        if self.positions is None:
            return tokens
        return tokens + self.positions(torch.as_tensor(ages, device=tokens.device))

    def blank(self, ages: Array) -> Carry:
        """`inputs` has each layer's latest, oldest first. The last `known` of them count."""
        shape = (len(ages), len(self.layers), self.length - 1, self.size)
        return {
            "inputs": torch.zeros(shape, device=self.device),
            "ages": torch.tensor(ages, dtype=torch.int64),
            "known": torch.zeros(len(ages), dtype=torch.int64),
        }

    def forward(self, features: Tensor, carry: Carry, first: Array) -> tuple[Tensor, Carry]:
        """One banded mask serves the whole chunk, so each token is projected only once."""
        steps, window = len(first), self.length - 1
        ages = _steps_since_start(first, carry["ages"].numpy())
        reach = np.minimum(_steps_since_start(first, carry["known"].numpy()), window)
        past = int(reach[:, 0].max())
        distances = np.arange(steps)[None, :, None] - np.arange(-past, steps)
        is_visible = (distances >= 0) & (distances <= reach[..., None])
        band = _band(distances.clip(0, window), is_visible, features.device)

        tokens, kept = self.embed(features.transpose(0, 1), ages), []
        for layer, earlier in zip(self._layers, carry["inputs"].unbind(1), strict=True):
            sources = torch.cat([earlier[:, window - past :], tokens], 1)
            # Padding that is negative cuts, so this leaves exactly the last `window` of them.
            kept.append(functional.pad(sources.detach(), (0, 0, window - past - steps, 0)))
            normalized = layer.attention_norm(sources)
            tokens = layer(tokens, normalized[:, past:], layer.project(normalized), *band)
        return tokens.transpose(0, 1), {
            "inputs": torch.stack(kept, 1),
            "ages": torch.from_numpy(ages[:, -1] + 1),
            "known": torch.from_numpy(reach[:, -1] + 1),
        }

    def step(self, features: Tensor, carry: Carry, first: Array) -> tuple[Tensor, Carry]:
        """Step `age` of an episode has place `age % length` in two rings.

        `ring` holds each layer's inputs, and `cache` their keys and values.
        """
        device, batch = features.device, len(first)
        if "ring" in carry:
            ring, ages = torch.as_tensor(carry["ring"], device=device), carry["ages"] * ~first
        else:
            ring = features.new_zeros(batch, len(self._layers), self.length, self.size)
            ages = np.zeros(batch, np.int64)
        if "cache" in carry:
            cache = torch.as_tensor(carry["cache"], device=device)
        else:
            pairs = zip(self._layers, ring.unbind(1), strict=True)
            cache = torch.stack([each.project(each.attention_norm(old)) for each, old in pairs], 1)

        distances = (ages[:, None, None] - np.arange(self.length)) % self.length
        band = _band(distances, distances <= ages[:, None, None], device)
        rows, places = torch.from_numpy(np.array([range(batch), ages % self.length])).to(device)
        tokens = self.embed(features[:, None], ages[:, None])
        for layer, inputs, cached in zip(
            self._layers, ring.unbind(1), cache.unbind(1), strict=True
        ):
            normalized = layer.attention_norm(tokens)
            inputs[rows, places] = tokens[:, 0]
            cached[rows, :, :, places] = layer.project(normalized)[:, :, :, 0]
            tokens = layer(tokens, normalized, cached, *band)
        return tokens[:, 0], carry | {"ring": ring, "cache": cache, "ages": ages + 1}

    def advance(self, features: Tensor, state: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        """`state` has each layer's keys and values, oldest first."""
        distances = torch.arange(self.length - 1, -1, -1)[None, None]
        mask = torch.where(distances <= ages[:, None, None], 0.0, -torch.inf)[:, None]
        tokens, kept = self.embed(features[:, None], ages[:, None]), []
        for layer, cached in zip(self._layers, state.unbind(1), strict=True):
            normalized = layer.attention_norm(tokens)
            kept.append(torch.cat([cached[:, :, :, 1:], layer.project(normalized)], 3))
            tokens = layer(tokens, normalized, kept[-1], distances, mask)
        return tokens[:, 0], torch.stack(kept, 1)

    def refresh(self, carry: Carry) -> Carry:
        return {key: value for key, value in carry.items() if key != "cache"}


def _steps_since_start(first: Array, before: Array) -> Array:
    """[batch, time]. The count begins at `before` [batch], and again at 0 wherever `first` is."""
    times = np.arange(len(first))
    return times - np.maximum.accumulate(np.where(first.T, times, -before[:, None]), axis=1)


def _band(distances: Array, is_visible: Array, device: torch.device) -> tuple[Tensor, Tensor]:
    mask = np.where(is_visible[:, None], np.float32(0), np.float32(-np.inf))
    return torch.from_numpy(distances).to(device), torch.from_numpy(mask).to(device)
