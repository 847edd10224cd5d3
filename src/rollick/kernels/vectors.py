"""LLVM's portable vectors, with Python's operators: `x * y + 1` emits the code for that.

Numba cannot be asked to keep a tile in registers or to mask a loop's tail, so those loops are
written with these. They also compile in a fraction of the time.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

_FEATURES = numba.config.CPU_FEATURES
LANES = 16 if "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES) else 8
"""The floats in a register, or in a pair of them on ARM."""

FLOAT, INTEGER, WORD = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FUSABLE = ["contract"]


def integers(values: list[int]) -> Any:
    return ir.VectorType(INTEGER, len(values))(values)


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INTEGER(0))
    return builder.shuffle_vector(one, one, integers([0] * lanes))


def first_lanes(builder: Any, count: Any) -> Any:
    """A mask for the lanes below `count`."""
    limit = splat(builder, builder.trunc(count, INTEGER), LANES)
    return builder.icmp_signed("<", integers([*range(LANES)]), limit)


def _intrinsic(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def load(builder: Any, pointer: Any, lanes: int = LANES, mask: Any = None) -> "Vector":
    """Lanes outside the `mask` are zero, and their memory is not touched."""
    kind = ir.VectorType(FLOAT, lanes)
    pointer = builder.bitcast(pointer, kind.as_pointer())
    if mask is None:
        return Vector(builder, builder.load(pointer, align=4))
    name, arguments = f"llvm.masked.load.v{lanes}f32.p0", [pointer, INTEGER(4), mask, kind(None)]
    return Vector(builder, _intrinsic(builder, name, kind, arguments))


def _arithmetic(name: str, *, is_reflected: bool = False) -> Callable[[Any, Any], "Vector"]:
    def operate(self: "Vector", other: Any) -> "Vector":
        pair = [self.value, self.like(other).value][:: -1 if is_reflected else 1]
        return self.like(getattr(self.builder, name)(*pair, flags=_FUSABLE))

    return operate


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    def compare(self: "Vector", other: Any) -> "Vector":
        how = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        truth = how(symbol, self.value, self.like(other).value)
        return self.like(self.builder.select(truth, self.like(1).value, self.like(0).value))

    return compare


class Vector:
    """float32 lanes. A comparison gives 1 or 0 in each."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def like(self, other: Any) -> "Vector":
        """A vector of this width, from a number or from LLVM's value."""
        if isinstance(other, int | float):
            other = self.value.type([float(other)] * self.value.type.count)
        return other if isinstance(other, Vector) else Vector(self.builder, other)

    __add__, __sub__, __mul__, __truediv__ = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))
    __radd__, __rmul__ = __add__, __mul__
    __rsub__ = _arithmetic("fsub", is_reflected=True)
    __rtruediv__ = _arithmetic("fdiv", is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __neg__(self) -> "Vector":
        return self.like(self.builder.fneg(self.value))

    def __abs__(self) -> "Vector":
        return self.call("fabs")

    def call(self, name: str, *others: Any) -> "Vector":
        """One of LLVM's functions, such as `sqrt`."""
        kind, arguments = self.value.type, [self.like(each).value for each in (self, *others)]
        return self.like(_intrinsic(self.builder, f"llvm.{name}.v{kind.count}f32", kind, arguments))

    def choose(self, chosen: Any, otherwise: Any) -> "Vector":
        """`chosen` in the lanes where this is not zero."""
        truth = self.builder.fcmp_unordered("!=", self.value, self.like(0).value)
        options = self.like(chosen).value, self.like(otherwise).value
        return self.like(self.builder.select(truth, *options))

    def folded(self, lanes: int) -> "Vector":
        """Its halves added, again and again, until it has so many lanes."""
        if (half := self.value.type.count // 2) < lanes:
            return self
        places = (integers([*range(start, start + half)]) for start in (0, half))
        low, high = (self.builder.shuffle_vector(self.value, self.value, each) for each in places)
        return (self.like(low) + high).folded(lanes)

    def on_bits(self, *steps: tuple[str, int]) -> "Vector":
        """After integer operations on its bits, such as `("shl", 23)`."""
        lanes = self.value.type.count
        bits = self.builder.bitcast(self.value, ir.VectorType(INTEGER, lanes))
        for name, operand in steps:
            bits = getattr(self.builder, name)(bits, integers([operand] * lanes))
        return self.like(self.builder.bitcast(bits, self.value.type))

    def store(self, pointer: Any, mask: Any = None) -> None:
        builder, kind = self.builder, self.value.type
        pointer = builder.bitcast(pointer, kind.as_pointer())
        if mask is None:
            builder.store(self.value, pointer, align=4)
        else:
            arguments = [self.value, pointer, INTEGER(4), mask]
            _intrinsic(builder, f"llvm.masked.store.v{kind.count}f32.p0", ir.VoidType(), arguments)
