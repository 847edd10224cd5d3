"""Fitting an MLP to targets by mean squared error. `curiosity.distillation` defines it."""

import numpy as np

from rollick.arrays import Array
from rollick.kernels import heads, mlp, optimizer
from rollick.kernels.compiler import kernel


@kernel
def fit(
    parameters: Array,
    tables: Array,
    activation: int,
    all_inputs: Array,
    targets: Array,
    minibatches: Array,
    gradients: Array,
    moments: Array,
    count: Array,
    rule: optimizer.OptimizerConfig,
    by_blocks: bool,
) -> float:
    """Take a step on each of `minibatches` [steps, rows], and return the mean loss."""
    size, width = minibatches.shape[1], targets.shape[1]
    buffers = heads.allocate(tables, size, by_blocks)
    room = np.empty(size * all_inputs.shape[1], np.float32)
    slope, total = np.float32(2 / (size * width)), 0.0
    for rows in minibatches:
        inputs = mlp.gather(all_inputs, rows, room)
        outputs = heads.forward(parameters, tables, activation, inputs, buffers)
        for index in range(size):
            for column in range(width):
                error = outputs[index, column] - targets[rows[index], column]
                total += error * error
                buffers.output_deltas[index, column] = slope * error
        heads.backward(parameters, gradients, tables, activation, inputs, buffers)
        optimizer.step(parameters, gradients, moments, count, rule)
    return total / (minibatches.size * width)
