"""Matrix products for one thread, which skip the zeros in the left factor.

About half of a ReLU layer's outputs are zero, and so are their gradients. BLAS multiplies them all.
Here a block of the right factor stays in the nearest cache, and each row of the left adds up just
the block's rows that it has a factor for. Every sum runs in order. A skipped zero also hides a NaN
in the right factor, which the callers' checks of gradients and weights still find.
"""

import functools

import numba
import numpy as np
from numba.core.codegen import get_host_cpu_features

from rollick.arrays import Array
from rollick.kernels.compiler import helper, kernel
from rollick.kernels.vectors import BLOCK, SQUARE, add_row, copy_square, nonzero

_CACHE_LINE = 64
_NARROWEST = 16
"""With fewer rows or terms, copying a block costs more than skipping zeros saves."""


@functools.cache
def suits_this_processor() -> bool:
    """It needs AVX2 or wider, where vectors load as fast as they multiply."""
    chosen = numba.config.CPU_FEATURES
    features = get_host_cpu_features() if chosen is None else chosen
    return {"+avx2", "+fma"} <= set(features.split(","))


def pays_off(activation: str, threads: int) -> bool:
    """Whether one thread on blocks trains an MLP faster than BLAS would on `threads`."""
    return activation == "relu" and threads <= 2 and suits_this_processor()


@helper
def multiply(left: Array, right: Array, result: Array, by_blocks: bool) -> None:
    """`result[:] = left @ right`. Narrow factors go to BLAS in any case."""
    if by_blocks and min(left.shape) >= _NARROWEST and result.shape[1] >= BLOCK:
        _multiply_wide(_by_rows(left), right[::1, ::1], result)
    else:
        np.dot(left, right, result)


@kernel
def multiply_by_blocks(left: Array, right: Array, result: Array) -> None:
    """`multiply`, but never on BLAS, whose threads must not start from torch's.

    The factors are in C or Fortran order. For a narrow result they change places.
    """
    rows, columns = result.shape
    if left.shape != (rows, len(right)) or right.shape[1] != columns or not len(right):
        raise ValueError("the shapes of a product do not fit")
    if columns >= BLOCK:
        _multiply_wide(_by_rows(left), right[::1, ::1], result)
    else:
        transposed = np.empty((columns, max(rows, BLOCK)), np.float32)
        _multiply_wide(_by_rows(right.T), left.T[::1, ::1], transposed)
        _copy(transposed[:, :rows].T, result[::1, ::1])


@helper
def _multiply_wide(left: Array, right: Array, result: Array) -> None:
    """`result` is at least a block wide. Slicing gives `right` one type for all layouts."""
    (rows, inner), columns = left.shape, result.shape[1]
    masks, room = _masks(left), np.empty(BLOCK * BLOCK + _CACHE_LINE, np.float32)
    if right.shape[1] < BLOCK:
        room[:] = 0
    aligned = -np.int64(room.ctypes.data) % _CACHE_LINE // room.itemsize
    block = room[aligned : aligned + BLOCK * BLOCK].reshape((BLOCK, BLOCK))
    for wanted in range(0, columns, BLOCK):
        # The last block overlaps the one before it, and writes the same numbers again.
        column = min(wanted, columns - BLOCK)
        for start in range(0, inner, BLOCK):
            _copy(right[start : start + BLOCK, column : column + BLOCK], block[::1, ::1])
            for row in range(rows):
                add_row(left, block, result, row, start, column, masks[row, start // BLOCK])


@helper
def _masks(left: Array) -> Array:
    """[rows, blocks], with a bit for each number that is not zero."""
    rows, inner = left.shape
    whole, rest = divmod(inner, BLOCK)
    masks = np.empty((rows, whole + 1), np.int64)
    for row in range(rows):
        for index in range(whole):
            masks[row, index] = nonzero(left, row, index * BLOCK)
        bits = 0
        for bit in range(rest):
            bits |= int(left[row, whole * BLOCK + bit] != 0) << bit
        masks[row, whole] = bits
    return masks


@helper
def _by_rows(matrix: Array) -> Array:
    if matrix.strides[1] == matrix.itemsize:
        return np.ascontiguousarray(matrix)
    copy = np.empty(matrix.shape, np.float32)
    _copy(matrix[::1, ::1], copy[::1, ::1])
    return copy


@helper
def _copy(source: Array, target: Array) -> None:
    """Into the corner of `target`."""
    rows, columns = source.shape
    if min(rows, columns) < SQUARE:
        for row in range(rows):
            for column in range(columns):
                target[row, column] = source[row, column]
        return
    for row in range(0, rows, SQUARE):
        for column in range(0, columns, SQUARE):
            copy_square(source, target, min(row, rows - SQUARE), min(column, columns - SQUARE))
