"""The interpreter's instructions, and emitting them for views of any shape and strides."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels.encoding import CONSTANTS, SCRATCH
from rollick.recording.views import Buffer, NotRecordable, Shape, View, dense_strides

LARGEST_INDEX = 2**24
"""Indices are floats, which count exactly up to here."""
_SHORT = 8
"""A shorter row does not fill a vector."""
_FEW, _PAIRWISE = 4, {"sum": "add", "max": "maximum"}
"""So few numbers are reduced faster by a formula, for many rows at once."""

Loop = tuple[int, Shape]
"""A length, and each operand's stride."""


class Operand(NamedTuple):
    """See `kernels.encoding`. `length` and `step` are those of its own axis."""

    buffer: Buffer
    offset: int
    strides: Shape
    length: int = 1
    step: int = 0

    def moved(self, buffer: Buffer, skipped: int = 0) -> "Operand":
        return Operand(buffer, self.offset + skipped, self.strides, self.length, self.step)


@dataclass(slots=True, eq=False)
class Instruction:
    operation: str
    shape: Shape
    operands: list[Operand]
    outputs: int = 1
    """How many of the first operands it writes."""
    arguments: Shape = ()
    whole: object = None
    """The instruction that `scheduling` cut it from, if any."""
    thread: int = 0

    def extent(self, operand: Operand) -> int:
        """How many numbers there are from the first that it reaches of `operand` to the last."""
        (a, b, c, d), (p, q, r, s) = self.shape, operand.strides
        own = (operand.length - 1) * operand.step
        return 1 + (a - 1) * p + (b - 1) * q + (c - 1) * r + (d - 1) * s + own


class Code:
    """The instructions so far, and the constants that they read."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.constants: list[Array] = []
        self.fresh: set[Buffer] = set()
        """The buffers made since the caller last emptied this."""
        self._pool = Buffer(self, 0, CONSTANTS)
        self._numbers: dict[Any, View] = {}

    def empty(self, shape: Shape, strides: Shape | None = None) -> View:
        view = View(Buffer(self, 0), 0, shape, strides or dense_strides(shape))
        view.buffer.size = view.extent if all(shape) else 0
        self.fresh.add(view.buffer)
        return view

    def full(self, shape: Shape, value: Any) -> View:
        return self.copy(self.empty(shape), value)

    def constant(self, values: Any) -> View:
        array = np.array(values, np.float32)
        view = View(self._pool, self._pool.size, array.shape, dense_strides(array.shape))
        self.constants.append(array.ravel())
        self._pool.size += array.size
        return view

    def zeros(self, length: int) -> View:
        if ("zeros", length) not in self._numbers:
            self._numbers["zeros", length] = self.constant(np.zeros(length))
        return self._numbers["zeros", length]

    def floats(self, value: Any) -> View:
        """A view of floats, for a number or for any view."""
        if not isinstance(value, View):
            if value not in self._numbers:
                with np.errstate(over="ignore"):
                    self._numbers[value] = self.constant(value)
            return self._numbers[value]
        if value.buffer.itemsize == 4:
            return value
        wide = self.empty(value.shape, value.strides)
        self.emit("widen", [(wide.buffer.size, (1, 1))], [wide, value])
        wide.buffer.origin = value.buffer, value.offset
        return wide

    def copy(self, target: View, value: Any) -> View:
        source = self.floats(value).expand(target.shape)
        loops = _loops(target.shape, [target, source])
        length, (step, stride) = loops[-1]
        if step == 1 and stride in (0, 1) and (length >= _SHORT or len(loops) == 1):
            self.emit("copy", loops, [target, source])
            if len(loops) == 1 and length * stride == target.buffer.size == source.buffer.size:
                target.buffer.origin = source.buffer.origin
            return target
        # The rows are the source's contiguous axis, for a transposition, or else the longest.
        if len(loops) > 1:
            rows = max(
                loops[:-1], key=lambda loop: (loop[1][1] == 1 and loop[0] >= _SHORT, loop[0])
            )
            last = [rows, loops[-1]] if length >= min(_SHORT, rows[0]) else [loops[-1], rows]
            loops = [loop for loop in loops[:-1] if loop is not rows] + last
        self.emit("move", loops, [target, source])
        return target

    def assign(self, target: View, value: Any) -> None:
        """`copy`, for a `value` that nothing else will read, and so may be made in its place."""
        if isinstance(value, View) and value.buffer is target.buffer:
            if value.offset == target.offset and value.has_layout(target.shape, target.strides):
                return
            value = value.copied()
        elif isinstance(value, View) and value.buffer in self.fresh and self.instructions:
            last = self.instructions[-1]
            result, *sources = last.operands
            is_whole = result.buffer is value.buffer and math.prod(last.shape) == value.buffer.size
            is_whole = is_whole and value.size == value.buffer.size and last.outputs == 1
            # Only a formula may write over what it reads, and only number by number.
            overlaps = (
                each.buffer is value.buffer
                or (
                    each.buffer is target.buffer
                    and each != Operand(target.buffer, target.offset, result.strides)
                )
                for each in sources
            )
            if (
                is_whole
                and not last.operation.startswith(("scatter", "rank"))
                and value.has_layout(target.shape, target.strides)
                and not any(overlaps)
            ):
                last.operands[0] = result.moved(target.buffer, target.offset)
                target.buffer.origin = None
                return
        self.copy(target, value)

    def apply(self, formula: str, *given: Any) -> View:
        """One of `kernels.formulas`, on views and numbers that broadcast together."""
        inputs = [self.floats(each) for each in given]
        shapes = {each.shape for each in inputs} - {()}
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
        order = next((x.strides for x in inputs if x.shape == shape and x.extent >= x.size), None)
        result = self.empty(shape, dense_strides(shape, order))
        self.apply_into(formula, [result], inputs)
        return result

    def apply_into(self, formula: str, outputs: list[View], given: Sequence[Any]) -> None:
        """The `outputs` have one shape, and a contiguous axis in common."""
        first = outputs[0]
        inputs = [self.floats(each).expand(first.shape) for each in given]
        loops = _loops(first.shape, outputs + inputs)
        if any(stride != 1 for stride in loops[-1][1][: len(outputs)]):
            views = outputs + inputs  # Their contiguous axis has a length of 1.
            self.emit(formula, [*loops, (1, (1,) * len(views))], views, len(outputs))
            return
        length, strides = loops[-1]
        is_short = length < _SHORT and len(loops) > 1 and first.extent == first.size
        for index, (each, stride) in enumerate(zip(inputs, strides[len(outputs) :], strict=True)):
            is_odd = (
                is_short and each.extent > 1 and not each.has_layout(first.shape, first.strides)
            )
            if is_odd or stride > 1:
                layout = dense_strides(first.shape, first.strides)
                inputs[index] = self.copy(self.empty(first.shape, layout), each)
                loops = []
        views = outputs + inputs
        self.emit(formula, loops or _loops(first.shape, views), views, len(outputs))

    def multiply(self, a: View, b: View, added: Any = 0, into: View | None = None) -> View:
        """`added + a @ b`, with any batch axes alike. The rows of `into` are contiguous."""
        a, b = self.floats(a), self.floats(b)
        (*batch, rows, depth), columns = a.shape, b.shape[-1]
        shape = (*batch, rows, columns)
        if into is None and (depth == 0 or (depth == 1 and columns < 32)):
            return self.apply("fma", a, b, added) if depth else self.full(shape, added)
        b, is_plain = b.to_last(-2), not isinstance(added, View) and added == 0
        is_dot = a.strides[-1] == b.strides[-1] == 1 and (rows <= 2 or columns <= 4)
        # Swapped, the rows fill vectors better, or the zeros are in the factor that can skip them.
        swaps = columns < 16 <= rows or (
            b.buffer.is_sparse and not a.buffer.is_sparse and rows >= 64
        )
        if into is None and is_plain and not is_dot and swaps and a.strides[-2] == 1:
            return self.multiply(b, a.to_last(-2)).to_last(-2)
        first = (self.zeros(columns) if is_plain else self.floats(added)).expand(shape)
        if first.strides[-1] != 1 and columns > 1:
            first = first.copied()
        views = [
            into or self.empty(shape),
            a.unsqueeze(-2).expand((*shape, depth)),
            b.unsqueeze(-3).expand((*shape, depth)),
            first,
        ]
        last = [
            (shape[d], tuple(x.strides[d] for x in views)) for d in (len(batch), len(batch) + 1)
        ]
        loops = _loops(tuple(batch), views) + last
        self.emit("dot" if is_dot else "multiply", loops, views, own=(1, 2))
        return views[0]

    def reduce(self, how: str, source: View, dims: set[int]) -> View:
        """The result lacks the axes `dims`."""
        source = self.floats(source)
        kept = source.permute(*(d for d in range(len(source.shape)) if d not in dims))
        reduced = source.permute(*sorted(dims))
        if not reduced.size:
            return self.full(kept.shape, 0)
        lengths, steps = zip(*_loops(reduced.shape, [reduced]), strict=True)
        source = source.laid_out(kept.shape + lengths, kept.strides + sum(steps, ()))
        for _ in lengths:
            shape, strides = source.shape[:-1], source.strides[:-1]
            if source.shape[-1] == 1 and how != "argmax":
                source = source.select(-1, 0)
            elif how == "sum" and shape and shape[-1] >= _SHORT and strides[-1] == 1:
                ones = self.floats(1).expand((*shape[:-1], 1, source.shape[-1]))
                source = self.multiply(ones, source.to_last(-2)).select(-2, 0)
            elif how in _PAIRWISE and source.shape[-1] <= _FEW and math.prod(shape) >= 4 * _SHORT:
                parts = (source.select(-1, index) for index in range(source.shape[-1]))
                source = functools.reduce(functools.partial(self.apply, _PAIRWISE[how]), parts)
            else:
                result = self.empty(shape, dense_strides(shape, strides))
                self.emit(how, _loops(shape, [result, source]), [result, source], own=(1,))
                source = result
        return source

    def rank(self, source: View) -> View:
        """Each number's place in a stable sort along the last axis."""
        views = [self.empty(source.shape), self.floats(source).reshape(*source.shape)]
        self.emit("rank", _loops(source.shape[:-1], views), views, own=(0, 1))
        return views[0]

    def gather(self, source: View, dim: int, index: View) -> View:
        """As `torch.gather`."""
        result = self.empty(index.shape)
        views = [result, _indexed(self.floats(source), dim, index.shape), self.floats(index)]
        self.emit("gather", _loops(index.shape, views), views, own=(1,))
        return result

    def scatter(self, target: View, dim: int, index: View, value: Any, *, adds: bool) -> View:
        """As `Tensor.scatter_` or `scatter_add_`."""
        source = self.floats(value)
        source = source.laid_out(index.shape, source.strides or (0,) * len(index.shape))
        views = [_indexed(target, dim, index.shape), source, self.floats(index)]
        loops = _loops(index.shape, views, dense_strides(index.shape))
        self.emit("scatter_add" if adds else "scatter", loops, views, own=(0,))
        return target

    def emit(
        self,
        operation: str,
        loops: list[Loop],
        views: Sequence[View],
        outputs: int = 1,
        own: Sequence[int] = (),
        arguments: Shape = (),
    ) -> None:
        """The views numbered in `own` have a last axis of their own. Loops past four unroll."""
        for view in views[:outputs]:
            view.buffer.origin = None
            if view.buffer.itemsize != 4:
                raise NotRecordable("it writes to an input of bytes")
        loops = [(1, (0,) * len(views))] * (4 - len(loops)) + loops
        shape, strides = zip(*loops[-4:], strict=True)
        if not all(shape):
            return
        operands = [
            Operand(view.buffer, view.offset, each, view.shape[-1], view.strides[-1])
            if number in own
            else Operand(view.buffer, view.offset, each)
            for number, (view, each) in enumerate(
                zip(views, zip(*strides, strict=True), strict=True)
            )
        ]
        for place in itertools.product(*(range(length) for length, _ in loops[:-4])):
            moved = list(operands)
            for index, (_, steps) in zip(place, loops, strict=False):
                pairs = zip(moved, steps, strict=True)
                moved = [each.moved(each.buffer, index * step) for each, step in pairs]
            self.instructions.append(Instruction(operation, shape, moved, outputs, arguments))

    def is_whole(self, view: View) -> bool:
        """Whether it is all of a `fresh` buffer."""
        buffer = view.buffer
        return buffer in self.fresh and buffer.slot == SCRATCH and view.size == buffer.size


def _indexed(view: View, dim: int, shape: Shape) -> View:
    """`view` in the indices' `shape`, with `dim` as an axis of its own."""
    view = view if view.shape else view.unsqueeze(0)
    if view.shape[dim] > LARGEST_INDEX:
        raise NotRecordable(f"it indexes an axis of over {LARGEST_INDEX:,} entries")
    strides = list(view.strides)
    strides[dim] = 0
    return view.laid_out((*shape, view.shape[dim]), (*strides, view.strides[dim]))


def _loops(shape: Shape, views: Sequence[View], order: Shape | None = None) -> list[Loop]:
    """The fewest loops over `shape`, and at least one, in the order of the first view's memory."""
    dims = [dim for dim, length in enumerate(shape) if length != 1]
    if len(dims) > 1:
        dims.sort(key=(order or views[0].strides).__getitem__, reverse=True)
    loops: list[Loop] = []
    for dim in dims:
        length, strides = shape[dim], tuple([view.strides[dim] for view in views])
        if loops and loops[-1][1] == tuple([stride * length for stride in strides]):
            length *= loops.pop()[0]
        loops.append((length, strides))
    return loops or [(1, (1,) * len(views))]
