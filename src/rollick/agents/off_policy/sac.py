"""Soft actor-critic: Haarnoja et al., arXiv 1812.05905.

With discrete actions, a critic values every action and expectations are exact, as in Christodoulou,
arXiv 1910.07207.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from rollick.agents.base import AgentContext, Backend
from rollick.agents.exploration import held_noise
from rollick.agents.off_policy import crr
from rollick.agents.off_policy.actor_critic import ActorCriticAgent, BoundedActor
from rollick.agents.off_policy.batch import Minibatch
from rollick.arrays import Array, Arrays, Carry, State
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.kernels import sac as kernels
from rollick.kernels.learner import Samples
from rollick.kernels.optimizer import OptimizerConfig
from rollick.kernels.sac import HIGHEST_LOG_STD, LOWEST_LOG_STD
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs
from rollick.nets.optimizer import Optimizer
from rollick.nets.parameters import FlatParameters
from rollick.nets.state_dependent import build_state_dependent
from rollick.settings import replay

_DEFAULT_WIDTHS = [256, 256]


class SoftActor(BoundedActor):
    """Its outputs are logits, or means and then log standard deviations, or what gSDE reads."""

    def __init__(
        self,
        settings: replay.SAC,
        preprocessor: Preprocessor,
        actions: ActionLayout,
        backend: Backend,
    ) -> None:
        super().__init__(actions)
        self._settings = settings
        self._mean_limit = settings.clip_mean or math.inf
        hidden = settings.net_arch.pi if settings.net_arch else _DEFAULT_WIDTHS
        if actions.is_continuous:
            width = actions.components * (1 if settings.use_sde else 2)
        else:
            width = int(actions.sizes[0])
        network = Heads(preprocessor, settings, hidden, [width])
        if settings.use_sde:
            latent_size = network.heads[0].linears[-1].in_features
            network.exploration = build_state_dependent(settings, actions, latent_size)
        self.adopt(network, backend)

    @classmethod
    def unsupported_reason(cls, actions: ActionLayout) -> str | None:
        if actions.is_continuous:
            return super().unsupported_reason(actions)
        return (
            None
            if isinstance(actions.space, spaces.Discrete)
            else "it needs a Box or a Discrete one"
        )

    def choose(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        outputs, carry = self.outputs(inputs, carry, first)
        components = self.actions.components
        if not self.actions.is_continuous:
            scores = outputs if random is None else outputs + random.gumbel(size=outputs.shape)
            return scores.argmax(1)[:, None].astype(np.float32), carry
        means, rest = outputs[:, :components], outputs[:, components:]
        if self._settings.use_sde:
            assert self.network.exploration is not None
            spread = self.network.exploration.std().detach().cpu().numpy()
            noise, carry = held_noise(self._settings, spread.shape, carry, first, random)
            means = means.clip(-self._mean_limit, self._mean_limit) + (
                rest[:, None] * spread * noise
            ).sum(2)
        elif random is not None:
            spread = np.exp(np.minimum(np.maximum(rest, LOWEST_LOG_STD), HIGHEST_LOG_STD))
            means = means + spread * random.standard_normal(means.shape, np.float32)
        return np.tanh(means), carry

    def most_likely(self, outputs: Tensor) -> Tensor:
        if not self.actions.is_continuous:
            return outputs.argmax(1, keepdim=True)
        limit = self._mean_limit
        return super().most_likely(
            outputs.clamp(-limit, limit) if self._settings.use_sde else outputs
        )

    def uniform(self, size: int, random: np.random.Generator) -> Array:
        if self.actions.is_continuous:
            return super().uniform(size, random)
        return self.actions.sample(size, random)

    def normal(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The means and log standard deviations of the actions before tanh, [batch, components]."""
        outputs, components = self.network(inputs), self.actions.components
        means = outputs[:, :components]
        if self.network.exploration is None:
            log_std = outputs[:, components:].clamp(LOWEST_LOG_STD, HIGHEST_LOG_STD)
        else:
            means = means.clamp(-self._mean_limit, self._mean_limit)
            log_std = self.network.exploration.log_std_of(outputs)
        return means, log_std


def squash(means: Tensor, log_std: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Differentiable actions from normal `scores`, and log-probabilities [..., batch, 1]."""
    unsquashed = means + log_std.exp() * scores
    log_density = -0.5 * scores.square() - log_std - 0.5 * math.log(2 * math.pi)
    # This is log(1 - tanh(u)^2), in a form that stays exact where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - unsquashed - functional.softplus(-2 * unsquashed))
    return unsquashed.tanh(), (log_density - log_slope).sum(-1, keepdim=True)


class SAC(ActorCriticAgent):
    actor_class = SoftActor
    metric_names = kernels.METRICS
    kernel = kernels.update
    stepwise_arguments = (3, 5)  # samples, noise
    actor: SoftActor
    settings: replay.SAC

    def __init__(
        self,
        settings: replay.SAC,
        actor: SoftActor,
        task: AgentContext,
        random: np.random.Generator,
    ) -> None:
        actions = task.actions
        self._choices = 0 if actions.is_continuous else int(actions.sizes[0])
        super().__init__(
            settings,
            actor,
            task,
            random,
            critic_widths=_DEFAULT_WIDTHS,
            critic_outputs=self.critic_outputs(settings),
            actor_has_target=False,
        )
        usual_entropy = 0.5 * math.log(self._choices) if self._choices else -actions.components
        self.target_entropy = float(
            usual_entropy if settings.target_entropy is None else settings.target_entropy
        )
        start = torch.tensor([settings.first_log_temperature()], device=self.device)
        self.temperature = Optimizer(
            FlatParameters(nn.ParameterDict({"logarithm": nn.Parameter(start)}))
        )
        self.log_temperature = self.temperature.parameters.values
        self._learns_temperature = isinstance(settings.ent_coef, str)
        if self.on_kernels:
            self._temperature_for_kernels = kernels.Temperature(
                self.log_temperature.numpy(),
                self.temperature.share_gradients(self.team.size),
                self.temperature.moments.numpy(),
                self.temperature.count,
                self.target_entropy,
                self._learns_temperature,
            )

    def explore(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        if not (self.settings.use_sde and self.settings.use_sde_at_warmup):
            return super().explore(inputs, carry, first)
        self._chosen, carry = self.exploration_action(inputs, carry, first)
        return self.actor.scale(self._chosen), carry

    def critic_outputs(self, settings: Any) -> int:
        return self._choices or 1

    def step_in_torch(self, batch: Minibatch, rule: OptimizerConfig) -> Sequence[float]:
        alpha = math.exp(min(self.log_temperature.item(), 700))
        scores = self.to_device(self._scores(len(batch.actions)))
        with torch.no_grad():
            values, logs = self._policy_values(self.critics.target, batch.next_inputs, scores[0])
            targets = batch.returns + batch.discounts * (self.future(values) - alpha * logs)
        critic_loss = self.critic_loss(self._taken_values(batch), targets)
        norm = self.critics.optimizer.minimize(critic_loss, rule)

        if self.imitation.strategy:
            actor_loss, logs = self._imitate(batch, scores[1:])
        else:
            values, logs = self._policy_values(self.critics.network, batch.inputs, scores[1])
            actor_loss = (alpha * logs - self.worth(values)).mean()
        total = self.with_reconstruction(actor_loss, batch)
        norm += 0 * self.policy.optimizer.minimize(total, rule)  # Only a NaN shows.

        entropy = -logs.mean().item()
        if self._learns_temperature:
            # The gradient of log(alpha) * (entropy - target), with respect to log(alpha).
            # An imitating actor ignores alpha, so raising it for more entropy would never end.
            excess = entropy - self.target_entropy
            self.temperature.gradients.fill_(max(excess, 0) if self.imitation.strategy else excess)
            self.temperature.step(_unregularized(rule), 0.0)
        if self.critics.optimizer.count[0] % self.settings.target_update_interval == 0:
            self.critics.polyak_update(self.settings.tau)
        return critic_loss.item(), actor_loss.item(), entropy, alpha, targets.mean().item(), norm

    def future(self, values: Tensor) -> Tensor:
        """What targets make of the critics' `values` [batch, critics x outputs]."""
        return values.amin(1, keepdim=True)

    def worth(self, values: Tensor) -> Tensor:
        """What the actor maximises, [batch, 1]."""
        return values.amin(1, keepdim=True)

    def critic_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        return 0.5 * (values - targets).square().mean(0).sum()

    def _policy_values(
        self, critics: Heads, inputs: Inputs, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The values and log-probability of the policy's action: of a sample, or in expectation."""
        if not self._choices:
            actions, logs = squash(*self.actor.normal(inputs), scores)
            return critics(inputs, actions), logs
        logs = self.actor.network(inputs).log_softmax(1)
        with torch.no_grad():
            values = critics(inputs).unflatten(1, (-1, self._choices)).amin(1)
        return (logs.exp() * values).sum(1, keepdim=True), (logs.exp() * logs).sum(1, keepdim=True)

    def _imitate(self, batch: Minibatch, scores: Tensor) -> tuple[Tensor, Tensor]:
        """CRR's loss, and the log-probabilities of the policy's own actions."""
        critics = self.critics.network
        with torch.no_grad():
            features = critics.features(batch.inputs)[0]
        if self._choices:
            logs = self.actor.network(batch.inputs).log_softmax(1)
            values = critics.outputs(features).detach().unflatten(1, (-1, self._choices)).amin(1)
            loss = crr.discrete_loss(logs, values, batch.actions.long(), self.imitation)
            return loss, (logs.exp() * logs).sum(1)
        normal = self.actor.normal(batch.inputs)
        own, logs = squash(*normal, scores)

        def value(actions: Tensor) -> Tensor:
            return self.worth(critics.outputs(features, actions))

        return crr.continuous_loss(*normal, batch.actions, own, value, self.imitation), logs[-1]

    def _taken_values(self, batch: Minibatch) -> Tensor:
        if not self._choices:
            return self.critics.network(batch.inputs, batch.actions)
        values = self.critics.network(batch.inputs).unflatten(1, (-1, self._choices))
        return values.take_along_dim(batch.actions.long()[:, None], 2)[..., 0]

    def _scores(self, rows: int) -> Array:
        """Normal noise for each minibatch: a set for the targets, and then the actor's."""
        components = 0 if self._choices else self.actor.actions.components
        size, sets = min(self.batch_size, rows), 1 + self.imitation.samples
        return self.random.standard_normal((sets * rows // size, size, components), np.float32)

    def kernel_arguments(
        self, shares: list[Samples], rule: OptimizerConfig
    ) -> list[tuple[Any, ...]]:
        settings, share, temperature = self.settings, self.share, self._temperature_for_kernels
        scores = self._scores(len(shares) * len(shares[0].actions))
        options = (
            settings.target_update_interval,
            settings.tau,
            rule,
            _unregularized(rule),
            self.imitation,
        )
        arguments = []
        for rank, learners in enumerate(self.learners_for_kernels):
            own = np.ascontiguousarray(scores[:, rank * share : (rank + 1) * share])
            arguments.append((*learners, temperature, shares[rank], share, own, *options))
        return arguments

    def warm_start(self) -> State:
        return super().warm_start() | {"log_temperature": self.log_temperature.cpu().numpy()}

    def inherit(self, state: State) -> None:
        super().inherit(state)
        if self._learns_temperature and np.isfinite(state.get("log_temperature", math.nan)):
            self.log_temperature.copy_(torch.from_numpy(state["log_temperature"]))

    def state(self) -> State:
        logarithm = self.log_temperature.cpu().numpy()
        return super().state() | {
            "log_temperature": logarithm,
            "temperature": self.temperature.state(),
        }

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.log_temperature.copy_(torch.from_numpy(state["log_temperature"]))
        self.temperature.load_state(state["temperature"])


def _unregularized(rule: OptimizerConfig) -> OptimizerConfig:
    """Clipping and weight decay are meant for the networks, not the temperature."""
    return rule._replace(max_grad_norm=math.inf, weight_decay=0.0)
