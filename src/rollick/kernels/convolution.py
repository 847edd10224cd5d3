"""Convolutions over channels-last images, as the matrix products of `product`.

Patches are copied out a few at a time, so they never leave the cache. A patch belongs to one row of
the outputs [images x pixels, filters].
"""

import numpy as np

from rollick.kernels.compiler import no_alloc
from rollick.kernels.pointers import Pointer, floats, octets, shift
from rollick.kernels.product import multiply
from rollick.kernels.tiles import SQUARE, copy_side

FORWARD, WEIGHT_GRADIENT, IMAGE_GRADIENT = range(3)
PATCHES_AT_ONCE = 96
# An instruction's arguments. A patch is `LINES` runs of `LINE` numbers. Strides are in numbers.
PASS, HAS_BYTES, FILTERS, HEIGHT, WIDTH, LINES, LINE, LINE_STRIDE = range(8)
IMAGE_STRIDE, DOWN_STRIDE, ACROSS_STRIDE = range(8, 11)


@no_alloc
def convolve(count: int, at: Pointer, given: Pointer, room: int) -> None:
    """One pass over `count` images. `at` has the addresses of its operands, which are:

        FORWARD          outputs, patches, images, weights [size, filters], bias
        WEIGHT_GRADIENT  weights [filters, size], patches, images, outputs, zeros
        IMAGE_GRADIENT   images, patches, outputs, weights [filters, size], zeros

    `patches` is room to work in. The images' gradient is added to what is there.
    """
    kind, filters, size = given[PASS], given[FILTERS], given[LINES] * given[LINE]
    result, patches, other, one = floats(at[0]), floats(at[1]), floats(at[3]), np.int64(1)
    total = count * given[HEIGHT] * given[WIDTH]
    for first in range(0, total, PATCHES_AT_ONCE):
        rows, d = min(PATCHES_AT_ONCE, total - first), (floats(at[4]), np.int64(0))
        if kind == FORWARD:
            c, shape = (shift(result, first * filters), filters), (rows, filters, size)
            a, b = (patches, size, one), (other, filters, one)
        elif kind == WEIGHT_GRADIENT:
            c, shape = (result, size), (filters, size, rows)
            a, b = (shift(other, first * filters), one, filters), (patches, size, one)
            d = c if first else d
        else:
            c, shape = (patches, size), (rows, size, filters)
            a, b = (shift(floats(at[2]), first * filters), filters, one), (other, size, one)
        if kind != IMAGE_GRADIENT:
            _exchange(patches, at[2], first, rows, given)
        multiply(c, d, a, b, shape, room)
        if kind == IMAGE_GRADIENT:
            _exchange(patches, at[0], first, rows, given)


@no_alloc
def _exchange(patches: Pointer, images: int, first: int, count: int, given: Pointer) -> None:
    """Copy patches out of the images or, for their gradient, add them back in."""
    lines, length, line_stride = given[LINES], given[LINE], given[LINE_STRIDE]
    adds, has_bytes, whole = given[PASS] == IMAGE_GRADIENT, given[HAS_BYTES], length & -SQUARE
    for patch in range(count):
        row = (first + patch) // given[WIDTH]
        corner = (first + patch - row * given[WIDTH]) * given[ACROSS_STRIDE]
        corner += row // given[HEIGHT] * given[IMAGE_STRIDE]
        corner += row % given[HEIGHT] * given[DOWN_STRIDE]
        for line in range(lines):
            part, start = (
                shift(patches, (patch * lines + line) * length),
                corner + line * line_stride,
            )
            numbers, pixels = floats(images + 4 * start), octets(images + start)
            if adds:
                for index in range(length):
                    numbers[index] += part[index]
                continue
            for index in range(0, whole, SQUARE):
                if has_bytes:
                    copy_side(shift(part, index), shift(pixels, index))
                else:
                    copy_side(shift(part, index), shift(numbers, index))
            for index in range(length & (SQUARE - 1)):
                place = whole + index
                part[place] = np.float32(pixels[place]) if has_bytes else numbers[place]
