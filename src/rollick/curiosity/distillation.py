"""A predictor that learns to match a fixed target, on standardised observations."""

import math

import numpy as np
import torch
from torch import nn

from rollick.agents.base import Backend
from rollick.arrays import VECTOR, Array, Arrays, State, restore, take
from rollick.curiosity.networks import Embedder, build_pair
from rollick.data.normalizers import new_moments
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.observations import ObservationLayout
from rollick.kernels import heads, mlp, product, regression, statistics
from rollick.kernels.optimizer import OptimizerConfig
from rollick.nets.encoders import Tensors, to_tensors
from rollick.nets.optimizer import Optimizer
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.settings.base import Settings

_VARIANCE_FLOOR = 1e-8
_CLIP = 5.0
_ROWS_AT_ONCE = 512


class Distillation:
    """Every method takes raw observations, one frame each."""

    def __init__(self, settings: Settings, layout: ObservationLayout, backend: Backend) -> None:
        options = settings.curiosity
        assert options is not None
        self._device = backend.device
        self._view = view = Preprocessor(layout, 1, None, settings.masked_indices)
        sizes = {key: math.prod(shape) for key, shape in view.image_shapes.items()}
        self._moments = {
            key: new_moments(size) for key, size in (sizes | {VECTOR: view.vector_size}).items()
        }
        pair = build_pair(view, options, on_kernels=settings.backend != "torch")
        self.target, self.predictor = (each.to(backend.device).eval() for each in pair)
        self._optimizer = Optimizer(FlatParameters(self.predictor))
        rate = options.learning_rate or settings.learning_rate.at(0)
        self._rule = OptimizerConfig(rate, math.inf, 0.9, 0.999, 1e-8, 0.0, True, False)
        self._kernels: dict[nn.Module, tuple[Array, Array, int]] = {}
        if backend.name == "kernels":
            for network in pair:
                if isinstance(network, Embedder) and network.mlp is not None:
                    self._kernels[network] = self._for_kernels(network)

    def observe(self, observations: Arrays) -> None:
        """Include them in the statistics."""
        for key, values in self._view.inputs(observations).items():
            moments = self._moments[key]
            statistics.update_moments(moments, values.reshape(len(values), moments.shape[1]))

    def standardize(self, observations: Arrays) -> Arrays:
        """float32, in the shapes of a network's inputs."""
        result = {}
        for key, values in self._view.inputs(observations).items():
            _, means, variances = self._moments[key].reshape(3, *values.shape[1:])
            scores = values - means.astype(np.float32)
            scores *= np.maximum(variances, _VARIANCE_FLOOR).astype(np.float32) ** -0.5
            result[key] = scores.clip(-_CLIP, _CLIP, out=scores)
        return result

    def errors(self, observations: Arrays) -> tuple[Array, Array]:
        """The mean squared difference of the two embeddings [rows], and the target's."""
        errors, targets = [], []
        for start in range(0, len(observations[VECTOR]), _ROWS_AT_ONCE):
            inputs = self.standardize(take(observations, slice(start, start + _ROWS_AT_ONCE)))
            targets.append(self._embed(self.target, inputs))
            misses = self._embed(self.predictor, inputs) - targets[-1]
            errors.append(np.einsum("ij,ij->i", misses, misses) / misses.shape[1])
        return np.concatenate(errors), np.concatenate(targets)

    def fit(self, observations: Arrays, targets: Array, minibatches: Array) -> float:
        """Take a step on each of `minibatches` [steps, rows], and return the mean loss."""
        optimizer, losses = self._optimizer, []
        if network := self._kernels.get(self.predictor):
            buffers = optimizer.gradients.numpy(), optimizer.moments.numpy(), optimizer.count
            inputs = self.standardize(observations)[VECTOR]
            options = self._rule, product.SUITS_THIS_PROCESSOR
            return regression.fit(*network, inputs, targets, minibatches, *buffers, *options)
        self.predictor.train()
        for rows in minibatches:
            outputs = self.predictor(self._tensors(self.standardize(take(observations, rows))))
            loss = (outputs - torch.from_numpy(targets[rows]).to(self._device)).square().mean()
            optimizer.minimize(loss, self._rule)
            losses.append(loss.item())
        self.predictor.eval()
        return sum(losses) / len(losses)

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

    def _embed(self, network: nn.Module, inputs: Arrays) -> Array:
        if arguments := self._kernels.get(network):
            return heads.evaluate(*arguments, inputs[VECTOR])
        with torch.inference_mode():
            return network(self._tensors(inputs)).cpu().numpy()

    def _tensors(self, inputs: Arrays) -> Tensors:
        return to_tensors(inputs, self._device)

    def _for_kernels(self, network: Embedder) -> tuple[Array, Array, int]:
        assert network.mlp is not None
        flat = self._optimizer.parameters if network is self.predictor else FlatParameters(network)
        activation = mlp.ACTIVATIONS[network.mlp.activation]
        return flat.values.numpy(), flat.tables([network.mlp]), activation
