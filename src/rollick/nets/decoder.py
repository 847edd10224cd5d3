"""Reconstructing images from a memory's output, as in Pleines et al., arXiv 2309.17207."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.nets.convolution import convolutions, pixels
from rollick.recording.recorder import Tensors


class Decoder(nn.Module):
    """For each image, the standard CNN's mirror in transposed convolutions."""

    def __init__(
        self, features: int, image_shapes: dict[str, tuple[int, int, int]], weight: float
    ) -> None:
        super().__init__()
        self.weight = weight
        """Of its loss, in the sum that is minimised."""
        self.images = nn.ModuleDict(
            {key: _mirror(features, *shape) for key, shape in image_shapes.items()}
        )

    def forward(self, features: Tensor, inputs: Tensors) -> Tensor:
        """[rows]: the binary cross-entropy of the predicted images against pixels from 0 to 1."""
        losses = [
            functional.binary_cross_entropy_with_logits(
                mirror(features), pixels(inputs[key]), reduction="none"
            ).mean((1, 2, 3))
            for key, mirror in self.images.items()
        ]
        return torch.stack(losses).mean(0)


def _mirror(features: int, height: int, width: int, channels: int) -> nn.Module:
    layers: list[nn.Module] = []
    for outputs, kernel, stride, (rows, columns) in convolutions(height, width):
        spare = ((height - kernel[0]) % stride, (width - kernel[1]) % stride)
        layers = [
            nn.ReLU(),
            nn.ConvTranspose2d(outputs, channels, kernel, stride, 0, spare),
            *layers,
        ]
        height, width, channels = rows, columns, outputs
    start = nn.Linear(features, channels * height * width)
    return nn.Sequential(start, nn.Unflatten(1, (channels, height, width)), *layers)
