"""The one signature of every memory."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from rollick.arrays import Array, Carry


class Memory(nn.Module, ABC):
    """Every entry of a carry has a row for each sequence. Only the memory looks further inside.

    `first` marks the steps that begin an episode, where everything earlier is forgotten. It is a
    NumPy array, so that the bookkeeping never waits for a GPU.
    """

    size: int
    """The width of the output."""
    state_shape: tuple[int, ...]
    """Of one row of the state that `advance` takes."""

    @abstractmethod
    def blank(self, ages: Array) -> Carry:
        """A carry that recalls nothing, for sequences that are `ages` [batch] steps old."""

    @abstractmethod
    def forward(self, features: Tensor, carry: Carry, first: Array) -> tuple[Tensor, Carry]:
        """[time, batch, features] -> [time, batch, size], and the detached carry after them."""

    @abstractmethod
    def step(self, features: Tensor, carry: Carry, first: Array) -> tuple[Tensor, Carry]:
        """`forward` for one time step, [batch, features], in the form that acts fastest.

        Its carry is its own: empty at first, changed in place, and perhaps holding others' keys.
        """

    @abstractmethod
    def advance(self, features: Tensor, state: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        """`step` as a pure function of tensors, for export. An episode starts from zeros."""

    def refresh(self, carry: Carry) -> Carry:
        """The carry of `step`, without whatever a change of the weights has made stale."""
        return carry

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
