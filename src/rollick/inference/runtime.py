"""Where the arithmetic runs: the backend, the device and the number of threads."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from rollick.envs.compiled.group import block_count
from rollick.envs.spaces.observations import ObservationLayout
from rollick.errors import InputError
from rollick.recording.backend import Backend
from rollick.settings.base import Settings

# With fewer multiply-adds than this in the largest layer, a thread costs torch more than it saves.
_WORK_FOR_EACH_THREAD = 2_000_000


def reason_for_torch(settings: Settings, device: torch.device) -> str | None:
    """Why `backend=auto` does not pick the kernels, or None if it does."""
    if device.type != "cpu":
        return f"the device is {device}"
    if settings.features_extractor_class is not None:
        return "the encoder is your own"  # It may have Python state that no check would find.
    return None


def choose_backend(settings: Settings, layout: ObservationLayout) -> Backend:
    if settings.backend == "kernels":
        if settings.device not in ("auto", "cpu"):
            raise InputError(
                f"backend=kernels runs on a CPU, but the device is {settings.device}. "
                "Use backend=auto or backend=torch."
            )
        return Backend("kernels", torch.device("cpu"), is_required=True)
    is_large = layout.image_shapes or settings.memory or settings.features_extractor_class
    is_torch = settings.backend == "torch"
    device = _device(
        "cpu" if settings.device == "auto" and not (is_large or is_torch) else settings.device
    )
    return Backend("torch" if is_torch or reason_for_torch(settings, device) else "kernels", device)


def _device(name: str) -> torch.device:
    if name == "auto":
        # MPS is slower than the CPU for most networks of this size, so it has to be asked for.
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        raise InputError(
            f"device {name} is not available: torch {torch.__version__} finds {found} GPUs. "
            "Use --device cpu, or install a CUDA build of torch."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("device mps is not available: it needs an Apple GPU. Use --device cpu.")
    if device.type == "cuda":
        # cuBLAS reads this when it starts, and is repeatable across streams only with it.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        # Its generators must exist before they can be seeded.
        torch.cuda.init()
    return device


def choose_threads(settings: Settings, network: torch.nn.Module, backend: Backend) -> int:
    """As many threads as an update or a compiled rollout may keep busy, up to torch's own limit."""
    if settings.num_threads > 0:
        return settings.num_threads
    if any(isinstance(module, torch.nn.Conv2d) for module in network.modules()):
        return torch.get_num_threads()
    rows = max(settings.minibatch_size(), settings.n_envs)
    work = rows * max(parameter.numel() for parameter in network.parameters())
    # The kernels can give small networks a thread each, and use only those that pay.
    blocks = block_count(settings.n_envs) if settings.vec_env == "compiled" else 1
    least = max(2, blocks) if backend.name == "kernels" else 1
    return min(max(least, work // _WORK_FOR_EACH_THREAD), torch.get_num_threads())


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def visible_gpus() -> list[str]:
    """This process's GPUs, by the names that `CUDA_VISIBLE_DEVICES` takes."""
    count, listed = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return (listed.split(",") if listed else [*map(str, range(count))])[:count]


def take_gpu(gpus: Sequence[str], slot: int) -> None:
    """Workers take the GPUs in turn. Each calls its own `cuda`, so a run resumes on any."""
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]


@contextmanager
def _repeatable() -> Iterator[None]:
    """CUDA sums some gradients in no fixed order, such as those of relative positions' biases.

    An operation of a user's encoder that has no repeatable form gets torch's warning.
    """
    options: Any = torch.utils.deterministic
    mode, fills = torch.get_deterministic_debug_mode(), options.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(mode or "warn")
    options.fill_uninitialized_memory = False  # It only costs time: nothing is read unwritten.
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        options.fill_uninitialized_memory = fills


@contextmanager
def threads(backend: Backend, count: int, *, deterministic: bool = True) -> Iterator[None]:
    """Give the backend `count` threads and every other pool one, so that they never compete."""
    on_kernels = backend.name == "kernels"
    backend.use_threads(count if on_kernels else 1)
    before = torch.get_num_threads(), torch.backends.cudnn.deterministic
    repeatable = _repeatable if deterministic and backend.device.type == "cuda" else nullcontext
    try:
        with _blas().limit(limits=1), repeatable():
            torch.set_num_threads(1 if on_kernels else count)
            torch.backends.cudnn.deterministic = deterministic
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.deterministic = before[1]
