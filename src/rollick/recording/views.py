"""What stands for a tensor in a recording: a strided view of a buffer, as in torch.

Arithmetic on views emits instructions, so a lowering reads like the formula that it implements.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rollick.kernels.encoding import SCRATCH

if TYPE_CHECKING:
    from rollick.recording.instructions import Code

Shape = tuple[int, ...]


class NotRecordable(Exception):  # noqa: N818
    """Says why a function cannot be replayed."""


class Buffer:
    """`size` floats, or bytes, from byte `start` of a slot. `linking` places those in `SCRATCH`."""

    __slots__ = ("code", "is_sparse", "itemsize", "origin", "size", "slot", "start")

    def __init__(
        self, code: "Code", size: int, slot: int = SCRATCH, start: int = 0, itemsize: int = 4
    ) -> None:
        self.code, self.size, self.itemsize = code, size, itemsize
        self.slot, self.start = slot, start
        self.is_sparse = False
        """It is known to hold mostly zeros."""
        self.origin: tuple[Buffer, int] | None = None
        """The bytes, and the offset into them, of which it is still just a copy."""


def _operator(
    name: str, identity: float | None = None, *, swaps: bool = False
) -> Callable[..., "View"]:
    def operate(self: "View", other: Any) -> "View":
        if not isinstance(other, View) and other == identity:
            return self
        return self.buffer.code.apply(name, *((other, self) if swaps else (self, other)))

    return operate


class View:
    __slots__ = ("buffer", "offset", "shape", "strides")

    def __init__(self, buffer: Buffer, offset: int, shape: Shape, strides: Shape) -> None:
        self.buffer, self.offset, self.shape, self.strides = buffer, offset, shape, strides

    __add__ = __radd__ = _operator("add", 0)
    __mul__ = __rmul__ = _operator("mul", 1)
    __sub__, __rsub__ = _operator("sub", 0), _operator("sub", swaps=True)
    __truediv__, __rtruediv__ = _operator("div", 1), _operator("div", swaps=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swaps=True)
    __le__, __ge__ = _operator("le"), _operator("le", swaps=True)

    def __neg__(self) -> "View":
        return self * -1

    def apply(self, formula: str, *others: Any) -> "View":
        return self.buffer.code.apply(formula, self, *others)

    def reduce(
        self, how: str, dims: int | Sequence[int] | None = None, keep: bool = True
    ) -> "View":
        """`how` is `sum`, `max` or `argmax`. No `dims` means all of them."""
        rank = len(self.shape)
        dims = [dims] if isinstance(dims, int) else dims or range(rank)
        chosen = {dim % rank for dim in dims} if rank else set()
        result = self.buffer.code.reduce(how, self, chosen)
        for dim in sorted(chosen) if keep else ():
            result = result.unsqueeze(dim)
        return result

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extent(self) -> int:
        """From its first number to just past its last."""
        return 1 + sum(map(operator.mul, self.shape, self.strides)) - sum(self.strides)

    def has_layout(self, shape: Sequence[int], strides: Sequence[int]) -> bool:
        if self.shape != shape:
            return False
        axes = zip(shape, self.strides, strides, strict=True)
        return self.strides == strides or all(n == 1 or ours == theirs for n, ours, theirs in axes)

    def laid_out(self, shape: Shape, strides: Shape, skipped: int = 0) -> "View":
        return View(self.buffer, self.offset + skipped, shape, strides)

    def expand(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.laid_out(shape, (*[0] * (len(shape) - len(self.shape)), *own))

    def permute(self, *dims: int) -> "View":
        shape, strides = [self.shape[d] for d in dims], [self.strides[d] for d in dims]
        return self.laid_out(tuple(shape), tuple(strides))

    def to_last(self, dim: int) -> "View":
        rank = len(self.shape)
        return self.permute(*(d for d in range(rank) if d != dim % rank), dim)

    def narrow(self, dim: int, start: int, length: int, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return self.laid_out(tuple(shape), tuple(strides), start * self.strides[dim])

    def select(self, dim: int, index: int) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape.pop(dim)
        skipped = index * strides.pop(dim)
        return self.laid_out(tuple(shape), tuple(strides), skipped)

    def unsqueeze(self, dim: int) -> "View":
        dim %= len(self.shape) + 1
        shape, strides = self.shape, self.strides
        return self.laid_out((*shape[:dim], 1, *shape[dim:]), (*strides[:dim], 0, *strides[dim:]))

    def chunk(self, count: int) -> list["View"]:
        """Equal parts of the last axis."""
        width = self.shape[-1] // count
        return [self.narrow(-1, part * width, width) for part in range(count)]

    def reshape(self, *shape: int) -> "View":
        """Contiguous, and so a copy unless it was."""
        is_contiguous = self.has_layout(self.shape, dense_strides(self.shape))
        source = self if is_contiguous else self.copied()
        return source.laid_out(shape, dense_strides(shape))

    def copied(self) -> "View":
        """In a contiguous buffer of its own."""
        code = self.buffer.code
        return code.copy(code.empty(self.shape), self)


@functools.lru_cache(4096)
def dense_strides(shape: Shape, like: Shape | None = None) -> Shape:
    """Contiguous or, with strides to be `like`, with the axes in their order."""
    dims = range(len(shape) - 1, -1, -1)
    strides, size = [0] * len(shape), 1
    for dim in dims if like is None else sorted(dims, key=like.__getitem__):
        strides[dim], size = size, size * shape[dim]
    return tuple(strides)
