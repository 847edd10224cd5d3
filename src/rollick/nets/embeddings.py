"""TD7's networks, which read learned embeddings of the state: Fujimoto et al., arXiv 2306.02451."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollick.data.preprocessor import Preprocessor
from rollick.nets.heads import Heads
from rollick.nets.mlp import MLP, head
from rollick.settings.replay import TD7


def avg_l1_norm(x: Tensor) -> Tensor:
    """x / mean|x| along the last axis, so that an embedding can neither grow nor collapse."""
    return x / x.abs().mean(-1, keepdim=True).clamp(min=1e-8)


class Embeddings(Heads):
    """z_s = f(s) and z_sa = g(z_s, a), both [rows, embedding_dim]."""

    def __init__(self, preprocessor: Preprocessor, settings: TD7, action_size: int) -> None:
        super().__init__(preprocessor, settings, [], [])
        widths = [settings.embedding_dim] * 3
        self.f = MLP([self.size, *widths], "elu")
        self.g = MLP([widths[0] + action_size, *widths], "elu")

    def of_state(self, features: Tensor) -> Tensor:
        return avg_l1_norm(self.f(features))

    def of_pair(self, z_s: Tensor, actions: Tensor) -> Tensor:
        return self.g(torch.cat([z_s, actions], 1))


class EmbeddingHeads(Heads):
    """Each head reads a normalised linear map of its input, and embeddings beside that."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        settings: TD7,
        hidden: Sequence[int],
        widths: Sequence[int],
        *,
        action_size: int = 0,
    ) -> None:
        """With an `action_size` they are critics, which read both embeddings."""
        is_critic, size = bool(action_size), settings.embedding_dim
        super().__init__(preprocessor, settings, [], [], acts=not is_critic)
        inputs = self.critic_size + action_size
        self.projections = nn.ModuleList(nn.Linear(inputs, size) for _ in widths)
        if is_critic:
            settings = settings.model_copy(update={"activation_fn": "elu"})
        for width in widths:
            layers = [(2 + is_critic) * size, *hidden, width]
            self.heads.append(head(layers, settings, is_critic=is_critic))
        self.networks.extend(self.heads)

    def read(self, inputs: Tensor, *embeddings: Tensor) -> Tensor:
        """[rows, sum(widths)]"""
        outputs = [
            mlp(torch.cat([avg_l1_norm(project(inputs)), *embeddings], 1))
            for project, mlp in zip(self.projections, self.heads, strict=True)
        ]
        return torch.cat(outputs, 1)


class EmbeddingPolicy(EmbeddingHeads):
    """It holds the fixed embeddings, so that it can act alone, and its target the older ones."""

    def __init__(
        self, preprocessor: Preprocessor, settings: TD7, hidden: Sequence[int], action_size: int
    ) -> None:
        super().__init__(preprocessor, settings, hidden, [action_size])
        self.embeddings = Embeddings(preprocessor, settings, action_size).requires_grad_(False)

    def outputs(
        self, features: Tensor, actions: Tensor | None = None, count: int | None = None
    ) -> Tensor:
        return self.read(features, self.embeddings.of_state(features))
