"""TD3's and DDPG's gradient steps. `agents.off_policy.td3` defines them."""

import numpy as np

from rollick.arrays import Array
from rollick.kernels import learner, mlp, optimizer
from rollick.kernels.compiler import helper, kernel

METRICS = ("critic_loss", "mean_target", "gradient_norm")


@helper
def _closeness(actions: Array, logged: Array) -> tuple[float, Array]:
    """Minus the mean squared distance, and each row's gradient of its own part."""
    total, slopes = 0.0, np.empty(actions.shape, np.float32)
    for row in range(len(actions)):
        for column in range(actions.shape[1]):
            miss = actions[row, column] - logged[row, column]
            total, slopes[row, column] = total - miss * miss, -2 * miss
    return total / len(actions), slopes


@kernel
def update(
    actor: learner.Learner,
    critics: learner.Learner,
    samples: learner.Samples,
    size: int,
    noise: Array,
    delay: int,
    tau: float,
    imitates: bool,
    rule: optimizer.OptimizerConfig,
    actor_losses: Array,
) -> tuple[float, float, float]:
    """Step on each minibatch and return the sums of `METRICS`.

    Each member of the team keeps its latest loss in `actor_losses`.
    """
    targets = np.empty(size, np.float32)
    actions = np.empty((size, noise.shape[1]), np.float32)
    critic_loss = mean_target = norms = 0.0
    for start in range(0, len(samples.inputs), size):
        batch = learner.minibatch(samples, start, size)
        outputs = learner.predict_target(actor, batch.next_inputs)
        for row in range(size):
            for column in range(actions.shape[1]):
                smoothed = mlp.tanh(outputs[row, column]) + noise[start + row, column]
                actions[row, column] = min(max(smoothed, -1.0), 1.0)
        values = learner.predict_target(critics, learner.join(batch.next_inputs, actions))
        for row in range(size):
            future = values[row, learner.smallest(values, row, 0, 1)]
            targets[row] = batch.returns[row] + batch.discounts[row] * future
            mean_target += targets[row] / size
        loss, norm = learner.fit_critics(critics, batch, targets, 1.0, rule)
        critic_loss, norms = critic_loss + loss, norms + norm

        if critics.steps[0] % delay == 0:
            outputs = learner.predict(actor, batch.inputs)
            for row in range(size):
                for column in range(actions.shape[1]):
                    actions[row, column] = mlp.tanh(outputs[row, column])
            if imitates:
                value, slopes = _closeness(actions, batch.actions)
            else:
                value, slopes = learner.value_slopes(critics, 1, batch.inputs, actions)
            for row in range(size):
                for column in range(actions.shape[1]):
                    squashing = 1 - actions[row, column] * actions[row, column]
                    actor.buffers.output_deltas[row, column] = (
                        -slopes[row, column] * squashing / size
                    )
            actor_losses[actor.member.rank] = -value
            norms += 0 * learner.descend(actor, batch.inputs, rule)  # Only a NaN shows.
            learner.polyak_update(critics, tau)
            learner.polyak_update(actor, tau)
    return critic_loss, mean_target, norms
