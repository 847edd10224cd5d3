"""PPO, A2C, multi-actor A2C and REINFORCE: one agent, in plain PyTorch.

Schulman et al., arXiv 1707.06347. Without clipping, and with one step on the whole rollout, PPO is
A2C (Huang et al., arXiv 2205.09123). With whole episodes and plain returns, that is REINFORCE.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollick.agents import cloning
from rollick.agents.base import Actor, Agent, Backend, Diverged, Task, finite
from rollick.agents.chunks import Chunks
from rollick.agents.exploration import held_noise
from rollick.agents.policy_gradient_kernels import Kernels
from rollick.arrays import Array, Arrays, Carry, State, take
from rollick.data.dataset import Dataset
from rollick.data.preprocessor import Preprocessor
from rollick.data.rollout import Batch, Rollout
from rollick.data.transition import Transition
from rollick.envs.actions import ActionLayout
from rollick.kernels.optimizer import Rule
from rollick.kernels.policy_gradient import (
    CLIP_FRACTION,
    ENTROPY,
    INTRINSIC_VALUE_LOSS,
    KL,
    METRICS,
    POLICY_LOSS,
    VALUE_LOSS,
    Objective,
    Targets,
)
from rollick.nets.actor_critic import ActorCritic
from rollick.nets.compiling import compiled
from rollick.nets.encoders import Tensors, to_tensors
from rollick.nets.network import Inputs
from rollick.nets.optimizer import Optimizer, step_rule
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.nets.state_dependent import StateDependent
from rollick.settings.policy_gradient import PolicyGradientSettings


def loss(
    network: ActorCritic, inputs: Inputs, targets: Tensors, objective: Any
) -> tuple[Tensor, Tensor]:
    """A minibatch's loss, and `METRICS` but for the last.

    `targets` has the fields of `Targets`. `objective` is an `Objective` with None for what is off.
    """
    features = network.features(inputs)
    outputs = network.outputs(features[0])
    log_probabilities, entropies = network.distribution.assess(outputs, targets["actions"])
    entropy = entropies.mean()

    advantages = targets["advantages"]
    if objective.normalizes_advantages and len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

    figures = outputs.new_zeros(len(METRICS) - 1)
    if objective.clip_range is None:
        policy_loss = -(advantages * log_probabilities).mean()
    else:
        log_ratios = log_probabilities - targets["log_probabilities"]
        ratios = log_ratios.exp()
        clipped = ratios.clamp(1 - objective.clip_range, 1 + objective.clip_range)
        policy_loss = -torch.minimum(ratios * advantages, clipped * advantages).mean()
        with torch.no_grad():
            drift = torch.stack([ratios - 1 - log_ratios, -log_ratios, clipped != ratios])
            figures[KL : CLIP_FRACTION + 1] = drift.mean(1)

    total = policy_loss
    figures[POLICY_LOSS], figures[ENTROPY] = policy_loss.detach(), entropy.detach()
    if network.critic is not None:
        values, old = network.values(features[-1]), targets["values"][:, :1]
        if (limit := objective.value_clip_range) is not None:
            # Only the environment's own stream is clipped.
            values = torch.cat([old + (values[:, :1] - old).clamp(-limit, limit), values[:, 1:]], 1)
        errors = (values - targets["returns"]).square().mean(0)
        total, errors = total + objective.value_weight * errors.sum(), errors.detach()
        figures[VALUE_LOSS], figures[INTRINSIC_VALUE_LOSS] = errors[0], errors[1:].sum()
    if objective.entropy_weight is not None:
        total = total - objective.entropy_weight * entropy
    if network.decoder is not None:
        error = network.reconstruction_loss(features[0], inputs)
        total, figures[-1] = total + network.decoder.weight * error, error.detach()
    return total, figures


class Torch:
    """The three computations that define the algorithm. `Kernels` has the same three."""

    def __init__(self, network: ActorCritic, device: torch.device) -> None:
        self.network = network
        self.device = device
        self.loss: Callable[..., tuple[Tensor, Tensor]] = loss

    def act(self, inputs: Arrays, carry: Carry, first: Array, noise: Array) -> tuple[Array, Carry]:
        network = self.network
        with torch.inference_mode():
            features, carry = network.step(to_tensors(inputs, self.device), carry, first)
            outputs = network.outputs(features)
            if not math.isfinite(outputs.sum().item()):
                raise Diverged("the policy's output")
            shifts = torch.from_numpy(noise.astype(np.float32)).to(self.device)
            actions = network.distribution.sample(outputs, shifts).cpu().numpy()
        if actions.dtype == np.float32 and not np.isfinite(actions).all():
            raise Diverged("the policy's output")
        return actions.astype(np.float32), carry

    @torch.inference_mode()
    def assess(self, inputs: Arrays | list[Tensor], actions: Array | None) -> tuple[Array, Array]:
        """Log-probabilities [rows], or zeros without `actions`, and values [rows, streams].

        With memory, `inputs` are its outputs.
        """
        network = self.network
        features = inputs if isinstance(inputs, list) else [network.encode(inputs, self.device)]
        values = network.values(features[-1]).cpu().numpy()
        if actions is None:
            return np.zeros(len(values), np.float32), values
        taken = torch.from_numpy(actions).to(self.device)
        logs, _ = network.distribution.assess(network.outputs(features[0]), taken)
        return logs.cpu().numpy(), values

    def learn(
        self,
        inputs: Arrays | Chunks,
        targets: Targets,
        orders: Array,
        bounds: Array,
        objective: Objective,
        optimizer: Optimizer,
        rule: Rule,
    ) -> Array:
        """Step on each minibatch that `bounds` cuts from `orders`; return mean `METRICS`.

        `orders` [epochs, units] holds rows of `inputs` or, with memory, its chunks.
        """
        history, terms = [], self._terms(objective)
        self.network.train()
        for units in (units for order in orders for units in np.split(order, bounds[1:-1])):
            minibatch: Inputs
            if isinstance(inputs, Chunks):
                minibatch, rows = inputs.minibatch(units)
            else:
                minibatch, rows = to_tensors(take(inputs, units), self.device), units
            wanted = to_tensors(take(targets._asdict(), rows), self.device)
            total, figures = self.loss(self.network, minibatch, wanted, terms)
            norm, metrics = optimizer.differentiate(total), figures.tolist()
            history.append([*metrics, norm])
            if metrics[KL] > objective.kl_limit or not math.isfinite(norm):
                break
            optimizer.step(rule, norm)
        self.network.eval()
        return np.mean(history, axis=0)

    def _terms(self, objective: Objective) -> Objective:
        terms: dict[str, Any] = {}
        for name in ("clip_range", "value_clip_range", "entropy_weight", "value_weight"):
            value = getattr(objective, name)
            if value == (0 if name == "entropy_weight" else math.inf):
                terms[name] = None
            elif self.loss is not loss:
                # torch.compile would build a new graph for each value of a plain number.
                terms[name] = torch.tensor(value, device=self.device)
        return objective._replace(**terms)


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
                self._settings, distribution.log_std.shape, carry, first, random
            )
        elif random is None:
            noise = np.zeros((len(first), distribution.width))
        else:
            noise = distribution.noise(random, len(first))
        return self.engine.act(inputs, carry, first, noise)

    def most_likely(self, outputs: Tensor) -> Tensor:
        return self._distribution.sample(outputs, outputs.new_zeros(()))


class PolicyGradient(Agent):
    actor_class = StochasticActor
    actor: StochasticActor

    def __init__(
        self,
        settings: PolicyGradientSettings,
        actor: StochasticActor,
        task: Task,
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
        self._spares_blas = isinstance(actor.engine, Kernels) and actor.engine.use_threads(
            task, settings.activation_fn
        )
        self.rollout = Rollout(settings.n_envs, settings.n_steps, settings.whole_episodes)
        self._carries = actor.network.blank_carries(np.zeros(settings.n_envs))
        """Each memory's, from the start of the rollout."""

    def plan_span(self, most: int) -> tuple[Any, Array] | None:
        engine, envs = self.actor.engine, self.settings.n_envs
        distribution = self.actor.network.distribution
        if not isinstance(engine, Kernels) or isinstance(distribution, StateDependent):
            return None
        steps = min(most, max(self.rollout.lacking, 1))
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
            (chunks.features, chunks.edge_features) if chunks else (batch.inputs, batch.edge_inputs)
        )
        log_probabilities, values = engine.assess(inputs, actions)
        edge_values, rewards = engine.assess(edges, None)[1], self.rewards.of_rollout(batch)

        trace, streams = settings.gae_lambda if settings.gae else 1, settings.streams()
        advantages = np.empty_like(values)
        for column, stream in enumerate(streams):
            own = rewards[..., column], values[:, column], edge_values[:, column]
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

    def absorb(self, data: Dataset) -> int:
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

    def blas_threads(self, threads: int) -> int:
        return 1 if self._spares_blas else threads

    def first_update(self) -> str:
        steps = f"n_envs x n_steps = {self.settings.n_envs * self.settings.n_steps:,} steps"
        whole = " and a whole episode from each environment" if self.settings.whole_episodes else ""
        return f"one needs {steps}{whole}"

    def state(self) -> State:
        return {
            "optimizer": self.optimizer.state(),
            "rollout": self.rollout.state(),
            "carries": [to_arrays(carry) for carry in self._carries],
            "cloning": self._cloning
            and [self._cloning.replay.capacity, self._cloning.replay.state()],
        }

    def load_state(self, state: State) -> None:
        self.optimizer.load_state(state["optimizer"])
        self.rollout.load_state(state["rollout"])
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
