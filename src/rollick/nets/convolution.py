"""The standard CNN."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

# Channels, kernel size and stride. The first is from Mnih et al., Nature 518, 2015.
_LARGE_IMAGES = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_MEDIUM_IMAGES = ((32, 4, 2), (64, 3, 1), (64, 3, 1))
_SMALL_IMAGES = ((16, 2, 1), (32, 2, 1), (64, 2, 1))
_SMALL_GRIDS = ((16, 3, 1),)
"""Young and Tian, arXiv 1903.03176, for MinAtar."""
_CONTRAST_GAIN = 4
"""Pixels from 0 to 1 have a standard deviation of about a quarter."""

Pair = tuple[int, int]


def convolutions(
    height: int, width: int, is_grid: bool = False
) -> Iterator[tuple[int, Pair, int, Pair]]:
    """For an image of this size, each layer's channels, kernel, stride and output size."""
    side = min(height, width)
    small = _SMALL_GRIDS if is_grid else _SMALL_IMAGES
    plan = _LARGE_IMAGES if side >= 36 else _MEDIUM_IMAGES if side >= 12 else small
    for channels, size, stride in plan:
        kernel = (min(size, height), min(size, width))
        height, width = (height - kernel[0]) // stride + 1, (width - kernel[1]) // stride + 1
        yield channels, kernel, stride, (height, width)


def pixels(images: Tensor) -> Tensor:
    """[batch, channels, height, width], still channels-last in memory, with bytes from 0 to 1."""
    images = images.permute(0, 3, 1, 2)
    return images if images.is_floating_point() else images.float().div_(255)


class CNN(nn.Sequential):
    """Images [batch, height, width, channels] through convolutions and a linear layer."""

    def __init__(
        self,
        shape: Sequence[int],
        features: int,
        slope: float = 0.0,
        *,
        is_grid: bool = False,
        is_centered: bool = False,
    ) -> None:
        """`slope` is that of the convolutions' ReLUs below zero. The last layer is left linear.

        If it `is_centered`, the first filters are 4 (w - mean(w)). Otherwise a plain background
        gives all of a filter's weights the same gradient, and a few steps can switch it off.
        """
        layers: list[nn.Module] = []
        channels = shape[2]
        for outputs, kernel, stride, (rows, columns) in convolutions(shape[0], shape[1], is_grid):
            layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.LeakyReLU(slope, True)]
            channels, size = outputs, outputs * rows * columns
        super().__init__(*layers, nn.Flatten(), nn.Linear(size, features))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._is_centered = is_centered

    def forward(self, images: Tensor) -> Tensor:
        first, *layers = cast(Any, self)
        # Scaling the weights in place of the pixels lets the kernels read bytes.
        weight = first.weight if images.is_floating_point() else first.weight / 255
        if self._is_centered:
            weight = _CONTRAST_GAIN * (weight - weight.mean((1, 2, 3), keepdim=True))
        features = images.permute(0, 3, 1, 2).float()
        features = functional.conv2d(features, weight, first.bias, first.stride)
        for layer in layers:
            features = layer(features)
        return features
