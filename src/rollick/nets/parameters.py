"""One flat vector behind all of a network's weights."""

import torch
from torch import Tensor, nn

from rollick.arrays import Arrays


class FlatParameters:
    """Moves a module's trainable parameters into `values`, and leaves them as views of it.

    An optimiser step is then a few operations on one tensor. The module must already be on its
    device.
    """

    def __init__(self, module: nn.Module) -> None:
        self.named = {name: each for name, each in module.named_parameters() if each.requires_grad}
        self._starts: dict[int, int] = {}
        size = 0
        for parameter in self.named.values():
            self._starts[id(parameter)] = size
            size += parameter.numel()
        self.values = torch.empty(size, device=next(iter(self.named.values())).device)
        for parameter, view in zip(
            self.named.values(), self.views(self.values).values(), strict=True
        ):
            parameter.data = view.copy_(parameter.data)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each parameter's part of a vector laid out like `values`, in that parameter's shape."""
        return {
            # `empty_like` keeps an order such as channels-last, and closes any gaps.
            name: flat[self._starts[id(each)] :].as_strided(
                each.shape, torch.empty_like(each, device="meta").stride()
            )
            for name, each in self.named.items()
        }


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def load_arrays(tensors: dict[str, Tensor], arrays: Arrays) -> None:
    """Copy `arrays` into `tensors`. Raises ValueError unless names and shapes are equal."""
    for name in sorted(tensors.keys() | arrays.keys()):
        needed = tuple(tensors[name].shape) if name in tensors else "absent"
        stored = arrays[name].shape if name in arrays else "absent"
        if needed != stored:
            raise ValueError(f"{name} is {stored} in the checkpoint, but {needed} in the network")
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(arrays[name]))


@torch.no_grad()
def copy_weights(source: nn.Module, destination: nn.Module) -> None:
    for new, old in zip(source.parameters(), destination.parameters(), strict=True):
        old.copy_(new)
