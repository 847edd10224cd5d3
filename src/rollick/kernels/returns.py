"""Advantages and returns, as pure functions of arrays. Both backends use them."""

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import kernel


@kernel
def generalized_advantages(
    rewards: Array, values: Array, next_values: Array, discounts: Array, traces: Array
) -> Array:
    """Schulman et al., arXiv 1506.02438. Every array is float32 [time, envs].

        A[t] = rewards[t] + discounts[t] * (next_values[t] + traces[t] * A[t + 1]) - values[t]

    `discounts` is gamma, or 0 where the step terminated. `traces` is lambda, or 0 where the episode
    ended for any reason. With lambda 1, `A + values` is the plain discounted return.
    """
    steps, envs = rewards.shape
    advantages = np.empty((steps, envs), np.float32)
    for env in range(envs):
        later = 0.0
        for step in range(steps - 1, -1, -1):
            future = next_values[step, env] + traces[step, env] * later
            later = rewards[step, env] + discounts[step, env] * future - values[step, env]
            advantages[step, env] = later
    return advantages
