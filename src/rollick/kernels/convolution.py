"""Convolutions over channels-last images, in the register tiles of `product`.

Each pass is a matrix product whose left factor is read through two tables of offsets, so patches
are never copied out, and one image at a time stays in the cache. `nets.convolution` defines them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from rollick.arrays import Array
from rollick.kernels.compiler import helper, kernel
from rollick.kernels.product import COLUMNS, ROWS, Tile


class Offsets(NamedTuple):
    """Into one flat image. Entry `k` of the patch for output `p` is at `corners[p] + patch[k]`."""

    corners: Array
    patch: Array


@intrinsic  # type: ignore[untyped-decorator]
def _add_tile(
    _: Any, left: Any, rows: Any, inner: Any, panel: Any, result: Any, places: Any, first: Any
) -> Any:
    """`result[places[r]:][:16] += left[rows[r] + inner] @ panel`, for 6 rows from `first`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile = Tile(context, builder, signature, arguments)
        wanted = [builder.add(arguments[6], tile.number(offset)) for offset in range(ROWS)]
        exists = [builder.icmp_signed("<", row, tile.length(1)) for row in wanted]
        starts = [
            tile.address(0, builder.load(tile.address(1, builder.select(is_real, row, wanted[0]))))
            for row, is_real in zip(wanted, exists, strict=True)
        ]
        sums = tile.multiply(
            3, lambda row, step: builder.gep(starts[row], [builder.load(tile.address(2, step))])
        )
        for row, is_real, own_sums in zip(wanted, exists, sums, strict=True):
            with builder.if_then(is_real):
                place = tile.address(4, builder.load(tile.address(5, row)))
                for total, target in zip(own_sums, tile.vectors(place), strict=True):
                    builder.store(builder.fadd(builder.load(target, align=4), total), target, 4)

    return types.void(left, rows, inner, panel, result, places, types.intp), generate


@helper
def _add_product(
    left: Array, rows: Array, inner: Array, panel: Array, result: Array, places: Array
) -> None:
    for first in range(0, len(rows), ROWS):
        _add_tile(left, rows, inner, panel, result, places, first)


@helper
def _to_floats(image: Array, floats: Array) -> None:
    for index in range(len(image)):
        floats[index] = image[index]


@kernel
def forward(
    images: Array, offsets: Offsets, panels: Array, bias: Array, slope: float, outputs: Array
) -> None:
    """`images` [batch, size] to `outputs` [batch, pixels x channels], through a leaky ReLU.

    `panels` [channels / 16, patch, 16] holds the weights.
    """
    floats, leak = np.empty(images.shape[1], np.float32), np.float32(slope)
    places = np.arange(len(offsets.corners)) * len(bias)
    for number in range(len(images)):
        output = outputs[number]
        _to_floats(images[number], floats)
        for place in places:
            pixel = output[place:]
            for channel in range(len(bias)):
                pixel[channel] = bias[channel]
        for part in range(len(panels)):
            _add_product(
                floats,
                offsets.corners,
                offsets.patch,
                panels[part],
                output[part * COLUMNS :],
                places,
            )
        for index in range(len(output)):
            output[index] = output[index] if output[index] > 0 else leak * output[index]


@kernel
def backward(
    images: Array,
    offsets: Offsets,
    panels: Array,
    slope: float,
    outputs: Array,
    deltas: Array,
    image_gradients: Array,
    gradients: Array,
) -> None:
    """From the outputs' gradient `deltas`, add to `gradients` [patch + 1, channels], bias last.

    `panels` [patch / 16, channels, 16] holds the weights, and is empty if the images need no
    gradient. Otherwise this writes `image_gradients` too.
    """
    channels, leak = gradients.shape[1], np.float32(slope)
    floats, inner = np.empty(images.shape[1], np.float32), np.empty(outputs.shape[1], np.float32)
    by_pixel, flat, bias = inner.reshape(-1, channels), gradients.reshape(-1), gradients[-1]
    weight_rows = np.arange(len(offsets.patch)) * channels
    pixel_rows, each_channel = np.arange(len(by_pixel)) * channels, np.arange(channels)
    for number in range(len(images)):
        output, delta = outputs[number], deltas[number]
        _to_floats(images[number], floats)
        for index in range(len(inner)):
            inner[index] = delta[index] * (np.float32(1) if output[index] > 0 else leak)
        for pixel in range(len(by_pixel)):
            for channel in range(channels):
                bias[channel] += by_pixel[pixel, channel]
        for column in range(0, channels, COLUMNS):
            panel = by_pixel[:, column:]
            _add_product(floats, offsets.patch, offsets.corners, panel, flat[column:], weight_rows)
        if len(panels):
            image_gradients[number] = 0
        for part in range(len(panels)):
            target = image_gradients[number][offsets.patch[part * COLUMNS] :]
            _add_product(inner, pixel_rows, each_channel, panels[part], target, offsets.corners)
