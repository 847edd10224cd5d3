"""Sharing a recording's instructions among threads.

Large instructions are cut into pieces, and independent ones, such as an actor's and a critic's, run
side by side. No sum is ever cut, so every number of threads gives the same bits.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator

from rollick.kernels.convolution import FILTERS, HEIGHT, LINE, LINES, WIDTH
from rollick.kernels.encoding import CONSTANTS
from rollick.recording.instructions import Instruction
from rollick.recording.views import Buffer

# Rough nanoseconds on one core. Only their ratios matter, and they never change a result.
_FOR_AN_INSTRUCTION, _FOR_A_ROW, _FOR_A_MULTIPLY_ADD = 30, 2, 0.025
_FOR_A_NUMBER = {
    **dict.fromkeys(["exp", "log", "tanh", "sigmoid", "sqrt", "div", "move", "sum"], 0.3),
    **dict.fromkeys(["gather", "scatter", "scatter_add", "max", "argmax", "adam", "log1p"], 0.6),
    **dict.fromkeys(["lstm", "gru", "lstm_backward", "gru_backward"], 1.2),
    **dict.fromkeys(["sin", "cos", "pow"], 8),
}
_FOR_ANY_OTHER_NUMBER = 0.1
_TO_HAND_OVER, _TO_HAND_OVER_A_NUMBER = 300, 0.3
"""From one core's cache to another's."""
_SMALLEST_PIECE, _FEWEST_NUMBERS = 50_000, 16_384
"""A piece takes that long, or has so many numbers that they had best stay with one core."""
_LEAST_GAIN = 0.85


def duration(instruction: Instruction) -> float:
    operation, count = instruction.operation, math.prod(instruction.shape)
    length = instruction.operands[1].length
    if operation == "convolve":
        sizes = (instruction.arguments[each] for each in (FILTERS, HEIGHT, WIDTH, LINES, LINE))
        return count * math.prod(sizes) * _FOR_A_MULTIPLY_ADD
    if operation == "multiply":
        # A product with few rows takes as long as reading its right factor.
        work = count * length * max(_FOR_A_MULTIPLY_ADD, 0.15 / instruction.shape[2]) + 0.1 * count
    elif operation in ("dot", "sum", "max", "argmax", "rank"):
        each = 0.2 * length if operation == "rank" else 0.6 if "max" in operation else 0.07
        work = count * (3 + length * each)
    else:
        work = count * _FOR_A_NUMBER.get(operation, _FOR_ANY_OTHER_NUMBER)
    return _FOR_AN_INSTRUCTION + _FOR_A_ROW * count / instruction.shape[3] + work


def schedule(instructions: list[Instruction], threads: int) -> list[Instruction]:
    """The instructions by starting time, each with its thread; or as they are, if one is as good.

    This is list scheduling by earliest finish: Topcuoglu et al., IEEE TPDS 13(3), 2002.
    """
    pieces = [piece for each in instructions for piece in _cut(each, threads)]
    needs, durations = dependencies(pieces), [duration(each) for each in pieces]
    urgency = list(durations)
    for number in reversed(range(len(pieces))):
        for earlier in needs[number]:
            urgency[earlier] = max(urgency[earlier], durations[earlier] + urgency[number])

    free, ends, owners = [0.0] * threads, [0.0] * len(pieces), [0] * len(pieces)
    starts = list(ends)
    for number in sorted(range(len(pieces)), key=urgency.__getitem__, reverse=True):
        options = []
        for thread, start in enumerate(free):
            fetching = 0.0
            for earlier, shared in needs[number].items():
                if owners[earlier] != thread:
                    start = max(start, ends[earlier] + _TO_HAND_OVER)
                    fetching += shared * _TO_HAND_OVER_A_NUMBER
            options.append((start + fetching + durations[number], start, thread))
        ends[number], starts[number], owners[number] = min(options)
        free[owners[number]] = ends[number]
    if max(free) > _LEAST_GAIN * sum(durations):
        return instructions
    used = sorted(set(owners))
    for piece, owner in zip(pieces, owners, strict=True):
        piece.thread = used.index(owner)
    return [pieces[number] for number in sorted(range(len(pieces)), key=starts.__getitem__)]


def _cut(whole: Instruction, threads: int) -> Iterator[Instruction]:
    shape, outputs = whole.shape, whole.operands[: whole.outputs]
    numbers = max(whole.extent(each) for each in whole.operands[:2])
    count = min(threads, int(max(duration(whole) / _SMALLEST_PIECE, numbers / _FEWEST_NUMBERS)))
    if whole.operation == "multiply" and shape[2] < 64 <= shape[3] // max(count, 1):
        axes = [3]  # Each piece would copy all of the right factor.
    else:
        axes = [0, 1, 2, 3]
    axes = [d for d in axes if shape[d] >= count and all(each.strides[d] for each in outputs)]
    if count < 2 or not axes:
        yield whole
        return
    axis = next((d for d in axes if shape[d] % count == 0 or shape[d] >= 4 * count), axes[-1])
    unit = 64 if axis == 3 and shape[3] >= 64 * count else 1
    bounds = [shape[axis] // unit * piece // count * unit for piece in range(count)]
    for start, stop in zip(bounds, [*bounds[1:], shape[axis]], strict=True):
        moved = [x.moved(x.buffer, start * x.strides[axis]) for x in whole.operands]
        lengths = (*shape[:axis], stop - start, *shape[axis + 1 :])
        yield dataclasses.replace(whole, shape=lengths, operands=moved, whole=whole)


def dependencies(instructions: list[Instruction]) -> list[dict[int, int]]:
    """For each, the earlier ones that it must follow, and how many numbers it reads from those."""
    reads: dict[Buffer, list[tuple[int, int, int]]] = defaultdict(list)
    writes: dict[Buffer, list[tuple[int, int, int]]] = defaultdict(list)
    result = []
    for number, each in enumerate(instructions):
        needs: dict[int, int] = {}
        for place in reversed(range(len(each.operands))):
            buffer, start = (operand := each.operands[place])[:2]
            if buffer.slot == CONSTANTS:
                continue
            stop, is_output = start + each.extent(operand), place < each.outputs
            for low, high, other in writes[buffer] + reads[buffer] if is_output else writes[buffer]:
                is_sibling = each.whole is not None and instructions[other].whole is each.whole
                if low < stop and start < high and other != number and not is_sibling:
                    shared = 0 if is_output else min(high, stop) - max(low, start)
                    needs[other] = max(needs.get(other, 0), shared)
            if is_output and stop - start == math.prod(each.shape):
                # Whatever follows this write follows all that it covers.
                for log in (reads, writes):
                    log[buffer] = [old for old in log[buffer] if old[0] < start or old[1] > stop]
            (writes if is_output else reads)[buffer].append((start, stop, number))
        result.append(needs)
    return result
