"""Pretraining a policy gradient: behaviour cloning, with a critic that learns the data's values."""

import numpy as np
import torch

from rollick.agents.base import AgentContext
from rollick.agents.off_policy.batch import to_minibatch
from rollick.data.replay import Replay
from rollick.data.rewards import Rewards
from rollick.data.sampler import Sampler
from rollick.kernels.optimizer import OptimizerConfig
from rollick.nets.actor_critic import ActorCritic
from rollick.nets.optimizer import Optimizer
from rollick.settings.policy_gradient import PolicyGradientSettings
from rollick.settings.replay import ReplaySettings

_STEPS_BEFORE_BOOTSTRAPPING = 16
METRICS = ("actor_loss", "critic_loss", "gradient_norm")


class Cloning:
    """Holds the data in a replay of `size` slots, and samples it as the replay learners do."""

    def __init__(self, settings: PolicyGradientSettings, task: AgentContext, size: int) -> None:
        assert settings.pretrain is not None
        self._value_weight = settings.vf_coef
        self._sampling = sampling = ReplaySettings(
            algo=settings.algo,
            env=None,
            gamma=settings.gamma,
            n_steps=_STEPS_BEFORE_BOOTSTRAPPING,
            batch_size=settings.pretrain.batch_size,
            memory=settings.memory and settings.memory.model_dump(exclude={"shared"}),  # type: ignore[arg-type]
        )
        layout, components = task.preprocessor.layout, task.actions.components
        self.replay = Replay(layout, components, 1, size, settings.frame_stack)
        self._sampler = Sampler(
            self.replay, sampling, task.preprocessor, task.reward_scaler, None, Rewards()
        )

    def step(
        self,
        network: ActorCritic,
        optimizer: Optimizer,
        rule: OptimizerConfig,
        random: np.random.Generator,
    ) -> list[float]:
        """One gradient step. Returns `METRICS`."""
        draws = self._sampling.batch_size // self._sampling.chunk_length()
        sample = self._sampler(self.replay.draw(random.random(draws)), random)
        batch = to_minibatch(sample, network, optimizer.gradients.device)
        with torch.no_grad():
            futures = network.values(network.features(batch.next_inputs)[-1])[:, :1]
        features = network.train().features(batch.inputs)
        logs, _ = network.distribution.evaluate_actions(network.outputs(features[0]), batch.actions)
        errors = network.values(features[-1])[:, :1] - batch.returns - batch.discounts * futures
        actor_loss, critic_loss = -logs.mean(), errors.square().mean()
        norm = optimizer.minimize(actor_loss + self._value_weight * critic_loss, rule)
        network.eval()
        return [actor_loss.item(), critic_loss.item(), norm]
