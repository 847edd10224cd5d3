"""One flat vector behind all of a network's weights."""

import numpy as np
import torch
from torch import Tensor, nn

from rollick.arrays import Array, Arrays
from rollick.nets.mlp import MLP


class FlatParameters:
    """Moves a module's trainable parameters into `values`, and leaves them as views of it.

    An optimiser step is then a few operations on one tensor, and kernels change the same memory
    that torch reads. The module must already be on its device.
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
            name: flat[self.start(each) :].as_strided(
                each.shape, torch.empty_like(each, device="meta").stride()
            )
            for name, each in self.named.items()
        }

    def start(self, parameter: Tensor) -> int:
        return self._starts[id(parameter)]

    def tables(self, networks: list[MLP]) -> Array:
        """[networks, depth, 4], by which `kernels.heads` finds equally deep networks."""
        rows = [
            (
                layer.in_features,
                layer.out_features,
                self.start(layer.weight),
                self.start(layer.bias),
            )
            for network in networks
            for layer in network.linears
        ]
        return np.array(rows, np.int64).reshape(
            len(networks), len(rows) // max(len(networks), 1), 4
        )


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
