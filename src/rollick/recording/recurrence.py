"""An LSTM or GRU over a sequence, while recording: one product and one formula for each step.

The cells are torch's, without biases. The recurrent weights' gradient is one product at the end.
"""

from typing import Any

import torch
from torch import Tensor

from rollick.recording.recorder import fused
from rollick.recording.views import View


def recur(projected: Tensor, weight: Tensor, state: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs [time, batch, dim], and the last state. No gradient passes through either state.

    `projected` [time, batch, gates x dim] is the inputs through their weights. `state` is
    [parts, batch, dim], where an LSTM's second part is its cell. It is forgotten before each step
    where `keep` [time, batch] is 0.
    """
    return _Recur.apply(projected, weight, state, keep[..., None])


class _Recur(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, projected: Tensor, weight: Tensor, state: Tensor, keep: Tensor
    ) -> Any:
        outputs, last, *saved = fused(_forward, projected, weight, state, keep)
        context.save_for_backward(weight, keep, *saved)
        context.mark_non_differentiable(last)
        return outputs, last

    @staticmethod
    def backward(context: Any, d_outputs: Tensor, _: Tensor) -> Any:
        return *fused(_backward, d_outputs, *context.saved_tensors), None, None


def _forward(projected: View, weight: View, state: View, keep: View) -> list[View]:
    code, (steps, batch, width), (parts, _, dim) = weight.buffer.code, projected.shape, state.shape
    outputs, starts = code.empty((steps, batch, dim)), code.empty((steps, batch, dim))
    gates = code.empty((steps, batch, width))
    # An LSTM's cells, from before the first step; or a GRU's products with its state.
    extra = code.empty((steps + 1, batch, dim) if parts == 2 else (steps, batch, width))
    transposed, hidden = weight.to_last(0).copied(), state.select(0, 0)
    if parts == 2:
        code.copy(extra.select(0, 0), state.select(0, 1))
    for step in range(steps):
        given, start, own, kept = (x.select(0, step) for x in (projected, starts, gates, keep))
        code.apply_into("mul", [start], [hidden, kept])
        hidden, here = outputs.select(0, step), extra.select(0, step)
        if parts == 2:
            four = code.multiply(start, transposed, given, own).chunk(4)
            code.apply_into("lstm", [*four, extra.select(0, step + 1), hidden], [*four, here, kept])
        else:
            three = code.multiply(start, transposed, into=here).chunk(3)
            code.apply_into("gru", [*own.chunk(3), hidden], [*given.chunk(3), *three, start])
    last = code.empty(state.shape)
    for part, value in enumerate([hidden, extra.select(0, extra.shape[0] - 1)][:parts]):
        code.copy(last.select(0, part), value)
    return [outputs, last, starts, gates, extra]


def _backward(
    d_outputs: View, weight: View, keep: View, starts: View, gates: View, extra: View
) -> list[View]:
    code, (steps, batch, width), dim = weight.buffer.code, gates.shape, starts.shape[2]
    is_lstm, d_projected = width == 4 * dim, code.empty(gates.shape)
    d_recurrent = d_projected if is_lstm else code.empty(gates.shape)
    later: list[Any] = [0, 0]  # The gradient of the next step's start, and that step's `keep`.
    d_cell: Any = 0
    for step in reversed(range(steps)):
        d, own, kept, here = (x.select(0, step) for x in (d_outputs, gates, keep, extra))
        d_own, d_sums = d_projected.select(0, step), d_recurrent.select(0, step)
        direct = code.empty((batch, dim))
        if is_lstm:
            given = [*own.chunk(4), here, extra.select(0, step + 1), kept, d, *later, d_cell]
            code.apply_into("lstm_backward", [*d_own.chunk(4), d_cell := direct], given)
        else:
            given = [*own.chunk(3), here.chunk(3)[2], starts.select(0, step), d, *later]
            code.apply_into("gru_backward", [*d_own.chunk(3), *d_sums.chunk(3), direct], given)
        later = [code.multiply(d_sums, weight, 0 if is_lstm else direct), kept]
    rows = steps * batch
    d_weight = code.multiply(d_recurrent.reshape(rows, width).to_last(0), starts.reshape(rows, dim))
    return [d_projected, d_weight]
