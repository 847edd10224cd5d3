"""The one kernel that replays every recording. `encoding` describes what it reads."""

import functools
from typing import Any

import numpy as np
from numba import types

from rollick.kernels import axes, product
from rollick.kernels import encoding as e
from rollick.kernels.compiler import c_function, kernel
from rollick.kernels.convolution import convolve
from rollick.kernels.elementwise import apply_formula
from rollick.kernels.encoding import COLUMN_STRIDE, HEADER, OPERAND, ROW_STRIDE, STEP
from rollick.kernels.pointers import (
    call,
    floats,
    octets,
    parallel,
    peek,
    publish,
    shift,
    swap_float_mode,
    words,
)

_FLUSH_DENORMALS = 0x9FC0
"""MXCSR's default, but with tiny numbers taken as zero: many processors are slow on them."""
_SPINS_BEFORE_YIELDING = 20_000
_OFFSET = (1 << e.SLOT_SHIFT) - 1
# A thread's room starts with its progress, and then the addresses of the operands at hand.
_ADDRESSES, _FOR_PRODUCTS = 128, 1024


def _run(frame_address: int) -> int:
    """Take the frame's steps. Several threads call this at once, and each does its instructions.

    A thread's progress is how many words of code, over all steps, lie behind it.
    """
    frame, thread, threads = words(frame_address), 0, 1
    if frame[e.THREADS] > 1:
        thread, threads = call(frame[e.THREAD_NUMBER], 0), call(frame[e.THREAD_COUNT], 0)
    is_alone = threads < frame[e.THREADS] or threads == 1
    if thread >= (1 if is_alone else frame[e.THREADS]):
        return 0  # If OpenMP gave too few threads, the first does it all.
    room, size = frame[e.ROOM] + thread * e.ROOM_SIZE, frame[e.CODE_SIZE]
    at, mode = words(room + _ADDRESSES), swap_float_mode(_FLUSH_DENORMALS)
    steps = frame[e.STEPS]
    for step in range(steps):
        record, position = step * frame[e.RECORD_SIZE], 0
        while position < size:
            code = words(frame[e.CODE] + 8 * position)
            opcode, rows, columns = code[e.OPCODE], code[e.ROWS], code[e.COLUMNS]
            position += code[e.SIZE]
            if opcode <= e.POST if is_alone else code[e.THREAD] != thread:
                continue
            if opcode == e.POST:
                publish(words(room), step * size + position)
                continue
            if opcode == e.WAIT:
                # Its `rows` name the thread, and its `columns` the position to wait for.
                progress, spins = words(frame[e.ROOM] + rows * e.ROOM_SIZE), 0
                while peek(progress) < step * size + columns:
                    spins += 1
                    if spins > _SPINS_BEFORE_YIELDING:
                        call(frame[e.YIELD], 0)
                continue

            c, x = shift(code, HEADER), shift(code, HEADER + OPERAND)
            for outer in range(code[e.OUTER]):
                for inner in range(code[e.INNER]):
                    for index in range(code[e.OPERANDS]):
                        operand = shift(c, index * OPERAND)
                        slot = operand[e.ADDRESS] >> e.SLOT_SHIFT
                        address = frame[e.BASES + slot] + (operand[e.ADDRESS] & _OFFSET)
                        address += outer * operand[e.OUTER_STRIDE] + inner * operand[e.INNER_STRIDE]
                        at[index] = address + (record if slot == e.RECORD else 0)
                    if opcode >= e.FIRST_FORMULA:
                        apply_formula(code, at)
                    elif opcode == e.MULTIPLY:
                        b, d = shift(x, OPERAND), shift(x, 2 * OPERAND)
                        product.multiply(
                            (floats(at[0]), c[ROW_STRIDE]),
                            (floats(at[3]), d[ROW_STRIDE]),
                            (floats(at[1]), x[ROW_STRIDE], x[STEP]),
                            (floats(at[2]), b[STEP], b[COLUMN_STRIDE]),
                            (rows, columns, x[e.LENGTH]),
                            room + _FOR_PRODUCTS,
                        )
                    elif opcode == e.MOVE:
                        target = floats(at[0]), c[ROW_STRIDE], c[COLUMN_STRIDE]
                        source = floats(at[1]), x[ROW_STRIDE], x[COLUMN_STRIDE]
                        product.move(target, source, rows, columns)
                    elif opcode == e.WIDEN:
                        numbers, pixels = floats(at[0]), octets(at[1])
                        for index in range(columns):
                            numbers[index] = np.float32(pixels[index])
                    elif opcode == e.DOT:
                        axes.dots(code, at)
                    elif opcode <= e.RANK:
                        axes.reduce(code, at)
                    elif opcode == e.CONVOLVE:
                        arguments = shift(c, code[e.OPERANDS] * OPERAND)
                        convolve(columns, at, arguments, room + _FOR_PRODUCTS)
                    elif not axes.exchange(code, at):
                        frame[e.BAD_INDEX] = 1
        # Every step ends with the threads waiting for each other, so all read the same here.
        stop = frame[e.STOP]
        if stop >= 0 and floats(frame[e.BASES + e.RECORD] + record + stop)[0] != 0:
            steps = step + 1
            break
    swap_float_mode(mode)
    if thread == 0:
        frame[e.STEPS] = steps
    return 0


@kernel
def replay(frame_address: int, is_shared: bool) -> int:
    """Run the interpreter, on its threads or on this one alone. Returns the steps that it took."""
    frame = words(frame_address)
    if is_shared and frame[e.PLANNED_THREADS] > 1:
        frame[e.THREADS] = frame[e.PLANNED_THREADS]
        for thread in range(frame[e.THREADS]):
            words(frame[e.ROOM] + thread * e.ROOM_SIZE)[0] = 0
        parallel(frame[e.PARALLEL], frame[e.INTERPRETER], frame_address, frame[e.TEAM])
        frame[e.THREADS] = 1
    else:
        call(frame[e.INTERPRETER], frame_address)
    return frame[e.STEPS]


@functools.cache
def interpreter() -> tuple[Any, int]:
    """As Python calls it, and as the address of a C function. Both take a frame's address."""
    return c_function(_run, types.int32(types.int64))
