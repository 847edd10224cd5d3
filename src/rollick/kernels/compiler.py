"""How kernels are compiled and where they are cached."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from rollick.notices import notify

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # Reordered sums and fused multiply-adds let loops vectorise. The flags that rule out NaN and
    # infinity stay off: they would compile the divergence checks away.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": True,  # Left out, it would follow the first caller's. See `no_alloc`.
}


def _cache_folder() -> str:
    """A folder for this version of the kernels' source.

    Numba checks only the file that defines a kernel, and would keep running the old code of a
    helper that has changed in another file.
    """
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(f"{root}/rollick/kernels-{digest.hexdigest()[:12]}")  # noqa: PTH111


CACHE_FOLDER = _cache_folder()


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and keep the machine code on disk."""
    return cached(numba.njit(nogil=True, **_OPTIONS)(function))


def c_function(function: Callable[..., Any], signature: Any) -> tuple[Any, int]:
    """A `kernel` that makes no arrays, compiled now; and its address, for C and other kernels."""
    options = _OPTIONS | {"no_cfunc_wrapper": False, "_nrt": False}
    compiled = cached(numba.njit(nogil=True, **options)(function))
    entry = compiled.compile(signature)
    return entry, numba.types.CompileResultWAP(compiled.overloads[signature.args]).address


def specialized(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """A `kernel` for arguments of these very types, which it then does not check.

    With tuples and held values, finding the types takes longer than most calls.
    """
    return cast(Any, function).compile(tuple(map(numba.typeof, examples)))


def cached(compiled: Any) -> Any:
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, CACHE_FOLDER
    try:
        # With no writable folder anywhere, the kernel is compiled in each process instead.
        with suppress(RuntimeError, AttributeError):
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    return compiled


def no_alloc(function: Function) -> Function:
    """Compile a function that only kernels call. It is cached as part of each of them.

    It does not count references to arrays, which costs more than a short loop, so must make none.
    """
    options = _OPTIONS | {"_nrt": False}
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options)(function))


def exact(function: Function) -> Function:
    """`no_alloc`, and rounding after each operation, as NumPy does."""
    options = _OPTIONS | {"_nrt": False, "fastmath": False}
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options)(function))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause. Numba raises the event only when the cache does not hold the kernel."""

    given = False

    def on_start(self, compiling: Any) -> None:
        if not self.given and compiling.data["dispatcher"].__module__.startswith(__package__):
            self.given = True
            notify("Compiling the kernels. This takes some seconds, once: they are cached.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
