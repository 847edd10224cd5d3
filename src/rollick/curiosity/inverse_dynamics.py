"""Features that tell which action led from one observation to the next.

They leave out whatever the agent cannot change: Pathak et al., arXiv 1705.05363.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rollick.arrays import Array, Arrays, State, prefixed, take, unprefixed
from rollick.curiosity.networks import Embedder
from rollick.curiosity.training import Standardizer, Trainer
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.nets.distributions import Categorical
from rollick.nets.mlp import MLP
from rollick.nets.parameters import load_arrays, to_arrays
from rollick.recording.backend import Backend, Recorded
from rollick.recording.padding import masked_mean
from rollick.recording.recorder import Tensors
from rollick.settings.base import Settings

_FEATURES = 64


class InverseDynamics:
    """Every method takes raw observations, one frame each."""

    def __init__(
        self, settings: Settings, layout: ObservationLayout, actions: ActionLayout, backend: Backend
    ) -> None:
        options, self._actions = settings.curiosity, actions
        assert options is not None
        self.size = size = options.embedding or _FEATURES
        self.standardize = standardize = Standardizer(settings, layout)
        self._embedder = Embedder(standardize.view, options, size, is_target=False)
        outputs = actions.continuous + actions.choices
        self._head = MLP([2 * size, options.net_arch[-1], outputs], "relu")
        self._networks = nn.ModuleList([self._embedder, self._head]).to(backend.device).eval()
        self._embed = Recorded(self._embedded, backend, "curiosity")
        learn = Recorded(self._step, backend, "curiosity")
        self._trainer = Trainer(settings, self._networks, learn, standardize.rows_at_once)

    def features(self, observations: Arrays) -> Array:
        """[rows, size]"""
        return self.standardize.through(self._embed, observations)["features"]

    def fit(
        self,
        before: Arrays,
        actions: Array,
        after: Arrays,
        rows: Array,
        epochs: int,
        random: np.random.Generator,
    ) -> float:
        """Learn from those `rows`, and return the mean loss. `actions` run from -1 to 1."""

        def inputs_at(rows: Array) -> Arrays:
            inputs = prefixed("before", self.standardize(take(before, rows)))
            inputs |= prefixed("after", self.standardize(take(after, rows)))
            return inputs | {"actions": actions[rows]}

        return self._trainer.fit(inputs_at, rows, epochs, random)

    def state(self) -> State:
        return {
            "moments": self.standardize.moments,
            "weights": to_arrays(self._networks.state_dict()),
            "optimizer": self._trainer.optimizer.state(),
        }

    def load_state(self, state: State) -> None:
        self.standardize.load(state["moments"])
        load_arrays(self._networks.state_dict(), state["weights"])
        self._trainer.optimizer.load_state(state["optimizer"])

    def _features(self, inputs: Tensors) -> Tensor:
        """Normalised, so that the bonus does not grow with the weights."""
        return functional.layer_norm(self._embedder(inputs), [self.size])

    @torch.no_grad()
    def _embedded(self, inputs: Tensors) -> Tensors:
        return {"features": self._features(inputs)}

    def _step(self, inputs: Tensors) -> Tensors:
        """The squared error of the continuous components, and the cross-entropy of the others."""
        both = [self._features(unprefixed(name, inputs)) for name in ("before", "after")]
        outputs, actions = self._head(torch.cat(both, 1)), inputs["actions"]
        split, terms = self._actions.continuous, []
        if split:
            terms.append((outputs[:, :split] - actions[:, :split]).square().sum(1))
        if self._actions.choices:
            choices = Categorical(self._actions.sizes.tolist())
            terms.append(-choices.evaluate_actions(outputs[:, split:], actions[:, split:])[0])
        loss = masked_mean(sum(terms[1:], terms[0]), inputs.get("mask"))
        self._trainer.optimizer.minimize(loss)
        return {"loss": loss}
