"""What DQN, SAC, TQC and TD3 share: storing steps, deciding when to learn, and sampling."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rollick.agents.base import Actor, Agent, AgentContext, Backend, Diverged, finite
from rollick.agents.kernel_calls import steps_in_a_call
from rollick.agents.off_policy.batch import Minibatch, to_minibatch
from rollick.arrays import VECTOR, Array, Arrays, Carry, State
from rollick.data.dataset import Dataset
from rollick.data.replay import Replay
from rollick.data.sampler import Sample, Sampler
from rollick.data.transition import Transition
from rollick.kernels import heads, mlp, product, team
from rollick.kernels import learner as learner_kernels
from rollick.kernels.crr import STRATEGIES, Imitation
from rollick.kernels.learner import Samples
from rollick.kernels.optimizer import OptimizerConfig
from rollick.kernels.team import Team
from rollick.nets.compiling import compiled
from rollick.nets.encoders import to_tensors
from rollick.nets.heads import Heads
from rollick.nets.optimizer import step_rule
from rollick.nets.parameters import FlatParameters
from rollick.nets.train_state import TrainState
from rollick.settings.replay import ReplaySettings

_NUMBERS_AT_ONCE = 1 << 18
"""The kernels take the minibatches of many gradient steps in one call, up to this many inputs."""
_SMALLEST_SHARE = 64
"""With fewer rows for each, exchanging gradients costs a team more than BLAS's threads do."""


class HeadsActor(Actor):
    """An actor that chooses in NumPy, from the outputs of one `Heads` network."""

    network: Heads

    def adopt(self, network: Heads, backend: Backend) -> None:
        self.backend = backend
        self.network = network.to(backend.device).eval()
        self.parameters = FlatParameters(network)
        if backend.name == "kernels":
            tables, activation = self.parameters.tables(network.heads), network.heads[0].activation
            self._for_kernels = self.parameters.values.numpy(), tables, mlp.ACTIVATIONS[activation]

    def outputs(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        if self.backend.name == "kernels":
            outputs = heads.evaluate(*self._for_kernels, inputs[VECTOR])
        else:
            with torch.inference_mode():
                tensors = to_tensors(inputs, self.backend.device)
                features, carry = self.network.step(tensors, carry, first)
                outputs = self.network.outputs(features).cpu().numpy()
        if not np.isfinite(outputs).all():
            raise Diverged("the policy's output")
        return outputs, carry

    @abstractmethod
    def choose(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        """Like `act`, but with actions as the replay holds them."""

    @abstractmethod
    def uniform(self, size: int, random: np.random.Generator) -> Array:
        """Random actions, in that same form."""

    def scale(self, actions: Array) -> Array:
        """From that form to the one that `act` returns."""
        return actions

    def act(
        self, inputs: Arrays, carry: Carry, first: Array, random: np.random.Generator | None
    ) -> tuple[Array, Carry]:
        actions, carry = self.choose(inputs, carry, first, random)
        return self.scale(actions), carry


class OffPolicy(Agent):
    """A subclass gives one gradient step in torch, and the kernel that takes many."""

    metric_names: ClassVar[Sequence[str]]
    kernel: ClassVar[Any]
    """Takes a gradient step for each minibatch, and returns the sums of `metric_names`."""
    stepwise_arguments: ClassVar[tuple[int, ...]]
    """The positions of the kernel's arguments that have rows for each of those steps in turn."""
    actor: HeadsActor
    learners: dict[str, TrainState]

    def __init__(
        self, settings: ReplaySettings, actor: Any, task: AgentContext, random: np.random.Generator
    ) -> None:
        self.settings: Any = settings
        self.actor = actor
        self.random = random
        self.device = actor.backend.device
        self.on_kernels = actor.backend.name == "kernels"
        preprocessor = task.preprocessor
        self.replay = Replay(
            preprocessor.layout,
            task.actions.components,
            settings.n_envs,
            settings.buffer_size,
            settings.frame_stack,
            getattr(settings, "prioritized_replay", False),
        )
        self.sampler = Sampler(
            self.replay, settings, preprocessor, task.reward_scaler, task.goals, task.rewards
        )
        self.rewards = task.rewards
        self.timesteps = 0
        self._ticks = self._collected = 0
        """Steps or episodes towards `train_freq`, and steps of experience, since the last turn."""
        self._task = task
        self._warm_up = (
            0 if settings.pretrain or settings.trained_agent else settings.learning_starts
        )
        """Steps of random actions."""
        self._learning_starts = self._warm_up
        sizes = settings.batch_sizes()
        self.team = Team(_team_size(task.threads, sizes) if self.on_kernels else 1)
        for_blas = task.threads if self.team.size == 1 else 1
        self._by_blocks = self.on_kernels and product.pays_off(settings.activation_fn, for_blas)
        self._reconstruction = {"reconstruction_loss": math.nan} if actor.network.decoder else {}
        self._plan_steps(settings.batch_size, Imitation())

    def _plan_steps(self, batch_size: int, imitation: Imitation) -> None:
        self.batch_size, self.imitation = batch_size, imitation
        self.share = batch_size // self.team.size
        """Each member's rows of a minibatch."""
        self.draws = batch_size // self.settings.chunk_length()
        """Steps drawn for a minibatch. With memory, a chunk begins at each."""
        self._steps_at_once = 1
        if self.on_kernels and self.replay.priorities is None:
            size = batch_size * self._task.preprocessor.vector_size
            self._steps_at_once += _NUMBERS_AT_ONCE // size

    @abstractmethod
    def step_in_torch(self, batch: Minibatch, rule: OptimizerConfig) -> Sequence[float]:
        """One gradient step. Returns the values of `metric_names`."""

    def kernel_arguments(
        self, shares: list[Samples], rule: OptimizerConfig
    ) -> list[tuple[Any, ...]]:
        """Each member's arguments for `kernel`, given its share of the samples."""
        raise NotImplementedError("an agent without kernels sets has_kernels = False on its actor")

    def exploration_action(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        """Exploring actions once the warm-up is over, as the replay holds them."""
        return self.actor.choose(inputs, carry, first, self.random)

    def explore(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        if self.timesteps < self._warm_up:
            self._chosen = self.actor.uniform(len(first), self.random)
            if self.settings.memory:
                # The episode in which the warm-up ends is remembered from its start.
                _, carry = self.actor.outputs(inputs, carry, first)
        else:
            self._chosen, carry = self.exploration_action(inputs, carry, first)
        return self.actor.scale(self._chosen), carry

    def store(self, transition: Transition) -> None:
        self.replay.add(transition, self._chosen)
        self.rewards.observe(transition)
        count, unit = self.settings.train_freq
        if self._ticks >= count:
            self._ticks = self._collected = 0
        steps = sum(transition.valid.tolist())
        self.timesteps += steps
        self._collected += steps
        self._ticks += bool(steps) if unit == "step" else sum(transition.ended.tolist())

    def truncate(self) -> None:
        self.replay.truncate()

    def is_ready(self) -> bool:
        return self._ticks >= self.settings.train_freq[0] and self.timesteps > self._learning_starts

    def update(self) -> dict[str, float]:
        settings = self.settings
        steps = self._collected if settings.gradient_steps < 0 else settings.gradient_steps
        return self.take_steps(steps) if steps else {}

    def add_dataset(self, data: Dataset) -> int:
        return self.replay.extend(data._replace(actions=self._task.actions.to_unit(data.actions)))

    def inherit(self, state: State) -> None:
        for learner in self.learners.values():
            learner.reset_target()

    def wait_for_replay(self) -> int:
        """Fill the replay to `learning_starts` with the policy's own steps. Returns how many.

        Updates on the first few steps alone would undo what an inherited policy has learned.
        """
        self._learning_starts = max(0, self.settings.learning_starts - len(self.replay))
        return self._learning_starts

    def pretrain(self, steps: int, imitates: bool) -> dict[str, float]:
        options = self.settings.pretrain
        how = options.n_action_samples, options.reduce == "max", options.exp_temperature
        imitation = Imitation(STRATEGIES[options.strategy], *how) if imitates else Imitation()
        self._plan_steps(options.batch_size, imitation)
        try:
            return self.take_steps(steps)
        finally:
            self._plan_steps(self.settings.batch_size, Imitation())

    def take_steps(self, steps: int) -> dict[str, float]:
        """That many gradient steps. Returns their mean metrics."""
        rule = step_rule(self.settings, self.progress, self.settings.max_grad_norm)
        means = dict.fromkeys(self.metric_names, 0.0)
        for done in range(0, steps, self._steps_at_once):
            sums = self.learn(min(self._steps_at_once, steps - done), rule)
            for name, total in finite(self.metric_names, sums).items():
                means[name] += total / steps
        return means | self._reconstruction | {"learning_rate": rule.learning_rate}

    def learn(self, steps: int, rule: OptimizerConfig) -> Sequence[float]:
        """Draw minibatches for that many gradient steps, and take them."""
        slots = self.replay.draw(self.random.random(steps * self.draws))
        return self.fit(self.sampler(slots, self.random), rule)

    def fit(self, sample: Sample, rule: OptimizerConfig) -> Sequence[float]:
        if self.on_kernels:
            steps = sample.actions, sample.returns, sample.discounts
            samples = Samples(sample.inputs[VECTOR], *steps, sample.next_inputs[VECTOR])
            return self._fit_in_kernels(samples, rule)
        batch = to_minibatch(sample, self.actor.network, self.device)
        parts: list[torch.nn.Module] = [each.network.encoder for each in self.learners.values()]
        if self.settings.dropout:
            parts += [head for each in self.learners.values() for head in each.network.heads]
        for part in parts:
            part.train()
        metrics = self.step_in_torch(batch, rule)
        for part in parts:
            part.eval()
        return metrics

    def compile(self) -> None:
        networks = [each for learner in self.learners.values() for each in learner.networks]
        forwards = compiled([network.forward for network in networks], networks)
        for network, forward in zip(networks, forwards, strict=True):
            network.forward = forward  # type: ignore[method-assign]

    def with_reconstruction(self, loss: Tensor, batch: Minibatch) -> Tensor:
        """The acting network's `loss`, plus its decoder's if it has one."""
        network = self.actor.network
        if network.decoder is None:
            return loss
        error = network.reconstruction_loss(network.features(batch.inputs)[0], batch.inputs)
        self._reconstruction = {"reconstruction_loss": error.item()}
        return loss + network.decoder.weight * error

    def _fit_in_kernels(self, samples: Samples, rule: OptimizerConfig) -> Sequence[float]:
        shares = [samples]
        if self.team.size > 1:
            shares = [Samples(*parts) for parts in zip(*map(self.split, samples), strict=True)]
        arguments, steps = (
            self.kernel_arguments(shares, rule),
            len(samples.inputs) // self.batch_size,
        )
        if steps <= 1:
            return self._run_kernel(arguments)
        weights = sum(len(each.parameters.values) for each in self.learners.values())
        most = steps_in_a_call(self.batch_size * (1 + self.imitation.samples), weights)
        sums = [
            self._run_kernel([self._piece(each, start, most, steps) for each in arguments])
            for start in range(0, steps, most)
        ]
        return [sum(values) for values in zip(*sums, strict=True)]

    def _piece(self, arguments: Sequence[Any], start: int, count: int, steps: int) -> list[Any]:
        """The `arguments` for `count` of their `steps` gradient steps."""

        def cut(rows: Any) -> Any:
            if isinstance(rows, Samples):
                return Samples(*map(cut, rows))
            size = len(rows) // steps
            return rows[start * size : (start + count) * size]

        return [
            cut(each) if index in self.stepwise_arguments else each
            for index, each in enumerate(arguments)
        ]

    def _run_kernel(self, arguments: Sequence[Sequence[Any]]) -> Sequence[float]:
        kernel, size = type(self).kernel, self.team.size
        if size == 1:
            return kernel(*arguments[0])
        results = self.team.run(lambda rank: kernel(*arguments[rank]))
        return [sum(values) / size for values in zip(*results, strict=True)]

    def for_kernels(self, learner: TrainState) -> list[learner_kernels.Learner]:
        return learner.for_kernels(
            self.team, max(self.settings.batch_sizes()) // self.team.size, self._by_blocks
        )

    def split(self, rows: Array) -> Array:
        """Each member's share, as a view [members, rows / members, ...]."""
        return rows.reshape(self.team.size, len(rows) // self.team.size, *rows.shape[1:])

    def pool_threads(self, threads: int) -> int:
        return 1 if self.team.size > 1 or self._by_blocks else threads

    def to_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def first_update(self) -> str:
        count, unit = self.settings.train_freq
        return (
            f"one comes every train_freq = {count} {unit}s, once more than learning_starts = "
            f"{self._learning_starts:,} steps are stored"
        )

    def state(self) -> State:
        return {
            "counts": [self.timesteps, self._ticks, self._collected],
            "learning_starts": self._learning_starts,
            "learners": {name: learner.state() for name, learner in self.learners.items()},
            "replay": self.replay.state(),
            "reconstruction": self._reconstruction,
        }

    def load_state(self, state: State) -> None:
        self.timesteps, self._ticks, self._collected = state["counts"]
        self._learning_starts = state.get("learning_starts", self._warm_up)
        self._reconstruction = state.get("reconstruction", {})
        for name, learner in self.learners.items():
            learner.load_state(state["learners"][name])
        self.replay.load_state(state["replay"])


def _team_size(threads: int, batch_sizes: list[int]) -> int:
    """The most threads that share every minibatch evenly, with enough rows for each."""
    most = min(threads, min(batch_sizes) // _SMALLEST_SHARE) if team.IS_AVAILABLE else 1
    return max(
        (size for size in range(1, most + 1) if math.gcd(*batch_sizes) % size == 0), default=1
    )
