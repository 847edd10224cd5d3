"""Gradient clipping and the optimiser step, on flat vectors. `nets.optimizer` defines both."""

import math
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import in_place

# Moments that decay below this are set to 0: many processors are slow on subnormal numbers.
_TINY = np.float32(1e-30)
_ZERO, _ONE = np.float32(0), np.float32(1)


class OptimizerConfig(NamedTuple):
    """One formula for Adam, AdamW and RMSprop, which is Adam with no momentum or correction."""

    learning_rate: float
    max_grad_norm: float
    momentum: float
    square_decay: float
    epsilon: float
    weight_decay: float
    corrects_bias: bool
    decouples_decay: bool


@in_place
def squared_length(vector: Array) -> np.float32:
    total = _ZERO
    for index in range(len(vector)):
        total += vector[index] * vector[index]
    return total


@in_place
def length(vector: Array) -> float:
    return math.sqrt(squared_length(vector))


@in_place
def step(
    parameters: Array, gradients: Array, moments: Array, count: Array, rule: OptimizerConfig
) -> float:
    """Clip and step, and return the gradient's length before clipping.

    `moments` is [2, size]: the running mean of the gradient and of its square. `count` is [1], the
    steps so far. Nothing changes if the length is not finite.
    """
    norm = length(gradients)
    if math.isfinite(norm):
        count[0] += 1
        apply(parameters, gradients, moments[0], moments[1], count[0], norm, rule)
    return norm


@in_place
def apply(
    parameters: Array,
    gradients: Array,
    means: Array,
    squares: Array,
    count: int,
    norm: float,
    rule: OptimizerConfig,
) -> None:
    """Take step number `count` on any part of the vectors. `norm` is that of the whole gradient."""
    mean_correction = square_correction = 1.0
    if rule.corrects_bias:
        mean_correction -= math.pow(rule.momentum, float(count))
        square_correction -= math.pow(rule.square_decay, float(count))

    clip = np.float32(min(1.0, rule.max_grad_norm / (norm + 1e-6)))
    penalty = np.float32(0.0 if rule.decouples_decay else rule.weight_decay)
    shrink = np.float32(1 - rule.learning_rate * rule.weight_decay if rule.decouples_decay else 1.0)
    momentum, mean_share = np.float32(rule.momentum), np.float32(1 - rule.momentum)
    square_decay, square_share = np.float32(rule.square_decay), np.float32(1 - rule.square_decay)
    # Both corrections are folded into these two, which saves a division for every parameter.
    rate = np.float32(rule.learning_rate * math.sqrt(square_correction) / mean_correction)
    epsilon = np.float32(rule.epsilon * math.sqrt(square_correction))

    for index in range(len(parameters)):
        gradient = clip * gradients[index] + penalty * parameters[index]
        mean = momentum * means[index] + mean_share * gradient
        square = square_decay * squares[index] + square_share * gradient * gradient
        means[index] = _ZERO if abs(mean) < _TINY else mean
        squares[index] = _ZERO if square < _TINY else square
        parameters[index] = shrink * parameters[index] - rate * mean / (np.sqrt(square) + epsilon)
