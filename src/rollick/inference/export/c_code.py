"""A recording's instructions as C99 loops. `kernels.encoding` describes what they mean."""

import math
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from rollick.arrays import Array
from rollick.kernels.convolution import FORWARD, PASS
from rollick.kernels.encoding import SCRATCH
from rollick.recording.instructions import Instruction, Operand
from rollick.recording.linking import allocate
from rollick.recording.views import Buffer, NotRecordable

_OF_MATH_H = "floor trunc sqrt sin cos exp expm1 log log1p tanh erf"
FORMULAS = {
    **{name: f"{name}f({{0}})" for name in _OF_MATH_H.split()},
    **dict.fromkeys(["copy", "move"], "{0}"),
    "abs": "fabsf({0})",
    "round": "rintf({0})",
    "sign": "(float)(({0} > 0) - ({0} < 0))",
    "relu": "{0} < 0 ? 0 : {0}",
    "leaky_relu": "{0} > 0 ? {0} : {1} * {0}",
    "sigmoid": "1 / (1 + expf(0 - {0}))",
    "clamp": "{0} < {1} ? {1} : {0} > {2} ? {2} : {0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "powf({0}, {1})",
    "minimum": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "maximum": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "lt": "(float)({0} < {1})",
    "le": "(float)({0} <= {1})",
    "eq": "(float)({0} == {1})",
    "ne": "(float)({0} != {1})",
    "logical_and": "(float)({0} != 0 && {1} != 0)",
    "logical_or": "(float)({0} != 0 || {1} != 0)",
    "where": "{0} != 0 ? {1} : {2}",
    "fma": "{0} * {1} + {2}",
    "lerp": "{2} == 1 ? {1} : {0} + {2} * ({1} - {0})",
}
"""Those of `kernels.formulas` that acting can use."""
_COUNTERS = "abij"
_WIDTH = 96


class Translation:
    """`tables` are the C declarations of its constants, and `body` the statements."""

    def __init__(
        self, instructions: list[Instruction], fixed: dict[Buffer, Array], names: dict[Buffer, str]
    ) -> None:
        """`fixed` has the contents of the constant buffers, and `names` the callers' arrays."""
        self.tables: dict[bytes, str] = {}
        self._parts: dict[Buffer, list[tuple[int, Array]]] = {}
        for each in instructions:
            if each.operation == "convolve":
                each.operands[1] = each.operands[0]  # These loops need no room for patches.
        for buffer, contents in fixed.items():
            spans = [
                (x.offset, x.offset + each.extent(x))
                for each in instructions
                for x in each.operands
                if x.buffer is buffer
            ]
            self._parts[buffer] = [(start, contents[start:stop]) for start, stop in _merged(spans)]
        self.scratch_size = allocate(instructions, is_tight=True) // 4
        self._names = names
        self.body = [line for each in instructions for line in self._loops(each)]

    def declarations(self) -> Iterator[str]:
        for data, name in self.tables.items():
            values = np.frombuffer(data, np.float32)
            yield f"static const float {name}[{len(values)}] = {{"
            numbers = " ".join(f"{_literal(each)}," for each in values)
            yield from (f"    {x}" for x in textwrap.wrap(numbers, _WIDTH, break_on_hyphens=False))
            yield "};"
        if self.scratch_size:
            yield f"static float scratch[{self.scratch_size}];"

    def _loops(self, instruction: Instruction) -> list[str]:
        if instruction.operation == "convolve":
            return self._convolution(instruction)
        counters = dict(zip(_COUNTERS, instruction.shape, strict=True))
        return _nested(counters, self._statements(instruction))

    def _statements(self, instruction: Instruction) -> list[str]:
        """For one pass of its loops. `k` runs along an operand's own axis."""
        name, operands = instruction.operation, instruction.operands

        def at(number: int, own: str = "k") -> str:
            operand = operands[number]
            loops = zip(_COUNTERS, instruction.shape, operand.strides, strict=True)
            terms = [(counter, stride) for counter, length, stride in loops if length > 1]
            return self._element(operand, [*terms, (own, operand.step * (operand.length > 1))])

        along = {"k": operands[1].length}
        if name in FORMULAS:
            return [f"{at(0)} = {FORMULAS[name].format(*map(at, range(1, len(operands))))};"]
        if name in ("multiply", "dot", "sum"):
            term, first = (at(1), "0") if name == "sum" else (f"{at(1)} * {at(2)}", at(3))
            adding = _nested(along, [f"sum += {term};"])
            return [f"float sum = {first};", *adding, f"{at(0)} = sum;"]
        if name in ("max", "argmax"):
            if at(1) == (best := at(1, "best")):  # Every k gives the same number.
                return [f"{at(0)} = {best if name == 'max' else 0};"]
            search = _nested(along, [f"if (!({at(1)} <= {best}) && !isnan({best})) best = k;"])
            result = best if name == "max" else "(float)best"
            return ["long best = 0;", *search, f"{at(0)} = {result};"]
        if name in ("gather", "scatter", "scatter_add"):
            # An observation that is out of its space must not reach beyond an array.
            length = operands[name == "gather"].length
            place = f"({at(2)} >= 0 && {at(2)} < {length} ? (long){at(2)} : 0)"
            return [f"{at(0, place)} {'+=' if name == 'scatter_add' else '='} {at(1, place)};"]
        raise NotRecordable(f"it uses the operation {name}, which has no form in C")

    def _convolution(self, instruction: Instruction) -> list[str]:
        if instruction.arguments[PASS] != FORWARD:
            raise NotRecordable("it has a transposed convolution")
        outputs, _, images, weights, biases = instruction.operands
        _, _, filters, height, width, lines, line, skip, image, down, across = instruction.arguments
        counters = {"a": instruction.shape[3], "b": height, "i": width, "j": filters}

        def at(operand: Operand, **strides: int) -> str:
            lengths = counters | {"k": lines, "l": line}
            return self._element(operand, [x for x in strides.items() if lengths[x[0]] > 1])

        pixel = at(images, a=image, b=down, i=across, k=skip, l=1)
        weight = at(weights, k=line * filters, l=filters, j=1)
        adding = _nested({"k": lines, "l": line}, [f"sum += {pixel} * {weight};"])
        output = at(outputs, a=height * width * filters, b=width * filters, i=filters, j=1)
        return _nested(counters, [f"float sum = {at(biases, j=1)};", *adding, f"{output} = sum;"])

    def _element(self, operand: Operand, terms: Sequence[tuple[str, int]]) -> str:
        """`terms` are the counters that move it, each with its stride."""
        buffer, offset = operand.buffer, operand.offset
        moves = [name if stride == 1 else f"{stride} * {name}" for name, stride in terms if stride]
        if buffer in self._parts:
            start, values = next(x for x in reversed(self._parts[buffer]) if x[0] <= offset)
            offset -= start
            if not moves or (values == values[0]).all():
                return _literal(values[offset])
            name = self.tables.setdefault(values.tobytes(), f"table{len(self.tables)}")
        else:
            name = "scratch" if buffer.slot == SCRATCH else self._names[buffer]
        return f"{name}[{' + '.join([str(offset)] * (bool(offset) or not moves) + moves)}]"


def _nested(counters: dict[str, int], statements: list[str]) -> list[str]:
    """In a loop for each counter that has more than one value, and in a scope of their own."""
    heads = [f"for (long {x} = 0; {x} < {n}; {x}++)" for x, n in counters.items() if n > 1]
    if len(statements) > 1:
        heads[-1:] = [f"{heads[-1]} {{" if heads else "{"]
    lines = ["    " * depth + head for depth, head in enumerate(heads)]
    lines += ["    " * len(heads) + each for each in statements]
    return lines + ["    " * (len(heads) - 1) + "}"] * (len(statements) > 1)


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """In order, with those that overlap as one."""
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if merged and start < merged[-1][1]:
            start, earlier = merged.pop()
            stop = max(stop, earlier)
        merged.append((start, stop))
    return merged


def _literal(value: np.float32) -> str:
    """The shortest that gives the same float."""
    if math.isfinite(value):
        return f"{value!s}f"
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
