"""A predictor that learns to match a fixed target, on standardised observations."""

import math

import numpy as np
import torch

from rollick.arrays import MASK, VECTOR, Array, Arrays, State, join, restore, take
from rollick.curiosity.networks import build_pair
from rollick.data.normalizers import new_moments
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.observations import ObservationLayout
from rollick.kernels import statistics
from rollick.nets.network import training_mode
from rollick.nets.optimizer import Optimizer
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.recording.adam import OptimizerConfig
from rollick.recording.backend import Backend, Recorded, joined
from rollick.recording.padding import masked_mean, padding
from rollick.recording.recorder import Tensors
from rollick.settings.base import Settings

_VARIANCE_FLOOR = 1e-8
_CLIP = 5.0
_NUMBERS_AT_ONCE = 1 << 20
"""Of standardised inputs, which are floats even for images."""


class Distillation:
    """Every method takes raw observations, one frame each."""

    def __init__(self, settings: Settings, layout: ObservationLayout, backend: Backend) -> None:
        options = settings.curiosity
        assert options is not None
        self._view = view = Preprocessor(layout, 1, None, settings.masked_indices)
        sizes = {key: math.prod(shape) for key, shape in view.image_shapes.items()}
        self._moments = {
            key: new_moments(size) for key, size in (sizes | {VECTOR: view.vector_size}).items()
        }
        pair = build_pair(view, options)
        self.target, self.predictor = (each.to(backend.device).eval() for each in pair)
        rate = torch.tensor(min(options.learning_rate or settings.learning_rate.base_value, 3e38))
        self._optimizer = Optimizer(FlatParameters(self.predictor), OptimizerConfig(), rate.cpu())
        self._rows_at_once = 256 * max(1, _NUMBERS_AT_ONCE // (256 * view.size))
        self._compare = Recorded(self._compared, backend, "curiosity")
        self._learn = Recorded(self._step, backend, "curiosity")
        if options.target or options.predictor:  # A user's networks may have Python state.
            self._compare.is_eager = self._learn.is_eager = backend.has_eager_parts = True

    def observe(self, observations: Arrays) -> None:
        """Include them in the statistics."""
        inputs = self._view.inputs(observations)
        for key, moments in self._moments.items():
            statistics.update_moments(
                moments, inputs[key].reshape(len(inputs[key]), moments.shape[1])
            )

    def standardize(self, observations: Arrays) -> Arrays:
        """float32, in the shapes of a network's inputs."""
        result = {}
        for key, values in self._view.inputs(observations).items():
            if key == MASK:
                continue
            _, means, variances = self._moments[key].reshape(3, *values.shape[1:])
            scores = values - means.astype(np.float32)
            scores *= np.maximum(variances, _VARIANCE_FLOOR).astype(np.float32) ** -0.5
            result[key] = scores.clip(-_CLIP, _CLIP, out=scores)
        return result

    def errors(self, observations: Arrays) -> tuple[Array, Array]:
        """The mean squared difference of the two embeddings [rows], and the target's."""
        size, count = self._rows_at_once, len(observations[VECTOR])
        parts = (take(observations, slice(start, start + size)) for start in range(0, count, size))
        results = join([self._compare.on_rows(self.standardize(part)) for part in parts])
        return results["errors"], results["targets"]

    def fit(self, observations: Arrays, targets: Array, minibatches: Array, pads: bool) -> float:
        """Take a step on each of `minibatches` [steps, rows], and return the mean loss.

        It `pads` those whose size may not come again.
        """
        (steps, count), masks, parts = minibatches.shape, {}, []
        if pads and (size := self._learn.padded(count)) > count:
            places, masks["mask"] = padding(np.full(steps, count), size)
            minibatches = minibatches[:, places[0]]
        most = max(1, self._rows_at_once // count)
        for start in range(0, steps, most):
            rows = minibatches[start : start + most]
            inputs = self.standardize(take(observations, rows.ravel()))
            inputs = {
                key: each.reshape(*rows.shape, *each.shape[1:]) for key, each in inputs.items()
            }
            inputs |= {"targets": targets[rows]} | take(masks, slice(len(rows)))
            parts.append(self._learn.steps(inputs, len(rows)))
        return float(joined(parts).scalars.mean())

    def state(self) -> State:
        return {
            "moments": self._moments,
            "target": to_arrays(self.target.state_dict()),
            "predictor": to_arrays(self.predictor.state_dict()),
            "optimizer": self._optimizer.state(),
        }

    def load_state(self, state: State) -> None:
        for key, moments in self._moments.items():
            restore(moments, state["moments"][key])
        load_arrays(self.target.state_dict(), state["target"])
        load_arrays(self.predictor.state_dict(), state["predictor"])
        self._optimizer.load_state(state["optimizer"])

    @torch.no_grad()
    def _compared(self, inputs: Tensors) -> Tensors:
        targets = self.target(inputs)
        return {"errors": (self.predictor(inputs) - targets).square().mean(1), "targets": targets}

    def _step(self, inputs: Tensors) -> Tensors:
        targets, mask = inputs.pop("targets"), inputs.pop("mask", None)
        with training_mode([self.predictor]):
            loss = masked_mean((self.predictor(inputs) - targets).square(), mask)
        self._optimizer.minimize(loss)
        return {"loss": loss}
