"""Replaying a function of tensors on a CUDA GPU, as a graph that one call launches.

Launching each of a small network's operations from Python takes far longer than the GPU does.
"""

import functools
import gc
import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollick.arrays import Arrays
from rollick.recording.recorder import Tensors, to_tensor

_ALIGNMENT = 512
"""Of each input, in bytes, as torch aligns a tensor of its own. cuBLAS is slower with less."""
_lock = threading.Lock()
"""All of a device's graphs share one stream, and with that cuBLAS's scratch memory."""


@functools.cache
def _stream(device: torch.device) -> Any:
    """The default stream cannot be captured."""
    return torch.cuda.Stream(device)


class Pool:
    """Memory that several graphs use in turn, since none keeps anything there between calls."""

    owner: Any = None
    """The first of them, without which torch would free it."""


class Graph:
    """A function for one set of shapes. One copy takes its inputs over, and one its outputs back.

    The first step runs eagerly, which lets libraries set themselves up and spares shapes that never
    return. It has the same operations on the same tensors, so a resumed run gets the same bits.
    """

    def __init__(
        self,
        function: Callable[..., Tensors],
        inputs: Arrays,
        state: Tensors,
        device: torch.device,
        pool: Pool,
    ) -> None:
        examples = {name: to_tensor(np.array(each)) for name, each in inputs.items()}
        sizes = (-(-each.nbytes // _ALIGNMENT) * _ALIGNMENT for each in examples.values())
        *starts, size = itertools.accumulate(sizes, initial=0)
        self._record = torch.zeros(size, dtype=torch.uint8, device=device)
        self._inputs = {
            name: self._record[start:][: each.nbytes].view(each.dtype).view(each.shape)
            for start, (name, each) in zip(starts, examples.items(), strict=True)
        }
        self._fields = np.dtype(
            {
                "names": [*examples],
                "formats": [(each.numpy().dtype, tuple(each.shape)) for each in examples.values()],
                "offsets": starts,
                "itemsize": size,
            }
        )
        self._state = {name: torch.empty_like(each) for name, each in state.items()}
        self._function, self._device, self._pool = function, device, pool
        self._graph: Any = None
        self._outputs: Tensor | None = None
        self._shapes: dict[str, torch.Size] = {}

    def run(self, inputs: Arrays, count: int, state: Tensors) -> Arrays:
        """A step for each of the `count` rows, until one returns a true `stop`: [steps, ...]."""
        with _lock, torch.cuda.device(self._device):
            staged = torch.empty((count, len(self._record)), dtype=torch.uint8, pin_memory=True)
            fields = staged.numpy().view(self._fields)[:, 0]
            for name, rows in inputs.items():
                fields[name] = rows
            records = staged if count == 1 else staged.to(self._device, non_blocking=True)
            for name, each in state.items():
                self._state[name].copy_(each)
            history = []
            for record in records:
                self._record.copy_(record, non_blocking=True)
                outputs = self._step()
                history.append(outputs if count == 1 else outputs.clone())
                if "stop" in self._shapes and self._named(outputs[None])["stop"]:
                    break
            for name, each in state.items():
                each.copy_(self._state[name])
            results = history[0][None] if len(history) == 1 else torch.stack(history)
            return self._named(results)

    def _step(self) -> Tensor:
        if self._graph is None:
            stream, usual = _stream(self._device), torch.cuda.current_stream()
            stream.wait_stream(usual)
            with torch.cuda.stream(stream):
                if self._outputs is None:
                    self._outputs = self._call()
                else:
                    self._capture()
            usual.wait_stream(stream)
        if self._graph is not None:
            self._graph.replay()
        assert self._outputs is not None
        return self._outputs

    def _call(self) -> Tensor:
        """Every output, flat and side by side."""
        given = [dict(self._inputs), dict(self._state)] if self._state else [dict(self._inputs)]
        results = self._function(*given)
        self._shapes = {name: each.shape for name, each in results.items()}
        parts = [each.detach().float().flatten() for each in results.values()]
        return torch.cat(parts, out=self._outputs)

    def _capture(self) -> None:
        graph, owner, collects = torch.cuda.CUDAGraph(), self._pool.owner, gc.isenabled()
        gc.disable()  # Freeing another graph meanwhile would end the capture.
        graph.capture_begin(owner and owner.pool(), capture_error_mode="thread_local")
        try:
            self._call()
        finally:
            if collects:
                gc.enable()
            graph.capture_end()
        self._graph, self._pool.owner = graph, owner or graph

    def _named(self, outputs: Tensor) -> Arrays:
        """`outputs` [steps, numbers], on the host and each in its shape."""
        rows, results, start = outputs.cpu().numpy(), {}, 0
        for name, shape in self._shapes.items():
            own = rows[:, start : start + shape.numel()]
            results[name] = np.ascontiguousarray(own).reshape(len(rows), *shape)
            start += shape.numel()
        return results
