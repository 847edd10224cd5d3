"""What every network has before its heads: an encoder and, if wanted, a memory."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rollick.data.preprocessor import Preprocessor
from rollick.errors import InputError
from rollick.nets.decoder import Decoder
from rollick.nets.encoders import StandardEncoder, build_encoder
from rollick.nets.memory import build_memory
from rollick.recording.recorder import Tensors
from rollick.settings.base import Settings


class Sequences(NamedTuple):
    """A minibatch for a network with memory."""

    inputs: Tensors
    """[time x batch, ...], time first."""
    first: Tensor
    """[time, batch]"""
    carries: list[Tensors]
    """Each memory's, from before the first step."""
    rows: Tensor | None = None
    """The rows of `inputs` whose outputs are wanted. None: all."""
    burn_in: int = 0
    """The first steps only fill the memory, and pass no gradient."""


Inputs = Tensors | Sequences


class Network(nn.Module):
    def __init__(
        self,
        preprocessor: Preprocessor,
        settings: Settings,
        *,
        memories: int = 1,
        acts: bool = True,
        values: bool = False,
    ) -> None:
        """`acts`: it is the policy's, and may have a decoder. `values`: it has a critic, which also
        sees the `critic_only` keys. Of two `memories`, the actor's is the first.
        """
        super().__init__()
        shared, critic_only = preprocessor.layout.groups(settings.critic_only)
        encoder = build_encoder(preprocessor, settings)
        # A user's encoder may hold a module that the actor's has too. A weight can be in only one
        # flat vector, and one optimiser would take it from the other.
        self.encoder = encoder if acts else copy.deepcopy(encoder)
        options = settings.memory
        self.memories = [
            build_memory(self.encoder.size, options) for _ in range(memories) if options
        ]
        self.memory = nn.ModuleList(self.memories)
        self.size: int = (self.memories[0] if options else self.encoder).size
        """The width of the features that heads read."""
        self.privileged: StandardEncoder | None = None
        self.critic_size = self.size
        if values and critic_only:
            self.privileged = StandardEncoder(preprocessor, settings, critic_only)
            self.critic_size += self.privileged.size
        self.decoder: Decoder | None = None
        if options and options.reconstruction_coef and acts:
            if not (images := preprocessor.images_among(shared)):
                raise InputError(
                    "memory.reconstruction_coef needs an image to reconstruct, and these "
                    "observations have none. Set it to 0."
                )
            self.decoder = Decoder(self.size, images, options.reconstruction_coef)

    def features(self, given: Inputs) -> list[Tensor]:
        """[rows, size] from each memory or, without one, from the encoder.

        An actor reads the first, and a critic the last.
        """
        if not isinstance(given, Sequences):
            return self.with_privileged([self.encoder(given)], given)
        inputs, first, carries, rows, burn_in = given
        if skipped := burn_in * first.shape[1]:
            early = {key: each[:skipped] for key, each in inputs.items()}
            with torch.no_grad():
                _, carries = self.remember(self.encoder(early), carries, first[:burn_in])
            inputs = {key: each[skipped:] for key, each in inputs.items()}
        outputs, _ = self.remember(self.encoder(inputs), carries, first[burn_in:])
        outputs = self.with_privileged(outputs, inputs)
        return outputs if rows is None else [x.index_select(0, rows - skipped) for x in outputs]

    def with_privileged(self, features: list[Tensor], inputs: Tensors) -> list[Tensor]:
        """The critic's features get those of the `critic_only` keys beside them.

        It then values the history together with the state, which unlike the state alone leaves the
        policy gradient unbiased: Baisero and Amato, arXiv 2105.11674.
        """
        if self.privileged is None:
            return features
        return [features[0], torch.cat([features[-1], self.privileged(inputs)], 1)]

    def remember(
        self, encoded: Tensor, carries: list[Tensors], first: Tensor
    ) -> tuple[list[Tensor], list[Tensors]]:
        """Each memory's outputs for `encoded` [time x batch, features], and its next carry."""
        sequences = encoded.unflatten(0, first.shape)
        results = [
            memory(sequences, carry, first)
            for memory, carry in zip(self.memories, carries, strict=True)
        ]
        return [outputs.flatten(0, 1) for outputs, _ in results], [carry for _, carry in results]

    def outputs(self, features: Tensor) -> Tensor:
        """What an actor chooses from."""
        raise NotImplementedError

    def reconstruction_loss(self, features: Tensor, given: Inputs) -> Tensor:
        """[rows]: how badly the acting memory's `features` of `given` predict its images."""
        assert self.decoder is not None and isinstance(given, Sequences)
        inputs, rows = given.inputs, given.rows
        if rows is not None:
            inputs = {key: inputs[key].index_select(0, rows) for key in self.decoder.images}
        return self.decoder(features, inputs)


@contextmanager
def training_mode(networks: Iterable[nn.Module]) -> Iterator[None]:
    """Dropout and batch normalisation are on only inside a gradient step."""
    trained = [network.train() for network in networks]
    try:
        yield
    finally:
        for network in trained:
            network.eval()
