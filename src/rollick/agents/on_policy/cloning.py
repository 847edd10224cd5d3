"""Pretraining a policy gradient: behaviour cloning, with a critic that learns the data's values."""

import numpy as np
import torch

from rollick.agents.actor import runs_users_code
from rollick.agents.base import AgentContext, mean_metrics
from rollick.agents.off_policy.batch import to_batch, to_inputs
from rollick.agents.on_policy.actor import StochasticActor
from rollick.data.replay import Replay
from rollick.data.rewards import Rewards
from rollick.data.sampler import Sampler
from rollick.nets.network import training_mode
from rollick.nets.optimizer import Optimizer
from rollick.recording.backend import Recorded, joined
from rollick.recording.recorder import Tensors
from rollick.settings.replay import ReplaySettings

_STEPS_BEFORE_BOOTSTRAPPING = 16


class Cloning:
    """Holds the data in a replay of `size` slots, and samples it as the replay learners do."""

    def __init__(
        self, actor: StochasticActor, optimizer: Optimizer, context: AgentContext, size: int
    ) -> None:
        settings, preprocessor = actor.settings, actor.preprocessor
        self._network, self._optimizer, self._vf_coef = actor.network, optimizer, settings.vf_coef
        self._sampling = sampling = ReplaySettings(
            algo=settings.algo,
            env=None,
            gamma=settings.gamma,
            n_steps=_STEPS_BEFORE_BOOTSTRAPPING,
            batch_size=settings.pretrain.batch_size,
            memory=settings.memory and settings.memory.model_dump(exclude={"shared"}),
        )
        shape = actor.actions.components, 1, size, settings.frame_stack
        self.replay = Replay(preprocessor.layout, *shape, previous=preprocessor.previous)
        self._sampler = Sampler(
            self.replay, sampling, preprocessor, context.reward_scaler, None, Rewards()
        )
        is_users = runs_users_code(self, settings)
        self._recorded = Recorded(self._step, actor.backend, "pretraining", is_users=is_users)

    def learn(self, steps: int, random: np.random.Generator) -> dict[str, float]:
        """That many gradient steps. Returns their mean metrics."""
        rows, pads = self._sampling.batch_size, not self._recorded.is_eager
        samples = (to_inputs(self._sampler.draw(rows, random), 1, rows, pads) for _ in range(steps))
        return mean_metrics(joined([self._recorded.steps(each, 1) for each in samples]))

    def _step(self, tensors: Tensors) -> Tensors:
        network = self._network
        batch = to_batch(tensors, network, self._sampling)
        with torch.no_grad():
            next_values = network.values(network.features(batch.next_observations)[-1])[:, :1]
        with training_mode([network]):
            features = network.features(batch.observations)
            log_probs, _ = network.evaluate_actions(features[0], batch.actions, batch.action_masks)
            values = network.values(features[-1])[:, :1]
        actor_loss = -batch.mean(log_probs)
        critic_loss = batch.mean((values - batch.returns - batch.discounts * next_values).square())
        norm = self._optimizer.minimize(actor_loss + self._vf_coef * critic_loss)
        return {"actor_loss": actor_loss, "critic_loss": critic_loss, "gradient_norm": norm}
