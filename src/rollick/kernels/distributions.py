"""Sampling, log-probabilities and their gradients. `nets.distributions` defines them.

`sizes` [components] gives each categorical component's number of choices; when it is empty, the
actions are Gaussian with `log_std` [components]. `outputs` is [batch, width]: the logits of all
components side by side, or the means. Actions are float32 [batch, components] in both cases.
"""

import math

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import in_place

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@in_place
def sample(outputs: Array, sizes: Array, log_std: Array, noise: Array, actions: Array) -> None:
    """Turn Gumbel or normal `noise`, shaped like `outputs`, into `actions`. Zeros give the mode."""
    for row in range(len(outputs)):
        for component in range(len(log_std)):
            spread = np.exp(log_std[component]) * np.float32(noise[row, component])
            actions[row, component] = outputs[row, component] + spread
        start = 0
        for component in range(len(sizes)):
            best, best_score = 0, np.float32(-np.inf)
            for choice in range(sizes[component]):
                score = outputs[row, start + choice] + np.float32(noise[row, start + choice])
                if score > best_score:
                    best, best_score = choice, score
            actions[row, component] = best
            start += sizes[component]


@in_place
def log_softmax(outputs: Array, row: int, start: int, stop: int) -> None:
    """Turn some columns of one row from logits into log-probabilities."""
    largest = outputs[row, start]
    for column in range(start, stop):
        largest = max(largest, outputs[row, column])
    total = np.float32(0)
    for column in range(start, stop):
        total += np.exp(outputs[row, column] - largest)
    normalizer = largest + np.log(total)
    for column in range(start, stop):
        outputs[row, column] -= normalizer


@in_place
def evaluate_actions(
    outputs: Array, sizes: Array, log_std: Array, actions: Array, log_probabilities: Array
) -> None:
    """Write each row's log-probability [batch].

    In passing, this turns logits into log-probabilities and means into standard scores, in place.
    That is the form in which `backward` takes `outputs`.
    """
    for row in range(len(outputs)):
        log_probabilities[row] = 0
    for component in range(len(log_std)):
        precision = np.exp(-log_std[component])
        for row in range(len(outputs)):
            score = (actions[row, component] - outputs[row, component]) * precision
            outputs[row, component] = score
            log_probabilities[row] -= 0.5 * score * score + log_std[component] + _HALF_LOG_TWO_PI

    start = 0
    for component in range(len(sizes)):
        stop = start + sizes[component]
        for row in range(len(outputs)):
            log_softmax(outputs, row, start, stop)
            log_probabilities[row] += outputs[row, start + int(actions[row, component])]
        start = stop


@in_place
def backward(
    outputs: Array,
    sizes: Array,
    log_std: Array,
    actions: Array,
    weights: Array,
    entropy_weight: float,
    deltas: Array,
    log_std_gradients: Array,
) -> float:
    """Differentiate the sum over rows of weight * log-probability + entropy_weight * entropy.

    Writes `deltas`, shaped like `outputs`, and `log_std_gradients`. Returns the summed entropy.
    """
    batch = len(outputs)
    total_entropy = 0.0
    for component in range(len(log_std)):
        precision = np.exp(-log_std[component])
        gradient = entropy_weight * batch
        for row in range(batch):
            score = outputs[row, component]
            deltas[row, component] = weights[row] * score * precision
            gradient += weights[row] * (score * score - 1)
        log_std_gradients[component] = gradient
        total_entropy += batch * (0.5 + _HALF_LOG_TWO_PI + log_std[component])

    start = 0
    for component in range(len(sizes)):
        stop = start + sizes[component]
        for row in range(batch):
            entropy = 0.0
            for column in range(start, stop):
                deltas[row, column] = np.exp(outputs[row, column])
                entropy -= deltas[row, column] * outputs[row, column]
            for column in range(start, stop):
                deltas[row, column] *= -weights[row] - entropy_weight * (
                    outputs[row, column] + entropy
                )
            deltas[row, start + int(actions[row, component])] += weights[row]
            total_entropy += entropy
        start = stop
    return total_entropy
