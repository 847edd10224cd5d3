"""Running functions of tensors on NumPy arrays: recorded where that can be, or else eagerly."""

import hashlib
import operator
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch

from rollick.arrays import Array, Arrays, join, round_up, take
from rollick.errors import InputError
from rollick.notices import warn
from rollick.recording import linking
from rollick.recording.defaults import with_torch_defaults
from rollick.recording.program import Program, Workspace
from rollick.recording.recorder import Recording, Tensors, record, to_tensor
from rollick.recording.views import NotRecordable

_MOST_PROGRAMS = 48
_BETWEEN_CHECKS = 1.5
"""A user's function is recorded again whenever its calls have grown by this factor."""
_ROWS_AT_ONCE = 256
"""It bounds the room that a CNN's activations take."""
_NO_STATE: Tensors = {}
_shape = operator.attrgetter("shape")


class Backend:
    """Where a run's arithmetic happens."""

    def __init__(
        self, name: str, device: torch.device, threads: int = 1, *, is_required: bool = False
    ) -> None:
        """`name` is `kernels` or `torch`. If that `is_required`, failing to record is an error."""
        self.name, self.device, self.is_required = name, device, is_required
        self.workspace = Workspace(threads)
        self.has_eager_parts = name == "torch"
        """Only then does rounding depend on the number of threads."""

    def use_threads(self, count: int) -> None:
        """For what is recorded from now on."""
        if count != self.workspace.threads:
            self.workspace = Workspace(count)


class Steps(NamedTuple):
    """What a function returned, with a row for each step that it took."""

    names: list[str]
    scalars: Array
    """[steps, names]"""
    arrays: Arrays


class Recorded:
    """A function from named tensors to named tensors, called with arrays and giving float32 arrays.

    It may read and change other tensors, such as weights, in place. Anything else that it reads is
    frozen into its recording, so where that may differ, callers name the `variant`.
    """

    def __init__(
        self,
        function: Callable[..., Tensors],
        backend: Backend,
        what: str,
        *,
        is_users: bool = False,
        sparse: Collection[str] = (),
    ) -> None:
        """`what` names it in notices. A user's function is checked for Python state.

        The inputs that are `sparse` hold mostly zeros, which products then skip.
        """
        self._sparse = sparse
        self.function, self._backend, self._what, self._is_users = function, backend, what, is_users
        self.is_eager, self.eager_reason = backend.name == "torch", ""
        self._programs: dict[Hashable, Program] = {}
        self._checks: dict[Hashable, tuple[int, float, bytes]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy has other weights, and so needs its own recordings."""
        return vars(self) | {"_programs": {}, "_checks": {}}

    def __call__(self, inputs: Arrays, state: Tensors = _NO_STATE) -> Arrays:
        """`state` holds contiguous float32 tensors, which the function gets too, to change."""
        with self._backend.workspace.lock:
            if (program := self.program(inputs, state)) is not None:
                return program(inputs, state)
            return {k: x.float().cpu().numpy() for k, x in self._eagerly(inputs, state).items()}

    def steps(self, inputs: Arrays, count: int, variant: Hashable = None) -> Steps:
        """Call it on each of the `count` rows of `inputs`, or until it returns a true `stop`."""
        with self._backend.workspace.lock:
            first = {name: rows[0, ...] for name, rows in inputs.items()}
            if (program := self.program(first, _NO_STATE, variant)) is None:
                return self._eager_steps(inputs, count)
            if count == 1:
                arrays = {name: each[None] for name, each in program(first, _NO_STATE).items()}
                return Steps(program.names, program.scalars[:1].copy(), arrays)
            program.make_room(min(count, program.most_steps))
            parts = []
            for start in range(0, count, program.most_steps):
                wanted = min(count - start, program.most_steps)
                for name, rows in program.inputs.items():
                    rows[:wanted] = inputs[name][start : start + wanted]
                taken = program.run(wanted, _NO_STATE)
                arrays = {name: rows[:taken].copy() for name, rows in program.outputs.items()}
                parts.append(Steps(program.names, program.scalars[:taken].copy(), arrays))
                if start + wanted < count and has_stopped(parts[-1]):
                    break
            return joined(parts)

    def on_rows(self, inputs: Arrays) -> Arrays:
        """For a function that treats each row alone: its results for any number of them."""
        count = len(next(iter(inputs.values())))
        if count > _ROWS_AT_ONCE:
            blocks, rest = divmod(count, _ROWS_AT_ONCE)
            whole = take(inputs, slice(count - rest))
            whole = {k: x.reshape(blocks, _ROWS_AT_ONCE, *x.shape[1:]) for k, x in whole.items()}
            results = self.steps(whole, blocks).arrays
            results = {k: x.reshape(count - rest, *x.shape[2:]) for k, x in results.items()}
            return (
                join([results, self.on_rows(take(inputs, slice(-rest, None)))]) if rest else results
            )
        if (size := self.padded(count, 8)) == count:
            return self(inputs)
        rows = np.arange(size)
        results = self({name: each.take(rows, 0, mode="wrap") for name, each in inputs.items()})
        return take(results, slice(count))

    def padded(self, count: int, unit: int = 16) -> int:
        """One of few sizes that holds so many, since each size is a recording of its own."""
        return count if self.is_eager else round_up(count, unit)

    def program(self, inputs: Arrays, state: Tensors, variant: Hashable = None) -> Program | None:
        """The recording for these shapes, or None where it runs eagerly."""
        key = variant, *map(_shape, inputs.values())
        program = None if self._is_users or self.is_eager else self._programs.get(key)
        return program or self._find(key, inputs, state)

    def recorded(self, inputs: Arrays, variant: Hashable) -> Program | None:
        """The recording that `steps` has made for such `inputs`, if any."""
        return self._programs.get((variant, *(rows.shape[1:] for rows in inputs.values())))

    def run_eagerly(self, reason: str) -> None:
        """From now on, with a notice."""
        if self.is_eager:
            return
        problem = f"{self._what} cannot be recorded for the kernels: {reason}"
        if self._backend.is_required:
            raise InputError(f"backend=kernels: {problem}. Change that, or use backend=auto.")
        warn(f"{problem}. It runs on eager torch, which is slower.")
        self.is_eager = self._backend.has_eager_parts = True
        self.eager_reason = reason

    def _find(self, key: Hashable, inputs: Arrays, state: Tensors) -> Program | None:
        calls, due, known = self._checks.get(key, (0, 0.0, b""))
        if self.is_eager:
            return None
        if key in self._programs and calls < due:
            self._checks[key] = calls + 1, due, known
            return self._programs[key]
        try:
            recording = self._record(inputs, state)
            if self._is_users:
                known = known or _digest(self._record(inputs, state), state)
                self._checks[key] = calls + 1, calls * _BETWEEN_CHECKS, known
                if known != _digest(recording, state):
                    raise NotRecordable("what it does depends on Python values that change")
        except NotRecordable as reason:
            self.run_eagerly(str(reason))
            return None
        if key not in self._programs:
            if len(self._programs) == _MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = Program(recording, self._backend.workspace)
        return self._programs[key]

    @with_torch_defaults
    def _record(self, inputs: Arrays, state: Tensors) -> Recording:
        return record(self.function, inputs, state, is_users=self._is_users, sparse=self._sparse)

    def _tensors(self, inputs: Arrays) -> Tensors:
        # Flags stay on the host, where a memory can plan with them without waiting for a GPU.
        device, tensors = self._backend.device, {k: to_tensor(x) for k, x in inputs.items()}
        return {k: x if x.dtype is torch.bool else x.to(device) for k, x in tensors.items()}

    @with_torch_defaults
    def _eagerly(self, inputs: Arrays, state: Tensors) -> Tensors:
        tensors = self._tensors(inputs)
        return self.function(tensors, state) if state else self.function(tensors)

    @with_torch_defaults
    def _eager_steps(self, inputs: Arrays, count: int) -> Steps:
        tensors, history, threads = self._tensors(inputs), [], torch.get_num_threads()
        # Beside the kernels, torch otherwise has one thread.
        torch.set_num_threads(max(threads, self._backend.workspace.threads))
        try:
            for step in range(count):
                results = self.function({name: rows[step] for name, rows in tensors.items()})
                history.append({name: x.detach().float().clone() for name, x in results.items()})
                if results.get("stop"):
                    break
        finally:
            torch.set_num_threads(threads)
        names = [name for name, each in history[0].items() if not each.ndim]
        numbers = [each[name] for each in history for name in names]
        scalars = (torch.stack(numbers) if names else torch.empty(0)).view(len(history), len(names))
        arrays = {
            name: torch.stack([each[name] for each in history]).cpu().numpy()
            for name in history[0].keys() - names
        }
        return Steps(names, scalars.cpu().numpy(), arrays)


def has_stopped(steps: Steps) -> bool:
    return "stop" in steps.names and bool(steps.scalars[-1, steps.names.index("stop")])


def joined(parts: list[Steps]) -> Steps:
    if len(parts) == 1:
        return parts[0]
    arrays = {
        name: np.concatenate([each.arrays[name] for each in parts]) for name in parts[0].arrays
    }
    return Steps(parts[0].names, np.concatenate([each.scalars for each in parts]), arrays)


def _digest(recording: Recording, state: Tensors) -> bytes:
    """Equal for two recordings that do the same to the same tensors."""
    code, addresses = recording.code, [x.data_ptr() for x in recording.storages[len(state) :]]
    calls: list[Any] = [draw for _, draw in recording.draws]
    draws = [[x for x in call.args if not isinstance(x, torch.Tensor)] for call in calls]
    digest = hashlib.sha256(repr((addresses, draws)).encode())
    for array in (linking.encode(code.instructions, 1), *code.constants):
        digest.update(array.tobytes())
    return digest.digest()
