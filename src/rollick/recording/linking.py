"""From instructions to the words that the interpreter reads."""

import bisect
import itertools
import operator
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from rollick.arrays import Array
from rollick.kernels.encoding import HEADER, OPCODES, OPERAND, POST, SCRATCH, SLOT_SHIFT, WAIT
from rollick.recording.instructions import Code, Instruction
from rollick.recording.scheduling import dependencies
from rollick.recording.views import Buffer

_OPCODES = {name: opcode for opcode, name in enumerate(OPCODES)}
_LINE, _LARGE = 16, 1 << 15
"""In floats: a line of the cache, and a buffer that the nearest caches do not hold."""


class _Pool:
    """A buffer that grows, and lends the smallest gap that fits."""

    def __init__(self, code: Code) -> None:
        self.buffer = Buffer(code, 0)
        self._gaps: list[tuple[int, int]] = []
        """Starts and sizes, in order."""

    def take(self, size: int) -> int:
        gaps, buffer = self._gaps, self.buffer
        if fitting := [gap for gap in gaps if gap[1] >= size]:
            start, room = gap = min(fitting, key=operator.itemgetter(1))
            place = gaps.index(gap)
            gaps[place : place + 1] = [(start + size, room - size)] * (room > size)
            return start
        start = gaps.pop()[0] if gaps and sum(gaps[-1]) == buffer.size else buffer.size
        buffer.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        gaps = self._gaps
        place = bisect.bisect(gaps, (start, size))
        if place < len(gaps) and gaps[place][0] == start + size:
            size += gaps.pop(place)[1]
        if place and sum(gaps[place - 1]) == start:
            start, earlier = gaps.pop(place := place - 1)
            size += earlier
        gaps.insert(place, (start, size))


def allocate(instructions: list[Instruction], *, is_tight: bool = False) -> int:
    """Give each scratch buffer a place, which another may have once it is dead. Returns the bytes.

    A place stays with the same threads, whose caches have it, and who need not wait for others.
    Large buffers fit in no cache, so all their sizes share a pool, which wastes less. One that
    `is_tight` takes no account of caches, and has the fewest bytes.
    """
    last_use: dict[Buffer, Instruction] = {}
    users: dict[Buffer, int] = defaultdict(int)
    for each in instructions:
        for operand in each.operands:
            last_use[operand.buffer] = each
            users[operand.buffer] |= 1 << each.thread
    places: dict[Buffer, tuple[_Pool, int, int]] = {}
    pools: dict[Hashable, _Pool] = {}
    for each in instructions:
        dead = []
        for number, operand in enumerate(each.operands):
            if (buffer := operand.buffer).slot != SCRATCH:
                continue
            if buffer not in places:
                size = buffer.size if is_tight else _padded(buffer.size)
                kind = (size if size < _LARGE and not is_tight else None, users[buffer])
                pool = pools.get(kind) or pools.setdefault(kind, _Pool(buffer.code))
                places[buffer] = pool, pool.take(size), size
            pool, start, _ = places[buffer]
            each.operands[number] = operand.moved(pool.buffer, start)
            if last_use.get(buffer) is each:
                dead.append(places[buffer])
                del last_use[buffer]
        for pool, start, size in dead:
            pool.give_back(start, size)
    total = 0
    for pool in pools.values():
        pool.buffer.start, total = total, total + 4 * pool.buffer.size
    return total


def _padded(size: int) -> int:
    """Four sizes to an octave for a small one, so that it wastes at most a fifth."""
    unit = max(_LINE, 1 << min(max(size.bit_length() - 3, 0), 14))
    # An odd number of lines apart, so that equal buffers do not share places in a cache.
    return max(size + -size % unit, _LINE) + 5 * _LINE * (size >= 1024)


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
