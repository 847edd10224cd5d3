"""The innermost steps of `product`, which keep their sums in registers. Strides are in floats."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollick.kernels.vectors import FLOAT, LANES, WORD, Vector, first_lanes, integers, load, splat

BLOCK = 64
"""The bits in a mask, and as many sums as hide a multiply-add's delay and fit in AVX2 registers."""
STRIP = BLOCK if LANES == 16 else 16
"""The columns of a wide tile. With six rows, its sums take three quarters of the registers."""
SQUARE = 8

_FLOATS = types.CPointer(types.float32)
_ROWS = [_FLOATS, types.int64]
"""A matrix whose rows are contiguous: its first number, and the stride between rows."""


def _at(builder: Any, pointer: Any, index: Any, stride: Any) -> Any:
    return builder.gep(pointer, [builder.mul(index, stride)])


def _add_product(builder: Any, sums: Any, factor: Any, terms: Vector) -> None:
    """`sums` and `factor` are addresses. Always fused, so that every path rounds alike."""
    factors = terms.like(splat(builder, builder.load(factor), terms.value.type.count))
    builder.store(factors.call("fmuladd", terms, builder.load(sums)).value, sums)


def _tile(height: int, width: int, *, is_masked: bool = False) -> Any:
    """`c = d + a @ b` for `height` x `width` numbers, or the `rows` and `columns` there are."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        c, c_row, d, d_row, b, b_row, a, a_row, a_step, depth, rows, columns = arguments
        mask = first_lanes(builder, columns) if is_masked else None
        last = builder.sub(rows, WORD(1))
        # Rows past the last repeat it.
        places = [
            builder.select(builder.icmp_signed("<", WORD(row), last), WORD(row), last)
            for row in range(height)
        ]
        firsts = [load(builder, _at(builder, d, row, d_row), width, mask) for row in places]
        sums = [cgutils.alloca_once_value(builder, each.value) for each in firsts]
        lefts = [_at(builder, a, row, a_row) for row in places]
        with cgutils.for_range(builder, depth) as loop:
            terms = load(builder, _at(builder, b, loop.index, b_row), width, mask)
            for left, each in zip(lefts, sums, strict=True):
                _add_product(builder, each, _at(builder, left, loop.index, a_step), terms)
        for row, each in zip(places, sums, strict=True):
            Vector(builder, builder.load(each)).store(_at(builder, c, row, c_row), mask)

    @intrinsic  # type: ignore[untyped-decorator]
    def tile(_: Any, c: Any, d: Any, b: Any, a: Any, sizes: Any) -> Any:
        def unpack(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            parts = [part for each in arguments for part in cgutils.unpack_tuple(builder, each)]
            generate(context, builder, signature, parts)

        matrices = [types.Tuple(_ROWS)] * 3 + [types.Tuple([*_ROWS, types.int64])]
        return types.void(*matrices, types.UniTuple(types.int64, 3)), unpack

    return tile


tall_tile, wide_tile, row_tile = _tile(6, STRIP), _tile(4, STRIP), _tile(1, BLOCK)
narrow_tile = _tile(8, LANES, is_masked=True)


@intrinsic  # type: ignore[untyped-decorator]
def dot(_: Any, a: Any, b: Any, depth: Any) -> Any:
    """For a product with few rows or columns, whose tiles would be mostly empty."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *factors, depth = arguments
        whole = builder.and_(depth, WORD(-BLOCK))

        def total(start: Any, stop: Any, first: Vector, is_masked: bool) -> Vector:
            sums, lanes = cgutils.alloca_once_value(builder, first.value), first.value.type.count
            with cgutils.for_range_slice(builder, start, stop, WORD(lanes)) as (index, _):
                mask = first_lanes(builder, builder.sub(stop, index)) if is_masked else None
                x, y = (load(builder, builder.gep(each, [index]), lanes, mask) for each in factors)
                builder.store(x.call("fmuladd", y, builder.load(sums)).value, sums)
            return Vector(builder, builder.load(sums))

        zeros = Vector(builder, ir.VectorType(FLOAT, BLOCK)(None))
        sums = total(whole, depth, total(WORD(0), whole, zeros, False).folded(LANES), True)
        return builder.extract_element(sums.folded(1).value, WORD(0))

    return types.float32(_FLOATS, _FLOATS, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def nonzero(_: Any, row: Any) -> Any:
    """A bit for each of `row[:64]`, set unless that is zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = load(builder, arguments[0], BLOCK).value
        return builder.bitcast(builder.fcmp_unordered("!=", values, values.type(None)), WORD)

    return types.int64(_FLOATS), generate


@intrinsic  # type: ignore[untyped-decorator]
def sparse_row(_: Any, c: Any, d: Any, block: Any, a: Any, mask: Any) -> Any:
    """`c[:64] = d[:64] + sum(a[k] * block[k])`, over the bits k of `mask`. `block` is 64 wide."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        c, d, block, a, mask = arguments
        sums = cgutils.alloca_once_value(builder, load(builder, d, BLOCK).value)
        waiting = cgutils.alloca_once_value(builder, mask)
        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        with builder.goto_block(test):
            bits = builder.load(waiting)
            builder.cbranch(builder.icmp_signed("!=", bits, WORD(0)), body, end)
        with builder.goto_block(body):
            bit = builder.cttz(bits, cgutils.true_bit)
            terms = load(builder, _at(builder, block, bit, WORD(BLOCK)), BLOCK)
            _add_product(builder, sums, builder.gep(a, [bit]), terms)
            builder.store(builder.and_(bits, builder.sub(bits, WORD(1))), waiting)
            builder.branch(test)
        builder.position_at_end(end)
        Vector(builder, builder.load(sums)).store(c)

    return types.void(*[_FLOATS] * 4, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_side(_: Any, target: Any, source: Any) -> Any:
    """Copy 8 numbers, from bytes or floats to floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if source.dtype == types.float32:
            load(builder, arguments[1], SQUARE).store(arguments[0])
            return
        kind = ir.VectorType(ir.IntType(8), SQUARE)
        octets = builder.load(builder.bitcast(arguments[1], kind.as_pointer()), align=1)
        values = builder.uitofp(octets, ir.VectorType(ir.FloatType(), SQUARE))
        Vector(builder, values).store(arguments[0])

    return types.void(_FLOATS, source), generate


@intrinsic  # type: ignore[untyped-decorator]
def transpose_square(_: Any, target: Any, target_row: Any, source: Any, source_row: Any) -> Any:
    """Copy 8 x 8 numbers, so that rows become columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (target, target_row, source, source_row), half = arguments, SQUARE // 2

        def halves(row: int, column: int) -> Any:
            # Loading into a register's upper half is free, where shuffling across halves is slow.
            places = (_at(builder, source, WORD(each), source_row) for each in (row, row + half))
            parts = [load(builder, builder.gep(each, [WORD(column)]), half) for each in places]
            return builder.shuffle_vector(*(each.value for each in parts), integers([*range(8)]))

        low = [0, 8, 1, 9, 4, 12, 5, 13]
        orders = integers(low), integers([lane + 2 for lane in low])
        for column in (0, half):
            lines = [halves(row, column) for row in range(half)]
            for _ in range(2):  # Two perfect shuffles transpose each half.
                pairs = zip(lines[:2], lines[2:], strict=True)
                lines = [builder.shuffle_vector(*pair, each) for pair in pairs for each in orders]
            for row, line in enumerate(lines, column):
                Vector(builder, line).store(_at(builder, target, WORD(row), target_row))

    return types.void(*_ROWS, *_ROWS), generate
