"""Running a function once, and noting what torch does, backward pass included."""

import functools
import math
import mmap
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from rollick.arrays import Array, Arrays
from rollick.kernels.encoding import CONSTANTS, RECORD, SCRATCH
from rollick.recording.instructions import Code
from rollick.recording.lowering import LOWERINGS
from rollick.recording.views import Buffer, NotRecordable, View, dense_strides

Tensors = dict[str, Tensor]

_UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"}
_UNMARKED_VIEWS |= {"squeeze_", "unsqueeze_", "t_", "transpose_", "as_strided_", "detach_"}
_UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "ones", "full"}
_FILLED |= {form.format(name) for name in _FILLED for form in ("{}_like", "new_{}")}
_CONSTANT = {"lift_fresh", "lift_fresh_copy", "arange", "linspace", "eye", "scalar_tensor"}
_RANDOM = {"bernoulli_", "normal_", "uniform_", "exponential_", "randperm"}
_RANDOM |= {name + form for name in ("rand", "randn", "randint") for form in ("", "_like")}
_ONLY_FOR_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_TYPES = (torch.float32, torch.int64, torch.int32, torch.bool)
_MOVES_BYTES = {"clone", "index", "index_select", "gather", "cat", "stack"}
_READS_A_NUMBER = "it reads a tensor's value in Python, as .item() or an if on a tensor does"
_LARGE = 1 << 16

_active = threading.local()


class Recording(NamedTuple):
    code: Code
    inputs: dict[str, View]
    outputs: dict[str, View]
    draws: list[tuple[View, Callable[[], Tensor]]]
    """Inputs that come from torch's generator, in the order in which eager torch draws them."""
    record_size: int
    storages: list[torch.UntypedStorage]
    """What the slots after `CONSTANTS` stand for: the state's tensors, then any weights."""


def is_recording() -> bool:
    return getattr(_active, "recorder", None) is not None


def to_tensor(array: Array) -> Tensor:
    """With float32 in place of float64, which neither the kernels nor MPS have."""
    return torch.from_numpy(array.astype(np.float32) if array.dtype == float else array)


def record(
    function: Callable[..., Tensors],
    inputs: Arrays,
    state: Tensors,
    *,
    is_users: bool,
    sparse: Collection[str] = (),
) -> Recording:
    """Record `function(inputs)` or, if there is a `state`, `function(inputs, state)`.

    It leaves no trace: writes to tensors that outlive the call are noted and not made.
    """
    recorder, generator = _Recorder(is_users), torch.get_rng_state()
    # Each is a slot of its own, wherever in a storage the caller's tensors lie.
    state = {name: torch.from_numpy(each.numpy().copy()) for name, each in state.items()}
    for tensor in state.values():
        recorder.view(tensor)
    tensors = {name: to_tensor(np.array(x, order="C")) for name, x in inputs.items()}
    views = {name: recorder.add_input(tensor) for name, tensor in tensors.items()}
    for name in views.keys() & sparse:
        views[name].buffer.is_sparse = True
    _active.recorder = recorder
    try:
        with _Escapes() if is_users else nullcontext(), recorder:
            results = function(tensors, state) if state else function(tensors)
    finally:
        _active.recorder = None
        torch.set_rng_state(generator)
    # Scalars come first and side by side, to be read as one row.
    outputs = {}
    for name in sorted(results, key=lambda name: results[name].ndim > 0):
        outputs[name] = recorder.reserve(tuple(results[name].shape))
        recorder.code.copy(outputs[name], recorder.view(results[name]))
    return Recording(
        recorder.code, views, outputs, recorder.draws, recorder.record_size, recorder.storages
    )


def fused(lowering: Callable[..., Any], *arguments: Any) -> Any:
    """While recording, emit `lowering` of the arguments. Its results come back as zeros."""
    recorder: _Recorder = _active.recorder
    with _disable_current_modes():
        recorder.code.fresh.clear()
        values = lowering(*recorder.views(arguments))
        results = [torch.zeros(value.shape) for value in values]
        for result, value in zip(results, values, strict=True):
            recorder.bind(result, value)
    return results


class _Escapes(TorchFunctionMode):
    """These read a tensor's memory without an operation, so the recorder would not see them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in ("numpy", "tolist", "__array__", "__repr__"):
            raise NotRecordable(f"it reads a tensor's value in Python, with {name}")
        return (_one_hot if name == "one_hot" else func)(*args, **(kwargs or {}))


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """torch's own reads the indices in Python, to check them."""
    if num_classes < 0:
        raise NotRecordable("one_hot has no num_classes, so a shape depends on the data")
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input[..., None], 1)


def _normal(mean: Any, std: Any = 1.0, size: Any = None, generator: Any = None, **_: Any) -> Tensor:
    shape = size or np.broadcast_shapes(np.shape(mean), np.shape(std))
    return torch.empty(shape).normal_(generator=generator).mul_(std).add_(mean)


def _multinomial(probs: Tensor, count: int, _: bool = False, generator: Any = None) -> Tensor:
    if count != 1:
        raise NotRecordable("it draws several samples with multinomial")
    return (probs / torch.empty_like(probs).exponential_(generator=generator)).argmax(-1, True)


def _fill_masked(func: Any, x: Tensor, masks: Any, value: Any = None, adds: bool = False) -> Tensor:
    """`x[mask] = number` is the one use of a mask as an index that has fixed shapes."""
    if value is None or value.ndim or adds or len(masks) > 1:
        raise NotRecordable("it indexes with a mask, so a shape depends on the data")
    mask = masks[0][(..., *[None] * (x.ndim - masks[0].ndim))]
    return x.masked_fill_(mask, value) if _describe(func)[2] else x.masked_fill(mask, value)


_SAMPLERS: dict[str, Callable[..., Tensor]] = {"normal": _normal, "multinomial": _multinomial}
"""Draws that depend on tensors, made as torch makes them: from noise that does not."""


class _Recorder(TorchDispatchMode):
    def __init__(self, is_users: bool) -> None:
        super().__init__()
        self.code, self.record_size, self._is_users = Code(), 0, is_users
        self.draws: list[tuple[View, Callable[[], Tensor]]] = []
        self.storages: list[torch.UntypedStorage] = []
        # Weak, so that recording needs no more memory than eager torch does.
        self._buffers: Any = weakref.WeakKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would import its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, (name, lowering, is_in_place) = kwargs or {}, _describe(func)
        if name is None:
            return func(*args, **kwargs)
        if name in _SAMPLERS:
            with self:
                return _SAMPLERS[name](*args, **kwargs)
        if name in ("index", "index_put") and any(_is_mask(each) for each in args[1]):
            with self:
                return _fill_masked(func, *args, **kwargs)
        self.code.fresh.clear()
        target = self.view(args[0]) if is_in_place else None
        if target and (target.buffer.slot != SCRATCH or self._is_large(args[0])):
            if (result := args[0]).dtype != torch.float32:
                raise NotRecordable(f"it changes a tensor of {result.dtype} that outlives it")
            func(torch.empty_like(result), *args[1:], **kwargs)  # For torch's checks of shapes.
        else:
            result = func(*args, **kwargs)
        results = result if isinstance(result, tuple | list) else [result]
        if lowering is None:
            values = self._made(name, func, args, kwargs, result)
        else:
            options = {key: each for key, each in kwargs.items() if key not in _ONLY_FOR_THE_RESULT}
            try:
                values = lowering(*self.views(args), **dict(self.views([*options.items()])))
            except TypeError as error:
                raise NotRecordable(f"it uses torch's {func} with other arguments") from error
            if results[0] is not None and not results[0].is_floating_point():
                values = _converted(name, values, args, results[0])
        if target is None:
            values = values if isinstance(values, tuple | list) else [values]
            results = [_hollow(each) if self._is_large(each) else each for each in results]
            result = type(result)(results) if isinstance(result, tuple | list) else results[0]
            for tensor, value in zip(results, values, strict=True):
                if tensor is not None:
                    _require_type(tensor, name)
                    self.bind(tensor, value)
        else:
            _require_type(result, name)
            self.code.assign(target, values)
        return result

    def _is_large(self, tensor: Tensor | None) -> bool:
        """Whether to save the memory of its values, which the recording does not depend on."""
        if tensor is None or self._is_users:  # A user's code may keep a tensor, as in a cache.
            return False
        return tensor.dtype == torch.float32 and tensor.numel() >= _LARGE

    def _made(self, name: str, func: Any, args: Any, kwargs: Any, result: Tensor) -> Any:
        """The value of a tensor that depends on no other."""
        if name in _CONSTANT:
            return self._constant(result)
        if name in _FILLED:
            return result.flatten()[0].item() if result.numel() else 0
        if name in _UNFILLED:
            return None
        if kwargs.get("generator") or any(isinstance(each, Tensor) for each in args[1:]):
            raise NotRecordable(f"it draws with {func} from a tensor or from its own generator")
        given = [
            x.new_empty_strided(x.shape, x.stride()) if torch.is_tensor(x) else x for x in args
        ]
        if not name.endswith("_"):
            kwargs = kwargs | {"dtype": result.dtype}  # The default may differ when it is replayed.
        view = self.reserve(tuple(result.shape))
        self.draws.append((view, functools.partial(func, *given, **kwargs)))
        return view

    def _constant(self, tensor: Tensor) -> View:
        with torch._C.DisableTorchFunction():  # `_Escapes` is for the function's own reading.
            return self.code.constant(tensor.detach().numpy())

    def views(self, arguments: Sequence[Any]) -> list[Any]:
        return [
            self.view(each)
            if isinstance(each, Tensor)
            else self.views(each)
            if isinstance(each, list | tuple)
            else each
            for each in arguments
        ]

    def view(self, tensor: Tensor) -> View:
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            if not tensor.is_cpu:
                raise NotRecordable(f"a tensor is on {tensor.device}")
            if tensor.dtype != torch.float32:
                # Python's own numbers arrive like this, and so do fixed masks and indices.
                return self._constant(tensor)
            self.storages.append(storage)
            slot = CONSTANTS + len(self.storages)
            buffer = self._buffers[storage] = Buffer(self.code, storage.nbytes() // 4, slot)
        return View(buffer, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def bind(self, tensor: Tensor, value: Any) -> None:
        """Make `value` the contents of a new `tensor`, in the layout that torch chose for it."""
        code, shape, strides = self.code, tuple(tensor.shape), tensor.stride()
        if isinstance(value, View) and code.is_whole(value) and value.has_layout(shape, strides):
            view = value
        else:
            view = code.empty(shape, strides)
            if value is not None and tensor.numel():
                code.copy(view, value)
        code.fresh.discard(view.buffer)
        self._buffers[tensor.untyped_storage()] = view.buffer

    def add_input(self, tensor: Tensor) -> View:
        view = self.reserve(tuple(tensor.shape), 1 if tensor.dtype == torch.uint8 else 4)
        self._buffers[tensor.untyped_storage()] = view.buffer
        return view

    def reserve(self, shape: tuple[int, ...], itemsize: int = 4) -> View:
        """Room in the record, which holds one step's inputs and outputs."""
        size = math.prod(shape)
        start = self.record_size + -self.record_size % (64 if shape else 4)
        self.record_size = start + size * itemsize
        return View(
            Buffer(self.code, size, RECORD, start, itemsize), 0, shape, dense_strides(shape)
        )


@functools.cache
def _describe(func: Any) -> tuple[str | None, Callable[..., Any] | None, bool]:
    """An operation's name or, for a view, None; any lowering; and whether it works in place."""
    name = func.overloadpacket.__name__
    if name in _CONSTANT | _FILLED | _UNFILLED | _RANDOM and not func._overloadname.endswith("out"):
        return name, None, name.endswith("_")
    if name in _SAMPLERS and not func._overloadname.endswith("out"):
        return name, None, False
    if (func.is_view and func._overloadname != "dtype") or name in _UNMARKED_VIEWS:
        return None, None, False
    if name in ("_local_scalar_dense", "equal", "is_nonzero"):
        raise NotRecordable(_READS_A_NUMBER)
    stem = name.removesuffix("_")
    lowering = LOWERINGS.get(name) or LOWERINGS.get(stem)
    has_out = any(argument.is_out for argument in func._schema.arguments)
    if lowering is None or has_out or func.namespace != "aten":
        raise NotRecordable(f"it uses torch's {func}, which the kernels do not have")
    return stem, lowering, stem != name


def _hollow(tensor: Tensor) -> Tensor:
    """Zeros in its place, on pages that take no memory until they are written."""
    pages = mmap.mmap(-1, tensor.untyped_storage().nbytes(), access=mmap.ACCESS_COPY)
    zeros = torch.frombuffer(pages, dtype=tensor.dtype).untyped_storage()
    return tensor.new_empty(0).set_(zeros, 0, tensor.shape, tensor.stride())


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _converted(name: str, value: Any, args: Any, result: Tensor) -> Any:
    """Everything is a float, so a change of type is a change of value."""
    if name.startswith("bitwise") and result.dtype != torch.bool:
        raise NotRecordable(f"it uses torch's {name} on whole numbers")
    if not isinstance(value, View):
        return result.flatten()[0].item() if name == "fill" and result.numel() else value
    if result.dtype == torch.bool:
        return value.apply("ne", 0) if name in ("_to_copy", "copy", "fill", "add") else value
    is_cast = name in ("_to_copy", "copy", "fill") and args[name != "_to_copy"].is_floating_point()
    return value.apply("trunc") if is_cast else value


def _require_type(tensor: Tensor, name: str) -> None:
    is_only_moved = name in _MOVES_BYTES or not tensor.numel()
    is_allowed = tensor.dtype in _TYPES or (tensor.dtype == torch.uint8 and is_only_moved)
    # A constant of another type does no harm until it widens a result.
    if not (is_allowed or (tensor.dtype == torch.float64 and name in _CONSTANT)):
        raise NotRecordable(f"it computes in {tensor.dtype}")
