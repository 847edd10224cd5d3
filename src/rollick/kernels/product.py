"""Matrix products for one thread, on processors with AVX2.

At these sizes BLAS spends a fifth of its time clearing the result and copying both factors. This
copies one, and keeps a tile of 6 x 16 sums in registers. Each sum still runs in order.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollick.arrays import Array
from rollick.kernels.compiler import helper

_ROWS, _LANES, _VECTORS = 6, 8, 2
_COLUMNS = _LANES * _VECTORS
_FEWEST_ROWS = 64
"""With fewer in a batch, the one copy costs as much as the tiles save."""


def pays_off(batch: int) -> bool:
    """Whether to use the tiles. Where there are wider registers, or none, BLAS knows better."""
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:
        return False
    is_suited = features.get("avx2") and features.get("fma") and not features.get("avx512f")
    return bool(is_suited) and batch >= _FEWEST_ROWS


@intrinsic  # type: ignore[untyped-decorator]
def _tile(_: Any, left: Any, panel: Any, result: Any, row: Any, column: Any) -> Any:
    """`result[row : row + 6, column : column + 16] = left[row : row + 6] @ panel`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), _LANES)
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments[:3], strict=True)
        ]

        def number(value: int) -> Any:
            return context.get_constant(types.intp, value)

        def address(which: int, *index: Any) -> Any:
            kind = signature.args[which]
            return cgutils.get_item_pointer(context, builder, kind, arrays[which], index)

        rows = [builder.add(arguments[3], number(offset)) for offset in range(_ROWS)]
        lanes = [number(_LANES * part) for part in range(_VECTORS)]
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in lanes] for _ in rows]
        first_lane = ir.VectorType(ir.IntType(32), _LANES)(None)
        with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 0)) as loop:
            places = (address(1, loop.index, lane) for lane in lanes)
            factors = [
                builder.load(builder.bitcast(each, vector.as_pointer()), align=4) for each in places
            ]
            for own_row, own_sums in zip(rows, sums, strict=True):
                value = builder.load(address(0, own_row, loop.index))
                value = builder.insert_element(vector(None), value, number(0))
                value = builder.shuffle_vector(value, value, first_lane)
                for total, factor in zip(own_sums, factors, strict=True):
                    term = builder.fmul(value, factor, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
        for own_row, own_sums in zip(rows, sums, strict=True):
            for total, lane in zip(own_sums, lanes, strict=True):
                place = address(2, own_row, builder.add(arguments[4], lane))
                builder.store(builder.load(total), builder.bitcast(place, vector.as_pointer()), 4)

    return types.void(left, panel, result, types.intp, types.intp), generate


@helper
def multiply(left: Array, right: Array, result: Array, by_tiles: bool) -> None:
    """`result[:] = left @ right`. Shapes that the tiles do not fit go to BLAS in any case."""
    rows, columns = result.shape
    if not by_tiles or rows < _ROWS or columns % _COLUMNS:
        np.dot(left, right, result)
        return
    panel = np.empty((len(right), _COLUMNS), np.float32)
    for column in range(0, columns, _COLUMNS):
        for inner in range(len(right)):
            for offset in range(_COLUMNS):
                # An unsigned index needs no check for counting from the end.
                panel[inner, offset] = right[inner, np.uint64(column + offset)]
        for row in range(0, rows, _ROWS):
            # The last tile overlaps the one before it, and writes the same numbers again.
            _tile(left, panel, result, min(row, rows - _ROWS), column)
