"""What every on-policy algorithm shares: rollouts, advantages, epochs, and the critic's loss."""

import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rollick.agents.actor import runs_users_code
from rollick.agents.base import Agent, SpanLimits, SpanPlan, mean_metrics, require_metrics
from rollick.agents.on_policy.actor import StochasticActor
from rollick.agents.on_policy.batch import Prediction, RolloutBatch, minibatches, to_batch
from rollick.agents.on_policy.chunks import Chunks
from rollick.agents.on_policy.cloning import Cloning
from rollick.arrays import MASK, Array, Arrays, Carry, State, prefixed, restore, take, unprefixed
from rollick.data.dataset import Dataset
from rollick.data.replay import slots_for
from rollick.data.rollout import Batch, Rollout
from rollick.data.transition import Transition
from rollick.nets.compiling import compiled
from rollick.nets.network import training_mode
from rollick.notices import warn
from rollick.recording.backend import Recorded, has_stopped, joined
from rollick.recording.padding import padding
from rollick.recording.recorder import Tensors
from rollick.settings.policy_gradient import PolicyGradientSettings
from rollick.settings.schedules import constant

_NUMBERS_AT_ONCE = 1 << 18
"""Minibatches are gathered for many gradient steps at a time, up to this many inputs."""


class OnPolicy(Agent):
    """The base of algorithms that learn from their latest rollout. A subclass gives `policy_loss`.

    Public: `Settings`, `build`, `policy_loss`, `loss`, `settings`, `scheduled` and `device`.
    """

    Settings = PolicyGradientSettings
    Actor = StochasticActor
    actor: StochasticActor
    uses_action_masks = True

    def _set_up(self) -> None:
        settings, network, backend = self.settings, self.actor.network, self.actor.backend
        self.rollout = Rollout(settings.n_envs, settings.n_steps, settings.whole_episodes)
        self.optimizer = self._optimizer(self.actor.parameters)
        heads = [*network.heads, network.critic] if network.critic else network.heads
        self.optimizer.set_decays(heads, settings.layer_weight_decay)
        critic_rate = "critic_learning_rate" if settings.critic_learning_rate else "learning_rate"
        self._set_memory_rate(critic_rate)
        if network.critic is not None:
            for part in filter(None, [network.critic, network.privileged]):
                self.optimizer.set_rate(part, self.scheduled.on_host[critic_rate])
        elif settings.critic_learning_rate:
            warn("critic_learning_rate has no effect: without a baseline there is no critic.")

        length = settings.chunk_length()
        self._chunks = (
            Chunks(network, backend, settings.n_envs, length) if settings.memory else None
        )
        self._cloning: Cloning | None = None
        self._has_entropy_bonus = settings.ent_coef != constant(0)
        is_users = runs_users_code(self.actor, settings)
        self._evaluate = Recorded(self._evaluated, backend, "the network", is_users=is_users)
        self._usual_units = settings.minibatch_size() // length
        numbers = settings.minibatch_size() * self.actor.preprocessor.size
        if self._chunks is not None:
            numbers += self._usual_units * sum(x[0].size for x in self._chunks.carries.values())
        self._steps_at_once = 1 + _NUMBERS_AT_ONCE // numbers
        self._losses: Callable[[RolloutBatch], Tensors] = self._all_losses
        if settings.compile and backend.name == "torch":
            (self._losses,) = compiled([self._all_losses], [network])

    @abstractmethod
    def policy_loss(self, batch: RolloutBatch, log_probs: Tensor) -> Tensor:
        """The actor's loss, from the log-probabilities [rows] of the batch's actions."""

    def loss(self, batch: RolloutBatch, prediction: Prediction) -> Tensors:
        """Scalars by name. `loss` is minimised, a true `stop` ends the update, and all are logged.

        loss = policy loss + vf_coef (V - return)^2 - ent_coef entropy
        """
        policy_loss = self.policy_loss(batch, prediction.log_probs)
        metrics = {"policy_loss": policy_loss, "value_loss": torch.zeros_like(policy_loss)}
        total, metrics["entropy"] = policy_loss, batch.mean(prediction.entropy)
        if self.settings.baseline:
            errors = (prediction.values - batch.returns).square().unbind(1)
            for name, each in zip(("value_loss", "intrinsic_value_loss"), errors, strict=False):
                metrics[name] = batch.mean(each)
                total = total + self.settings.vf_coef * metrics[name]
        if self._has_entropy_bonus:
            total = total - self.scheduled.ent_coef * metrics["entropy"]
        return metrics | {"loss": total}

    def explore(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        return self.actor.act(inputs, carry, first, self.random)

    def plan_span(
        self, inputs: Arrays, carry: Carry, first: Array, limits: SpanLimits
    ) -> SpanPlan | None:
        steps = min(limits.steps, max(self.rollout.steps_needed, 1))
        return self._plan_acting(inputs, carry, first, steps)

    def store(self, transition: Transition) -> int:
        self.rollout.add(transition)
        self.context.rewards.observe(transition)
        return 0

    def truncate(self) -> None:
        self.rollout.truncate()

    def is_ready(self) -> bool:
        return self.rollout.is_full()

    def first_update(self) -> str:
        steps = f"n_envs x n_steps = {self.settings.n_envs * self.settings.n_steps:,} steps"
        whole = " and a whole episode from each environment" if self.settings.whole_episodes else ""
        return f"one needs {steps}{whole}"

    def update(self) -> dict[str, float]:
        settings, batch, chunks = self.settings, self.rollout.take(), self._chunks
        # Masks go with the actions, and not with what the networks read.
        masks = batch.inputs.pop(MASK, None)
        batch.bootstrap_inputs.pop(MASK, None)
        inputs = chunks.read(batch) if chunks else (batch.inputs, batch.bootstrap_inputs)
        if not len(rows := batch.learning_rows):
            return {}
        targets, units = self._targets(batch, *inputs, masks), chunks.useful if chunks else rows
        size = settings.batch_size // settings.chunk_length() if settings.batch_size else len(units)
        orders = units[None].repeat(settings.n_epochs, 0)
        if len(units) > size + (size > 1):
            self.random.permuted(orders, axis=1, out=orders)

        parts = []
        for run in minibatches(orders, size, self._steps_at_once):
            parts.append(self._take_steps(self._gather(batch, targets, run), len(run)))
            if has_stopped(parts[-1]):
                break
        if chunks:
            chunks.release()
        metrics = mean_metrics(joined(parts))
        metrics.pop("stop", None)
        returns, values = targets["returns"][rows, 0], targets["old_values"][rows, 0]
        metrics["explained_variance"] = 1 - _ratio_of_variances(returns - values, returns)
        metrics["learning_rate"] = settings.learning_rate.at(self._progress)
        metrics["ent_coef"] = settings.ent_coef.at(self._progress)
        return metrics

    def add_dataset(self, data: Dataset) -> int:
        size = slots_for(data, self.settings.frame_stack)
        self._cloning = Cloning(self.actor, self.optimizer, self.context, size)
        previous = self.actor.preprocessor.previous
        return self._cloning.replay.extend(previous.add_to(data) if previous else data)

    def pretrain(self, steps: int, imitates: bool) -> dict[str, float]:
        assert self._cloning is not None
        return self._cloning.learn(steps, self.random)

    def forget_data(self) -> None:
        self._cloning = None

    def state(self) -> State:
        cloning = self._cloning
        return super().state() | {
            "optimizer": self.optimizer.state(),
            "rollout": self.rollout.state(),
            "carries": self._carries(),
            "memory_follows_critic": self._memory_rate == "critic_learning_rate",
            "cloning": cloning and [cloning.replay.capacity, cloning.replay.state()],
        }

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self.optimizer.load_state(state["optimizer"])
        self.rollout.load_state(state["rollout"])
        if not state.get("memory_follows_critic"):
            self._set_memory_rate("learning_rate")
        if stored := state.get("cloning"):
            self._cloning = Cloning(self.actor, self.optimizer, self.context, stored[0])
            self._cloning.replay.load_state(stored[1])
        for index, carry in enumerate(self._carries()):
            for key, array in carry.items():
                restore(array, state["carries"][index][key])

    def _set_memory_rate(self, name: str) -> None:
        """For a memory that serves only the critic. An encoder serves the actor too."""
        self._memory_rate = name
        for memory in self.actor.network.memories[1:]:
            self.optimizer.set_rate(memory, self.scheduled.on_host[name])

    def _carries(self) -> list[Arrays]:
        carries, count = (
            self._chunks.carries if self._chunks else {},
            len(self.actor.network.memories),
        )
        return [unprefixed(f"carry{index}", carries) for index in range(count)]

    def _targets(
        self, batch: Batch, inputs: Arrays, bootstrap_inputs: Arrays, masks: Array | None = None
    ) -> Arrays:
        """Advantages and returns. The weights have not changed since acting, so the values and old
        log-probabilities come from one batched pass here, in place of a small one on every step.
        """
        taken = {"actions": batch.actions} | ({} if masks is None else {MASK: masks})
        settings, old = self.settings, self._evaluate.on_rows(inputs | taken)
        values, next_values = (
            old["old_values"],
            self._evaluate.on_rows(bootstrap_inputs)["old_values"],
        )
        rewards, streams = self.context.rewards.of_rollout(batch), settings.streams(self._progress)
        gae_lambda, advantages = settings.gae_lambda if settings.gae else 1, np.empty_like(values)
        for column, stream in enumerate(streams):
            own = rewards[..., column], values[:, column], next_values[:, column]
            advantages[:, column] = batch.advantages(*own, stream, gae_lambda)
        total = advantages @ np.array([stream.weight for stream in streams], np.float32)
        return old | taken | {"advantages": total, "returns": values + advantages}

    @torch.no_grad()
    def _evaluated(self, given: Tensors) -> Tensors:
        """`given` has the inputs or what `Chunks.read` makes of them, and perhaps `actions`."""
        network, actions = self.actor.network, given.pop("actions", None)
        masks = given.pop(MASK, None)
        if network.memories:
            remembered = [given[f"features{index}"] for index in range(len(network.memories))]
            features = network.with_privileged(remembered, given)
        else:
            features = network.features(given)
        results = {"old_values": network.values(features[-1])}
        if actions is not None:
            results["old_log_probs"], _ = network.evaluate_actions(features[0], actions, masks)
        return results

    def _gather(self, batch: Batch, targets: Arrays, units: Array) -> Arrays:
        """The inputs of `_step` for `units` [steps, count], which are rows or else chunks."""
        recorded, (steps, count) = self._recorded, units.shape
        is_usual = count == self._usual_units
        if self._chunks is not None:
            width = count if is_usual else recorded.padded(count, 1)
            inputs, rows = self._chunks.minibatches(units, width, not recorded.is_eager)
            return inputs | take(targets, rows)
        inputs, rows = {}, units
        if not is_usual and not recorded.is_eager:
            # Whole episodes come in every length, so coarser sizes save many recordings.
            size = recorded.padded(count, 64 if self.settings.whole_episodes else 16)
            places, inputs["mask"] = padding(np.full(steps, count), size)
            rows = units[:, places[0]]
        everything = prefixed("inputs", batch.inputs) | targets
        return inputs | {name: each.take(rows, 0) for name, each in everything.items()}

    def _step(self, tensors: Tensors) -> Tensors:
        network, normalizes = self.actor.network, self.settings.normalize_advantage
        with training_mode([network]):
            metrics = self._losses(to_batch(tensors, len(network.memories), normalizes=normalizes))
        metrics["gradient_norm"] = self.optimizer.minimize(metrics["loss"], metrics.get("stop"))
        return metrics

    def _all_losses(self, batch: RolloutBatch) -> Tensors:
        network = self.actor.network
        features = network.features(batch.observations)
        policy = network.evaluate_actions(features[0], batch.actions, batch.action_masks)
        metrics = self.loss(batch, Prediction(*policy, network.values(features[-1])))
        require_metrics(metrics, self.loss, needed=["loss"])
        if network.decoder is not None:
            error = batch.mean(network.reconstruction_loss(features[0], batch.observations))
            metrics["reconstruction_loss"] = error
            metrics["loss"] = metrics["loss"] + network.decoder.weight * error
        return metrics


def _ratio_of_variances(errors: Array, returns: Array) -> float:
    errors, returns = errors - errors.sum() / len(errors), returns - returns.sum() / len(returns)
    total = float(returns @ returns)
    return float(errors @ errors) / total if total else math.nan
