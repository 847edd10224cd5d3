"""Tensors with an entry for each choice of each discrete component, such as logits or Q-values."""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_ILLEGAL = -1e20
"""It has probability 0 under a softmax, but unlike -inf, its product with that 0 is no NaN."""


def mask_actions(values: Tensor, masks: Tensor | None) -> Tensor:
    """Logits or Q-values [rows, choices], so low where `masks` is 0 that they are never chosen.

    Any columns after the choices pass unchanged. Huang and Ontañón, arXiv 2006.14171.
    """
    if masks is None:
        return values
    width = masks.shape[1]
    if width == values.shape[1]:
        return values.where(masks > 0, _ILLEGAL)
    return torch.cat([mask_actions(values[:, :width], masks), values[:, width:]], 1)


def expectation(probs: Tensor, values: Tensor) -> Tensor:
    """The sum over a of pi(a | s) values(s, a): [..., choices] -> [..., 1]."""
    return (probs * values).sum(-1, keepdim=True)


class Choices:
    """For `values` [..., choices], in which the components lie side by side."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.components = len(sizes)
        self._runs = [(len([*run]), int(size)) for size, run in itertools.groupby(sizes)]
        """Neighbours of one size are handled at once: how many they are, and that size."""

    def apply(self, function: Callable[..., Tensor], *values: Tensor) -> Tensor:
        """`function` along the last axis of each component alone, with the results side by side."""
        if self.components == 1:
            return function(*values)
        blocks = zip(*map(self._blocks, values), strict=True)
        results = [function(*each).flatten(-2) for each in blocks]
        return results[0] if len(results) == 1 else torch.cat(results, -1)

    def argmax(self, values: Tensor) -> Tensor:
        """[..., components]"""
        return self.apply(lambda each: each.argmax(-1, keepdim=True), values)

    def log_softmax(self, values: Tensor) -> Tensor:
        return self.apply(lambda each: each.log_softmax(-1), values)

    def gather(self, values: Tensor, chosen: Tensor) -> Tensor:
        """The values of `chosen`, both [..., components]."""
        return self.apply(lambda each, index: each.gather(-1, index), values, chosen.long())

    def mean_of(self, values: Tensor, chosen: Tensor) -> Tensor:
        """Their mean over the components, [..., 1]."""
        taken = self.gather(values, chosen)
        return taken if self.components == 1 else taken.mean(-1, keepdim=True)

    def _blocks(self, values: Tensor) -> list[Tensor]:
        """[..., count, size] for each run; or [..., count, 1], of one entry for each component."""
        is_chosen = values.shape[-1] == self.components
        widths = [count * (1 if is_chosen else size) for count, size in self._runs]
        parts = values.split(widths, -1) if len(widths) > 1 else [values]
        return [
            x.unflatten(-1, (count, -1)) for x, (count, _) in zip(parts, self._runs, strict=True)
        ]
