"""What every off-policy algorithm shares: storing steps, deciding when to learn, and sampling."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rollick.agents.actor import inherits
from rollick.agents.base import NO_LIMIT, Agent, SpanLimits, SpanPlan, require_metrics
from rollick.agents.off_policy.actor import ReplayActor
from rollick.agents.off_policy.batch import ReplayBatch, to_batch, to_inputs
from rollick.agents.off_policy.direct import DirectSteps, cases_of
from rollick.agents.off_policy.steps import GradientSteps
from rollick.arrays import MASK, Array, Arrays, Carry, State
from rollick.data.dataset import Dataset
from rollick.data.mixed_sampler import MixedSampler
from rollick.data.replay import Replay, slots_for
from rollick.data.sampler import Sampler
from rollick.data.transition import Transition
from rollick.errors import InputError
from rollick.kernels import rollout
from rollick.kernels.acting import Exploration
from rollick.kernels.learning import Learner
from rollick.nets.compiling import compiled
from rollick.nets.heads import Heads
from rollick.nets.network import Inputs, training_mode
from rollick.nets.parameters import FlatParameters, load_arrays, to_arrays
from rollick.nets.train_state import NetworkT, TrainState
from rollick.recording.recorder import Tensors
from rollick.settings.replay import ReplaySettings

_NUMBERS_AT_ONCE = 1 << 18
"""Minibatches are drawn for many gradient steps at a time, up to this many inputs."""
_SHORTEST_SPAN, _LONGEST_SPAN = 3, 256
"""A shorter span is slower than single steps. Schedules are computed ahead for a whole span."""
_WARMUP_EFFORT = 5
"""During `critic_warmup`, an update takes this many times its gradient steps. A value moves back
about one transition in 1 / tau of them, so the critics would otherwise lag far behind the data."""


class OffPolicy(Agent):
    """The base of algorithms that learn from a replay. A subclass gives `Actor`, `build` and
    `gradient_step`.

    Public: those, `Settings`, `train_actor`, `train_critics`, `minimize`, `every`, `noise_sets`,
    `uses_action_masks`, `actor`, `settings`, `scheduled` and `device`.
    """

    Settings = ReplaySettings
    Actor = ReplayActor
    actor: ReplayActor
    _always_pads = False
    """Its results depend on the copies that pad a minibatch, so both backends must have them."""

    def _set_up(self) -> None:
        settings, preprocessor = self.settings, self.actor.preprocessor
        self.sampler = self._new_sampler(settings.n_envs, settings.buffer_size)
        self.replay = self.sampler.replay
        self.mixed: MixedSampler | None = None
        """Present where logged data is kept apart from the replay."""
        self.train_states: dict[str, TrainState[Any]] = {}
        self._timesteps, self._steps = 0, GradientSteps(self._take_steps)
        self._ticks = self._collected = 0
        """Steps or episodes towards `train_freq`, and steps of experience, since the last turn."""
        is_warm = settings.pretrain or settings.trained_agent
        self._random_steps = self._learning_starts = 0 if is_warm else settings.learning_starts
        if settings.pretrain and settings.pretrain.data_share:
            # Its first few steps would otherwise fill the replay's share of every minibatch.
            self._learning_starts = settings.learning_starts
        self._chosen = np.empty(0)
        self._direct: dict[tuple[int, bool], DirectSteps] = {}
        """By the size of a minibatch, and whether it imitates."""
        self._in_span: tuple[DirectSteps, int] | None = None
        """What updates within the span under way, and the steps before its first update."""
        self._imitates = False
        self.holds_actor = False
        """Whether only the critics learn for now, in `pretrain.critic_warmup`."""
        self._at_hand: tuple[ReplayBatch, Tensors] = (None, {})  # type: ignore[assignment]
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

    def action_value(self, observations: Inputs, actions: Tensor) -> Tensor | None:
        """Q(s, a), [rows, 1], for the TD error on held-out data. None: there is no such error."""
        return None

    def train_actor(self, *, has_target: bool, name: str = "actor") -> TrainState[Any]:
        """In `build`: give the actor's network an optimiser and, if wanted, a target."""
        return self._new_train_state(name, self.actor.network, self.actor.parameters, has_target)

    def train_critics(
        self, hidden: Sequence[int], widths: Sequence[int], name: str = "critics"
    ) -> TrainState[Any]:
        """In `build`: a critic for each of `widths`, with an optimiser and a target.

        They share an encoder and a memory of their own, and read the action's continuous part.
        """
        network = self._critic_network(hidden, widths, self.actor.actions.continuous)
        return self._train_critic(name, network, has_target=True)

    def minimize(self, train_state: TrainState[Any], loss: Tensor) -> None:
        """In `gradient_step`: a step of that network's optimiser."""
        network, batch, metrics = train_state.network, *self._at_hand
        if self.holds_actor and network is self.actor.network:
            return
        if network.decoder is not None:
            features = network.features(batch.observations)[0]
            error = batch.mean(network.reconstruction_loss(features, batch.observations))
            loss, metrics["reconstruction_loss"] = loss + network.decoder.weight * error, error
        norm = train_state.optimizer.minimize(loss)
        # The first norm is logged. Of the others, only a NaN shows.
        first = metrics.get("gradient_norm")
        metrics["gradient_norm"] = norm if first is None else first + 0 * norm

    def every(self, period: int) -> bool:
        """In `gradient_step`: whether this step ends a `period`. Each answer is recorded."""
        return self._steps.ends(period)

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

    def plan_span(
        self, inputs: Arrays, carry: Carry, first: Array, limits: SpanLimits
    ) -> SpanPlan | None:
        if self._timesteps < max(self._random_steps, self._learning_starts):
            return None
        if not (inherits(self, "exploration_action", "store") and inherits(self.actor, "choose")):
            return None
        (count, unit), most = self.settings.train_freq, min(limits.steps, _LONGEST_SPAN)
        left = count - self._ticks if self._ticks < count else count
        steps, episodes = (min(most, left), NO_LIMIT) if unit == "step" else (most, left)
        direct, each = self._direct.get((self.settings.batch_size, False)), self._steps_per_update()
        if direct is not None and unit == "step" and each and limits.quiet_episodes > 0:
            ends = limits.quiet_steps, self._steps_until_needed()
            if (longer := min(most, *ends, left + direct.longest_call // each * count)) > steps:
                steps, episodes = longer, limits.quiet_episodes
        if steps < _SHORTEST_SPAN or not (
            planned := self._plan_acting(inputs, carry, first, steps)
        ):
            return None

        (plan, carry), actions = planned, self.actor.actions
        self._chosen = np.empty((plan.steps * len(first), actions.components), np.float32)
        exploration = self._exploration(map(limits.progress_after, range(plan.steps)))._replace(
            chosen=self._chosen.reshape(plan.steps, len(first), -1),
            stretch=np.concatenate(actions.middle_and_half_range),
        )
        plan = plan._replace(episodes=min(episodes, limits.episodes), exploration=exploration)
        if direct is not None and unit == "step" and (times := range(left, plan.steps, count)):
            schedules = self.scheduled.table([*map(limits.progress_after, times)])
            direct.prepare(self._steps.count)
            self._in_span = direct, left
            plan = plan._replace(
                is_shareable=plan.is_shareable or direct.is_shareable,
                learner=direct.learner,
                updates=rollout.Updates(left, count, each, *schedules),
            )
        return plan, carry

    def store(self, transition: Transition) -> int:
        envs, chosen, updates = self.settings.n_envs, self._chosen, 0
        if len(transition.valid) < len(chosen):
            chosen = chosen[: len(transition.valid)]
        if self._in_span is not None:
            updates, stored = self._finish_updates_in_span()
            transition, chosen = transition.part(slice(stored, None)), chosen[stored:]
        slots = self.replay.add(transition, chosen)
        self.context.rewards.observe_stored(transition, self.replay, slots)
        count, unit = self.settings.train_freq
        if self._ticks >= count:
            self._ticks = self._collected = 0
        steps = sum(transition.valid.tolist())
        self._timesteps += steps
        self._collected += steps
        self._ticks += -(-steps // envs) if unit == "step" else sum(transition.ended.tolist())
        return updates

    def truncate(self) -> None:
        self._in_span = None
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
        warmup = settings.pretrain.critic_warmup if self.mixed else 0
        self.holds_actor = 0 < self._timesteps <= warmup
        steps *= _WARMUP_EFFORT if self.holds_actor else 1
        return self._learn(steps, settings.batch_size, False) if steps else {}

    def add_dataset(self, data: Dataset) -> int:
        return self.replay.extend(self.as_stored(data))

    def keep_dataset(self, data: Dataset) -> None:
        """In a store of its own, which has room for all of it."""
        if self.settings.pretrain.critic_warmup and not self._critics():
            raise InputError(
                f"pretrain.critic_warmup has no meaning for {self.settings.algo}, which acts by "
                "its critic. Leave it out."
            )
        self._keep(slots_for(data, self.settings.frame_stack)).extend(self.as_stored(data))

    def as_stored(self, data: Dataset) -> Dataset:
        if (previous := self.actor.preprocessor.previous) is not None:
            data = previous.add_to(data)
        return data._replace(actions=self.actor.actions.to_unit(data.actions))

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
        for train_state in self.train_states.values():
            train_state.reset_target()

    def state(self) -> State:
        return super().state() | {
            "counts": [self._timesteps, self._ticks, self._collected],
            "gradient_steps": self._steps.count,
            "learning_starts": self._learning_starts,
            "learners": {name: each.state() for name, each in self.train_states.items()},
            "replay": self.replay.state(),
            "logged": self.mixed and self.mixed.logged.replay.sized_state(),
            "latest": self._steps.latest,
            **self.sampler.state(),
        }

    def load_state(self, state: State) -> None:
        super().load_state(state)
        self._timesteps, self._ticks, self._collected = state["counts"]
        self._learning_starts = state.get("learning_starts", self._random_steps)
        for name, train_state in self.train_states.items():
            train_state.load_state(state["learners"][name])
        self.replay.load_state(state["replay"])
        if logged := state.get("logged"):
            self._keep(logged["capacity"]).load_state(logged)
        self.sampler.load_state(state)
        # The release's runs have these two in other places.
        counts = (each["optimizer"]["count"] for each in state["learners"].values())
        self._steps.count = state.get("gradient_steps", max(counts))
        latest = {key: float(state[key]) for key in state.keys() & {"actor_loss"}}
        self._steps.latest = state.get("latest", latest | state.get("reconstruction", {}))

    def _new_sampler(self, envs: int, size: int) -> Sampler:
        """With an empty replay."""
        settings, context, preprocessor = self.settings, self.context, self.actor.preprocessor
        replay = Replay(
            preprocessor.layout,
            self.actor.actions.components,
            envs,
            size,
            settings.frame_stack,
            settings.prioritized_replay,
            keeps_infos=bool(settings.her and settings.her.copy_info_dict),
            previous=preprocessor.previous,
            keeps_bonuses=context.rewards.stores_bonuses,
        )
        return Sampler(replay, settings, preprocessor, *context)

    def _keep(self, size: int) -> Replay:
        logged = self._new_sampler(1, size)
        logged.replay.is_logged = True
        self.mixed = MixedSampler(logged, self.sampler, self.settings)
        return logged.replay

    def _critic_network(
        self, hidden: Sequence[int], widths: Sequence[int], action_size: int
    ) -> Heads:
        inputs = self.actor.preprocessor
        return Heads(inputs, self.settings, hidden, widths, action_size=action_size, acts=False)

    def _train_critic(
        self, name: str, network: NetworkT, *, has_target: bool
    ) -> TrainState[NetworkT]:
        network = network.to(self.device).eval()
        train_state = self._new_train_state(name, network, FlatParameters(network), has_target)
        if self.settings.critic_learning_rate:
            train_state.optimizer.set_rate(network, self.scheduled.on_host["critic_learning_rate"])
        return train_state

    def _new_train_state(
        self, name: str, network: Heads, parameters: FlatParameters, has_target: bool
    ) -> TrainState[Any]:
        while name in self.train_states:  # Each needs a key of its own in the checkpoint.
            name += "_"
        optimizer = self._optimizer(parameters)
        optimizer.set_decays(network.heads, self.settings.layer_weight_decay)
        train_state = TrainState(network, optimizer, has_target=has_target)
        self.train_states[name] = train_state
        if self.settings.compile and self.actor.backend.name == "torch":
            networks = train_state.networks
            forwards = compiled([each.forward for each in networks], networks)
            for each, forward in zip(networks, forwards, strict=True):
                each.forward = forward  # type: ignore[method-assign]
        return train_state

    def _critics(self) -> dict[str, Heads]:
        networks = {name: each.network for name, each in self.train_states.items()}
        return {name: each for name, each in networks.items() if each is not self.actor.network}

    def _exploration(self, progresses: Iterable[float]) -> Exploration:
        """`exploration_action` for a span, whose steps come at these points of the run."""
        return Exploration()

    def _steps_until_needed(self) -> int:
        """Until `store` does something that an update depends on."""
        return NO_LIMIT

    def _steps_per_update(self) -> int:
        steps = self.settings.gradient_steps
        return steps if steps >= 0 else self.settings.train_freq[0] * self.settings.n_envs

    def _finish_updates_in_span(self) -> tuple[int, int]:
        """How many there were, and the rows that the span has stored for them."""
        assert self._in_span is not None
        (direct, first), self._in_span, before = self._in_span, None, self._steps.count
        self._steps.count, _ = direct.results(self._steps.latest)
        if not (updates := (self._steps.count - before) // self._steps_per_update()):
            return 0, 0
        rows = (first + (updates - 1) * self.settings.train_freq[0]) * self.settings.n_envs
        self._timesteps, self._ticks, self._collected = self._timesteps + rows, 0, 0
        return updates, rows

    def _learn(self, steps: int, size: int, imitates: bool) -> dict[str, float]:
        """That many gradient steps on minibatches of `size`. Returns their mean metrics."""
        direct = self._direct.get((size, imitates))
        if direct is not None and steps <= direct.longest_call:
            self.scheduled.set(self._progress)
            with self.actor.backend.workspace.lock:
                direct.prepare(self._steps.count)
                direct.take(steps)
            self._steps.count, means = direct.results(self._steps.latest)
        else:
            means = self._sample_and_learn(steps, size, imitates)
        means["learning_rate"] = self.settings.learning_rate.at(self._progress)
        return self._steps.latest | means

    def _sample_and_learn(self, steps: int, size: int, imitates: bool) -> dict[str, float]:
        self._imitates, sets, parts = imitates, self.noise_sets(imitates), []
        sampler = self.mixed or self.sampler
        most = 1 + self._draws_many * _NUMBERS_AT_ONCE // (size * self.actor.preprocessor.size)
        for done in range(0, steps, most):
            count = min(most, steps - done)
            sample, noise = sampler.draw(count * size, self.random, self._progress), None
            rows = len(sample.actions) // count
            if sets:
                actions = self.actor.actions
                shape = count, sets, rows, actions.continuous or actions.components
                noise = self.random.standard_normal(shape, np.float32)
            pads = self._always_pads or not self._recorded.is_eager
            inputs = to_inputs(sample, count, size, pads, noise)
            parts += self._steps.take(inputs, count, (imitates, self.holds_actor))
            if sample.weights is not None:
                sampler.reprioritize(sample, parts[-1].arrays["td_errors"][0, :rows])
        means = self._steps.means(parts, steps)
        if (size, imitates) not in self._direct and (direct := self._find_direct(inputs, most)):
            self._direct[size, imitates] = direct
        return means

    def _find_direct(self, inputs: Arrays, steps_at_once: int) -> DirectSteps | None:
        """A user's algorithm has none, since its recordings are checked now and then."""
        if self._own or self.mixed or (scaling := self.sampler.for_kernels()) is None:
            return None
        programs = {}
        for case in cases_of(self._steps.periods):
            program = self._recorded.recorded(inputs, ((self._imitates, False), *case))
            if program is None or program.draws_noise:
                return None
            programs[case] = program
        gamma, size = float(self.settings.gamma), inputs["actions"].shape[1]
        sampling = self.replay.ring, scaling, self.random, gamma, self.settings.n_steps, size
        describe = functools.partial(Learner, *sampling, steps_at_once=steps_at_once)
        return DirectSteps(programs, self._steps.periods, [*self._steps.latest], describe)

    def _step(self, tensors: Tensors) -> Tensors:
        batch, is_prioritized = (
            to_batch(tensors, self.actor.network, self.settings),
            "weights" in tensors,
        )
        step = self.imitation_step if self._imitates else self.gradient_step
        self._at_hand = batch, {}
        with training_mode(each.network for each in self.train_states.values()):
            metrics = step(batch)
        require_metrics(metrics, step, needed=["td_errors"] * is_prioritized)
        errors = metrics.pop("td_errors", None)
        if is_prioritized and errors is not None:
            metrics["td_errors"] = errors.detach().abs().reshape(len(errors), -1).mean(1)
        return metrics | self._at_hand[1]
