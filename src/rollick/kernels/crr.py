"""The actor's loss in Critic Regularized Regression. `agents.off_policy.crr` defines it."""

import math
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels import distributions, learner
from rollick.kernels.compiler import helper

NORMAL, BC, BINARY, EXP = range(4)
STRATEGIES = {"normal": NORMAL, "bc": BC, "binary": BINARY, "exp": EXP}
LARGEST_WEIGHT = 20.0
LARGEST_ACTION = 0.999
"""tanh never reaches a bound, so logged actions that sit on one are moved in this far."""


class Imitation(NamedTuple):
    strategy: int = NORMAL
    samples: int = 1
    takes_max: bool = False
    temperature: float = 1.0


@helper
def weigh(advantage: float, imitation: Imitation) -> float:
    if imitation.strategy == BC:
        return 1.0
    if imitation.strategy == BINARY:
        return 1.0 if advantage > 0 else 0.0
    return min(math.exp(advantage / imitation.temperature), LARGEST_WEIGHT)


@helper
def lowest_values(critics: learner.Learner, inputs: Array, actions: Array) -> Array:
    values = learner.predict(critics, learner.join(inputs, actions))
    lowest = np.empty(len(inputs), np.float32)
    for row in range(len(inputs)):
        lowest[row] = values[row, learner.smallest(values, row, 0, 1)]
    return lowest


@helper
def squashed_loss(
    outputs: Array, logged: Array, weights: Array, lowest: float, highest: float, deltas: Array
) -> float:
    """`outputs` has the means, then log standard deviations, which count within those limits."""
    (size, components), loss = logged.shape, 0.0
    for row in range(size):
        share = weights[row] / size
        for column in range(components):
            given = outputs[row, components + column]
            log_std = min(max(given, lowest), highest)
            action = min(max(logged[row, column], -LARGEST_ACTION), LARGEST_ACTION)
            precision = math.exp(-log_std)
            score = (math.atanh(action) - outputs[row, column]) * precision
            log_slope = math.log((1 - action * action) * math.sqrt(2 * math.pi))
            loss += share * (0.5 * score * score + log_std + log_slope)
            deltas[row, column] = -share * score * precision
            deltas[row, components + column] = share * (1 - score * score) * (given == log_std)
    return loss


@helper
def discrete_loss(
    actor: learner.Learner, critics: learner.Learner, batch: learner.Samples, imitation: Imitation
) -> tuple[float, float]:
    """Write the actor's `output_deltas`, and return the loss and the entropy."""
    values = learner.predict(critics, batch.inputs)
    logs, deltas = learner.predict(actor, batch.inputs), actor.buffers.output_deltas
    (size, choices), loss, entropy = logs.shape, 0.0, 0.0
    lowest, chances = np.empty(choices), np.empty(choices)
    for row in range(size):
        distributions.log_softmax(logs, row, 0, choices)
        for choice in range(choices):
            lowest[choice] = values[row, learner.smallest(values, row, choice, choices)]
            chances[choice] = np.exp(logs[row, choice])
            entropy -= chances[choice] * logs[row, choice] / size
        baseline, taken = 0.0, int(batch.actions[row, 0])
        for choice in range(choices):
            chance = chances[choice]
            if imitation.takes_max:
                below = 0.0
                for other in range(choices):
                    if (lowest[other], other) < (lowest[choice], choice):
                        below += chances[other]
                chance = (below + chance) ** imitation.samples - below**imitation.samples
            baseline += chance * lowest[choice]
        share = weigh(lowest[taken] - baseline, imitation) / size
        loss -= share * logs[row, taken]
        for choice in range(choices):
            deltas[row, choice] = share * (chances[choice] - (choice == taken))
    return loss, entropy
