"""What curiosity's networks share: standardised inputs, and how they are trained."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from rollick.agents.actor import Diverged
from rollick.arrays import LARGEST_RATE, VECTOR, Array, Arrays, join, restore, take
from rollick.data.normalizers import new_moments
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.observations import ObservationLayout
from rollick.kernels import statistics
from rollick.nets.optimizer import Optimizer
from rollick.nets.parameters import FlatParameters
from rollick.recording.adam import OptimizerConfig
from rollick.recording.backend import Recorded, joined
from rollick.recording.padding import padding
from rollick.settings.base import Settings

_CLIP = 5.0
_NUMBERS_AT_ONCE = 1 << 20
"""Of standardised inputs, which are floats even for images."""


class Standardizer:
    """Every method takes raw observations, one frame each."""

    def __init__(self, settings: Settings, layout: ObservationLayout) -> None:
        self.view = view = Preprocessor(layout, 1, None, settings.masked_indices)
        sizes = {key: math.prod(shape) for key, shape in view.image_shapes.items()}
        self._epsilon = settings.normalize.epsilon
        self.moments = {
            key: new_moments(size, self._epsilon)
            for key, size in (sizes | {VECTOR: view.vector_size}).items()
        }
        self.rows_at_once = 256 * max(1, _NUMBERS_AT_ONCE // (256 * view.size))

    def observe(self, observations: Arrays) -> None:
        """Include them in the statistics."""
        inputs = self.view.inputs(observations)
        for key, moments in self.moments.items():
            statistics.update_moments(
                moments, inputs[key].reshape(len(inputs[key]), moments.shape[1])
            )

    def __call__(self, observations: Arrays) -> Arrays:
        """float32, in the shapes of a network's inputs."""
        result, inputs = {}, self.view.inputs(observations)
        for key, moments in self.moments.items():
            _, means, variances = moments.reshape(3, *inputs[key].shape[1:])
            standardized = inputs[key] - means.astype(np.float32)
            standardized *= np.maximum(variances, self._epsilon).astype(np.float32) ** -0.5
            result[key] = standardized.clip(-_CLIP, _CLIP, out=standardized)
        return result

    def through(self, function: Recorded, observations: Arrays) -> Arrays:
        """What it makes of each, once that is standardised."""
        size, count = self.rows_at_once, len(observations[VECTOR])
        parts = (take(observations, slice(start, start + size)) for start in range(0, count, size))
        return join([function.on_rows(self(part)) for part in parts])

    def load(self, moments: Arrays) -> None:
        for key, ours in self.moments.items():
            restore(ours, moments[key])


class Trainer:
    """One gradient step for each of the learner's minibatches, on `update_proportion` of it."""

    def __init__(
        self, settings: Settings, network: nn.Module, step: Recorded, max_rows: int
    ) -> None:
        """`step` takes a gradient step, and returns its loss. A call gets at most `max_rows`."""
        assert settings.curiosity is not None
        self._settings, self._options = settings, settings.curiosity
        rate = min(self._options.learning_rate or settings.learning_rate.base_value, LARGEST_RATE)
        self.optimizer = Optimizer(
            FlatParameters(network), OptimizerConfig(), torch.tensor(rate).cpu()
        )
        self._step, self._max_rows = step, max_rows

    def fit(
        self,
        inputs_at: Callable[[Array], Arrays],
        rows: Array,
        epochs: int,
        random: np.random.Generator,
    ) -> float:
        """Learn from `rows`, and return the mean loss."""
        size = min(getattr(self._settings, "batch_size", None) or len(rows), len(rows))
        # Batch normalisation, in a user's predictor, needs two rows.
        share = min(size, max(2, round(size * self._options.update_proportion)))
        orders = random.permuted(np.tile(rows, (epochs, 1)), axis=1)
        minibatches, masks = orders[:, : len(rows) // size * share].copy().reshape(-1, share), {}
        # A size other than the usual one may not come again.
        if size != self._settings.minibatch_size() and (padded := self._step.padded(share)) > share:
            places, masks["mask"] = padding(np.full(len(minibatches), share), padded)
            minibatches = minibatches[:, places[0]]
        most, parts = max(1, self._max_rows // share), []
        for run in np.split(minibatches, range(most, len(minibatches), most)):
            inputs = {
                k: x.reshape(*run.shape, *x.shape[1:]) for k, x in inputs_at(run.ravel()).items()
            }
            parts.append(self._step.steps(inputs | take(masks, slice(len(run))), len(run)))
        if not math.isfinite(loss := float(joined(parts).scalars.mean())):
            raise Diverged("predictor_loss")
        return loss
