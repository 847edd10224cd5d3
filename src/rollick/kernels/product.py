"""Matrix products for one thread, which skip the zeros in the left factor where it has many.

A block of the right factor stays in the nearest cache. About half of a ReLU layer's outputs are
zero, and so are their gradients: there each row of the left adds up just the block's rows that it
has a factor for. Otherwise a few rows go through the whole block together. BLAS would multiply the
zeros too, and spends a third of a small product on rearranging its factors.

Every sum runs in order, so all ways round alike, however a product is cut into pieces. A skipped
zero also hides a NaN in the right factor, which the checks of gradients and weights still find.

A matrix is a pointer, the stride between its rows and, unless that is 1, between its columns.
"""

from typing import Any

import numpy as np

from rollick.kernels import tiles
from rollick.kernels.compiler import no_alloc
from rollick.kernels.pointers import floats, shift, words
from rollick.kernels.tiles import BLOCK, SQUARE, STRIP
from rollick.kernels.vectors import LANES

Matrix = tuple[Any, ...]

_PANEL = 288
"""The rows of the left factor that stay in the second cache together."""
_NARROWEST = 16
"""With fewer rows or terms, finding the zeros costs more than skipping them saves."""
_DENSEST = 0.6
"""With a greater share of numbers that are not zero, it does too."""
_FAR = 128
"""Rows this far apart compete for places in the cache, and so are copied to be read again."""


@no_alloc
def move(target: Matrix, source: Matrix, rows: int, columns: int) -> None:
    (to, to_row, to_step), (at, row_stride, step) = target, source
    if to_step != 1 or (step != 1 and (row_stride != 1 or rows < SQUARE)) or columns < SQUARE:
        for row in range(rows):
            for column in range(columns):
                to[row * to_row + column * to_step] = at[row * row_stride + column * step]
    elif step == 1:
        for row in range(rows):
            for wanted in range(0, columns, SQUARE):
                # The last side or square overlaps the one before it.
                column = min(wanted, columns - SQUARE)
                tiles.copy_side(
                    shift(to, row * to_row + column), shift(at, row * row_stride + column)
                )
    else:
        for wanted in range(0, columns, SQUARE):
            column = min(wanted, columns - SQUARE)
            for top in range(0, rows, SQUARE):
                row = min(top, rows - SQUARE)
                corner = shift(to, row * to_row + column)
                tiles.transpose_square(corner, to_row, shift(at, row + column * step), step)


@no_alloc
def multiply(
    c: Matrix, d: Matrix, a: Matrix, b: Matrix, shape: tuple[int, int, int], room: int
) -> None:
    """`c = d + a @ b`. `shape` is the rows, the columns and the terms of each sum."""
    (rows, columns, depth), (_, a_row, a_step), (_, b_row, b_step) = shape, a, b
    block, panel = floats(room), floats(room + 4 * BLOCK * BLOCK)
    masks, one, width = words(room + 4 * BLOCK * (BLOCK + _PANEL)), np.int64(1), np.int64(BLOCK)
    for top in range(0, rows, _PANEL):
        height = min(_PANEL, rows - top)
        for start in range(0, depth, BLOCK):
            count = min(BLOCK, depth - start)
            left = shift(a[0], top * a_row + start * a_step), a_row, a_step
            is_sparse = columns >= BLOCK and min(height, count) >= _NARROWEST
            is_sparse = is_sparse and _density(left, height, count) <= _DENSEST
            is_far = a_step >= _FAR and columns > STRIP and height >= SQUARE
            if is_far or (is_sparse and (a_step != 1 or count < BLOCK)):
                move((panel, width, one), left, height, count)
                left = panel, width, one
            if is_sparse:
                for row in range(height):
                    bits = tiles.nonzero(shift(left[0], row * left[1]))
                    masks[row] = bits if count == BLOCK else bits & ((1 << count) - 1)

            earlier = c if start else d
            for column in range(0, columns, BLOCK):
                across = min(BLOCK, columns - column)
                right = shift(b[0], start * b_row + column * b_step), b_row
                if is_sparse or b_step != 1 or (b_row >= _FAR and height > _NARROWEST):
                    move((block, width, one), (right[0], b_row, b_step), count, across)
                    right = block, width
                sums = shift(c[0], top * c[1] + column), c[1]
                firsts = shift(earlier[0], top * earlier[1] + column), earlier[1]
                if is_sparse and across == BLOCK:
                    for row in range(height):
                        ends = shift(sums[0], row * sums[1]), shift(firsts[0], row * firsts[1])
                        factors = shift(left[0], row * left[1])
                        tiles.sparse_row(ends[0], ends[1], block, factors, masks[row])
                else:
                    _multiply_block(sums, firsts, right, left, height, across, count)


@no_alloc
def _multiply_block(
    c: Matrix, d: Matrix, b: Matrix, a: Matrix, rows: int, columns: int, depth: int
) -> None:
    if rows == 1 and columns == BLOCK:
        tiles.row_tile(c, d, b, a, (depth, rows, columns))
        return
    column = 0
    while column < columns:
        is_wide, row, right = columns - column >= STRIP, 0, (shift(b[0], column), b[1])
        while row < rows:
            sums = shift(c[0], row * c[1] + column), c[1]
            firsts = shift(d[0], row * d[1] + column), d[1]
            left = shift(a[0], row * a[1]), a[1], a[2]
            sizes = depth, rows - row, columns - column
            if not is_wide:
                tiles.narrow_tile(sums, firsts, right, left, sizes)
                row += 8
            elif rows - row > 8 or 4 < rows - row <= 6:
                tiles.tall_tile(sums, firsts, right, left, sizes)
                row += 6
            else:
                tiles.wide_tile(sums, firsts, right, left, sizes)
                row += 4
        column += STRIP if is_wide else LANES


@no_alloc
def _density(matrix: Matrix, rows: int, columns: int) -> float:
    """The share of numbers that are not zero, among 64 that lie in different rows and columns."""
    count = 0
    for sample in range(BLOCK):
        row, column = sample * rows >> 6, (sample * 27 & 63) * columns >> 6
        count += matrix[0][row * matrix[1] + column * matrix[2]] != 0
    return count / BLOCK
