"""What the replay learners' kernels share. `nets.train_state` defines it."""

from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels import heads, mlp, optimizer, team
from rollick.kernels.compiler import helper, in_place


class Learner(NamedTuple):
    """A network with its target and its optimiser, as one member of a team sees them."""

    parameters: Array
    target: Array
    tables: Array
    activation: int
    gradients: Array
    """[members, size]"""
    moments: Array
    steps: Array
    buffers: heads.Buffers
    member: team.Member


class Samples(NamedTuple):
    """The minibatches of one or more gradient steps, one after another. See `data.sampler`."""

    inputs: Array
    actions: Array
    returns: Array
    discounts: Array
    next_inputs: Array


@helper
def minibatch(samples: Samples, start: int, size: int) -> Samples:
    rows = slice(start, start + size)
    inputs, actions, returns, discounts, next_inputs = samples
    return Samples(inputs[rows], actions[rows], returns[rows], discounts[rows], next_inputs[rows])


@helper
def predict(learner: Learner, inputs: Array) -> Array:
    """The outputs, which last until this learner's next pass."""
    parameters, _, tables, activation, _, _, _, buffers, _ = learner
    return heads.forward(parameters, tables, activation, inputs, buffers)


@helper
def predict_target(learner: Learner, inputs: Array) -> Array:
    _, target, tables, activation, _, _, _, buffers, _ = learner
    return heads.forward(target, tables, activation, inputs, buffers)


@helper
def descend(learner: Learner, inputs: Array, rule: optimizer.OptimizerConfig) -> float:
    """After `predict`, and a loss that wrote `output_deltas`: step, and return the norm."""
    parameters, _, tables, activation, gradients, moments, steps, buffers, member = learner
    heads.backward(parameters, gradients[member.rank], tables, activation, inputs, buffers)
    return team.step(member, parameters, gradients, moments, steps, rule)


@helper
def polyak_update(learner: Learner, tau: float) -> None:
    member, share = learner.member, np.float32(tau)
    parameters, target = team.part(member, learner.parameters), team.part(member, learner.target)
    for index in range(len(target)):
        target[index] += share * (parameters[index] - target[index])
    team.meet(member)


@helper
def join(inputs: Array, actions: Array) -> Array:
    """A critic's input, [batch, features + components]."""
    features = inputs.shape[1]
    joined = np.empty((len(inputs), features + actions.shape[1]), np.float32)
    for row in range(len(inputs)):
        for column in range(features):
            joined[row, column] = inputs[row, column]
        for column in range(actions.shape[1]):
            joined[row, features + column] = actions[row, column]
    return joined


@in_place
def smallest(values: Array, row: int, choice: int, choices: int) -> int:
    """The column of the critic that gives `choice` the lowest value, of `choices` for each."""
    best = choice
    for column in range(choice + choices, values.shape[1], choices):
        if values[row, column] < values[row, best]:
            best = column
    return best


@helper
def fit_critics(
    critics: Learner, batch: Samples, targets: Array, weight: float, rule: optimizer.OptimizerConfig
) -> tuple[float, float]:
    """Step on `weight` x the sum of the critics' mean squared errors; return it and the norm.

    A critic with several outputs has one for each discrete action. Any other reads the action.
    """
    is_discrete = critics.tables[0, 0, mlp.INPUTS] == batch.inputs.shape[1]
    inputs = batch.inputs if is_discrete else join(batch.inputs, batch.actions)
    values, deltas = predict(critics, inputs), critics.buffers.output_deltas
    choices, share, loss = critics.tables[0, -1, mlp.OUTPUTS], weight / len(inputs), 0.0
    for row in range(len(inputs)):
        taken = int(batch.actions[row, 0]) if is_discrete else 0
        for column in range(values.shape[1]):
            error = values[row, column] - targets[row] if column % choices == taken else 0.0
            loss += share * error * error
            deltas[row, column] = 2 * share * error
    return loss, descend(critics, inputs, rule)


@helper
def value_slopes(
    critics: Learner, count: int, inputs: Array, actions: Array
) -> tuple[float, Array]:
    """The mean of the lowest value among the first `count` critics, and each row's gradient of that
    value with respect to its action, [batch, components].
    """
    parameters, _, tables, activation, _, _, _, buffers, _ = critics
    values = heads.forward(parameters, tables[:count], activation, join(inputs, actions), buffers)
    batch, total = len(inputs), 0.0
    lowest = np.empty(batch, np.int64)
    for row in range(batch):
        lowest[row] = 0
        for critic in range(count):
            if values[row, critic] < values[row, lowest[row]]:
                lowest[row] = critic
        total += values[row, lowest[row]]

    # A row's gradient flows through one critic only, so each goes back over just its own rows.
    slopes, rows = np.empty(actions.shape, np.float32), np.empty(batch, np.int64)
    for critic in range(count):
        found = 0
        for row in range(batch):
            rows[found] = row
            found += lowest[row] == critic
        if found:
            workspace = buffers.workspaces[critic]
            gradients = mlp.input_gradients(
                parameters,
                tables[critic],
                activation,
                workspace,
                batch,
                rows[:found],
                buffers.deltas,
                buffers.by_blocks,
            )
            for index in range(found):
                for column in range(actions.shape[1]):
                    slopes[rows[index], column] = gradients[index, inputs.shape[1] + column]
    return total / batch, slopes
