"""What every off-policy algorithm shares: storing steps, deciding when to learn, and sampling."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from rollick.agents.base import Agent, finite, require_metrics
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.batch import ReplayBatch, to_batch, to_inputs
from rollick.arrays import MASK, Array, Arrays, Carry, State, take
from rollick.data.dataset import Dataset
from rollick.data.replay import Replay
from rollick.data.sampler import Sampler
from rollick.data.transition import Transition
from rollick.nets.compiling import compiled
from rollick.nets.heads import Heads
from rollick.nets.network import training_mode
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.nets.train_state import TrainState
from rollick.recording.backend import Steps
from rollick.recording.recorder import Tensors
from rollick.settings.replay import ReplaySettings

_NUMBERS_AT_ONCE = 1 << 18
"""Minibatches are drawn for many gradient steps at a time, up to this many inputs."""


class OffPolicy(Agent):
    """The base of algorithms that learn from a replay. A subclass gives `Actor`, `build` and
    `gradient_step`.

    Public: those, `Settings`, `train_actor`, `train_critics`, `minimize`, `every`, `noise_sets`,
    `uses_action_masks`, `actor`, `settings`, `scheduled` and `device`.
    """

    Settings = ReplaySettings
    Actor = ReplayActor
    actor: ReplayActor

    def _set_up(self) -> None:
        settings, context, preprocessor = self.settings, self.context, self.actor.preprocessor
        self.replay = Replay(
            preprocessor.layout,
            self.actor.actions.components,
            settings.n_envs,
            settings.buffer_size,
            settings.frame_stack,
            settings.prioritized_replay,
            keeps_infos=bool(settings.her and settings.her.copy_info_dict),
        )
        self.sampler = Sampler(
            self.replay,
            settings,
            preprocessor,
            context.reward_scaler,
            context.goals,
            context.rewards,
        )
        self.learners: dict[str, TrainState] = {}
        self._timesteps = self._gradient_steps = 0
        self._ticks = self._collected = 0
        """Steps or episodes towards `train_freq`, and steps of experience, since the last turn."""
        is_warm = settings.pretrain or settings.trained_agent
        self._random_steps = self._learning_starts = 0 if is_warm else settings.learning_starts
        self._chosen = np.empty(0)
        self._periods: list[int] = []
        self._cases: set[tuple[bool, ...]] = set()
        self._imitates = False
        self._at_hand: tuple[ReplayBatch, Tensors] = (None, {})  # type: ignore[assignment]
        self._latest: dict[str, float] = {}
        """Of the metrics. One that only some steps have keeps its latest value."""
        # Priorities change with each step, and windows and images are too large to gain anything.
        self._draws_many = not (settings.prioritized_replay or settings.memory)
        self._draws_many &= not preprocessor.image_shapes

    @abstractmethod
    def gradient_step(self, batch: ReplayBatch) -> Tensors:
        """Learn from a minibatch, and return scalars to log by name.

        For prioritised replay, also return `td_errors` [rows, ...], and use `batch.weights`.
        """

    def imitation_step(self, batch: ReplayBatch) -> Tensors:
        """The same, for the ways to pretrain that the settings list besides `normal`."""
        raise NotImplementedError

    def noise_sets(self, imitates: bool) -> int:
        """How many sets of noise a step reads from `batch.noise`."""
        return 0

    def train_actor(self, *, has_target: bool, name: str = "actor") -> TrainState:
        """In `build`: give the actor's network an optimiser and, if wanted, a target."""
        return self._train_state(name, self.actor.network, self.actor.parameters, has_target)

    def train_critics(
        self, hidden: Sequence[int], widths: Sequence[int], name: str = "critics"
    ) -> TrainState:
        """In `build`: a critic for each of `widths`, with an optimiser and a target.

        They share an encoder and a memory of their own, and read the action's continuous part.
        """
        actor, settings = self.actor, self.settings
        size = actor.actions.continuous
        network = Heads(actor.preprocessor, settings, hidden, widths, action_size=size, acts=False)
        network = network.to(self.device).eval()
        critics = self._train_state(name, network, FlatParameters(network), True)
        if settings.critic_learning_rate:
            critics.optimizer.set_rate(network, self.scheduled.on_host["critic_learning_rate"])
        return critics

    def minimize(self, learner: TrainState, loss: Tensor) -> None:
        """In `gradient_step`: a step of that network's optimiser."""
        network, batch, metrics = learner.network, *self._at_hand
        if network.decoder is not None:
            features = network.features(batch.observations)[0]
            error = batch.mean(network.reconstruction_loss(features, batch.observations))
            loss, metrics["reconstruction_loss"] = loss + network.decoder.weight * error, error
        norm = learner.optimizer.minimize(loss)
        # The first norm is logged. Of the others, only a NaN shows.
        first = metrics.get("gradient_norm")
        metrics["gradient_norm"] = norm if first is None else first + 0 * norm

    def every(self, period: int) -> bool:
        """In `gradient_step`: whether this step ends a `period`. Each answer is recorded."""
        if period > 1 and period not in self._periods:
            self._periods.append(period)
        return (self._gradient_steps + 1) % period == 0

    def exploration_action(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        """Exploring actions once the warm-up is over, as the replay holds them."""
        return self.actor.choose(inputs, carry, first, self.random)

    def explore(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        if self._timesteps < self._random_steps:
            self._chosen = self.actor.uniform(len(first), self.random, inputs.get(MASK))
            if self.settings.memory:
                # The episode in which the warm-up ends is remembered from its start.
                _, carry = self.actor.choose(inputs, carry, first, None)
        else:
            self._chosen, carry = self.exploration_action(inputs, carry, first)
        return self.actor.actions.from_unit(self._chosen), carry

    def store(self, transition: Transition) -> None:
        self.replay.add(transition, self._chosen)
        self.context.rewards.observe(transition)
        count, unit = self.settings.train_freq
        if self._ticks >= count:
            self._ticks = self._collected = 0
        steps = sum(transition.valid.tolist())
        self._timesteps += steps
        self._collected += steps
        self._ticks += bool(steps) if unit == "step" else sum(transition.ended.tolist())

    def truncate(self) -> None:
        self.replay.truncate()

    def is_ready(self) -> bool:
        return (
            self._ticks >= self.settings.train_freq[0] and self._timesteps > self._learning_starts
        )

    def first_update(self) -> str:
        count, unit = self.settings.train_freq
        return (
            f"one comes every train_freq = {count} {unit}s, once more than learning_starts = "
            f"{self._learning_starts:,} steps are stored"
        )

    def update(self) -> dict[str, float]:
        settings = self.settings
        steps = self._collected if settings.gradient_steps < 0 else settings.gradient_steps
        return self._learn(steps, settings.batch_size, False) if steps else {}

    def add_dataset(self, data: Dataset) -> int:
        return self.replay.extend(data._replace(actions=self.actor.actions.to_unit(data.actions)))

    def pretrain(self, steps: int, imitates: bool) -> dict[str, float]:
        return self._learn(steps, self.settings.pretrain.batch_size, imitates)

    def wait_for_replay(self) -> int:
        """Fill the replay to `learning_starts` with the policy's own steps. Returns how many.

        Updates on the first few steps alone would undo what an inherited policy has learned.
        """
        self._learning_starts = max(0, self.settings.learning_starts - len(self.replay))
        return self._learning_starts

    def warm_start(self) -> State:
        return {name: to_arrays(each.state_dict()) for name, each in self._critics().items()}

    def inherit(self, state: State) -> None:
        for name, network in self._critics().items() if state else ():
            load_arrays(network.state_dict(), state.get(name) or state["learners"][name]["weights"])
        for learner in self.learners.values():
            learner.reset_target()

    def state(self) -> State:
        return super().state() | {
            "counts": [self._timesteps, self._ticks, self._collected],
            "gradient_steps": self._gradient_steps,
            "learning_starts": self._learning_starts,
            "learners": {name: learner.state() for name, learner in self.learners.items()},
            "replay": self.replay.state(),
            "latest": self._latest,
            **self.sampler.state(),
        }

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._timesteps, self._ticks, self._collected = state["counts"]
        self._learning_starts = state.get("learning_starts", self._random_steps)
        for name, learner in self.learners.items():
            learner.load_state(state["learners"][name])
        self.replay.load_state(state["replay"])
        self.sampler.load_state(state)
        # The release's runs have these two in other places.
        counts = (each["optimizer"]["count"] for each in state["learners"].values())
        self._gradient_steps = state.get("gradient_steps", max(counts))
        latest = {key: float(state[key]) for key in state.keys() & {"actor_loss"}}
        self._latest = state.get("latest", latest | state.get("reconstruction", {}))

    def _train_state(
        self, name: str, network: Heads, parameters: FlatParameters, has_target: bool
    ) -> TrainState:
        optimizer = self._optimizer(parameters)
        optimizer.set_decays(network.heads, self.settings.layer_weight_decay)
        self.learners[name] = learner = TrainState(network, optimizer, has_target=has_target)
        if self.settings.compile and self.actor.backend.name == "torch":
            forwards = compiled([each.forward for each in learner.networks], learner.networks)
            for each, forward in zip(learner.networks, forwards, strict=True):
                each.forward = forward  # type: ignore[method-assign]
        return learner

    def _critics(self) -> dict[str, Heads]:
        networks = {name: learner.network for name, learner in self.learners.items()}
        return {name: each for name, each in networks.items() if each is not self.actor.network}

    def _learn(self, steps: int, size: int, imitates: bool) -> dict[str, float]:
        """That many gradient steps on minibatches of `size`. Returns their mean metrics."""
        self._imitates, sets, parts = imitates, self.noise_sets(imitates), []
        most = 1 + self._draws_many * _NUMBERS_AT_ONCE // (size * self.actor.preprocessor.size)
        for done in range(0, steps, most):
            count = min(most, steps - done)
            sample, noise = self.sampler.draw(count * size, self.random, self._progress), None
            rows = len(sample.actions) // count
            if sets:
                actions = self.actor.actions
                shape = count, sets, rows, actions.continuous or actions.components
                noise = self.random.standard_normal(shape, np.float32)
            inputs = to_inputs(sample, count, size, not self._recorded.is_eager, noise)
            parts += self._steps_by_case(inputs, count)
            if sample.weights is not None:
                self.sampler.reprioritize(sample, parts[-1].arrays["td_errors"][0, :rows])
        return self._metrics(parts, steps)

    def _steps_by_case(self, inputs: Arrays, steps: int) -> list[Steps]:
        """Steps for which `every` gives the same answers are taken in one call."""
        parts, done = [], 0
        while done < steps:
            left = [period - self._gradient_steps % period for period in self._periods]
            case = self._imitates, *[each == 1 for each in left]
            # A new case may ask about a period that is not known yet.
            count = max(1, min([steps - done + 1, *left]) - 1) if case in self._cases else 1
            self._cases.add(case)
            own = inputs if count == steps else take(inputs, slice(done, done + count))
            parts.append(self._take_steps(own, count, case))
            done += count
            self._gradient_steps += count
        return parts

    def _metrics(self, parts: list[Steps], steps: int) -> dict[str, float]:
        totals: dict[str, float] = {}
        counts: dict[str, int] = {}
        for names, scalars, _ in parts:
            self._latest |= finite(names, scalars[-1].tolist())
            if steps > 1:
                for name, total in finite(names, scalars.sum(0, float).tolist()).items():
                    totals[name] = totals.get(name, 0.0) + total
                    counts[name] = counts.get(name, 0) + len(scalars)
        metrics = self._latest | {k: x / steps for k, x in totals.items() if counts[k] == steps}
        metrics["learning_rate"] = self.settings.learning_rate.at(self._progress)
        return metrics

    def _step(self, tensors: Tensors) -> Tensors:
        batch, is_prioritized = (
            to_batch(tensors, self.actor.network, self.settings),
            "weights" in tensors,
        )
        step = self.imitation_step if self._imitates else self.gradient_step
        self._at_hand = batch, {}
        with training_mode(each.network for each in self.learners.values()):
            metrics = step(batch)
        require_metrics(metrics, step, needed=["td_errors"] * is_prioritized)
        errors = metrics.pop("td_errors", None)
        if is_prioritized and errors is not None:
            metrics["td_errors"] = errors.detach().abs().reshape(len(errors), -1).mean(1)
        return metrics | self._at_hand[1]
