"""The one signature of every memory."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from rollick.arrays import Carry
from rollick.errors import InputError
from rollick.recording.recorder import Tensors


class Memory(nn.Module, ABC):
    """Every entry of a carry has a row for each sequence. Only the memory looks further inside.

    `first` marks the steps that begin an episode, where everything earlier is forgotten. It is on
    the host, so that a memory can plan with it and never wait for a GPU.
    """

    acting_keys: tuple[str, ...]
    """Of the state that `step` takes."""
    size: int
    """The width of the output."""
    state_shape: tuple[int, ...]
    """Of one row of the state that `advance` takes."""

    @abstractmethod
    def blank(self, ages: Tensor, *, is_full: bool = False) -> Tensors:
        """A carry that recalls nothing, for sequences that are `ages` [batch] steps old.

        One that `is_full` has the shapes of every later one. Others may be smaller, and cheaper.
        """

    @abstractmethod
    def forward(self, features: Tensor, carry: Tensors, first: Tensor) -> tuple[Tensor, Tensors]:
        """[time, batch, features] -> [time, batch, size], and the detached carry after them."""

    @abstractmethod
    def start(self, carry: Carry, batch: int) -> Tensors:
        """The state for `step`, from as much of it as an actor's `carry` has."""

    @abstractmethod
    def step(self, features: Tensor, state: Tensors, first: Tensor) -> Tensor:
        """`forward` for one time step, [batch, features], in the form that acts fastest.

        It changes its `state` in place.
        """

    @abstractmethod
    def advance(self, features: Tensor, state: Tensor, ages: Any) -> tuple[Tensor, Tensor]:
        """`step` as a pure function of tensors, for export. An episode starts from zeros."""

    def refresh(self, carry: Carry) -> Carry:
        """An actor's carry, without whatever a change of the weights has made stale."""
        return carry

    def _sent(self, tensor: Tensor) -> Tensor:
        """On the device, with no wait for what is queued there. MPS would read the source later."""
        device = self.device
        return tensor.to(device, non_blocking=device.type != "mps")

    def _restored(self, carry: Carry, key: str, *shape: int) -> Tensor:
        """An entry of the state: zeros at first, and an array after a checkpoint."""
        if key not in carry:
            return torch.zeros(shape, device=self.device)
        if carry[key].shape != shape:  # The kernels check no bounds.
            raise InputError("state is from another policy. Pass None to start anew.")
        return torch.as_tensor(carry[key], dtype=torch.float32, device=self.device).contiguous()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class StateMemory(Memory):
    """One whose carry is just its `state`, [batch, *state_shape], in learning as in acting."""

    acting_keys = ("state",)

    def blank(self, ages: Tensor, *, is_full: bool = False) -> Tensors:
        return {"state": torch.zeros(len(ages), *self.state_shape, device=self.device)}

    def start(self, carry: Carry, batch: int) -> Tensors:
        return {"state": self._restored(carry, "state", batch, *self.state_shape)}

    def step(self, features: Tensor, state: Tensors, first: Tensor) -> Tensor:
        is_first = self._sent(first).view(-1, *[1] * len(self.state_shape))
        outputs, after = self.advance(features, state["state"].masked_fill(is_first, 0), None)
        state["state"].copy_(after)
        return outputs
