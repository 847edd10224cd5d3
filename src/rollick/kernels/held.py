"""Values that are converted for kernels once, in place of on every call.

Converting a generator, or a tuple of many arrays, takes longer than a small network's step.
"""

from typing import Any

from numba import types
from numba.experimental import structref

from rollick.kernels.compiler import kernel


@structref.register
class _HeldType(types.StructRef):  # type: ignore[misc]
    pass


class Held(structref.StructRefProxy):  # type: ignore[misc]
    """Kernels read its `value`. Its arrays and generators are still Python's own."""


structref.define_proxy(Held, _HeldType, ["value"])


@kernel
def hold(value: Any) -> Held:
    return Held(value)
