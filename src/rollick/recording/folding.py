"""Constant folding: doing once whatever depends only on weights that will never change."""

import torch

from rollick.arrays import Array
from rollick.kernels.encoding import CONSTANTS, RECORD, SCRATCH
from rollick.recording.instructions import Instruction
from rollick.recording.program import Program, Workspace
from rollick.recording.recorder import Recording
from rollick.recording.views import Buffer, NotRecordable, View


def fold(recording: Recording) -> tuple[list[Instruction], dict[Buffer, Array]]:
    """The instructions that are left, and the flat contents of the fixed buffers that they read.

    The recording is used up.
    """
    code, varying = recording.code, _varying_buffers(recording.code.instructions)
    left = [each for each in code.instructions if each.operands[0].buffer in varying]
    fixed = dict.fromkeys(
        x.buffer for each in left for x in each.operands if x.buffer not in varying
    )
    code.instructions = [x for x in code.instructions if x.operands[0].buffer not in varying]

    contents: dict[Buffer, Array] = {}
    outputs, size = {}, 0
    for buffer in fixed:
        if buffer.slot > CONSTANTS:
            storage = recording.storages[buffer.slot - CONSTANTS - 1]
            contents[buffer] = torch.empty(0).set_(storage).numpy()
        else:
            output = View(Buffer(code, buffer.size, RECORD, size), 0, (buffer.size,), (1,))
            outputs[buffer] = code.copy(output, View(buffer, 0, (buffer.size,), (1,)))
            size += 4 * buffer.size
    named = {str(number): view for number, view in enumerate(outputs.values())}
    once = recording._replace(inputs={}, outputs=named, record_size=size)
    contents |= zip(outputs, Program(once, Workspace(1))({}, {}).values(), strict=True)
    for buffer in outputs:
        buffer.slot = CONSTANTS
    return left, contents


def _varying_buffers(instructions: list[Instruction]) -> set[Buffer]:
    """Those that depend on an input, or that change after such a one has been made from them."""
    varying = {x.buffer for each in instructions for x in each.operands if x.buffer.slot == RECORD}
    while True:
        count, read = len(varying), set[Buffer]()
        for each in instructions:
            buffers = [operand.buffer for operand in each.operands]
            written = buffers[: each.outputs]
            if any(buffer.slot not in (SCRATCH, RECORD) for buffer in written):
                raise NotRecordable("it changes a tensor that outlives the step")
            if not (varying.isdisjoint(buffers) and read.isdisjoint(written)):
                varying.update(written)
                read.update(buffers)
        if len(varying) == count:
            return varying
