"""The parts of a transformer: a layer, its gates, and the codes for positions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.settings.memory import MemorySettings

_FIRST_GATE_BIAS = 2.0


class Residual(nn.Module):
    def forward(self, skip: Tensor, branch: Tensor) -> Tensor:
        return skip + branch


class Gate(nn.Module):
    """A GRU in place of a residual sum: Parisotto et al., arXiv 1910.06764.

    With x the skip and y the rectified branch, the output is (1 - z) x + z c, where

        r = sigmoid(Wr y + Ur x),  z = sigmoid(Wz y + Uz x - b),  c = tanh(Wg y + Ug (r x))

    The bias b starts the gate out near the identity.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.from_branch = nn.Linear(dim, 3 * dim, bias=False)
        self.from_skip = nn.Linear(dim, 2 * dim, bias=False)
        self.from_reset = nn.Linear(dim, dim, bias=False)
        self.bias = nn.Parameter(torch.full((dim,), _FIRST_GATE_BIAS))

    def forward(self, skip: Tensor, branch: Tensor) -> Tensor:
        reset, update, candidate = self.from_branch(branch.relu()).chunk(3, -1)
        skip_reset, skip_update = self.from_skip(skip).chunk(2, -1)
        candidate = (candidate + self.from_reset((reset + skip_reset).sigmoid() * skip)).tanh()
        return torch.lerp(skip, candidate, (update + skip_update - self.bias).sigmoid())


class Layer(nn.Module):
    """Pre-norm attention, then a feed-forward block. Tokens are [batch, time, dim]."""

    def __init__(self, settings: MemorySettings) -> None:
        super().__init__()
        dim, self.heads = settings.dim, settings.heads
        self.attention_norm = nn.LayerNorm(dim)
        self.queries = nn.Linear(dim, dim, bias=False)
        self.keys_and_values = nn.Linear(dim, 2 * dim, bias=False)
        self.mix = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim)
        )
        self.after_attention, self.after_feed_forward = (
            Gate(dim) if settings.kind == "gtrxl" else Residual() for _ in range(2)
        )
        self.distance_bias: Tensor | None = None
        """[heads, length]: what each head adds to its score for a token so many steps back."""
        if settings.positions == "relative":
            # From a head that looks mostly at the last steps to one that looks almost evenly, like
            # the slopes of Press et al., arXiv 2108.12409.
            slopes = (4 * settings.length) ** -(torch.arange(self.heads) / max(self.heads - 1, 1))
            self.distance_bias = nn.Parameter(-slopes[:, None] * torch.arange(settings.length))

    def project(self, normalized: Tensor) -> Tensor:
        """Keys and values, [batch, 2, heads, time, dim / heads]."""
        projected = self.keys_and_values(normalized)
        return projected.unflatten(2, (2, self.heads, -1)).permute(0, 2, 3, 1, 4)

    def forward(
        self, tokens: Tensor, normalized: Tensor, projected: Tensor, distances: Tensor, mask: Tensor
    ) -> Tensor:
        """Let `tokens` attend to what `project` made of the sources.

        `distances` [batch or 1, time, sources] counts the steps back to each source. `mask`
        [batch, 1, time, sources] is 0 where a token may look, and minus infinity elsewhere.
        """
        if self.distance_bias is not None:
            bias = self.distance_bias.index_select(1, distances.flatten())
            mask = mask + bias.view(-1, *distances.shape).transpose(0, 1)
        queries = self.queries(normalized).unflatten(2, (self.heads, -1)).transpose(1, 2)
        keys, values = projected.unbind(1)
        scores = mask.add(queries @ keys.transpose(2, 3), alpha=queries.shape[3] ** -0.5)
        attended = (scores.softmax(3) @ values).transpose(1, 2).flatten(2)
        tokens = self.after_attention(tokens, self.mix(attended))
        return self.after_feed_forward(tokens, self.feed_forward(tokens))


class Sinusoids(nn.Module):
    """Vaswani et al., arXiv 1706.03762. Steps [...] -> [..., dim]."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self._dim = dim

    def forward(self, steps: Tensor) -> Tensor:
        rates = 10_000 ** (-torch.arange(0, self._dim, 2, device=steps.device) / self._dim)
        angles = steps[..., None] * rates
        return torch.cat([angles.sin(), angles.cos()], -1)[..., : self._dim]


class PositionTable(nn.Module):
    """A learned code for each step of an episode. Steps past the table's end share its last row."""

    def __init__(self, rows: int, dim: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(rows, dim))

    def forward(self, steps: Tensor) -> Tensor:
        return functional.embedding(steps.clamp(max=len(self.table) - 1), self.table)
