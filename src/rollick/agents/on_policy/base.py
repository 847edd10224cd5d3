"""PPO, A2C, multi-actor A2C and REINFORCE: one agent. `policy_gradient_torch` has its loss.

Schulman et al., arXiv 1707.06347. Without clipping, and with one step on the whole rollout, PPO is
A2C (Huang et al., arXiv 2205.09123). With whole episodes and plain returns, that is REINFORCE.
"""

import math
from typing import Any

import numpy as np
from torch import Tensor

from rollick.agents.base import Actor, Agent, AgentContext, Backend, finite
from rollick.agents.exploration import held_noise
from rollick.agents.kernel_calls import steps_in_a_call
from rollick.agents.on_policy import cloning
from rollick.agents.on_policy.chunks import Chunks
from rollick.agents.on_policy.policy_gradient_kernels import Kernels
from rollick.agents.on_policy.policy_gradient_torch import Torch, loss
from rollick.arrays import Array, Arrays, Carry, State
from rollick.data.dataset import Dataset
from rollick.data.preprocessor import Preprocessor
from rollick.data.rollout import Batch, Rollout
from rollick.data.transition import Transition
from rollick.envs.spaces.actions import ActionLayout
from rollick.kernels.policy_gradient import (
    METRICS,
    Objective,
    Targets,
)
from rollick.nets.actor_critic import ActorCritic
from rollick.nets.compiling import compiled
from rollick.nets.optimizer import Optimizer, step_rule
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.nets.state_dependent import StateDependent
from rollick.notices import warn
from rollick.settings.policy_gradient import PolicyGradientSettings


class StochasticActor(Actor):
    network: ActorCritic

    def __init__(
        self,
        settings: PolicyGradientSettings,
        preprocessor: Preprocessor,
        actions: ActionLayout,
        backend: Backend,
    ) -> None:
        self.network = ActorCritic(preprocessor, actions, settings).to(backend.device).eval()
        self.parameters = FlatParameters(self.network)
        self.engine: Any
        """`Kernels` or `Torch`."""
        if backend.name == "kernels":
            self.engine = Kernels(self.network, self.parameters)
        else:
            self.engine = Torch(self.network, backend.device)
        self._settings, self._distribution = settings, self.network.distribution

    def act(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        distribution = self._distribution
        if isinstance(distribution, StateDependent):
            noise, carry = held_noise(
                self._settings, distribution.noise_shape, carry, first, random
            )
        elif random is None:
            noise = np.zeros((len(first), distribution.width))
        else:
            noise = distribution.noise(random, len(first))
        return self.engine.act(inputs, carry, first, noise)

    def most_likely(self, outputs: Tensor) -> Tensor:
        return self._distribution.sample(outputs, outputs.new_zeros(()))


class OnPolicy(Agent):
    actor_class = StochasticActor
    actor: StochasticActor

    def __init__(
        self,
        settings: PolicyGradientSettings,
        actor: StochasticActor,
        task: AgentContext,
        random: np.random.Generator,
    ) -> None:
        self.settings = settings
        self.actor = actor
        self.random = random
        self.rewards, self._task = task.rewards, task
        self._cloning: cloning.Cloning | None = None
        self.optimizer = Optimizer(actor.parameters)
        heads, critic = actor.network.heads, actor.network.critic
        self.adjust(self.optimizer, [*heads, critic] if critic else heads, critic, settings)
        self._memory_rate = settings.critic_learning_rate or settings.learning_rate
        """For a memory that serves only the critic. An encoder serves the actor too."""
        if settings.critic_learning_rate:
            if critic is None:
                warn("critic_learning_rate has no effect: without a baseline there is no critic.")
            for memory in actor.network.memories[1:]:
                self.optimizer.set_rate(memory, lambda: self._memory_rate.at(self.progress))
        if isinstance(actor.engine, Kernels):
            actor.engine.plan_updates(task, settings.activation_fn)
        self.rollout = Rollout(settings.n_envs, settings.n_steps, settings.whole_episodes)
        self._carries = actor.network.blank_carries(np.zeros(settings.n_envs))
        """Each memory's, from the start of the rollout."""

    def plan_span(self, most: int) -> tuple[Any, Array] | None:
        engine, envs = self.actor.engine, self.settings.n_envs
        distribution = self.actor.network.distribution
        if not isinstance(engine, Kernels) or isinstance(distribution, StateDependent):
            return None
        most = min(most, steps_in_a_call(envs, len(engine.actor[0])))
        steps = min(most, max(self.rollout.steps_needed, 1))
        noise = distribution.noise(self.random, steps * envs)
        return engine.actor, noise.reshape(steps, envs, -1)

    def store(self, transition: Transition) -> None:
        self.rollout.add(transition)

    def truncate(self) -> None:
        self.rollout.truncate()

    def is_ready(self) -> bool:
        return self.rollout.is_full()

    def update(self) -> dict[str, float]:
        settings, batch = self.settings, self.rollout.take()
        rows, chunks = batch.learning_rows, self.chunks(batch)
        if not len(rows):
            return {}
        targets = self.targets(batch, chunks)
        objective = self.objective(self.progress)
        rule = step_rule(settings, self.progress, settings.max_grad_norm)
        units = chunks.useful if chunks else rows
        size = settings.batch_size // settings.chunk_length() if settings.batch_size else len(units)
        bounds = minibatch_bounds(len(units), size)
        orders = np.tile(units, (settings.n_epochs, 1))
        if len(bounds) > 2:
            self.random.permuted(orders, axis=1, out=orders)
        means = self.actor.engine.learn(
            chunks or batch.inputs, targets, orders, bounds, objective, self.optimizer, rule
        )

        metrics = finite(METRICS, means)
        metrics["loss"] = (
            metrics["policy_loss"]
            + objective.value_weight * (metrics["value_loss"] + metrics["intrinsic_value_loss"])
            - objective.entropy_weight * metrics["entropy"]
        )
        if targets.values.shape[1] == 1:
            del metrics["intrinsic_value_loss"]
        if (decoder := self.actor.network.decoder) is None:
            del metrics["reconstruction_loss"]
        else:
            metrics["loss"] += decoder.weight * metrics["reconstruction_loss"]
        returns, values = targets.returns[rows, 0], targets.values[rows, 0]
        metrics["explained_variance"] = 1 - _ratio_of_variances(returns - values, returns)
        metrics["learning_rate"] = rule.learning_rate
        metrics["ent_coef"] = objective.entropy_weight
        if settings.clip_range is not None:
            return metrics | {"clip_range": objective.clip_range}
        return {name: value for name, value in metrics.items() if name not in _ONLY_WITH_CLIPPING}

    def chunks(self, batch: Batch) -> Chunks | None:
        """With memory, the batch after its pass through that, which moves the carries on."""
        if not self._carries:
            return None
        network, length = self.actor.network, self.settings.chunk_length()
        chunks = Chunks(network, batch, self._carries, length, self.actor.engine.device)
        self._carries = chunks.last_carries
        return chunks

    def targets(self, batch: Batch, chunks: Chunks | None = None) -> Targets:
        """Advantages and returns. The weights have not changed since acting, so the values and old
        log-probabilities come from one batched pass here, in place of a small one on every step.
        """
        settings, engine = self.settings, self.actor.engine
        actions = None if settings.clip_range is None else batch.actions
        inputs, edges = (
            (chunks.features, chunks.bootstrap_features)
            if chunks
            else (batch.inputs, batch.bootstrap_inputs)
        )
        log_probabilities, values = engine.evaluate_actions(inputs, actions)
        bootstrap_values, rewards = (
            engine.evaluate_actions(edges, None)[1],
            self.rewards.of_rollout(batch),
        )

        trace, streams = settings.gae_lambda if settings.gae else 1, settings.streams()
        advantages = np.empty_like(values)
        for column, stream in enumerate(streams):
            own = rewards[..., column], values[:, column], bootstrap_values[:, column]
            advantages[:, column] = batch.advantages(*own, stream, trace)
        total = advantages @ np.array([stream.weight for stream in streams], np.float32)
        return Targets(batch.actions, log_probabilities, total, values, values + advantages)

    def objective(self, progress: float) -> Objective:
        settings = self.settings
        clip, value_clip = settings.clip_range, settings.clip_range_vf
        return Objective(
            clip_range=clip.at(progress) if clip else math.inf,
            value_clip_range=value_clip.at(progress) if value_clip else math.inf,
            kl_limit=1.5 * settings.target_kl if settings.target_kl else math.inf,
            entropy_weight=settings.ent_coef.at(progress),
            value_weight=settings.vf_coef,
            normalizes_advantages=settings.normalize_advantage,
        )

    def add_dataset(self, data: Dataset) -> int:
        size = data.size + int(data.ended.sum()) + self.settings.frame_stack
        self._cloning = cloning.Cloning(self.settings, self._task, size)
        return self._cloning.replay.extend(data)

    def pretrain(self, steps: int, imitates: bool) -> dict[str, float]:
        assert self._cloning is not None
        rule = step_rule(self.settings, 0.0, self.settings.max_grad_norm)
        arguments = self.actor.network, self.optimizer, rule, self.random
        history = [self._cloning.step(*arguments) for _ in range(steps)]
        return finite(cloning.METRICS, np.mean(history, axis=0))

    def forget_data(self) -> None:
        self._cloning = None

    def compile(self) -> None:
        (self.actor.engine.loss,) = compiled([loss], [self.actor.network])

    def pool_threads(self, threads: int) -> int:
        engine = self.actor.engine
        return 1 if isinstance(engine, Kernels) and engine.has_own_threads else threads

    def first_update(self) -> str:
        steps = f"n_envs x n_steps = {self.settings.n_envs * self.settings.n_steps:,} steps"
        whole = " and a whole episode from each environment" if self.settings.whole_episodes else ""
        return f"one needs {steps}{whole}"

    def state(self) -> State:
        return {
            "optimizer": self.optimizer.state(),
            "rollout": self.rollout.state(),
            "carries": [to_arrays(carry) for carry in self._carries],
            "memory_follows_critic": self._memory_rate is not self.settings.learning_rate,
            "cloning": self._cloning
            and [self._cloning.replay.capacity, self._cloning.replay.state()],
        }

    def load_state(self, state: State) -> None:
        self.optimizer.load_state(state["optimizer"])
        self.rollout.load_state(state["rollout"])
        if not state.get("memory_follows_critic"):
            self._memory_rate = self.settings.learning_rate
        if stored := state.get("cloning"):
            self._cloning = cloning.Cloning(self.settings, self._task, stored[0])
            self._cloning.replay.load_state(stored[1])
        for index, carry in enumerate(self._carries):
            load_arrays(carry, state["carries"][index])


_ONLY_WITH_CLIPPING = ("approx_kl", "old_approx_kl", "clip_fraction")


def minibatch_bounds(rows: int, size: int) -> Array:
    """A lone last row joins the minibatch before it: alone, it could not be normalised."""
    return np.array([*range(0, max(rows - (size > 1), 1), size), rows])


def _ratio_of_variances(errors: Array, returns: Array) -> float:
    errors, returns = errors - errors.sum() / len(errors), returns - returns.sum() / len(returns)
    total = float(returns @ returns)
    return float(errors @ errors) / total if total else math.nan
