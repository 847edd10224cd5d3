"""The standard CNN, and its fast path on a CPU."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rollick.arrays import Array
from rollick.kernels import convolution as kernels
from rollick.kernels import product
from rollick.nets.threads import can_share_threads, share

# Channels, kernel size and stride. The first is from Mnih et al., Nature 518, 2015.
_LARGE_IMAGES = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_MEDIUM_IMAGES = ((32, 4, 2), (64, 3, 1), (64, 3, 1))
_SMALL_IMAGES = ((16, 2, 1), (32, 2, 1), (64, 2, 1))
_FEWEST_IMAGES_FOR_A_THREAD = 4
_FEWEST_IMAGES_FOR_BLOCKS = 32
"""For each thread. With fewer, copying the linear layer's weights costs more than blocks save."""

Pair = tuple[int, int]


def convolutions(height: int, width: int) -> Iterator[tuple[int, Pair, int, Pair]]:
    """For an image of this size, each layer's channels, kernel, stride and output size."""
    side = min(height, width)
    plan = _LARGE_IMAGES if side >= 36 else _MEDIUM_IMAGES if side >= 12 else _SMALL_IMAGES
    for channels, size, stride in plan:
        kernel = (min(size, height), min(size, width))
        height, width = (height - kernel[0]) // stride + 1, (width - kernel[1]) // stride + 1
        yield channels, kernel, stride, (height, width)


def pixels(images: Tensor) -> Tensor:
    """[batch, channels, height, width], still channels-last in memory, with bytes from 0 to 1."""
    images = images.permute(0, 3, 1, 2)
    return images if images.is_floating_point() else images.float().div_(255)


class CNN(nn.Sequential):
    """Images [batch, height, width, channels] through three convolutions and a linear layer."""

    def __init__(
        self, shape: tuple[int, int, int], features: int, *, on_kernels: bool, slope: float = 0.0
    ) -> None:
        """`slope` is that of the convolutions' ReLUs below zero. The last layer is left linear."""
        layers: list[nn.Module] = []
        channels = shape[2]
        for outputs, kernel, stride, (rows, columns) in convolutions(*shape[:2]):
            layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.LeakyReLU(slope, True)]
            channels, size = outputs, outputs * rows * columns
        super().__init__(*layers, nn.Flatten(), nn.Linear(size, features))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._shape, self._slope = tuple(shape), slope
        self._on_kernels = on_kernels and product.SUITS_THIS_PROCESSOR and can_share_threads()

    def forward(self, images: Tensor) -> Tensor:
        # The kernels check no bounds, so another shape is for torch to refuse.
        if not (self._on_kernels and images.is_cpu and images.shape[1:] == self._shape):
            return super().forward(pixels(images))
        *layers, flatten, linear = cast(Any, self)
        for layer in layers[::2]:
            weight = layer.weight if images.is_floating_point() else layer.weight / 255
            images = _Convolve.apply(images, weight, layer.bias, layer.stride[0], self._slope)
        features = flatten(images.permute(0, 3, 1, 2))
        if len(features) < _FEWEST_IMAGES_FOR_BLOCKS * torch.get_num_threads():
            return linear(features)
        return _Multiply.apply(features, linear.weight) + linear.bias


class _Convolve(torch.autograd.Function):
    """A convolution and its leaky ReLU, from and to [batch, height, width, channels]."""

    @staticmethod
    def forward(
        context: Any, images: Tensor, weight: Tensor, bias: Tensor, stride: int, slope: float
    ) -> Tensor:
        offsets, size = _offsets(images.shape[1:], weight.shape[2:], stride)
        weights = _flat(weight.permute(0, 2, 3, 1))
        result = torch.empty(len(images), *size, len(weight))
        given, biases, outputs = _flat(images), bias.detach().numpy(), result.numpy()
        _share(
            len(given),
            lambda rows: kernels.forward(
                given[rows], offsets, weights, biases, slope, _by_pixel(outputs[rows])
            ),
        )
        context.save_for_backward(images, result)
        context.layer = offsets, weights, weight.shape, slope
        return result

    @staticmethod
    def backward(context: Any, delta: Tensor) -> Any:
        (images, result), (offsets, weights, shape, slope) = context.saved_tensors, context.layer
        is_needed = context.needs_input_grad[0]
        given, outputs, deltas = _flat(images), result.detach().numpy(), delta.contiguous().numpy()
        earlier = np.empty(given.shape if is_needed else (len(given), 0), np.float32)

        def differentiate(rows: slice) -> tuple[Array, Array]:
            passes = _by_pixel(outputs[rows]), _by_pixel(deltas[rows]), earlier[rows]
            return kernels.backward(given[rows], offsets, weights, slope, *passes)

        parts = zip(*_share(len(given), differentiate), strict=True)
        weight, bias = (torch.from_numpy(sum(each)) for each in parts)
        image = torch.from_numpy(earlier).view(images.shape) if is_needed else None
        return image, weight.view(len(bias), *shape[2:], -1).permute(0, 3, 1, 2), bias, None, None


class _Multiply(torch.autograd.Function):
    """`features @ weight.T`"""

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(features, weight)
        return _product(_flat(features), _flat(weight).T)

    @staticmethod
    def backward(context: Any, delta: Tensor) -> Any:
        features, weight = map(_flat, context.saved_tensors)
        return _product(_flat(delta), weight), _product(_flat(delta.T), features)


def _product(left: Array, right: Array) -> Tensor:
    result = torch.empty(len(left), right.shape[1])
    sums = result.numpy()
    _share(len(left), lambda rows: product.multiply_by_blocks(left[rows], right, sums[rows]))
    return result


@functools.cache
def _offsets(shape: tuple[int, int, int], kernel: Pair, stride: int) -> tuple[kernels.Offsets, Any]:
    """Also returns the output's height and width."""
    places = np.arange(np.prod(shape)).reshape(shape)
    corners = places[: shape[0] - kernel[0] + 1 : stride, : shape[1] - kernel[1] + 1 : stride, 0]
    return kernels.Offsets(corners.flatten(), places[: kernel[0], 0, 0].flatten()), corners.shape


def _flat(images: Tensor) -> Array:
    return images.detach().flatten(1).contiguous().numpy()


def _by_pixel(images: Array) -> Array:
    return images.reshape(-1, images.shape[-1])


def _share(count: int, work: Callable[[slice], Any]) -> list[Any]:
    """Split `count` images among as many threads as torch has, in parts that never vary."""
    threads = max(1, min(torch.get_num_threads(), count // _FEWEST_IMAGES_FOR_A_THREAD))
    bounds = [count * number // threads for number in range(threads + 1)]
    return share(work, list(itertools.starmap(slice, itertools.pairwise(bounds))))
