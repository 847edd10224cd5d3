"""From instructions to the words that the interpreter reads."""

import itertools
from collections import defaultdict

import numpy as np

from rollick.arrays import Array
from rollick.kernels.encoding import HEADER, OPCODES, OPERAND, POST, SCRATCH, SLOT_SHIFT, WAIT
from rollick.recording.instructions import Instruction
from rollick.recording.scheduling import dependencies
from rollick.recording.views import Buffer

_OPCODES = {name: opcode for opcode, name in enumerate(OPCODES)}
_CACHE_LINE = 64


def allocate(instructions: list[Instruction]) -> int:
    """Give each scratch buffer a block, which another may have once it is dead. Returns the bytes.

    Blocks stay with the same threads, whose caches have them, and who need not wait for others.
    """
    last_use: dict[Buffer, Instruction] = {}
    users: dict[Buffer, int] = defaultdict(int)
    for each in instructions:
        for operand in each.operands:
            last_use[operand.buffer] = each
            users[operand.buffer] |= 1 << each.thread
    blocks: dict[Buffer, Buffer] = {}
    free: dict[tuple[int, int], list[Buffer]] = defaultdict(list)
    size = 0
    for each in instructions:
        dead = []
        for place, operand in enumerate(each.operands):
            if (buffer := operand.buffer).slot != SCRATCH:
                continue
            # Four sizes to an octave, so that a block wastes at most a fifth.
            unit = max(_CACHE_LINE // 4, 1 << max(buffer.size.bit_length() - 3, 0))
            kind = buffer.size + -buffer.size % unit, users[buffer]
            if buffer not in blocks and free[kind]:
                blocks[buffer] = free[kind].pop()
            elif buffer not in blocks:
                blocks[buffer] = Buffer(buffer.code, kind[0], SCRATCH, size)
                # An odd number of lines apart, so that equal blocks do not share places in a cache.
                size += 4 * kind[0] + 5 * _CACHE_LINE * (kind[0] >= 1024)
            each.operands[place] = operand.moved(blocks[buffer])
            if last_use.get(buffer) is each:
                dead.append((kind, blocks[buffer]))
                del last_use[buffer]
        for kind, block in dead:
            free[kind].append(block)
    return size


def encode(instructions: list[Instruction], threads: int) -> Array:
    """With several threads, each waits for what it needs of the others, and at the end for all."""
    awaited: list[dict[int, int]] = [{} for _ in instructions]
    if threads > 1:
        known = [[-1] * threads for _ in range(threads)]
        for each, needs, waits in zip(
            instructions, dependencies(instructions), awaited, strict=True
        ):
            for earlier in sorted(needs, reverse=True):
                other = instructions[earlier].thread
                if other != each.thread and known[each.thread][other] < earlier:
                    known[each.thread][other] = waits[other] = earlier
    posted = {number: 0 for waits in awaited for number in waits.values()}

    words: list[int] = []
    for number, (each, waits) in enumerate(zip(instructions, awaited, strict=True)):
        for other, earlier in waits.items():
            words += _signal(WAIT, each.thread, other, posted[earlier])
        size = HEADER + OPERAND * len(each.operands) + len(each.arguments)
        words += _OPCODES[each.operation], each.thread, size, len(each.operands), *each.shape
        for buffer, offset, (outer, inner, row, column), length, step in each.operands:
            width = buffer.itemsize
            address = (buffer.slot << SLOT_SHIFT) + buffer.start + offset * width
            words += address, outer * width, inner * width, row, column, length, step
        words += each.arguments
        if number in posted:
            words += _signal(POST, each.thread)
            posted[number] = len(words)
    end = len(words)
    for thread in range(threads if threads > 1 else 0):
        words += _signal(POST, thread)
    for thread, other in itertools.permutations(range(threads), 2):
        words += _signal(WAIT, thread, other, end + 1)
    return np.array(words, np.int64)


def _signal(opcode: int, thread: int, other: int = 0, position: int = 0) -> list[int]:
    return [opcode, thread, HEADER, 0, 1, 1, other, position]
