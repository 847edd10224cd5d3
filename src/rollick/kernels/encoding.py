"""How instructions, and the frame that a call reads them from, are laid out in int64 words.

An instruction is a nest of four loops over strided operands, outputs first. The interpreter runs
the outer two, and the operation the inner two, its rows and columns. An operand may have one more
axis of its own, such as the one that a product sums over.
"""

from rollick.kernels.formulas import FORMULAS

# An instruction's first `HEADER` words. `OUTER` to `COLUMNS` are the lengths of its loops.
OPCODE, THREAD, SIZE, OPERANDS, OUTER, INNER, ROWS, COLUMNS, HEADER = range(9)
# Then `OPERAND` words for each operand, and last any arguments. The outer strides are in bytes.
ADDRESS, OUTER_STRIDE, INNER_STRIDE, ROW_STRIDE, COLUMN_STRIDE, LENGTH, STEP, OPERAND = range(8)

SLOT_SHIFT = 48
"""An address is a slot, shifted by this, plus an offset in bytes from that slot's base."""
SCRATCH, RECORD, CONSTANTS = range(3)
"""The slots that every program has. `RECORD` holds a step's inputs and outputs."""

OPCODES = [
    *("wait", "post", "move", "widen", "multiply", "dot", "sum", "max", "argmax"),
    *("rank", "gather", "scatter", "scatter_add", "convolve", *FORMULAS),
]
WAIT, POST, MOVE, WIDEN, MULTIPLY, DOT, SUM, MAX, ARGMAX = range(9)
RANK, GATHER, SCATTER, SCATTER_ADD, CONVOLVE, FIRST_FORMULA = range(9, 15)

# The frame. The bases of the slots follow these.
(
    CODE,
    CODE_SIZE,
    STEPS,  # To take. The call leaves here how many it took.
    RECORD_SIZE,
    STOP,  # Where in the record a number that is not zero ends the call, or -1.
    BAD_INDEX,  # Set if an index was out of range.
    THREADS,  # That share this call.
    PLANNED_THREADS,  # That the instructions are for.
    TEAM,  # This and the next four are a `Team`.
    PARALLEL,
    THREAD_NUMBER,
    THREAD_COUNT,
    YIELD,
    INTERPRETER,
    ROOM,  # Where each thread has `ROOM_SIZE` bytes of its own.
    BASES,
) = range(16)
ROOM_SIZE = 1 << 17
