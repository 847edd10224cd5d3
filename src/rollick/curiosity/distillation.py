"""A predictor that learns to match a fixed target, on standardised observations."""

import numpy as np
import torch

from rollick.arrays import Array, Arrays, State, take
from rollick.curiosity.networks import build_pair
from rollick.curiosity.training import Standardizer, Trainer
from rollick.envs.spaces.observations import ObservationLayout
from rollick.nets.network import training_mode
from rollick.nets.parameters import load_arrays, to_arrays
from rollick.recording.backend import Backend, Recorded
from rollick.recording.padding import masked_mean
from rollick.recording.recorder import Tensors
from rollick.settings.base import Settings


class Distillation:
    """Every method takes raw observations, one frame each."""

    def __init__(self, settings: Settings, layout: ObservationLayout, backend: Backend) -> None:
        options = settings.curiosity
        assert options is not None
        self.standardize = standardize = Standardizer(settings, layout)
        self.observe = standardize.observe
        pair = build_pair(standardize.view, options)
        self.target, self.predictor = (each.to(backend.device).eval() for each in pair)
        self._compare = Recorded(self._compared, backend, "curiosity")
        learn = Recorded(self._step, backend, "curiosity")
        self._trainer = Trainer(settings, self.predictor, learn, standardize.rows_at_once)
        if options.target or options.predictor:  # A user's networks may have Python state.
            self._compare.is_eager = learn.is_eager = backend.has_eager_parts = True

    def errors(self, observations: Arrays) -> tuple[Array, Array]:
        """The mean squared difference of the two embeddings [rows], and the target's."""
        results = self.standardize.through(self._compare, observations)
        return results["errors"], results["targets"]

    def fit(
        self,
        observations: Arrays,
        targets: Array,
        rows: Array,
        epochs: int,
        random: np.random.Generator,
    ) -> float:
        """Learn from those `rows`, and return the mean loss."""

        def inputs_at(rows: Array) -> Arrays:
            return self.standardize(take(observations, rows)) | {"targets": targets[rows]}

        return self._trainer.fit(inputs_at, rows, epochs, random)

    def state(self) -> State:
        return {
            "moments": self.standardize.moments,
            "target": to_arrays(self.target.state_dict()),
            "predictor": to_arrays(self.predictor.state_dict()),
            "optimizer": self._trainer.optimizer.state(),
        }

    def load_state(self, state: State) -> None:
        self.standardize.load(state["moments"])
        load_arrays(self.target.state_dict(), state["target"])
        load_arrays(self.predictor.state_dict(), state["predictor"])
        self._trainer.optimizer.load_state(state["optimizer"])

    @torch.no_grad()
    def _compared(self, inputs: Tensors) -> Tensors:
        targets = self.target(inputs)
        return {"errors": (self.predictor(inputs) - targets).square().mean(1), "targets": targets}

    def _step(self, inputs: Tensors) -> Tensors:
        targets, mask = inputs.pop("targets"), inputs.pop("mask", None)
        with training_mode([self.predictor]):
            loss = masked_mean((self.predictor(inputs) - targets).square(), mask)
        self._trainer.optimizer.minimize(loss)
        return {"loss": loss}
