"""Quantile regression DQN: Dabney et al., arXiv 1710.10044.

The network predicts quantiles of each action's return, and acts on their mean.
"""

import torch
from torch import Tensor

from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.dqn import DQN, GreedyActor, dueling_q
from rollick.agents.off_policy.tqc import quantile_huber_loss
from rollick.nets.choices import mask_actions
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.nets.train_state import TrainState
from rollick.recording.recorder import Tensors
from rollick.settings import replay


class QuantileHeads(Heads):
    """Its outputs are the Q-values, which are the means of its `quantiles`."""

    def __init__(self, actor: GreedyActor) -> None:
        (hidden, widths), settings = actor.widths(), actor.settings
        self._count, self._is_dueling = settings.n_quantiles, settings.dueling
        self._choices = actor.choices
        super().__init__(actor.preprocessor, settings, hidden, [self._count * x for x in widths])

    def quantiles(self, inputs: Inputs) -> Tensor:
        """[rows, n_quantiles, choices]"""
        return self._quantiles(self.features(inputs)[-1])

    def outputs(
        self, features: Tensor, actions: Tensor | None = None, count: int | None = None
    ) -> Tensor:
        return self._quantiles(features).mean(1)

    def _quantiles(self, features: Tensor) -> Tensor:
        # The quantiles lie side by side in memory, since there are more of them than choices.
        outputs = super().outputs(features).unflatten(1, (-1, self._count)).transpose(1, 2)
        return dueling_q(outputs, self._choices) if self._is_dueling else outputs


class QuantileActor(GreedyActor):
    def build(self) -> Heads:
        return QuantileHeads(self)

    def q_values(self, outputs: Tensor) -> Tensor:
        return outputs


class QRDQN(DQN):
    Settings = replay.QRDQN
    Actor = QuantileActor
    q: TrainState[QuantileHeads]

    def target_q(self, batch: ReplayBatch) -> Tensor:
        """R + gamma^n target Z(s', a'), [rows, n_quantiles], for the a' with the best mean."""
        next_z = self.q.target.quantiles(batch.next_observations)
        best = self.q.network(batch.next_observations) if self.settings.double_q else next_z.mean(1)
        next_actions = self.actor.choices.argmax(mask_actions(best, batch.next_action_masks))
        return batch.returns + batch.discounts * self._of(next_z, next_actions)

    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        with torch.no_grad():
            target_z = self.target_q(batch)
        z = self._of(self.q.network.quantiles(batch.observations), batch.actions)
        count = self.settings.n_quantiles
        levels = (torch.arange(count, device=z.device) + 0.5) / count
        # The paper sums over the quantiles, and averages over the targets.
        loss = count * batch.mean(batch.weights * quantile_huber_loss(z, target_z, levels))
        self.minimize(self.q, loss)
        return {"loss": loss, "mean_value": batch.mean(z), "td_errors": (z - target_z).mean(1)}

    def _of(self, quantiles: Tensor, actions: Tensor) -> Tensor:
        chosen = actions[:, None].expand(-1, quantiles.shape[1], -1)
        return self.actor.choices.mean_of(quantiles, chosen)[..., 0]
