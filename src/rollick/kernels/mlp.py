"""The forward and backward pass of a multilayer perceptron of any depth.

A network is `layers`, int64 [depth, 4]. Each row gives a linear layer's input and output width,
and where its weights [outputs, inputs] and biases start in the flat parameter vector. The
activation follows every layer but the last.

A workspace is a flat buffer that holds every layer's outputs [batch, width], one after another.
`by_blocks` chooses between BLAS and the blocks of `product`.
"""

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import helper, in_place, view
from rollick.kernels.product import multiply

INPUTS, OUTPUTS, WEIGHTS, BIASES = range(4)
TANH, RELU = range(2)
ACTIVATIONS = {"tanh": TANH, "relu": RELU}

_ZERO, _ONE = np.float32(0), np.float32(1)

# A minimax fit of tanh(x) / x on [0, 8.5] by a ratio of two quartics in x squared. Its relative
# error, 1.2e-8, is below float32's rounding; past 8.5, tanh is within 1e-7 of 1.
_LIMIT = np.float32(8.5)
_P1, _P2, _P3, _P4 = np.array([0.134158598, 3.53707898e-3, 2.12993915e-5, 1.43330343e-8], "f4")
_Q1, _Q2, _Q3, _Q4 = np.array([0.467491861, 2.60344927e-2, 3.35377309e-4, 8.1718923e-7], "f4")

# Up to this many rows or outputs in all, preparing a product takes longer than plain loops.
_FEW_ROWS = 2
_FEW_OUTPUTS = 32


@helper
def tanh(x: np.float32) -> np.float32:
    """Unlike the C library's tanh, this one vectorises. NaN passes through."""
    x = _LIMIT if x > _LIMIT else x
    x = -_LIMIT if x < -_LIMIT else x
    square = x * x
    numerator = _ONE + square * (_P1 + square * (_P2 + square * (_P3 + square * _P4)))
    denominator = _ONE + square * (_Q1 + square * (_Q2 + square * (_Q3 + square * _Q4)))
    return x * numerator / denominator


@view
def matrix(buffer: Array, start: int, rows: int, columns: int) -> Array:
    """A view [rows, columns] into a flat buffer."""
    return buffer[start : start + rows * columns].reshape((rows, columns))


@in_place
def workspace_size(layers: Array, batch: int) -> int:
    width = 0
    for layer in range(len(layers)):
        width += layers[layer, OUTPUTS]
    return width * batch


@view
def layer_outputs(workspace: Array, layers: Array, layer: int, batch: int) -> Array:
    """One layer's part of a workspace, [batch, width]."""
    return matrix(workspace, workspace_size(layers[:layer], batch), batch, layers[layer, OUTPUTS])


@in_place
def forward(
    parameters: Array,
    layers: Array,
    activation: int,
    inputs: Array,
    workspace: Array,
    by_blocks: bool,
) -> None:
    """Fill `workspace` from `inputs` [batch, features]."""
    batch = len(inputs)
    for layer in range(len(layers)):
        width, fan_in = layers[layer, OUTPUTS], layers[layer, INPUTS]
        weights = matrix(parameters, layers[layer, WEIGHTS], width, fan_in)
        biases = parameters[layers[layer, BIASES] :]
        outputs = layer_outputs(workspace, layers, layer, batch)
        if batch <= _FEW_ROWS or width == 1 or outputs.size <= _FEW_OUTPUTS:
            _multiply_by_loops(inputs, weights, outputs)
        else:
            multiply(inputs, weights.T, outputs, by_blocks)

        is_hidden = layer < len(layers) - 1
        for row in range(batch):
            if is_hidden and activation == TANH:
                for unit in range(width):
                    outputs[row, unit] = tanh(outputs[row, unit] + biases[unit])
            elif is_hidden:
                for unit in range(width):
                    total = outputs[row, unit] + biases[unit]
                    outputs[row, unit] = _ZERO if total < 0 else total
            else:
                for unit in range(width):
                    outputs[row, unit] += biases[unit]
        inputs = outputs


@in_place
def _multiply_by_loops(inputs: Array, weights: Array, outputs: Array) -> None:
    for row in range(len(inputs)):
        for unit in range(len(weights)):
            total = _ZERO
            for feature in range(weights.shape[1]):
                total += inputs[row, feature] * weights[unit, feature]
            outputs[row, unit] = total


@in_place
def _through_activation(
    delta: Array, row: int, outputs: Array, source: int, activation: int
) -> None:
    """Multiply a row of `delta` by the activation's slope at row `source` of `outputs`."""
    if activation == TANH:
        for unit in range(delta.shape[1]):
            delta[row, unit] *= _ONE - outputs[source, unit] * outputs[source, unit]
    else:
        for unit in range(delta.shape[1]):
            delta[row, unit] = delta[row, unit] if outputs[source, unit] > 0 else _ZERO


@in_place
def _pass_down(delta: Array, weights: Array, below: Array, by_blocks: bool) -> None:
    if len(weights) > 1:
        multiply(delta, weights, below, by_blocks)
        return
    for row in range(len(delta)):
        factor = delta[row, 0]
        for feature in range(weights.shape[1]):
            below[row, feature] = factor * weights[0, feature]


@in_place
def backward(
    parameters: Array,
    gradients: Array,
    layers: Array,
    activation: int,
    inputs: Array,
    workspace: Array,
    deltas: Array,
    by_blocks: bool,
) -> None:
    """Write this network's part of the flat `gradients`.

    `workspace` is as `forward` left it. `deltas` is a second workspace, whose last layer holds the
    gradient of the loss with respect to the outputs.
    """
    batch = len(inputs)
    for layer in range(len(layers) - 1, -1, -1):
        width, fan_in = layers[layer, OUTPUTS], layers[layer, INPUTS]
        delta = layer_outputs(deltas, layers, layer, batch)
        outputs = layer_outputs(workspace, layers, layer, batch)
        bias_gradients = gradients[layers[layer, BIASES] :]
        for unit in range(width):
            bias_gradients[unit] = 0

        for row in range(batch):
            if layer < len(layers) - 1:
                _through_activation(delta, row, outputs, row, activation)
            for unit in range(width):
                bias_gradients[unit] += delta[row, unit]

        start = layers[layer, WEIGHTS]
        below = layer_outputs(workspace, layers, layer - 1, batch) if layer else inputs
        multiply(delta.T, below, matrix(gradients, start, width, fan_in), by_blocks)
        if layer:
            weights = matrix(parameters, start, width, fan_in)
            _pass_down(delta, weights, layer_outputs(deltas, layers, layer - 1, batch), by_blocks)


@helper
def input_gradients(
    parameters: Array,
    layers: Array,
    activation: int,
    workspace: Array,
    batch: int,
    rows: Array,
    deltas: Array,
    by_blocks: bool,
) -> Array:
    """The gradient of a network's one output with respect to its inputs, [len(rows), features].

    `workspace` is as `forward` left it for a whole batch, of which only `rows` are wanted.
    """
    count = len(rows)
    delta = layer_outputs(deltas, layers, len(layers) - 1, count)
    for index in range(count):
        delta[index, 0] = 1
    for layer in range(len(layers) - 1, -1, -1):
        width, fan_in = layers[layer, OUTPUTS], layers[layer, INPUTS]
        if layer:
            below = layer_outputs(deltas, layers, layer - 1, count)
        else:
            below = np.empty((count, fan_in), np.float32)
        weights = matrix(parameters, layers[layer, WEIGHTS], width, fan_in)
        _pass_down(delta, weights, below, by_blocks)
        delta = below
        if layer:
            outputs = layer_outputs(workspace, layers, layer - 1, batch)
            for index in range(count):
                _through_activation(delta, index, outputs, rows[index], activation)
    return delta


@helper
def gather(source: Array, rows: Array, buffer: Array) -> Array:
    """`source[rows]`, [len(rows), width], written into a flat buffer."""
    result = buffer[: len(rows) * source.shape[1]].reshape((len(rows), source.shape[1]))
    for index in range(len(rows)):
        row = rows[index]
        for column in range(source.shape[1]):
            result[index, column] = source[row, column]
    return result
