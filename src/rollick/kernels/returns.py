"""Advantages and returns, as pure functions of arrays. Both backends use them."""

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import kernel


@kernel
def generalized_advantages(
    rewards: Array, values: Array, next_values: Array, discounts: Array, lambdas: Array
) -> Array:
    """Schulman et al., arXiv 1506.02438. Every array is float32 [time, envs].

        A[t] = rewards[t] + discounts[t] * (next_values[t] + lambdas[t] * A[t + 1]) - values[t]

    `discounts` is gamma, or 0 where the step terminated. `lambdas` is lambda, or 0 where the
    episode ended. With lambda 1, `A + values` is the plain discounted return.
    """
    steps, envs = rewards.shape
    advantages = np.empty((steps, envs), np.float32)
    for env in range(envs):
        advantage = 0.0
        for step in range(steps - 1, -1, -1):
            bootstrap = next_values[step, env] + lambdas[step, env] * advantage
            advantage = rewards[step, env] + discounts[step, env] * bootstrap - values[step, env]
            advantages[step, env] = advantage
    return advantages


@kernel
def n_step_returns(
    rewards: Array, terminated: Array, lengths: Array, gamma: float
) -> tuple[Array, Array, Array]:
    """Sum the first `lengths` [rows] of `rewards` [rows, steps], or as far as a termination.

    Returns the discounted sums, the discount for the value that follows them, and the steps taken.
    That discount is gamma to the power of the steps taken, or 0 after a termination.
    """
    returns, discounts = np.empty(len(rewards), np.float32), np.empty(len(rewards), np.float32)
    taken = np.empty(len(rewards), np.int64)
    for row in range(len(rewards)):
        total, discount, step, is_over = 0.0, 1.0, 0, False
        while step < lengths[row] and not is_over:
            total += discount * rewards[row, step]
            is_over = terminated[row, step]
            discount *= 0.0 if is_over else gamma
            step += 1
        returns[row], discounts[row], taken[row] = total, discount, step
    return returns, discounts, taken
