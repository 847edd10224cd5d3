"""The small sums that collecting does on every step, where NumPy's call overhead would dominate.

`moments` is float64 [3, size]: the count, mean and variance of each column so far.
"""

import math
from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import kernel, no_alloc

COUNT, MEAN, VARIANCE = range(3)


class Scaling(NamedTuple):
    """The preprocessor's and the reward scaler's parts. A clip of 0 turns either off."""

    categories: Array
    moments: Array
    clip: float
    epsilon: float
    masked: Array
    gamma: float
    reward_clip: float
    reward_epsilon: float
    sums: Array
    reward_moments: Array


@no_alloc
def _include(moments: Array, column: int, value: float) -> None:
    """Welford's update, which stays accurate when the mean is far from zero."""
    moments[COUNT, column] += 1
    share = 1 / moments[COUNT, column]
    difference = value - moments[MEAN, column]
    moments[MEAN, column] += share * difference
    moments[VARIANCE, column] += share * difference * difference
    moments[VARIANCE, column] *= 1 - share


@kernel
def update_moments(moments: Array, values: Array) -> None:
    """Include `values` [batch, size]."""
    for row in range(len(values)):
        for column in range(values.shape[1]):
            _include(moments, column, values[row, column])


@kernel
def to_features(
    vectors: Array, categories: Array, moments: Array, clip: float, epsilon: float, features: Array
) -> None:
    """Write `features` [batch, width] for `vectors` [batch, frames * size].

    An entry whose `categories` [size] is above 0 becomes one-hot. The others are standardised and
    clipped, or only copied where `clip` is 0.
    """
    for row in range(len(vectors)):
        position = 0
        for start in range(0, vectors.shape[1], max(len(categories), 1)):
            for column in range(len(categories)):
                value = vectors[row, start + column]
                for category in range(categories[column]):
                    features[row, position + category] = value == category
                if categories[column] == 0 and clip > 0:
                    std = math.sqrt(moments[VARIANCE, column] + epsilon)
                    normalized = (value - moments[MEAN, column]) / std
                    features[row, position] = min(max(normalized, -clip), clip)
                elif categories[column] == 0:
                    features[row, position] = value
                position += max(categories[column], 1)


@no_alloc
def to_inputs(scaling: Scaling, vectors: Array, inputs: Array) -> None:
    """`Preprocessor.inputs`, for one frame."""
    to_features(vectors, scaling.categories, scaling.moments, scaling.clip, scaling.epsilon, inputs)
    for column in scaling.masked:
        for row in range(len(inputs)):
            inputs[row, column] = 0


@kernel
def scale_rewards(
    rewards: Array,
    first: Array,
    valid: Array,
    gamma: float,
    clip: float,
    epsilon: float,
    sums: Array,
    moments: Array,
    scaled: Array,
) -> None:
    """Divide `rewards` [envs] by the running std of the discounted returns in `sums`, and clip."""
    for env in range(len(rewards)):
        if valid[env]:
            sums[env] = rewards[env] + (0.0 if first[env] else gamma * sums[env])
            _include(moments, 0, sums[env])
    std = math.sqrt(moments[VARIANCE, 0] + epsilon)
    for env in range(len(rewards)):
        scaled[env] = min(max(rewards[env] / std, -clip), clip)


@kernel
def include_returns(rewards: Array, first: Array, gamma: float, moments: Array) -> None:
    """Include the discounted sums along `rewards` [steps], as `scale_rewards` would."""
    total = 0.0
    for step in range(len(rewards)):
        total = rewards[step] + (0.0 if first[step] else gamma * total)
        _include(moments, 0, total)


@kernel
def first_invalid(vectors: Array, categories: Array) -> int:
    """The flat index of the first entry that is not finite or not one of its categories, or -1."""
    for row in range(len(vectors)):
        for column in range(len(categories)):
            value = vectors[row, column]
            is_category = 0 <= value < categories[column] and value == np.floor(value)
            if not (is_category if categories[column] else math.isfinite(value)):
                return row * len(categories) + column
    return -1
