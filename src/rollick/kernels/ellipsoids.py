"""E3B's bonus: Henaff et al., arXiv 2210.05805."""

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import kernel

_FIRST_INVERSE = 10.0
"""One over the paper's ridge."""


@kernel
def elliptical_bonuses(inverses: Array, features: Array, envs: Array, is_start: Array) -> Array:
    """b = p^T K p for each row p of `features` in turn, whereupon K -= (K p)(K p)^T / (1 + b).

    `inverses` [envs, size, size] has each environment's K, which a row that `is_start` resets.
    """
    size = features.shape[1]
    bonuses, products = np.empty(len(features)), np.empty(size)
    for row in range(len(features)):
        inverse, bonus = inverses[envs[row]], 0.0
        for i in range(size):
            if is_start[row]:
                for j in range(size):
                    inverse[i, j] = _FIRST_INVERSE * (i == j)
            total = 0.0
            for j in range(size):
                total += inverse[i, j] * features[row, j]
            products[i] = total
            bonus += total * features[row, i]
        for i in range(size):
            for j in range(size):
                inverse[i, j] -= products[i] * products[j] / (1 + bonus)
        bonuses[row] = bonus
    return bonuses
