"""Minibatches of any size in a few shapes: real rows are repeated, and a mask leaves them out."""

import numpy as np
from torch import Tensor

from rollick.arrays import Array


def padding(counts: Array, size: int) -> tuple[Array, Array]:
    """For minibatches of `counts` [steps] rows: the row for each place, and the mask.

    Both are [steps, size].
    """
    places = np.arange(size)
    return places % counts[:, None], (places < counts[:, None]).astype(np.float32)


def masked_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """The mean of `values` [rows, ...], over the rows that are not padding."""
    if mask is None:
        return values.mean()
    by_row = values.reshape(len(mask), -1)
    return (by_row.sum(1) * mask).sum() / (mask.sum() * by_row.shape[1])
