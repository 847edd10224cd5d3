"""Convolutions over channels-last images, as the matrix products of `product`.

Patches are copied out a few at a time, so they never leave the cache. A patch is a row of the
outputs [images x pixels, channels]. `nets.convolution` defines the passes.
"""

from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import in_place, kernel
from rollick.kernels.product import multiply_by_blocks
from rollick.kernels.vectors import SQUARE, copy_side

_PATCHES_AT_ONCE = 128


class Offsets(NamedTuple):
    """Into one flat image. Line `k` of pixel `p`'s patch starts at `corners[p] + lines[k]`."""

    corners: Array
    lines: Array


@in_place
def _unfold(images: Array, offsets: Offsets, first: int, patches: Array) -> None:
    """Fill `patches` [count, size], from patch number `first`."""
    (corners, lines), length = offsets, patches.shape[1] // len(offsets.lines)
    for row in range(len(patches)):
        image, pixel = divmod(first + row, len(corners))
        for line in range(len(lines)):
            source, target, whole = corners[pixel] + lines[line], line * length, length // SQUARE
            for index in range(whole):
                copy_side(
                    images, image, source + index * SQUARE, patches, row, target + index * SQUARE
                )
            for index in range(whole * SQUARE, length):
                patches[row, target + index] = images[image, source + index]


@in_place
def _fold(images: Array, offsets: Offsets, first: int, patches: Array) -> None:
    """Add each of `patches` to its place in `images`."""
    (corners, lines), length = offsets, patches.shape[1] // len(offsets.lines)
    for row in range(len(patches)):
        image, pixel = divmod(first + row, len(corners))
        for line in range(len(lines)):
            # An unsigned index needs no check for counting from the end.
            target, source = np.uint64(corners[pixel] + lines[line]), np.uint64(line * length)
            for index in range(np.uint64(length)):
                images[image, target + index] += patches[row, source + index]


@kernel
def forward(
    images: Array, offsets: Offsets, weights: Array, bias: Array, slope: float, outputs: Array
) -> None:
    """`images` [batch, size] through `weights` [channels, patch size] and a leaky ReLU."""
    room, leak = np.empty((_PATCHES_AT_ONCE, weights.shape[1]), np.float32), np.float32(slope)
    for first in range(0, len(outputs), _PATCHES_AT_ONCE):
        part = outputs[first : first + _PATCHES_AT_ONCE]
        patches = room[: len(part)]
        _unfold(images, offsets, first, patches)
        multiply_by_blocks(patches, weights.T, part)
        for row in range(len(part)):
            for channel in range(len(bias)):
                total = part[row, channel] + bias[channel]
                part[row, channel] = total if total > 0 else leak * total


@kernel
def backward(
    images: Array,
    offsets: Offsets,
    weights: Array,
    slope: float,
    outputs: Array,
    deltas: Array,
    image_gradients: Array,
) -> tuple[Array, Array]:
    """From the outputs' gradient `deltas`, the gradients of the weights and of the bias.

    This writes `image_gradients` too, unless it is empty.
    """
    (channels, size), leak = weights.shape, np.float32(slope)
    room = np.empty((_PATCHES_AT_ONCE, size), np.float32)
    inner_room = np.empty((_PATCHES_AT_ONCE, channels), np.float32)
    share, gradients = np.empty_like(weights), np.zeros_like(weights)
    bias_gradients = np.zeros(channels, np.float32)
    image_gradients[:] = 0
    for first in range(0, len(outputs), _PATCHES_AT_ONCE):
        rows = slice(first, first + _PATCHES_AT_ONCE)
        output, delta = outputs[rows], deltas[rows]
        patches, inner = room[: len(output)], inner_room[: len(output)]
        for row in range(len(output)):
            for channel in range(channels):
                value = delta[row, channel] * (np.float32(1) if output[row, channel] > 0 else leak)
                inner[row, channel] = value
                bias_gradients[channel] += value
        _unfold(images, offsets, first, patches)
        multiply_by_blocks(inner.T, patches, share)
        for channel in range(channels):
            for index in range(size):
                gradients[channel, index] += share[channel, index]
        if image_gradients.size:
            multiply_by_blocks(inner, weights, patches)
            _fold(image_gradients, offsets, first, patches)
    return gradients, bias_gradients
