"""What every network has before its heads: an encoder and, if wanted, a memory."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rollick.arrays import Array, Arrays, Carry, take
from rollick.data.preprocessor import Preprocessor
from rollick.errors import InputError
from rollick.nets.decoder import Decoder
from rollick.nets.encoders import Tensors, build_encoder, to_tensors
from rollick.nets.memory import build_memory
from rollick.settings.base import Settings

_ROWS_AT_ONCE = 512
"""In a pass over a whole rollout. It bounds the room that a CNN's activations take."""


class Sequences(NamedTuple):
    """A minibatch for a network with memory."""

    inputs: Tensors
    """[time x batch, ...], time first."""
    first: Array
    """[time, batch]"""
    carries: list[Carry]
    """Each memory's, from before the first step."""
    rows: Array
    """The rows of `inputs` whose outputs are wanted."""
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
    ) -> None:
        """With memory, the first of the `memories` serves acting. Only that one has a decoder."""
        super().__init__()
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
        self.decoder: Decoder | None = None
        if options and options.reconstruction_coef and acts:
            if not preprocessor.image_shapes:
                raise InputError(
                    "memory.reconstruction_coef needs an image to reconstruct, and these "
                    "observations have none. Set it to 0."
                )
            self.decoder = Decoder(
                self.size, preprocessor.image_shapes, options.reconstruction_coef
            )

    def features(self, given: Inputs) -> list[Tensor]:
        """[rows, size] from each memory or, without one, from the encoder."""
        if not isinstance(given, Sequences):
            return [self.encoder(given)]
        inputs, first, carries, rows, burn_in = given
        if burn_in:
            skipped = first[:burn_in].size
            early = {key: each[:skipped] for key, each in inputs.items()}
            with torch.no_grad():
                _, carries = self.remember(self.encoder(early), carries, first[:burn_in])
            inputs = {key: each[skipped:] for key, each in inputs.items()}
            first, rows = first[burn_in:], rows - skipped
        outputs, _ = self.remember(self.encoder(inputs), carries, first)
        wanted = torch.from_numpy(rows).to(outputs[0].device)
        return [each.index_select(0, wanted) for each in outputs]

    def encode(self, inputs: Arrays, device: torch.device) -> Tensor:
        """The encoder's features for any number of rows."""
        starts = range(0, len(next(iter(inputs.values()))), _ROWS_AT_ONCE)
        parts = (take(inputs, slice(start, start + _ROWS_AT_ONCE)) for start in starts)
        return torch.cat([self.encoder(to_tensors(part, device)) for part in parts])

    def remember(
        self, encoded: Tensor, carries: list[Carry], first: Array
    ) -> tuple[list[Tensor], list[Carry]]:
        """Each memory's outputs for `encoded` [time x batch, features], and its next carry."""
        sequences = encoded.unflatten(0, first.shape)
        results = [
            memory(sequences, carry, first)
            for memory, carry in zip(self.memories, carries, strict=True)
        ]
        return [outputs.flatten(0, 1) for outputs, _ in results], [carry for _, carry in results]

    def step(self, inputs: Tensors, carry: Carry, first: Array) -> tuple[Tensor, Carry]:
        """The features to act on, [batch, size], and the next carry."""
        features = self.encoder(inputs)
        return self.memories[0].step(features, carry, first) if self.memories else (features, carry)

    def refresh(self, carry: Carry) -> Carry:
        return self.memories[0].refresh(carry) if self.memories else carry

    def blank_carries(self, ages: Array) -> list[Carry]:
        return [memory.blank(ages) for memory in self.memories]

    def reconstruction_loss(self, features: Tensor, given: Inputs) -> Tensor:
        """How badly the acting memory's `features` of `given` predict its images."""
        assert self.decoder is not None and isinstance(given, Sequences)
        return self.decoder(features, {key: each[given.rows] for key, each in given.inputs.items()})
