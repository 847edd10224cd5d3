"""The loops around `formulas`."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollick.kernels import encoding
from rollick.kernels.encoding import COLUMN_STRIDE, HEADER, OPERAND, ROW_STRIDE
from rollick.kernels.formulas import FORMULAS
from rollick.kernels.vectors import FLOAT, LANES, WORD, Vector, first_lanes, load, splat


@intrinsic  # type: ignore[untyped-decorator]
def apply_formula(_: Any, instruction: Any, addresses: Any) -> Any:
    """Along a row, each operand has a stride of 1, or an input one of 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        end = builder.append_basic_block()
        switch = builder.switch(builder.load(arguments[0]), end)
        for opcode, formula in enumerate(FORMULAS.values(), encoding.FIRST_FORMULA):
            switch.add_case(opcode, case := builder.append_basic_block())
            builder.position_at_end(case)
            _emit_loops(builder, arguments[0], arguments[1], *formula)
            builder.branch(end)
        builder.position_at_end(end)

    return types.void(instruction, addresses), generate


def _emit_loops(
    builder: Any, code: Any, addresses: Any, outputs: int, inputs: int, formula: Callable[..., Any]
) -> None:
    def word(pointer: Any, index: int) -> Any:
        return builder.load(builder.gep(pointer, [WORD(index)]))

    operands = range(outputs + inputs)
    starts = [builder.inttoptr(word(addresses, k), FLOAT.as_pointer()) for k in operands]
    row_strides = [word(code, HEADER + k * OPERAND + ROW_STRIDE) for k in operands]
    strides = [word(code, HEADER + k * OPERAND + COLUMN_STRIDE) for k in operands]
    strides[:outputs] = [WORD(1)] * outputs
    columns = word(code, encoding.COLUMNS)
    whole = builder.and_(columns, WORD(-LANES))
    mask = first_lanes(builder, builder.sub(columns, whole))

    with cgutils.for_range(builder, word(code, encoding.ROWS)) as rows:
        pointers = [
            builder.gep(start, [builder.mul(rows.index, stride)])
            for start, stride in zip(starts, row_strides, strict=True)
        ]
        for k in operands[outputs:]:
            # A broadcast input is read from a vector's worth of copies, so one loop serves all.
            copies = cgutils.alloca_once(builder, FLOAT, size=LANES)
            Vector(builder, splat(builder, builder.load(pointers[k]), LANES)).store(copies)
            is_broadcast = builder.icmp_signed("==", strides[k], WORD(0))
            pointers[k] = builder.select(is_broadcast, copies, pointers[k])

        def compute(column: Any, mask: Any = None) -> None:
            places = [builder.gep(pointers[k], [builder.mul(column, strides[k])]) for k in operands]
            results = formula(*(load(builder, each, mask=mask) for each in places[outputs:]))
            for result, place in zip(results if outputs > 1 else [results], places, strict=False):
                result.store(place, mask)

        with cgutils.for_range_slice(builder, WORD(0), whole, WORD(LANES)) as (column, _):
            compute(column)
        with builder.if_then(builder.icmp_signed("<", whole, columns)):
            compute(whole, mask)
