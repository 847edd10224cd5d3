"""Several MLPs that read one input, with their outputs side by side.

That covers one network, an actor for each action component, dueling streams and twin critics.
`tables` is int64 [heads, depth, 4]: a table of layers for each, as `mlp` describes.
"""

from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels import mlp
from rollick.kernels.compiler import helper, in_place, kernel
from rollick.kernels.product import SUITS_THIS_PROCESSOR


class Buffers(NamedTuple):
    """Room for passes over batches of up to some size."""

    workspaces: Array
    deltas: Array
    outputs: Array
    output_deltas: Array
    """Where a loss writes its gradient with respect to `outputs`, [batch, width]."""
    by_blocks: bool


@kernel
def allocate(tables: Array, batch: int, by_blocks: bool) -> Buffers:
    size = width = 0
    for head in range(len(tables)):
        size = max(size, mlp.workspace_size(tables[head], batch))
        width += tables[head, -1, mlp.OUTPUTS]
    return Buffers(
        np.empty((len(tables), size), np.float32),
        np.empty(size, np.float32),
        np.empty((batch, width), np.float32),
        np.empty((batch, width), np.float32),
        by_blocks,
    )


@helper
def forward(
    parameters: Array, tables: Array, activation: int, inputs: Array, buffers: Buffers
) -> Array:
    """inputs [batch, features] -> outputs [batch, width], a view into `buffers`."""
    _fill(parameters, tables, activation, inputs, buffers)
    return buffers.outputs[: len(inputs)]


@in_place
def _fill(
    parameters: Array, tables: Array, activation: int, inputs: Array, buffers: Buffers
) -> None:
    start = 0
    for head in range(len(tables)):
        layers, workspace = tables[head], buffers.workspaces[head]
        mlp.forward(parameters, layers, activation, inputs, workspace, buffers.by_blocks)
        part = mlp.layer_outputs(workspace, layers, len(layers) - 1, len(inputs))
        for row in range(len(inputs)):
            for column in range(part.shape[1]):
                buffers.outputs[row, start + column] = part[row, column]
        start += part.shape[1]


@in_place
def backward(
    parameters: Array,
    gradients: Array,
    tables: Array,
    activation: int,
    inputs: Array,
    buffers: Buffers,
) -> None:
    """After `forward`, turn `output_deltas` into these networks' part of the flat `gradients`."""
    start = 0
    for head in range(len(tables)):
        layers, workspace = tables[head], buffers.workspaces[head]
        delta = mlp.layer_outputs(buffers.deltas, layers, len(layers) - 1, len(inputs))
        for row in range(len(inputs)):
            for column in range(delta.shape[1]):
                delta[row, column] = buffers.output_deltas[row, start + column]
        start += delta.shape[1]
        mlp.backward(
            parameters,
            gradients,
            layers,
            activation,
            inputs,
            workspace,
            buffers.deltas,
            buffers.by_blocks,
        )


@kernel
def evaluate(parameters: Array, tables: Array, activation: int, inputs: Array) -> Array:
    """`forward`, for acting."""
    buffers = allocate(tables, len(inputs), SUITS_THIS_PROCESSOR)
    return forward(parameters, tables, activation, inputs, buffers)
