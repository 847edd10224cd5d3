"""Acting and the whole policy-gradient update. `agents.policy_gradient` defines them.

`actors` is int64 [actors, depth, 4], one table of layers each; their outputs stand side by side.
`critic` is one such table, with no rows when there is no baseline.
"""

import math
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels import distributions, mlp, optimizer
from rollick.kernels.compiler import helper, kernel

METRICS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "approx_kl",
    "old_approx_kl",
    "clip_fraction",
    "gradient_norm",
)
POLICY_LOSS, VALUE_LOSS, ENTROPY, KL, OLD_KL, CLIP_FRACTION, GRADIENT_NORM = range(len(METRICS))
_METRIC_COUNT = len(METRICS)

# Rows in one forward pass over a rollout: few enough for the workspace to stay in the cache.
_CHUNK = 256


class Model(NamedTuple):
    parameters: Array
    actors: Array
    critic: Array
    activation: int
    sizes: Array
    log_std: Array
    """A view of `parameters`, from `log_std_start`."""
    log_std_start: int


class Targets(NamedTuple):
    """What a rollout's rows are trained towards. Values have a column for each reward stream."""

    actions: Array
    log_probabilities: Array
    advantages: Array
    values: Array
    returns: Array


class Objective(NamedTuple):
    """A limit that is off is infinite."""

    clip_range: float
    value_clip_range: float
    kl_limit: float
    entropy_weight: float
    value_weight: float
    normalizes_advantages: bool


@helper
def _actor_workspaces(actors: Array, batch: int) -> Array:
    size = 0
    for actor in range(len(actors)):
        size = max(size, mlp.workspace_size(actors[actor], batch))
    return np.empty((len(actors), size), np.float32)


@helper
def _output_width(actors: Array) -> int:
    width = 0
    for actor in range(len(actors)):
        width += actors[actor, -1, mlp.OUTPUTS]
    return width


@helper
def _run_actors(
    parameters: Array,
    actors: Array,
    activation: int,
    inputs: Array,
    workspaces: Array,
    outputs: Array,
) -> None:
    start = 0
    for actor in range(len(actors)):
        part = mlp.forward(parameters, actors[actor], activation, inputs, workspaces[actor])
        for row in range(len(inputs)):
            for column in range(part.shape[1]):
                outputs[row, start + column] = part[row, column]
        start += part.shape[1]


@kernel
def act(
    parameters: Array,
    actors: Array,
    activation: int,
    sizes: Array,
    log_std: Array,
    inputs: Array,
    noise: Array,
    actions: Array,
) -> bool:
    """Write `actions` [batch, components], and return whether everything was finite.

    This takes a `Model`'s fields one by one, which Numba dispatches faster than the tuple.
    """
    outputs: Array = np.empty(noise.shape, np.float32)
    workspaces = _actor_workspaces(actors, len(inputs))
    _run_actors(parameters, actors, activation, inputs, workspaces, outputs)
    distributions.sample(outputs, sizes, log_std, noise, actions)
    total = 0.0
    for row in range(len(inputs)):
        for column in range(outputs.shape[1]):
            total += actions[row, column] if len(log_std) else outputs[row, column]
    return math.isfinite(total)


@kernel
def assess(
    model: Model, inputs: Array, actions: Array, log_probabilities: Array, values: Array
) -> None:
    """Write `values` [rows, streams], and `log_probabilities` unless `actions` has no rows."""
    chunk = min(_CHUNK, len(inputs))
    workspaces = _actor_workspaces(model.actors, chunk)
    workspace = np.empty(mlp.workspace_size(model.critic, chunk), np.float32)
    all_outputs = np.empty((chunk, _output_width(model.actors)), np.float32)
    for start in range(0, len(inputs), _CHUNK):
        stop = min(start + chunk, len(inputs))
        rows, outputs = inputs[start:stop], all_outputs[: stop - start]
        if len(actions):
            _run_actors(model.parameters, model.actors, model.activation, rows, workspaces, outputs)
            distributions.assess(
                outputs,
                model.sizes,
                model.log_std,
                actions[start:stop],
                log_probabilities[start:stop],
            )
        if len(model.critic):
            predicted = mlp.forward(
                model.parameters, model.critic, model.activation, rows, workspace
            )
            for row in range(len(rows)):
                for stream in range(values.shape[1]):
                    values[start + row, stream] = predicted[row, stream]


@helper
def _policy_loss(
    log_probabilities: Array,
    targets: Targets,
    rows: Array,
    objective: Objective,
    weights: Array,
    metrics: Array,
) -> None:
    """Write the loss's gradient with respect to each log-probability into `weights`."""
    batch = len(rows)
    mean, scale = 0.0, 1.0
    if objective.normalizes_advantages and batch > 1:
        squares = 0.0
        for row in rows:
            mean += targets.advantages[row]
        mean /= batch
        for row in rows:
            squares += (targets.advantages[row] - mean) * (targets.advantages[row] - mean)
        scale = 1 / (math.sqrt(squares / (batch - 1)) + 1e-8)

    share = 1 / batch
    for index in range(batch):
        advantage = (targets.advantages[rows[index]] - mean) * scale
        if math.isinf(objective.clip_range):
            metrics[POLICY_LOSS] -= share * advantage * log_probabilities[index]
            weights[index] = -share * advantage
            continue
        log_ratio = log_probabilities[index] - targets.log_probabilities[rows[index]]
        ratio = np.float64(np.exp(log_ratio))
        clipped = min(max(ratio, 1 - objective.clip_range), 1 + objective.clip_range)
        weights[index] = (
            0.0 if clipped * advantage < ratio * advantage else -share * advantage * ratio
        )
        metrics[POLICY_LOSS] -= share * min(ratio * advantage, clipped * advantage)
        metrics[KL] += share * (ratio - 1 - log_ratio)
        metrics[OLD_KL] -= share * log_ratio
        metrics[CLIP_FRACTION] += share * (clipped != ratio)


@helper
def _value_loss(
    values: Array, targets: Targets, rows: Array, objective: Objective, deltas: Array
) -> float:
    """Return the squared error, and write the gradient of its weighted form into `deltas`."""
    loss, share, limit = 0.0, 1 / len(rows), objective.value_clip_range
    for index in range(len(rows)):
        for stream in range(values.shape[1]):
            old = np.float64(targets.values[rows[index], stream])
            change = values[index, stream] - old
            error = old + min(max(change, -limit), limit) - targets.returns[rows[index], stream]
            loss += share * error * error
            slope = 2 * share * objective.value_weight * error
            deltas[index, stream] = 0.0 if abs(change) > limit else slope
    return loss


@kernel
def update(
    model: Model,
    all_inputs: Array,
    targets: Targets,
    orders: Array,
    batch_size: int,
    objective: Objective,
    gradients: Array,
    moments: Array,
    count: Array,
    rule: optimizer.Rule,
) -> Array:
    """Take a step for each minibatch of each epoch's rows in `orders` [epochs, rows].

    Returns the mean of each of `METRICS`. One that is not finite means that training diverged.
    """
    parameters, actors, critic, activation, sizes, log_std, log_std_start = model
    log_std_gradients = gradients[log_std_start : log_std_start + len(log_std)]
    input_buffer = np.empty(batch_size * all_inputs.shape[1], np.float32)
    action_buffer = np.empty(batch_size * targets.actions.shape[1], np.float32)
    workspaces = _actor_workspaces(actors, batch_size)
    workspace = np.empty(mlp.workspace_size(critic, batch_size), np.float32)
    deltas = np.empty(max(workspaces.shape[1], len(workspace)), np.float32)
    all_outputs = np.empty((batch_size, _output_width(actors)), np.float32)
    output_deltas = np.empty(all_outputs.shape, np.float32)
    log_probabilities, weights = np.empty(batch_size, np.float32), np.empty(batch_size, np.float32)
    metrics, means = np.zeros(_METRIC_COUNT), np.zeros(_METRIC_COUNT)

    minibatches = -(-orders.shape[1] // batch_size)
    for done in range(len(orders) * minibatches):
        start = done % minibatches * batch_size
        rows = orders[done // minibatches][start : start + batch_size]
        batch = len(rows)
        inputs = mlp.gather(all_inputs, rows, input_buffer)
        actions = mlp.gather(targets.actions, rows, action_buffer)
        outputs = all_outputs[:batch]

        _run_actors(parameters, actors, activation, inputs, workspaces, outputs)
        distributions.assess(outputs, sizes, log_std, actions, log_probabilities)
        _policy_loss(log_probabilities, targets, rows, objective, weights, metrics)
        entropy_weight = -objective.entropy_weight / batch
        entropy = distributions.backward(
            outputs,
            sizes,
            log_std,
            actions,
            weights,
            entropy_weight,
            output_deltas,
            log_std_gradients,
        )
        metrics[ENTROPY] = entropy / batch
        column = 0
        for actor in range(len(actors)):
            layers = actors[actor]
            delta = mlp.layer_outputs(deltas, layers, len(layers) - 1, batch)
            for row in range(batch):
                for unit in range(delta.shape[1]):
                    delta[row, unit] = output_deltas[row, column + unit]
            column += delta.shape[1]
            mlp.backward(
                parameters, gradients, layers, activation, inputs, workspaces[actor], deltas
            )

        if len(critic):
            values = mlp.forward(parameters, critic, activation, inputs, workspace)
            delta = mlp.layer_outputs(deltas, critic, len(critic) - 1, batch)
            metrics[VALUE_LOSS] = _value_loss(values, targets, rows, objective, delta)
            mlp.backward(parameters, gradients, critic, activation, inputs, workspace, deltas)

        moved_too_far = metrics[KL] > objective.kl_limit
        if moved_too_far:
            metrics[GRADIENT_NORM] = optimizer.length(gradients)
        else:
            metrics[GRADIENT_NORM] = optimizer.step(parameters, gradients, moments, count, rule)
        for metric in range(_METRIC_COUNT):
            means[metric] += (metrics[metric] - means[metric]) / (done + 1)
            metrics[metric] = 0
        if moved_too_far or not math.isfinite(means[GRADIENT_NORM]):
            break
    return means
