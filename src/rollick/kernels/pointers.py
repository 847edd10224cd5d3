"""Raw memory for the interpreter, whose operands are addresses and strides.

Numba's arrays would cost more to make than a short instruction takes, and much longer to compile.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer = Any
"""Indexed like an array, with no bounds."""


def _cast_to(kind: Any) -> Callable[[int], Pointer]:
    @intrinsic  # type: ignore[untyped-decorator]
    def cast(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), generate

    return cast


floats, words, octets = map(_cast_to, (types.float32, types.int64, types.uint8))


@intrinsic  # type: ignore[untyped-decorator]
def shift(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer to `pointer[count]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, function: Any, argument: Any) -> Any:
    """Call the C function at this address, which takes at most one word, and returns an int."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [ir.IntType(64)])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.int32(types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def parallel(_: Any, start: Any, function: Any, argument: Any, threads: Any) -> Any:
    """`call(function, argument)` on so many threads. `start` is the address of `GOMP_parallel`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, half = ir.IntType(64), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [word, word, half, half])
        given = [*arguments[1:3], builder.trunc(arguments[3], half), half(0)]
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), given)

    return types.void(*[types.int64] * 4), generate


@intrinsic  # type: ignore[untyped-decorator]
def publish(_: Any, cell: Any, value: Any) -> Any:
    """`cell[0] = value`, seen by other threads only after all earlier writes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[1], arguments[0], "release", 8)

    return types.void(cell, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def peek(_: Any, cell: Any) -> Any:
    """`cell[0]`, read anew each time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8, typ=ir.IntType(64))

    return types.int64(cell), generate


@intrinsic  # type: ignore[untyped-decorator]
def swap_float_mode(_: Any, mode: Any) -> Any:
    """Set x86's MXCSR register, and return what it was. Other processors have nothing to set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not builder.module.triple.startswith("x86_64"):
            return arguments[0]
        old, new = (cgutils.alloca_once_value(builder, arguments[0]) for _ in range(2))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        for name, cell in (("stmxcsr", old), ("ldmxcsr", new)):
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.sse.{name}")
            builder.call(function, [builder.bitcast(cell, cgutils.voidptr_t)])
        return builder.load(old)

    return types.int32(types.int32), generate
