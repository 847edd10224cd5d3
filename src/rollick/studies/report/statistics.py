"""Statistics for few runs: Agarwal et al., arXiv 2108.13264.

`scores` has an array of runs' scores for each task, whose lengths may differ.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array

RESAMPLES = 2000


class Estimate(NamedTuple):
    """With its 95% percentile interval, from a bootstrap that resamples within each task."""

    value: float
    low: float
    high: float


def interquartile_mean(scores: Sequence[Array]) -> Estimate:
    """The mean of the middle half of all the scores."""
    random = np.random.default_rng(0)
    pooled = np.sort(np.concatenate([_resampled(each, random) for each in scores], 1), 1)
    cut = pooled.shape[1] // 4
    return _estimate(pooled[:, cut : pooled.shape[1] - cut].mean(1))


def probability_of_improvement(scores: Sequence[Array], others: Sequence[Array]) -> Estimate:
    """That a run beats one of the `others` on a random task. A tie counts half."""
    random, probabilities = np.random.default_rng(0), []
    for ours, theirs in zip(scores, others, strict=True):
        wins = (1 + np.sign(ours[:, None] - theirs)) / 2
        probabilities.append(
            (
                _bootstrap_weights(len(ours), random)
                @ wins
                * _bootstrap_weights(len(theirs), random)
            ).sum(1)
        )
    return _estimate(np.mean(probabilities, axis=0))


def _resampled(values: Array, random: np.random.Generator) -> Array:
    """[1 + resamples, runs]. The first row is the sample itself."""
    return np.vstack([values, random.choice(values, (RESAMPLES, len(values)))])


def _bootstrap_weights(size: int, random: np.random.Generator) -> Array:
    """Like `_resampled`, as each run's fraction of the draws."""
    uniform = np.full(size, 1 / size)
    return np.vstack([uniform, random.multinomial(size, uniform, RESAMPLES) / size])


def _estimate(values: Array) -> Estimate:
    return Estimate(float(values[0]), *np.percentile(values[1:], [2.5, 97.5]).tolist())
