"""The operations along an operand's own axis: reductions, ranks and indexing."""

import numpy as np

from rollick.kernels import tiles
from rollick.kernels.compiler import no_alloc
from rollick.kernels.encoding import (
    COLUMN_STRIDE,
    COLUMNS,
    GATHER,
    HEADER,
    LENGTH,
    MAX,
    OPCODE,
    OPERAND,
    RANK,
    ROW_STRIDE,
    ROWS,
    SCATTER_ADD,
    STEP,
    SUM,
)
from rollick.kernels.pointers import Pointer, floats, shift

_ZERO = np.float32(0)


@no_alloc
def _strides(operand: Pointer) -> tuple[int, int]:
    """Read once. After each store, the compiler would have to read the instruction again."""
    return operand[ROW_STRIDE], operand[COLUMN_STRIDE]


@no_alloc
def dots(code: Pointer, at: Pointer) -> None:
    """The operands are the result, the two factors and what is added."""
    out, x = shift(code, HEADER), shift(code, HEADER + OPERAND)
    rows, columns, length = code[ROWS], code[COLUMNS], x[LENGTH]
    (out_row, out_column), (x_row, x_column) = _strides(out), _strides(x)
    y_row, y_column = _strides(shift(x, OPERAND))
    z_row, z_column = _strides(shift(x, 2 * OPERAND))
    results, xs, ys, zs = floats(at[0]), floats(at[1]), floats(at[2]), floats(at[3])
    for row in range(rows):
        for column in range(columns):
            left = shift(xs, row * x_row + column * x_column)
            total = tiles.dot(left, shift(ys, row * y_row + column * y_column), length)
            results[row * out_row + column * out_column] = (
                total + zs[row * z_row + column * z_column]
            )


@no_alloc
def reduce(code: Pointer, at: Pointer) -> None:
    """The operands are the result and the source."""
    opcode, out, x = code[OPCODE], shift(code, HEADER), shift(code, HEADER + OPERAND)
    length, step, results, sources = x[LENGTH], x[STEP], floats(at[0]), floats(at[1])
    (out_row, out_column), (x_row, x_column) = _strides(out), _strides(x)
    for row in range(code[ROWS]):
        for column in range(code[COLUMNS]):
            source = shift(sources, row * x_row + column * x_column)
            result = shift(results, row * out_row + column * out_column)
            total = _ZERO
            if opcode == SUM:
                for index in range(length):
                    total += source[index * step]
            elif opcode == RANK:
                _rank(result, source, length)
                continue
            else:
                # The first of the greatest or, where there is one, of the NaNs.
                total, best = source[0], 0
                for index in range(1, length):
                    value = source[index * step]
                    is_better = (not value <= total) & (total == total)
                    total, best = (value, index) if is_better else (total, best)
                total = total if opcode == MAX else np.float32(best)
            result[0] = total


@no_alloc
def _rank(ranks: Pointer, values: Pointer, length: int) -> None:
    """Each value's place in a stable sort, with NaN last. Counting vectorises; sorting does not."""
    for index in range(length):
        value, count = values[index], np.int32(0)
        is_number = value == value
        for other in range(length):
            rival = values[other]
            is_tie = (rival == value) | ((rival != rival) & (not is_number))
            is_less = (rival < value) | ((rival == rival) & (not is_number))
            count = np.int32(count + (is_less | (is_tie & (np.int32(other) < np.int32(index)))))
        ranks[index] = count


@no_alloc
def exchange(code: Pointer, at: Pointer) -> bool:
    """Gather or scatter: the operands are the target, the source and the indices.

    Returns whether every index was in range.
    """
    opcode, to, source = code[OPCODE], shift(code, HEADER), shift(code, HEADER + OPERAND)
    chooser, indexed = shift(source, OPERAND), source if opcode == GATHER else to
    # Where one index serves a whole contiguous row, that is moved at once.
    is_whole = chooser[COLUMN_STRIDE] == 0 and to[COLUMN_STRIDE] == source[COLUMN_STRIDE] == 1
    run = code[COLUMNS] if is_whole else 1
    for row in range(code[ROWS]):
        for column in range(1 if is_whole else code[COLUMNS]):
            index = floats(at[2])[row * chooser[ROW_STRIDE] + column * chooser[COLUMN_STRIDE]]
            if not 0 <= index < indexed[LENGTH]:
                return False
            place = np.int64(index)
            target = row * to[ROW_STRIDE] + column * to[COLUMN_STRIDE] + place * to[STEP]
            origin = row * source[ROW_STRIDE] + column * source[COLUMN_STRIDE]
            targets = floats(at[0] + 4 * target)
            values = floats(at[1] + 4 * (origin + place * source[STEP]))
            for each in range(run):
                targets[each] = values[each] + (targets[each] if opcode == SCATTER_ADD else _ZERO)
    return True
