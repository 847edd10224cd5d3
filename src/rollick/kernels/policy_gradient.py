"""Acting and the whole policy-gradient update. `agents.on_policy.policy_gradient_torch` defines them.

`actors` and `critic` are tables as `heads` takes them; without a baseline, the critic's is empty.
"""

import math
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels import distributions, heads, mlp, optimizer, team
from rollick.kernels.compiler import in_place, kernel

METRICS = (
    "policy_loss",
    "value_loss",
    "entropy",
    "approx_kl",
    "old_approx_kl",
    "clip_fraction",
    "intrinsic_value_loss",
    "reconstruction_loss",
    "gradient_norm",
)
POLICY_LOSS, VALUE_LOSS, ENTROPY, KL, OLD_KL, CLIP_FRACTION, INTRINSIC_VALUE_LOSS = range(7)
GRADIENT_NORM = METRICS.index("gradient_norm")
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
    by_blocks: bool = False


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
    outputs = heads.evaluate(parameters, actors, activation, inputs)
    distributions.sample(outputs, sizes, log_std, noise, actions)
    total = 0.0
    for row in range(len(inputs)):
        for column in range(outputs.shape[1]):
            total += actions[row, column] if len(log_std) else outputs[row, column]
    return math.isfinite(total)


@kernel
def evaluate_actions(
    model: Model, inputs: Array, actions: Array, log_probabilities: Array, values: Array
) -> None:
    """Write `values` [rows, streams], and `log_probabilities` unless `actions` has no rows."""
    parameters, actors, critic, activation, sizes, log_std, _, by_blocks = model
    chunk = min(_CHUNK, len(inputs))
    actor_buffers = heads.allocate(actors, chunk, by_blocks)
    critic_buffers = heads.allocate(critic, chunk, by_blocks)
    for start in range(0, len(inputs), _CHUNK):
        rows = slice(start, start + chunk)
        if len(actions):
            outputs = heads.forward(parameters, actors, activation, inputs[rows], actor_buffers)
            distributions.evaluate_actions(
                outputs, sizes, log_std, actions[rows], log_probabilities[rows]
            )
        predicted = heads.forward(parameters, critic, activation, inputs[rows], critic_buffers)
        for row in range(len(predicted)):
            for stream in range(predicted.shape[1]):
                values[start + row, stream] = predicted[row, stream]


@in_place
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


@in_place
def _value_loss(
    values: Array,
    targets: Targets,
    rows: Array,
    objective: Objective,
    deltas: Array,
    metrics: Array,
) -> None:
    """Write the gradient of the weighted squared error into `deltas`."""
    share = 1 / len(rows)
    for index in range(len(rows)):
        for stream in range(values.shape[1]):
            limit = math.inf if stream else objective.value_clip_range
            old = np.float64(targets.values[rows[index], stream])
            change = values[index, stream] - old
            error = old + min(max(change, -limit), limit) - targets.returns[rows[index], stream]
            metrics[INTRINSIC_VALUE_LOSS if stream else VALUE_LOSS] += share * error * error
            slope = 2 * share * objective.value_weight * error
            deltas[index, stream] = 0.0 if abs(change) > limit else slope


@kernel
def update(
    member: team.Member,
    model: Model,
    all_inputs: Array,
    targets: Targets,
    orders: Array,
    bounds: Array,
    objective: Objective,
    gradients: Array,
    moments: Array,
    count: Array,
    rule: optimizer.OptimizerConfig,
) -> Array:
    """Take a step for each minibatch of `orders` [epochs, rows], which `bounds` cuts into them.

    Returns the mean of each of `METRICS`. One that is not finite means that training diverged.
    In a team of two, one trains the actor and one the critic, and their results add up.
    """
    parameters, actors, critic, activation, sizes, log_std, log_std_start, by_blocks = model
    has_actor, has_critic = member.rank == 0, member.rank == len(member.arrivals) - 1
    edges = 0, critic[0, 0, mlp.WEIGHTS] if len(critic) else len(parameters), len(parameters)
    minibatches, batch_size = len(bounds) - 1, 0
    for index in range(minibatches):
        batch_size = max(batch_size, bounds[index + 1] - bounds[index])
    log_std_gradients = gradients[log_std_start : log_std_start + len(log_std)]
    input_buffer = np.empty(batch_size * all_inputs.shape[1], np.float32)
    action_buffer = np.empty(batch_size * targets.actions.shape[1], np.float32)
    actor_buffers = heads.allocate(actors, batch_size, by_blocks)
    critic_buffers = heads.allocate(critic, batch_size, by_blocks)
    log_probabilities, weights = np.empty(batch_size, np.float32), np.empty(batch_size, np.float32)
    metrics, means = np.zeros(_METRIC_COUNT), np.zeros(_METRIC_COUNT)

    for done in range(len(orders) * minibatches):
        epoch, index = divmod(done, minibatches)
        rows = orders[epoch][bounds[index] : bounds[index + 1]]
        batch = len(rows)
        inputs = mlp.gather(all_inputs, rows, input_buffer)
        if has_actor:
            actions = mlp.gather(targets.actions, rows, action_buffer)
            outputs = heads.forward(parameters, actors, activation, inputs, actor_buffers)
            distributions.evaluate_actions(outputs, sizes, log_std, actions, log_probabilities)
            _policy_loss(log_probabilities, targets, rows, objective, weights, metrics)
            entropy_weight, deltas = -objective.entropy_weight / batch, actor_buffers.output_deltas
            entropy = distributions.backward(
                outputs, sizes, log_std, actions, weights, entropy_weight, deltas, log_std_gradients
            )
            metrics[ENTROPY] = entropy / batch
            heads.backward(parameters, gradients, actors, activation, inputs, actor_buffers)
            member.reports[0, 0] = metrics[KL]
        if has_critic:
            values = heads.forward(parameters, critic, activation, inputs, critic_buffers)
            _value_loss(values, targets, rows, objective, critic_buffers.output_deltas, metrics)
            heads.backward(parameters, gradients, critic, activation, inputs, critic_buffers)

        team.meet(member)
        norm, number = optimizer.length(gradients), count[0] + 1
        stops = member.reports[0, 0] > objective.kl_limit or not math.isfinite(norm)
        team.meet(member)
        metrics[GRADIENT_NORM] = norm * has_actor
        for metric in range(_METRIC_COUNT):
            means[metric] += (metrics[metric] - means[metric]) / (done + 1)
            metrics[metric] = 0
        if stops:
            break
        for network in range(0 if has_actor else 1, 2 if has_critic else 1):
            own = slice(edges[network], edges[network + 1])
            vectors = parameters[own], gradients[own], moments[0][own], moments[1][own]
            optimizer.apply(*vectors, number, norm, rule)
        if has_actor:
            count[0] = number
    return means
