"""The steps of `product` and `convolution` that need vector instructions.

Numba cannot be asked for those, so these are written in LLVM's portable vectors. None checks its
bounds.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

BLOCK = 64
"""The bits in a mask, and as many sums as hide a multiply-add's delay and fit in AVX2 registers."""
SQUARE = 8
TILE = 4
"""The rows whose sums stay in registers together, so that they share each load of their terms."""

_INTEGER = ir.IntType(64)
_ROW = ir.VectorType(ir.FloatType(), BLOCK)
_SIDE = ir.VectorType(ir.FloatType(), SQUARE)
_BYTES = ir.VectorType(ir.IntType(8), SQUARE)


def processor_features() -> frozenset[str]:
    """Those that Numba compiles for, such as `+avx2`."""
    chosen = numba.config.CPU_FEATURES
    return frozenset((get_host_cpu_features() if chosen is None else chosen).split(","))


class _Call:
    """An intrinsic's call, whose matrices go by their place in it."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._context, self._builder = context, builder
        self._kinds, self._arguments = signature.args, arguments

    def address(self, matrix: int, row: Any, column: Any, kind: Any) -> Any:
        context, builder, numbas_kind = self._context, self._builder, self._kinds[matrix]
        array = context.make_array(numbas_kind)(context, builder, self._arguments[matrix])
        address = cgutils.get_item_pointer(context, builder, numbas_kind, array, [row, column])
        return builder.bitcast(address, kind.as_pointer())

    def load(self, matrix: int, row: Any, column: Any, kind: Any) -> Any:
        return self._builder.load(self.address(matrix, row, column, kind), align=1)

    def broadcast(self, matrix: int, row: Any, column: Any, lanes: int) -> Any:
        number = self.load(matrix, row, column, ir.VectorType(ir.FloatType(), 1))
        return self._builder.shuffle_vector(number, number, _lanes([0] * lanes))

    def add_product(self, sums: Any, factor: Any, terms: Any) -> None:
        """`sums` is the address of a vector."""
        builder = self._builder
        product = builder.fmul(factor, terms, flags=["contract"])
        builder.store(builder.fadd(builder.load(sums), product, flags=["contract"]), sums)

    def store(self, value: Any, matrix: int, row: Any, column: Any) -> None:
        self._builder.store(value, self.address(matrix, row, column, value.type), align=4)


def _lanes(order: list[int]) -> Any:
    return ir.VectorType(ir.IntType(32), len(order))(order)


@intrinsic  # type: ignore[untyped-decorator]
def nonzero(_: Any, matrix: Any, row: Any, start: Any) -> Any:
    """A bit for each of `matrix[row, start : start + 64]`, set unless that is zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = _Call(context, builder, signature, arguments).load(
            0, arguments[1], arguments[2], _ROW
        )
        return builder.bitcast(builder.fcmp_unordered("!=", values, _ROW(None)), _INTEGER)

    return types.int64(matrix, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_row(
    _: Any, left: Any, block: Any, result: Any, row: Any, start: Any, column: Any, mask: Any
) -> Any:
    """`result[row, column : column + 64] += left[row, start + k] * block[k]`, for each bit k of
    `mask` in turn. Where `start` is 0, the sums begin at zero.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call, zero = _Call(context, builder, signature, arguments), _INTEGER(0)
        row, start, column, mask = arguments[3:]
        sums = cgutils.alloca_once_value(builder, _ROW(None))
        waiting = cgutils.alloca_once_value(builder, mask)
        with builder.if_then(builder.icmp_signed("!=", start, zero)):
            builder.store(call.load(2, row, column, _ROW), sums)

        test, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        with builder.goto_block(test):
            bits = builder.load(waiting)
            builder.cbranch(builder.icmp_signed("!=", bits, zero), body, end)
        with builder.goto_block(body):
            bit = builder.cttz(bits, cgutils.true_bit)
            factor = call.broadcast(0, row, builder.add(start, bit), BLOCK)
            place = builder.gep(call.address(1, zero, zero, _ROW), [bit])
            call.add_product(sums, factor, builder.load(place, align=4))
            builder.store(builder.and_(bits, builder.sub(bits, _INTEGER(1))), waiting)
            builder.branch(test)
        builder.position_at_end(end)
        call.store(builder.load(sums), 2, row, column)

    return types.void(left, block, result, *[types.intp] * 3, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_tile(
    _: Any, left: Any, block: Any, result: Any, row: Any, start: Any, column: Any, count: Any
) -> Any:
    """`add_row` for `TILE` rows from `row` on, or those that exist, and each k below `count`."""
    # The sums take half of the registers.
    lanes = BLOCK if "+avx512f" in processor_features() else BLOCK // 4
    strip = ir.VectorType(ir.FloatType(), lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call = _Call(context, builder, signature, arguments)
        row, start, column, count = arguments[3:]
        shape = context.make_array(signature.args[0])(context, builder, arguments[0]).shape
        last = builder.sub(builder.extract_value(shape, 0), _INTEGER(1))
        rows = [builder.add(row, _INTEGER(offset)) for offset in range(TILE)]
        rows = [builder.select(builder.icmp_signed("<", each, last), each, last) for each in rows]
        for offset in map(_INTEGER, range(0, BLOCK, lanes)):
            sums = [(row, cgutils.alloca_once_value(builder, strip(None))) for row in rows]
            place = builder.add(column, offset)
            with builder.if_then(builder.icmp_signed("!=", start, _INTEGER(0))):
                for row, each in sums:
                    builder.store(call.load(2, row, place, strip), each)
            with cgutils.for_range(builder, count) as loop:
                terms, inner = (
                    call.load(1, loop.index, offset, strip),
                    builder.add(start, loop.index),
                )
                for row, each in sums:
                    call.add_product(each, call.broadcast(0, row, inner, lanes), terms)
            for row, each in sums:
                call.store(builder.load(each), 2, row, place)

    return types.void(left, block, result, *[types.intp] * 4), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_side(
    _: Any, source: Any, row: Any, start: Any, target: Any, target_row: Any, target_start: Any
) -> Any:
    """Copy 8 numbers along a row, from bytes or floats to floats."""
    has_bytes = {types.uint8: True, types.float32: False}[source.dtype]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call = _Call(context, builder, signature, arguments)
        values = call.load(0, arguments[1], arguments[2], _BYTES if has_bytes else _SIDE)
        call.store(builder.uitofp(values, _SIDE) if has_bytes else values, 3, *arguments[4:])

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_square(_: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Copy the 8 x 8 numbers at `row, column`. Those of `target` lie side by side along its rows,
    and those of `source` along its rows or its columns.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call, half = _Call(context, builder, signature, arguments), SQUARE // 2
        rows, columns = (
            [builder.add(start, _INTEGER(offset)) for offset in range(SQUARE)]
            for start in arguments[2:]
        )
        source = context.make_array(signature.args[0])(context, builder, arguments[0])
        is_by_rows = builder.icmp_signed(
            "==", builder.extract_value(source.strides, 1), _INTEGER(4)
        )
        with builder.if_else(is_by_rows) as (by_rows, by_columns):
            with by_rows:
                for row in rows:
                    call.store(call.load(0, row, columns[0], _SIDE), 1, row, columns[0])
            with by_columns:
                lines = [call.load(0, rows[0], column, _SIDE) for column in columns]
                zipped = [lane // 2 + lane % 2 * SQUARE for lane in range(SQUARE)]
                orders = _lanes(zipped), _lanes([lane + half for lane in zipped])
                # Three perfect shuffles transpose it.
                for _ in range(3):
                    pairs = zip(lines[:half], lines[half:], strict=True)
                    lines = [
                        builder.shuffle_vector(*pair, each) for pair in pairs for each in orders
                    ]
                for row, line in zip(rows, lines, strict=True):
                    call.store(line, 1, row, columns[0])

    return types.void(source, target, types.intp, types.intp), generate
