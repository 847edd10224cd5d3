"""TD7: Fujimoto et al., arXiv 2306.02451.

TD3, whose networks also read embeddings of the state, z_s, and of the state and action, z_sa. Those
learn only by z_sa predicting the next z_s. The actor and the critics use the embeddings as they
were at the last copy to the targets, and the targets use those of the copy before.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from rollick.agents.off_policy.action_noise import NoisyOffPolicy
from rollick.agents.off_policy.batch import ReplayBatch
from rollick.agents.off_policy.td3 import DeterministicActor, smoothed
from rollick.arrays import State
from rollick.errors import InputError
from rollick.nets.embeddings import EmbeddingHeads, EmbeddingPolicy, Embeddings
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.nets.parameters import FlatParameters, copy_weights, load_arrays, to_arrays
from rollick.nets.train_state import TrainState
from rollick.recording.recorder import Tensors
from rollick.settings import replay

_HIDDEN = [256, 256]


class EmbeddingActor(DeterministicActor):
    def build(self) -> Heads:
        if self.preprocessor.image_shapes:
            raise InputError("td7 learns an embedding of a vector, not of images. Use td3 or sac.")
        return EmbeddingPolicy(
            self.preprocessor, self.settings, self.hidden("pi"), self.action_size
        )

    def hidden(self, part: str) -> list[int]:
        return getattr(self.settings.net_arch, part, _HIDDEN)


class TD7(NoisyOffPolicy):
    Settings = replay.TD7
    Actor = EmbeddingActor
    actor: EmbeddingActor
    policy: TrainState[EmbeddingPolicy]

    def build(self) -> None:
        inputs, settings, size = self.actor.preprocessor, self.settings, self.actor.action_size
        self.policy = self.train_actor(has_target=True)
        hidden, widths = self.actor.hidden("qf"), [1] * settings.n_critics
        critics = EmbeddingHeads(inputs, settings, hidden, widths, action_size=size)
        self.critics = self._train_critic("critics", critics, has_target=True)
        embeddings = Embeddings(inputs, settings, size).to(self.device).eval()
        copy_weights(self.policy.network.embeddings, embeddings)
        # The actor reads them too, so they do not take the critics' learning rate.
        parameters = FlatParameters(embeddings)
        self.embeddings = self._new_train_state(
            "embeddings", embeddings, parameters, has_target=False
        )
        self._ranges = {
            "seen": torch.tensor([math.inf, -math.inf], device=self.device),
            "allowed": torch.zeros(2, device=self.device),
        }
        """The lowest and highest of all targets so far, and of those before the last copy."""
        self._steps.latest["actor_loss"] = math.nan

    def noise_sets(self, imitates: bool) -> int:
        return 1

    def target_q(self, batch: ReplayBatch) -> Tensor:
        """TD3's, with the next value clipped to the range of earlier targets, [rows, 1]."""
        std, limit = self.settings.target_policy_noise, self.settings.target_noise_clip
        policy, inputs = self.policy.target, batch.next_observations
        z_s = policy.embeddings.of_state(features := policy.features(inputs)[0])
        actions = smoothed(policy.read(features, z_s).tanh(), batch.noise[0], std, limit)
        next_q = _q(self.critics.target, policy, inputs, z_s, actions).amin(1, keepdim=True)
        return batch.returns + batch.discounts * next_q.clamp(*self._ranges["allowed"])

    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        policy, critics, inputs = self.policy.network, self.critics.network, batch.observations
        features, embedding_loss = policy.features(inputs)[0], self._update_embeddings(batch)
        with torch.no_grad():
            target_q, (low, high) = self.target_q(batch), self._ranges["seen"]
            low.copy_(low.minimum(target_q.min()))
            high.copy_(high.maximum(target_q.max()))
            z_s = policy.embeddings.of_state(features)
        q = _q(critics, policy, inputs, z_s, batch.actions)
        losses = functional.huber_loss(q, target_q.expand_as(q), reduction="none")
        self.minimize(self.critics, loss := batch.mean((batch.weights * losses).sum(1)))
        metrics = {"critic_loss": loss, "embedding_loss": embedding_loss}
        # With the Huber loss, these priorities need no weights: Fujimoto et al., arXiv 2007.06049.
        metrics["td_errors"] = (q - target_q).abs().amax(1).clamp(min=1)

        if self.every(self.settings.policy_delay):
            actions = policy.read(features, z_s).tanh()
            metrics["actor_loss"] = -batch.mean(_q(critics, policy, inputs, z_s, actions))
            self.minimize(self.policy, metrics["actor_loss"])
        if self.every(self.settings.target_update_interval):
            self._copy_to_targets()
        return metrics | {"mean_target": batch.mean(target_q)}

    def action_value(self, observations: Inputs, actions: Tensor) -> Tensor:
        policy = self.policy.network
        z_s = policy.embeddings.of_state(policy.features(observations)[0])
        return _q(self.critics.network, policy, observations, z_s, actions).mean(1, keepdim=True)

    def _update_embeddings(self, batch: ReplayBatch) -> Tensor:
        """|g(f(s), a) - f(s')|^2, with no gradient through f(s')."""
        network = self.embeddings.network
        with torch.no_grad():
            next_z_s = network.of_state(network.features(batch.next_observations)[0])
        z_s = network.of_state(network.features(batch.observations)[0])
        loss = batch.mean((network.of_pair(z_s, batch.actions) - next_z_s).square())
        if not self.holds_actor:  # The actor reads them.
            self.minimize(self.embeddings, loss)
        return loss

    def _copy_to_targets(self) -> None:
        self.policy.polyak_update(1.0)
        self.critics.polyak_update(1.0)
        copy_weights(self.policy.network.embeddings, self.policy.target.embeddings)
        if not self.holds_actor:
            copy_weights(self.embeddings.network, self.policy.network.embeddings)
        self._ranges["allowed"].copy_(self._ranges["seen"])

    def warm_start(self) -> State:
        return super().warm_start() | {"ranges": to_arrays(self._ranges)}

    def inherit(self, state: State) -> None:
        super().inherit(state)
        copy_weights(self.policy.network.embeddings, self.policy.target.embeddings)
        if state:
            load_arrays(self._ranges, state["ranges"])
        else:
            copy_weights(self.policy.network.embeddings, self.embeddings.network)

    def state(self) -> State:
        return super().state() | {"ranges": to_arrays(self._ranges)}

    def load_state(self, state: State) -> None:
        super().load_state(state)
        load_arrays(self._ranges, state["ranges"])


def _q(
    critics: EmbeddingHeads, policy: EmbeddingPolicy, inputs: Inputs, z_s: Tensor, actions: Tensor
) -> Tensor:
    """[rows, critics], with the embeddings that `policy` holds."""
    own = torch.cat([critics.features(inputs)[-1], actions], 1)
    return critics.read(own, policy.embeddings.of_pair(z_s, actions), z_s)
