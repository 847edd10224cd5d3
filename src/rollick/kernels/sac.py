"""SAC's gradient steps, for continuous and for discrete actions. `agents.off_policy.sac` defines them."""

import math
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels import crr, distributions, learner, mlp, optimizer, team
from rollick.kernels.compiler import helper, in_place, kernel

METRICS = ("critic_loss", "actor_loss", "entropy", "ent_coef", "mean_target", "gradient_norm")
_METRIC_COUNT = len(METRICS)
LOWEST_LOG_STD, HIGHEST_LOG_STD = -20.0, 2.0
_LOG_CONSTANT = 0.5 * math.log(2 * math.pi) + math.log(4)


class Temperature(NamedTuple):
    """Its logarithm is [1], with an optimiser like a `Learner`'s."""

    logarithm: Array
    gradients: Array
    moments: Array
    steps: Array
    target_entropy: float
    is_learned: bool


@in_place
def _sample(outputs: Array, noise: Array, actions: Array, log_probabilities: Array) -> None:
    """Squashed normal actions, from `outputs` [batch, 2 x components]: the means, then log_std."""
    components = noise.shape[1]
    for row in range(len(outputs)):
        total, product = 0.0, 1.0
        for column in range(components):
            log_std = min(max(outputs[row, components + column], LOWEST_LOG_STD), HIGHEST_LOG_STD)
            score = noise[row, column]
            unsquashed = outputs[row, column] + np.exp(np.float32(log_std)) * score
            actions[row, column] = mlp.tanh(unsquashed)
            # log(1 - tanh(u)^2) = log 4 - 2 |u| - 2 log(1 + exp(-2 |u|)), which never overflows.
            total += 2 * abs(unsquashed) - 0.5 * score * score - log_std - _LOG_CONSTANT
            product *= 1 + np.exp(np.float32(-2) * abs(unsquashed))
        log_probabilities[row] = total + 2 * math.log(product)


@helper
def _continuous_futures(
    actor: learner.Learner, critics: learner.Learner, inputs: Array, noise: Array, alpha: float
) -> Array:
    """The soft value of each of `inputs`, by the target critics."""
    actions, futures = np.empty(noise.shape, np.float32), np.empty(len(inputs), np.float32)
    _sample(learner.predict(actor, inputs), noise, actions, futures)
    values = learner.predict_target(critics, learner.join(inputs, actions))
    for row in range(len(inputs)):
        futures[row] = values[row, learner.smallest(values, row, 0, 1)] - alpha * futures[row]
    return futures


@helper
def _continuous_actor_loss(
    actor: learner.Learner, critics: learner.Learner, inputs: Array, noise: Array, alpha: float
) -> tuple[float, float]:
    """Write the actor's `output_deltas`, and return the loss and the entropy."""
    size, components = noise.shape
    actions, log_probabilities = np.empty(noise.shape, np.float32), np.empty(size, np.float32)
    outputs, deltas = learner.predict(actor, inputs), actor.buffers.output_deltas
    _sample(outputs, noise, actions, log_probabilities)
    value, slopes = learner.value_slopes(critics, len(critics.tables), inputs, actions)
    entropy = 0.0
    for row in range(size):
        entropy -= log_probabilities[row] / size
        for column in range(components):
            action, log_std = actions[row, column], outputs[row, components + column]
            slope = 2 * alpha * action - slopes[row, column] * (1 - action * action)
            deltas[row, column] = slope / size
            deltas[row, components + column] = 0
            if LOWEST_LOG_STD <= log_std <= HIGHEST_LOG_STD:
                through_action = slope * np.exp(log_std) * noise[row, column]
                deltas[row, components + column] = (through_action - alpha) / size
    return -alpha * entropy - value, entropy


@helper
def _continuous_imitation(
    actor: learner.Learner,
    critics: learner.Learner,
    batch: learner.Samples,
    noise: Array,
    imitation: crr.Imitation,
) -> tuple[float, float]:
    """Like `_continuous_actor_loss`, for CRR. `noise` is [samples, size, components]."""
    size, outputs = len(batch.inputs), learner.predict(actor, batch.inputs)
    actions, logs = np.empty(noise.shape[1:], np.float32), np.empty(size, np.float32)
    baselines, weights = np.full(size, -np.inf if imitation.takes_max else 0.0), np.ones(size)
    for sample in range(len(noise)):
        _sample(outputs, noise[sample], actions, logs)
        if imitation.strategy != crr.BC:
            values = crr.lowest_values(critics, batch.inputs, actions)
            for row in range(size):
                best, mean = max(baselines[row], values[row]), values[row] / len(noise)
                baselines[row] = best if imitation.takes_max else baselines[row] + mean
    if imitation.strategy != crr.BC:
        values = crr.lowest_values(critics, batch.inputs, batch.actions)
        for row in range(size):
            weights[row] = crr.weigh(values[row] - baselines[row], imitation)
    entropy, deltas = 0.0, actor.buffers.output_deltas
    for row in range(size):
        entropy -= logs[row] / size
    limits = LOWEST_LOG_STD, HIGHEST_LOG_STD
    return crr.squashed_loss(outputs, batch.actions, weights, *limits, deltas), entropy


@helper
def _discrete_values(
    actor: learner.Learner, values: Array, inputs: Array, alpha: float
) -> tuple[Array, float]:
    """Each row's soft value under the policy, and the mean entropy.

    In passing this writes `output_deltas` for the actor's loss, which is minus their mean.
    """
    logs, deltas = learner.predict(actor, inputs), actor.buffers.output_deltas
    size, choices = logs.shape
    soft_values, entropy = np.empty(size, np.float32), 0.0
    for row in range(size):
        distributions.log_softmax(logs, row, 0, choices)
        expected = 0.0
        for choice in range(choices):
            probability = np.exp(logs[row, choice])
            value = values[row, learner.smallest(values, row, choice, choices)]
            deltas[row, choice] = value - alpha * logs[row, choice]
            expected += probability * deltas[row, choice]
            entropy -= probability * logs[row, choice] / size
        for choice in range(choices):
            deltas[row, choice] = (
                np.exp(logs[row, choice]) * (expected - deltas[row, choice]) / size
            )
        soft_values[row] = expected
    return soft_values, entropy


@kernel
def update(
    actor: learner.Learner,
    critics: learner.Learner,
    temperature: Temperature,
    samples: learner.Samples,
    size: int,
    noise: Array,
    target_interval: int,
    tau: float,
    rule: optimizer.OptimizerConfig,
    temperature_rule: optimizer.OptimizerConfig,
    imitation: crr.Imitation,
) -> Array:
    """Step on each minibatch, and return the sums of `METRICS`.

    `noise` is normal, [steps x (1 + samples), size, components]. Discrete actions have none.
    """
    sums, is_discrete = np.zeros(_METRIC_COUNT), noise.shape[2] == 0
    for start in range(0, len(samples.inputs), size):
        batch = learner.minibatch(samples, start, size)
        first = start // size * (1 + imitation.samples)
        scores = noise[first : first + 1 + imitation.samples]
        alpha = math.exp(np.float64(temperature.logarithm[0]))
        if is_discrete:
            values = learner.predict_target(critics, batch.next_inputs)
            targets, _ = _discrete_values(actor, values, batch.next_inputs, alpha)
        else:
            targets = _continuous_futures(actor, critics, batch.next_inputs, scores[0], alpha)
        mean_target = 0.0
        for row in range(size):
            targets[row] = batch.returns[row] + batch.discounts[row] * targets[row]
            mean_target += targets[row] / size
        critic_loss, norm = learner.fit_critics(critics, batch, targets, 0.5, rule)

        if imitation.strategy and is_discrete:
            actor_loss, entropy = crr.discrete_loss(actor, critics, batch, imitation)
        elif imitation.strategy:
            actor_loss, entropy = _continuous_imitation(
                actor, critics, batch, scores[1:], imitation
            )
        elif is_discrete:
            values = learner.predict(critics, batch.inputs)
            soft_values, entropy = _discrete_values(actor, values, batch.inputs, alpha)
            actor_loss = 0.0
            for soft_value in soft_values:
                actor_loss -= soft_value / size
        else:
            actor_loss, entropy = _continuous_actor_loss(
                actor, critics, batch.inputs, scores[1], alpha
            )
        norm += 0 * learner.descend(actor, batch.inputs, rule)  # Only a NaN shows.

        if temperature.is_learned:
            logarithm, gradients, moments, steps, target_entropy, _ = temperature
            gradients[actor.member.rank, 0] = entropy - target_entropy
            if imitation.strategy and entropy < target_entropy:
                gradients[actor.member.rank, 0] = 0
            team.step(actor.member, logarithm, gradients, moments, steps, temperature_rule)
        if critics.steps[0] % target_interval == 0:
            learner.polyak_update(critics, tau)
        for index, metric in enumerate(
            (critic_loss, actor_loss, entropy, alpha, mean_target, norm)
        ):
            sums[index] += metric
    return sums
