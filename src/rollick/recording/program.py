"""A recording that is ready to replay."""

import functools
import math
import threading
from typing import Any

import numpy as np

from rollick.arrays import Array, Arrays
from rollick.kernels import encoding as e
from rollick.kernels.interpreter import interpreter, replay
from rollick.kernels.threads import Race
from rollick.recording import linking, scheduling
from rollick.recording.recorder import Recording, Tensors
from rollick.recording.simplifying import simplify
from rollick.recording.threads import torch_team
from rollick.recording.views import View

_LONGEST_CALL = 3e8
"""In the nanoseconds of `scheduling`. Python answers a signal only between calls."""
_LARGEST_RECORD = 1 << 20
_SCRATCH_BASE = e.BASES + e.SCRATCH
_FOR_EACH_THREAD = 40_000
"""With less work than this, another thread costs more in waiting than it saves."""


def _aligned(size: int) -> Array:
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size]


class Workspace:
    """The memory that a run's programs take turns in. Hold the `lock` while using any of them."""

    def __init__(self, threads: int) -> None:
        self.team = torch_team(threads)
        self.threads = self.team.size
        self.lock = threading.RLock()
        self.rooms = _aligned(self.threads * e.ROOM_SIZE).view(np.int64).reshape(self.threads, -1)
        self._scratch = _aligned(0)
        self.scratch_address = self._scratch.ctypes.data

    def __reduce__(self) -> Any:
        return Workspace, (self.threads,)

    def reserve(self, size: int) -> None:
        if size > len(self._scratch):
            self._scratch = _aligned(size)
            self.scratch_address = self._scratch.ctypes.data


class Program:
    """Fill `inputs`, call `run`, and read `outputs` or `scalars`. Each has a row for each step."""

    inputs: Arrays
    outputs: Arrays
    scalars: Array

    def __init__(self, recording: Recording, workspace: Workspace) -> None:
        self._recording, self._workspace = recording._replace(code=None), workspace  # type: ignore[arg-type]
        instructions = simplify(recording.code.instructions)
        duration = sum(map(scheduling.duration, instructions))
        self.longest_call = max(1, int(_LONGEST_CALL / (duration + 1)))
        """In steps."""
        self.most_steps = min(self.longest_call, 1 + _LARGEST_RECORD // (recording.record_size + 1))
        if (threads := min(workspace.threads, 1 + int(duration / _FOR_EACH_THREAD))) > 1:
            instructions = scheduling.schedule(instructions, threads)
        self.threads = 1 + max((each.thread for each in instructions), default=0)
        workspace.reserve(linking.allocate(instructions))
        self._words = linking.encode(instructions, self.threads)
        self._constants = np.concatenate([np.zeros(0, np.float32), *recording.code.constants])
        recording.code.instructions = []
        self.names = [name for name, view in recording.outputs.items() if not view.shape]
        """Of the `scalars`."""

        self._race = Race() if self.threads > 1 else None
        self._entry, address = interpreter()
        bases = [0, 0, self._constants.ctypes.data, *(x.data_ptr() for x in recording.storages)]
        self._frame = frame = np.array([0] * e.BASES + bases, np.int64)
        self.frame_address = frame.ctypes.data
        frame[e.CODE], frame[e.CODE_SIZE] = self._words.ctypes.data, len(self._words)
        frame[e.RECORD_SIZE] = recording.record_size + -recording.record_size % 64
        frame[e.STOP] = recording.outputs["stop"].buffer.start if "stop" in self.names else -1
        frame[e.ROOM], frame[e.THREADS] = workspace.rooms.ctypes.data, 1
        frame[e.PLANNED_THREADS : e.INTERPRETER + 1] = self.threads, *workspace.team, address
        self._cells = frame.data  # It is read and written faster than the array.
        self._capacity = 0
        self.make_room(1)

    def make_room(self, steps: int) -> None:
        if steps <= self._capacity:
            return
        stride, recording = self._cells[e.RECORD_SIZE], self._recording
        self._capacity, self._record = steps, _aligned(steps * stride)
        self._cells[e.BASES + e.RECORD] = self._record.ctypes.data
        rows = self._record.reshape(steps, stride)

        def part(view: View, shape: tuple[int, ...]) -> Array:
            kind = np.dtype(np.float32 if view.buffer.itemsize == 4 else np.uint8)
            size = math.prod(shape) * kind.itemsize
            return rows[:, view.buffer.start :][:, :size].view(kind).reshape(steps, *shape)

        self.inputs = {name: part(view, view.shape) for name, view in recording.inputs.items()}
        self.outputs = {name: part(x, x.shape) for name, x in recording.outputs.items() if x.shape}
        self._first_inputs = [(name, rows[0, ...]) for name, rows in self.inputs.items()]
        self._first_outputs = [(name, rows[0]) for name, rows in self.outputs.items()]
        self._draws = [(part(view, view.shape), draw) for view, draw in recording.draws]
        self.scalars = np.empty((steps, 0), np.float32)
        if self.names:
            self.scalars = part(recording.outputs[self.names[0]], (len(self.names),))

    def prepare(self, steps: int, state: Tensors) -> None:
        """Everything but the replay itself, which a kernel can do by the `frame_address`."""
        cells = self._cells
        cells[e.STEPS], cells[_SCRATCH_BASE] = steps, self._workspace.scratch_address
        for slot, tensor in enumerate(state.values(), e.BASES + e.CONSTANTS + 1):
            cells[slot] = tensor.data_ptr()
        for step in range(steps if self._draws else 0):
            for rows, draw in self._draws:
                rows[step] = draw().numpy()

    @property
    def draws_noise(self) -> bool:
        return bool(self._draws)

    def run(self, steps: int, state: Tensors) -> int:
        """Returns how many steps it took: an output named `stop` that is not zero ends the call."""
        cells = self._cells
        cells[e.STEPS], cells[_SCRATCH_BASE] = steps, self._workspace.scratch_address
        if state or self._draws:
            self.prepare(steps, state)
        if self._race is None:
            self._entry(self.frame_address)
        else:
            self._race.run(functools.partial(replay, self.frame_address))
        if cells[e.BAD_INDEX]:
            self.check_indices()
        return cells[e.STEPS]

    def check_indices(self) -> None:
        if self._cells[e.BAD_INDEX]:
            self._cells[e.BAD_INDEX] = 0
            raise IndexError("an index of a tensor is out of range")

    def place_of(self, rows: Array) -> int:
        """Where in the record one of its arrays begins."""
        return rows.ctypes.data - self._record.ctypes.data

    def __call__(self, inputs: Arrays, state: Tensors) -> Arrays:
        """One step, with the least Python around it."""
        for name, row in self._first_inputs:
            row[...] = inputs[name]
        self.run(1, state)
        outputs = {}
        for name, row in self._first_outputs:
            outputs[name] = row.copy()
        return outputs
