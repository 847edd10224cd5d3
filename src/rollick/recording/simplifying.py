"""Passes that leave a recording with less to do, and with fewer buffers."""

import math
from collections import defaultdict

from rollick.kernels.encoding import SCRATCH
from rollick.kernels.formulas import FORMULAS
from rollick.recording.instructions import Instruction, Operand
from rollick.recording.views import Buffer


def simplify(instructions: list[Instruction]) -> list[Instruction]:
    return _work_in_place(_narrow_products(_without_copies(_without_unread(instructions))))


def _without_unread(instructions: list[Instruction]) -> list[Instruction]:
    needed: set[Buffer] = set()
    kept = []
    for each in reversed(instructions):
        written = (operand.buffer for operand in each.operands[: each.outputs])
        if any(buffer.slot != SCRATCH or buffer in needed for buffer in written):
            needed.update(operand.buffer for operand in each.operands)
            kept.append(each)
    return kept[::-1]


def _without_copies(instructions: list[Instruction]) -> list[Instruction]:
    """Read the original in place of a plain copy, where neither changes afterwards."""
    last_write = {
        operand.buffer: number
        for number, each in enumerate(instructions)
        for operand in each.operands[: each.outputs]
    }
    originals: dict[Buffer, Operand] = {}
    kept = []
    for number, each in enumerate(instructions):
        _rename(each, originals)
        target, source = each.operands[:2]
        if (
            each.operation == "copy"
            and target.buffer.slot == SCRATCH
            and each.shape == (1, 1, 1, target.buffer.size)
            and source.strides[3] == 1
            and last_write[target.buffer] == number > last_write.get(source.buffer, -1)
        ):
            originals[target.buffer] = source
        else:
            kept.append(each)
    return kept


def _narrow_products(instructions: list[Instruction]) -> list[Instruction]:
    """Compute just the columns that are used.

    Autograd finds the gradient of all that a layer reads, even where most of that is a constant.
    """
    later_uses: dict[Buffer, list[tuple[Instruction, Operand]]] = defaultdict(list)
    for each in reversed(instructions):
        target, width = each.operands[0], each.shape[3]
        is_whole = math.prod(each.shape) == target.buffer.size and target.strides[3] == 1
        if each.operation == "multiply" and target.buffer.slot == SCRATCH and is_whole:
            spans = [_columns(*use, width) for use in later_uses[target.buffer]]
            starts, stops = zip(*spans or [(0, width)], strict=True)
            each.shape = (*each.shape[:3], max(stops) - (start := min(starts)))
            each.operands = [x.moved(x.buffer, start * x.strides[3]) for x in each.operands]
        for operand in each.operands:
            later_uses[operand.buffer].append((each, operand))
    return instructions


def _columns(instruction: Instruction, operand: Operand, width: int) -> tuple[int, int]:
    """The start and stop of those that an operand reaches, in a buffer with rows of that width."""
    loops = [*zip(instruction.shape, operand.strides, strict=True), (operand.length, operand.step)]
    start = operand.offset % width
    stop = start + 1 + sum((length - 1) * (stride % width) for length, stride in loops)
    return (start, stop) if stop <= width else (0, width)


def _work_in_place(instructions: list[Instruction]) -> list[Instruction]:
    """Let a formula write over an input that it is the last to read, and so is in the cache."""
    first_use: dict[Buffer, Instruction] = {}
    last_use: dict[Buffer, Instruction] = {}
    for each in instructions:
        for operand in each.operands:
            first_use.setdefault(operand.buffer, each)
            last_use[operand.buffer] = each
    originals: dict[Buffer, Operand] = {}
    for each in instructions:
        _rename(each, originals)
        target, *sources = each.operands
        is_new = target.buffer.slot == SCRATCH and first_use[target.buffer] is each
        if not (is_new and each.operation in FORMULAS and each.outputs == 1):
            continue
        for source in sources:
            buffer = source.buffer
            if (
                buffer.slot == SCRATCH
                and last_use[buffer] is each
                and buffer.size == target.buffer.size == math.prod(each.shape)
                and all(other[1:] == target[1:] for other in sources if other.buffer is buffer)
            ):
                originals[target.buffer], last_use[buffer] = source, last_use[target.buffer]
                _rename(each, originals)
                break
    return instructions


def _rename(instruction: Instruction, originals: dict[Buffer, Operand]) -> None:
    for number, each in enumerate(instruction.operands):
        if original := originals.get(each.buffer):
            instruction.operands[number] = each.moved(original.buffer, original.offset)
