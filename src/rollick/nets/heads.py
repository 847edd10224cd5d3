"""The network of every replay learner: an encoder and any memory, then MLP heads."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollick.data.preprocessor import Preprocessor
from rollick.nets.mlp import head
from rollick.nets.network import Inputs, Network
from rollick.nets.state_dependent import StateDependent, means_and_latents
from rollick.settings.base import Settings


class Heads(Network):
    """One head for each of `widths`, with their outputs side by side: [batch, sum(widths)]."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        settings: Settings,
        hidden: Sequence[int],
        widths: Sequence[int],
        *,
        action_size: int = 0,
        acts: bool = True,
    ) -> None:
        """With an `action_size`, the heads read an action after the features, as critics do."""
        super().__init__(preprocessor, settings, acts=acts, values=not acts)
        size = self.critic_size + action_size
        self.heads = [head([size, *hidden, each], settings, is_critic=not acts) for each in widths]
        self.networks = nn.ModuleList(self.heads)
        """Registers the weights under their stored names. The plain list is faster to walk."""
        self.exploration: StateDependent | None = None
        """If set, the outputs are the ones that it reads."""

    def forward(
        self, inputs: Inputs, actions: Tensor | None = None, count: int | None = None
    ) -> Tensor:
        return self.outputs(self.features(inputs)[-1], actions, count)

    def outputs(
        self, features: Tensor, actions: Tensor | None = None, count: int | None = None
    ) -> Tensor:
        """`count` runs only the first heads."""
        if actions is not None:
            features = torch.cat([features, actions], dim=1)
        if self.exploration is not None:
            return means_and_latents(self.heads, features)
        outputs = [head(features) for head in self.heads[:count]]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
