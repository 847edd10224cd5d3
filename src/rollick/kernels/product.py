"""Matrix products for one thread, on processors with AVX2.

At these sizes BLAS spends a fifth of its time clearing the result and copying both factors. This
copies one, and keeps a tile of 6 x 16 sums in registers. Each sum still runs in order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollick.arrays import Array
from rollick.kernels.compiler import helper

ROWS, _LANES, _VECTORS = 6, 8, 2
COLUMNS = _LANES * _VECTORS
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_FEWEST_ROWS = 64
"""With fewer in a batch, the one copy costs as much as the tiles save."""


def suits_this_processor() -> bool:
    """Where there are wider registers, or none, the libraries know better."""
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:
        return False
    return bool(features.get("avx2") and features.get("fma") and not features.get("avx512f"))


def pays_off(batch: int) -> bool:
    return suits_this_processor() and batch >= _FEWEST_ROWS


class Tile:
    """Writes the machine code of a tile, in an intrinsic. Arrays go by their place in its call."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._context, self._builder, self._kinds = context, builder, signature.args
        self._arrays = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def number(self, value: int) -> Any:
        return self._context.get_constant(types.intp, value)

    def length(self, array: int) -> Any:
        return self._builder.extract_value(self._arrays[array].shape, 0)

    def address(self, array: int, *index: Any) -> Any:
        kind, value = self._kinds[array], self._arrays[array]
        return cgutils.get_item_pointer(self._context, self._builder, kind, value, index)

    def vectors(self, address: Any) -> list[Any]:
        """The addresses of the vectors that make up the 16 numbers from `address`."""
        start = self._builder.bitcast(address, _VECTOR.as_pointer())
        return [self._builder.gep(start, [self.number(part)]) for part in range(_VECTORS)]

    def multiply(self, panel: int, left: Callable[[int, Any], Any]) -> list[list[Any]]:
        """Each row's vectors of sums. `left(row, step)` is the address of a left factor."""
        builder, first_lane = self._builder, ir.VectorType(ir.IntType(32), _LANES)(None)
        sums = [
            [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(_VECTORS)]
            for _ in range(ROWS)
        ]
        with cgutils.for_range(builder, self.length(panel)) as loop:
            places = self.vectors(self.address(panel, loop.index, self.number(0)))
            factors = [builder.load(place, align=4) for place in places]
            for row, own_sums in enumerate(sums):
                value = builder.load(left(row, loop.index))
                value = builder.insert_element(_VECTOR(None), value, self.number(0))
                value = builder.shuffle_vector(value, value, first_lane)
                for total, factor in zip(own_sums, factors, strict=True):
                    term = builder.fmul(value, factor, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
        return [[builder.load(total) for total in own_sums] for own_sums in sums]


@intrinsic  # type: ignore[untyped-decorator]
def _tile(_: Any, left: Any, panel: Any, result: Any, row: Any, column: Any) -> Any:
    """`result[row : row + 6, column : column + 16] = left[row : row + 6] @ panel`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile = Tile(context, builder, signature, arguments)
        rows = [builder.add(arguments[3], tile.number(offset)) for offset in range(ROWS)]
        sums = tile.multiply(1, lambda row, step: tile.address(0, rows[row], step))
        for own_row, own_sums in zip(rows, sums, strict=True):
            targets = tile.vectors(tile.address(2, own_row, arguments[4]))
            for total, target in zip(own_sums, targets, strict=True):
                builder.store(total, target, 4)

    return types.void(left, panel, result, types.intp, types.intp), generate


@helper
def multiply(left: Array, right: Array, result: Array, by_tiles: bool) -> None:
    """`result[:] = left @ right`. Shapes that the tiles do not fit go to BLAS in any case."""
    rows, columns = result.shape
    if not by_tiles or rows < ROWS or columns % COLUMNS:
        np.dot(left, right, result)
        return
    panel = np.empty((len(right), COLUMNS), np.float32)
    for column in range(0, columns, COLUMNS):
        for inner in range(len(right)):
            for offset in range(COLUMNS):
                # An unsigned index needs no check for counting from the end.
                panel[inner, offset] = right[inner, np.uint64(column + offset)]
        for row in range(0, rows, ROWS):
            # The last tile overlaps the one before it, and writes the same numbers again.
            _tile(left, panel, result, min(row, rows - ROWS), column)
