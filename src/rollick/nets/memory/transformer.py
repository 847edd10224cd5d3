"""Transformer-XL (Dai et al., arXiv 1901.02860) and, with gates, GTrXL.

A step attends to itself and to at most `length - 1` earlier steps of its own episode.
"""

import torch
from torch import Tensor, nn

from rollick.arrays import Carry
from rollick.nets.memory.base import Memory
from rollick.nets.memory.blocks import Layer, PositionTable, Sinusoids
from rollick.recording.recorder import Tensors
from rollick.settings.memory import MemorySettings

_OLDEST = 2**23
"""While acting, ages are floats, whose remainders are exact up to here."""


class TransformerXL(Memory):
    acting_keys = ("ring", "cache", "ages")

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

    def embed(self, features: Tensor, ages: Tensor) -> Tensor:
        """The first layer's input, for steps that are `ages` into their episodes."""
        tokens = self.embedding(features)
        return tokens if self.positions is None else tokens + self.positions(ages.long())

    def blank(self, ages: Tensor, *, is_full: bool = False) -> Tensors:
        """`inputs` has each layer's latest, oldest first. The last `known` of them count."""
        shape = (len(ages), len(self.layers), (self.length - 1) * is_full, self.size)
        zeros = torch.zeros(shape, device=self.device)
        return {"inputs": zeros, "ages": ages.float(), "known": zeros.new_zeros(len(ages))}

    def forward(self, features: Tensor, carry: Tensors, first: Tensor) -> tuple[Tensor, Tensors]:
        """One banded mask serves the whole chunk, so each token is projected only once."""
        steps, past, window = len(first), carry["inputs"].shape[2], self.length - 1
        first = self._sent(first)
        ages = _steps_since_start(first, carry["ages"])
        reach = _steps_since_start(first, carry["known"]).clamp(max=window)
        times = torch.arange(-past, steps, device=features.device)
        distances = times[None, past:, None] - times
        mask = _mask((distances >= 0) & (distances <= reach[..., None]))
        distances = distances.clamp(0, window)

        tokens, kept = self.embed(features.transpose(0, 1), ages), []
        for layer, earlier in zip(self._layers, carry["inputs"].unbind(1), strict=True):
            kept.append(
                torch.cat([earlier, tokens.detach()], 1)[:, max(past + steps - window, 0) :]
            )
            # Apart, so that no gradient is worked out for the earlier tokens themselves.
            normalized = layer.attention_norm(tokens)
            projected = layer.project(normalized)
            if past:
                projected = torch.cat([layer.project(layer.attention_norm(earlier)), projected], 3)
            tokens = layer(tokens, normalized, projected, distances, mask)
        after = {"inputs": torch.stack(kept, 1), "ages": ages[:, -1] + 1, "known": reach[:, -1] + 1}
        return tokens.transpose(0, 1), after

    @torch.no_grad()
    def start(self, carry: Carry, batch: int) -> Tensors:
        """Step `age` of an episode has place `age % length` in two rings.

        `ring` holds each layer's inputs, and `cache` their keys and values.
        """
        ring = self._restored(carry, "ring", batch, len(self._layers), self.length, self.size)
        if "cache" in carry:
            cache = self._restored(carry, "cache", batch, *self.state_shape)
        else:
            pairs = zip(self._layers, ring.unbind(1), strict=True)
            cache = torch.stack([each.project(each.attention_norm(old)) for each, old in pairs], 1)
        ages = self._restored(carry, "ages", batch)
        return {"ring": ring, "cache": cache.contiguous(), "ages": ages}

    def step(self, features: Tensor, state: Tensors, first: Tensor) -> Tensor:
        ages = state["ages"].masked_fill(self._sent(first), 0).long()[:, None]
        distances = (ages[..., None] - torch.arange(self.length, device=ages.device)) % self.length
        mask, places = _mask(distances <= ages[..., None]), ages % self.length
        tokens = self.embed(features[:, None], ages)
        rings = state["ring"].unbind(1), state["cache"].unbind(1)
        for layer, inputs, cached in zip(self._layers, *rings, strict=True):
            normalized = layer.attention_norm(tokens)
            projected = layer.project(normalized)
            inputs.scatter_(1, places[..., None].expand_as(tokens), tokens)
            cached.scatter_(3, places.view(-1, 1, 1, 1, 1).expand_as(projected), projected)
            tokens = layer(tokens, normalized, cached, distances, mask)
        state["ages"].copy_((ages + 1 - self.length * (ages >= _OLDEST))[:, 0])
        return tokens[:, 0]

    def advance(self, features: Tensor, state: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        """`state` has each layer's keys and values, oldest first."""
        distances = torch.arange(self.length - 1, -1, -1)[None, None]
        mask = _mask(distances <= ages[:, None, None])
        tokens, kept = self.embed(features[:, None], ages[:, None]), []
        for layer, cached in zip(self._layers, state.unbind(1), strict=True):
            normalized = layer.attention_norm(tokens)
            kept.append(torch.cat([cached[:, :, :, 1:], layer.project(normalized)], 3))
            tokens = layer(tokens, normalized, kept[-1], distances, mask)
        return tokens[:, 0], torch.stack(kept, 1)

    def refresh(self, carry: Carry) -> Carry:
        return {key: value for key, value in carry.items() if key != "cache"}


def _steps_since_start(first: Tensor, before: Tensor) -> Tensor:
    """[batch, time]. The count begins at `before` [batch], and again at 0 wherever `first` is."""
    times = torch.arange(len(first), dtype=before.dtype, device=before.device)
    has_started = first.T[:, None] & (times <= times[:, None])
    return times - torch.where(has_started, times, -before[:, None, None]).amax(2)


def _mask(is_visible: Tensor) -> Tensor:
    """What is added to every head's scores: [batch, time, sources] -> [batch, 1, time, sources]."""
    return torch.where(is_visible, 0.0, -torch.inf)[:, None]
