"""DQN's gradient steps. `agents.off_policy.dqn` defines them."""

import math

import numpy as np

from rollick.arrays import Array
from rollick.kernels import learner, optimizer
from rollick.kernels.compiler import in_place, kernel

METRICS = ("loss", "mean_value", "gradient_norm")


@in_place
def _value(outputs: Array, row: int, action: int, choices: int) -> float:
    """With dueling, the state's value stands in the column after the advantages."""
    value = np.float64(outputs[row, action])
    if outputs.shape[1] > choices:
        value += outputs[row, choices]
        for column in range(choices):
            value -= outputs[row, column] / choices
    return value


@in_place
def _choose(outputs: Array, choices: int, best: Array) -> None:
    for row in range(len(outputs)):
        best[row] = 0
        for column in range(choices):
            if outputs[row, column] > outputs[row, best[row]]:
                best[row] = column


@kernel
def update(
    network: learner.Learner,
    samples: learner.Samples,
    size: int,
    weights: Array,
    choices: int,
    double: bool,
    rule: optimizer.OptimizerConfig,
    errors: Array,
) -> tuple[float, float, float]:
    """Step on each minibatch, write each row's error, and return the sums of `METRICS`."""
    best, targets = np.empty(size, np.int64), np.empty(size, np.float32)
    deltas = network.buffers.output_deltas
    loss = mean_value = norms = 0.0
    for start in range(0, len(samples.inputs), size):
        batch = learner.minibatch(samples, start, size)
        if double:
            _choose(learner.predict(network, batch.next_inputs), choices, best)
        outputs = learner.predict_target(network, batch.next_inputs)
        if not double:
            _choose(outputs, choices, best)
        for row in range(size):
            future = _value(outputs, row, best[row], choices)
            targets[row] = batch.returns[row] + batch.discounts[row] * future

        outputs = learner.predict(network, batch.inputs)
        for row in range(size):
            action, share = int(batch.actions[row, 0]), weights[start + row] / size
            value = _value(outputs, row, action, choices)
            errors[start + row] = error = value - targets[row]
            clipped = min(max(error, -1.0), 1.0)
            loss += share * clipped * (error - 0.5 * clipped)
            mean_value += value / size
            for column in range(choices):
                deltas[row, column] = -share * clipped / choices if deltas.shape[1] > choices else 0
            for column in range(choices, deltas.shape[1]):
                deltas[row, column] = share * clipped
            deltas[row, action] += share * clipped
        norms += learner.descend(network, batch.inputs, rule)
        if not math.isfinite(norms):
            break
    return loss, mean_value, norms
