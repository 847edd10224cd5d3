"""Matrix products for one thread, which skip the zeros in the left factor where it has many.

A block of the right factor stays in the nearest cache. About half of a ReLU layer's outputs are
zero, and so are their gradients: there each row of the left adds up just the block's rows that it
has a factor for. Otherwise a few rows go through the whole block together. BLAS would multiply the
zeros too, and spends a third of a small product on rearranging its factors.

Every sum runs in order, so both ways round alike. A skipped zero also hides a NaN in the right
factor, which the callers' checks of gradients and weights still find.
"""

import numpy as np

from rollick.arrays import Array
from rollick.kernels import vectors
from rollick.kernels.compiler import helper, in_place, kernel
from rollick.kernels.vectors import BLOCK, SQUARE, TILE

SUITS_THIS_PROCESSOR = {"+avx2", "+fma"} <= vectors.processor_features()
"""It needs AVX2 or wider, where vectors load as fast as they multiply."""
_CACHE_LINE = 64
_NARROWEST = 16
"""With fewer rows or terms, finding the zeros costs more than skipping them saves."""
_DENSEST = 2 / 3
"""With a greater share of numbers that are not zero, it does too."""
_SAMPLES = 16


def pays_off(activation: str, threads: int) -> bool:
    """Whether one thread on blocks trains an MLP faster than BLAS would on `threads`."""
    return SUITS_THIS_PROCESSOR and threads <= (2 if activation == "relu" else 1)


@in_place
def multiply(left: Array, right: Array, result: Array, by_blocks: bool) -> None:
    """`result[:] = left @ right`. A small result goes to BLAS in any case."""
    if by_blocks and max(result.shape) >= BLOCK and len(right):
        _multiply_either_way(left[::1, ::1], right[::1, ::1], result)
    else:
        _multiply_on_blas(left, right, result)


@helper
def _multiply_on_blas(left: Array, right: Array, result: Array) -> None:
    np.dot(left, right, result)


@kernel
def multiply_by_blocks(left: Array, right: Array, result: Array) -> None:
    """`multiply`, but never on BLAS, whose threads must not start from torch's."""
    rows, columns = result.shape
    if left.shape != (rows, len(right)) or right.shape[1] != columns or not len(right):
        raise ValueError("the shapes of a product do not fit")
    _multiply_either_way(left[::1, ::1], right[::1, ::1], result)


@helper
def _multiply_either_way(left: Array, right: Array, result: Array) -> None:
    """The factors are in C or Fortran order, and slicing has given both orders one type.

    For a narrow result they change places.
    """
    rows, columns = result.shape
    if columns >= BLOCK:
        _multiply_wide(left, right, result)
    else:
        transposed = np.empty((columns, max(rows, BLOCK)), np.float32)
        _multiply_wide(right.T, left.T, transposed)
        _copy(transposed[:, :rows].T, result[::1, ::1])


@helper
def _multiply_wide(left: Array, right: Array, result: Array) -> None:
    """`result` is at least a block wide."""
    room = np.empty(BLOCK * BLOCK + _CACHE_LINE, np.float32)
    if right.shape[1] < BLOCK:
        room[:] = 0
    aligned = -np.int64(room.ctypes.data) % _CACHE_LINE // room.itemsize
    block = room[aligned : aligned + BLOCK * BLOCK].reshape((BLOCK, BLOCK))
    if min(left.shape) >= _NARROWEST and _density(left) <= _DENSEST:
        by_rows = _by_rows(left)
        _multiply_sparse(by_rows, _masks(by_rows), right, result, block)
    else:
        _multiply_dense(left, right, result, block[::1, ::1])


@in_place
def _density(matrix: Array) -> float:
    """The share of numbers that are not zero, in a slanted grid of them."""
    (rows, columns), count = matrix.shape, 0
    for across in range(_SAMPLES):
        for down in range(_SAMPLES // 2):
            row = (2 * down + across % 2) * rows // _SAMPLES
            count += matrix[row, (across * _SAMPLES + 2 * down) * columns // _SAMPLES**2] != 0
    return 2 * count / _SAMPLES**2


@in_place
def _multiply_sparse(left: Array, masks: Array, right: Array, result: Array, block: Array) -> None:
    (rows, inner), columns = left.shape, result.shape[1]
    for wanted in range(0, columns, BLOCK):
        # The last block overlaps the one before it, and writes the same numbers again.
        column = min(wanted, columns - BLOCK)
        for start in range(0, inner, BLOCK):
            _copy(right[start : start + BLOCK, column : column + BLOCK], block[::1, ::1])
            for row in range(rows):
                vectors.add_row(left, block, result, row, start, column, masks[row, start // BLOCK])


@in_place
def _multiply_dense(left: Array, right: Array, result: Array, block: Array) -> None:
    (rows, inner), columns = left.shape, result.shape[1]
    # Rows that are far apart would compete for places in the cache, if they were read again.
    is_ready = right.strides[1] == right.itemsize and right.shape[1] >= BLOCK
    is_ready &= columns == BLOCK or rows <= TILE
    for wanted in range(0, columns, BLOCK):
        column = min(wanted, columns - BLOCK)
        for start in range(0, inner, BLOCK):
            part = right[start : start + BLOCK, column : column + BLOCK]
            if not is_ready:
                _copy(part, block)
            terms = part if is_ready else block
            for row in range(0, rows, TILE):
                vectors.add_tile(left, terms, result, row, start, column, len(part))


@helper
def _masks(left: Array) -> Array:
    """[rows, blocks], with a bit for each number that is not zero."""
    rows, inner = left.shape
    whole, rest = divmod(inner, BLOCK)
    masks = np.empty((rows, whole + 1), np.int64)
    for row in range(rows):
        for index in range(whole):
            masks[row, index] = vectors.nonzero(left, row, index * BLOCK)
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


@in_place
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
            corner = min(row, rows - SQUARE), min(column, columns - SQUARE)
            vectors.copy_square(source, target, *corner)
