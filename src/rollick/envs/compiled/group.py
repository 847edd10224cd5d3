"""Copies of a compiled environment, whose states are the rows of one array."""

import copy
import math
import numbers
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rollick.arrays import VECTOR, Array, Arrays, State, restore
from rollick.envs.compiled.classic import COUNTERPARTS
from rollick.envs.compiled.interface import CompiledEnv, rules_of
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.changes import Change
from rollick.envs.vector.group import EnvFailure, EnvGroup, Outcome
from rollick.envs.vector.host import Host
from rollick.errors import InputError
from rollick.kernels import machines, rollout
from rollick.kernels.compiler import specialized
from rollick.kernels.statistics import Scaling
from rollick.kernels.threads import Race, Team

_NO_LIMIT = 2**62
_SMALLEST_BLOCK, _MOST_BLOCKS = 8, 256


def block_count(size: int) -> int:
    """Of so many copies, and so the most threads that can step them."""
    return math.ceil(size / max(_SMALLEST_BLOCK, math.ceil(size / _MOST_BLOCKS)))


class CompiledEnvs(EnvGroup):
    """The copies in a block share a generator, which `start` seeds."""

    def __init__(self, original: gymnasium.Env[Any, Any], size: int) -> None:
        observations, actions, self.name, self.step_limit, _ = Host(original).facts()
        env = _compiled(original, self.name)
        self.size, self.rules = size, rules_of(env)
        self.observation_layout = ObservationLayout(observations)
        self.action_layout = ActionLayout(actions)
        bounds = [getattr(actions, *each) for each in (("start", 0), ("low", -np.inf))]
        bounds += [getattr(actions, "high", np.inf)]
        widths = self.action_layout.components, len(self.observation_layout.categories)
        self.copies = machines.EnvBuffers.blank(size, env.state_size, *widths)
        self.params = machines.EnvParams(
            np.array(env.constants, np.float64),
            np.array([np.broadcast_to(each, actions.shape).ravel() for each in bounds], np.float32),
            self.step_limit or _NO_LIMIT,
        )
        self._source = original.unwrapped
        self._observed_with: Array | None = None
        """The constants behind the latest observations, if they have been changed since."""
        self._infos: list[Any] = [{}] * size
        self._runs: dict[tuple[type, ...], Callable[..., Any]] = {}
        self._team, self._race = Team(), Race()
        self._divide(block_count(size))

    def use_threads(self, team: Team) -> None:
        self._team = team
        if team.size > 1 and len(self._generators) > 1:
            machines.set_threads(self._env_batch.block_table, team)

    def start(self, seed: int) -> Arrays:
        for number, generator in enumerate(self._generators):
            generator.bit_generator.state = np.random.PCG64(seed).jumped(number).state
        return self.reset(list(range(self.size)))

    def reset(self, indices: list[int]) -> Arrays:
        observations = self.observation_layout.empty(len(indices))
        for index, observation in zip(indices, observations[VECTOR], strict=True):
            _guarded(machines.restart, self._env_batch, index, observation)
        return observations

    def step(self, actions: Array) -> Outcome:
        self._observed_with, copies = None, self.copies
        actions = np.ascontiguousarray(actions, np.float32)
        self._share(lambda is_shared: machines.step(self._env_batch, actions, is_shared), False)
        observations = {VECTOR: copies.observations.copy()}
        flags = copies.terminated.tolist(), copies.ended.tolist()
        return Outcome(observations, copies.rewards.copy(), *flags, self._infos)

    def run(
        self,
        plan: rollout.Plan,
        scaling: Scaling,
        observations: Array,
        first: Array,
        returns: Array,
    ) -> tuple[rollout.Span, int, int]:
        """The span that `rollout.run` fills, and its two results."""
        span, self._observed_with, status = self._blank_span(plan.steps), None, rollout.DONE
        span.observations[0], span.first[0] = observations, first

        def fill(is_shared: bool) -> int:
            nonlocal status
            given = self._env_batch, scaling, returns, span, is_shared, plan.episodes, *plan[3:]
            if (kind := tuple(map(type, plan))) not in self._runs:
                self._runs[kind] = specialized(rollout.run, *given)
            steps, status = self._runs[kind](*given)
            return steps

        steps = self._share(fill, plan.is_shareable)
        return span, steps, status

    def _share(self, work: Callable[[bool], int], is_shareable: bool) -> int:
        if is_shareable or self._env_batch.block_table[machines.THREADS] > 1:
            return _guarded(self._race.run, work)
        return _guarded(work, False)

    def _divide(self, blocks: int) -> None:
        size = math.ceil(self.size / blocks)
        starts = range(0, self.size, size)
        self._generators = [np.random.default_rng(0) for _ in starts]
        parts = (
            machines.EnvBuffers(*(x[start : start + size] for x in self.copies)) for start in starts
        )
        self._machines = [
            machines.machine(self.rules, copies, self.params, generator)
            for copies, generator in zip(parts, self._generators, strict=True)
        ]
        block_table = machines.block_table([address for _, address in self._machines])
        self._env_batch = machines.EnvBatch(self.copies, block_table, size)
        self.use_threads(self._team)

    def _blank_span(self, steps: int) -> rollout.Span:
        shape = steps, self.size
        vectors = np.empty((4, *shape, len(self.observation_layout.categories)), np.float32)
        flags, numbers = np.empty((3, *shape), bool), np.empty((3, *shape))
        return rollout.Span(
            observations=vectors[0],
            inputs=vectors[1],
            first=flags[0],
            actions=np.empty((*shape, self.action_layout.components), np.float32),
            rewards=numbers[0],
            scaled_rewards=numbers[1],
            next_observations=vectors[2],
            next_inputs=vectors[3],
            terminated=flags[1],
            ended=flags[2],
            returns=numbers[2],
            lengths=np.empty(shape, np.int64),
        )

    def unsupported_reason(self, name: str, is_call: bool) -> str | None:
        source = self._source
        counterpart = COUNTERPARTS.get(type(source).__module__)
        names = counterpart.attributes if counterpart else ("constants",)
        if name in names and not is_call:
            return None
        return (
            f"vec_env=compiled runs no Python methods, and of the attributes of {self.name} it "
            f"reads {' and '.join(names) or 'none'}. For {name}, use vec_env=dummy."
        )

    def get_attr(self, name: str) -> list[Any]:
        return [copy.copy(getattr(self._source, name)) for _ in range(self.size)]

    def apply(self, change: Change) -> list[Any]:
        self._set_constants(change)
        self.changes.record(change)
        return [None] * self.size

    def _set_constants(self, change: Change) -> None:
        constants, changed = self.params.constants, copy.copy(self._source)
        try:
            change.apply(changed)
            values = np.array(_compiled(changed, self.name).constants, np.float64)
            if values.shape != constants.shape or not np.isfinite(values).all():
                raise ValueError(f"there must be {len(constants)} finite constants, as before")
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"compiled code cannot use that {change.name}: {error}.") from None
        if self._observed_with is None:
            self._observed_with = constants.copy()
        self._source, constants[:] = changed, values

    def snapshot(self) -> State:
        first, *others = (each.bit_generator.state for each in self._generators)
        return {
            "states": self.copies.states,
            "ages": self.copies.ages,
            "observed_with": self._observed_with,
            "random": first,
            "other_randoms": others,
        }

    def restore(self, snapshot: State) -> tuple[Arrays, Array | None] | None:
        if np.shape(snapshot.get("states", ())) != self.copies.states.shape:
            return None
        for change in (each for each in self.changes.changes if each.is_storable):
            if reason := self.unsupported_reason(change.name, change.is_call):
                raise EnvFailure(None, reason.removesuffix("."))
            self._set_constants(change)
        self.changes.mark_replayed()
        constants, self._observed_with = self.params.constants.copy(), None
        if snapshot.get("observed_with") is not None:
            restore(constants, snapshot["observed_with"])
            self._observed_with = constants
        restore(self.copies.states, snapshot["states"])
        restore(self.copies.ages, snapshot["ages"])
        # Checkpoints of 0.1.0 have no `other_randoms`: all copies were one block.
        states = [snapshot["random"], *snapshot.get("other_randoms", ())]
        self._divide(len(states))
        for generator, state in zip(self._generators, states, strict=True):
            generator.bit_generator.state = state
        observations = self.observation_layout.empty(self.size)
        observations[VECTOR][:] = 0
        for state, observation in zip(self.copies.states, observations[VECTOR], strict=True):
            _guarded(self.rules.observe, state, constants, observation)
        return observations, None

    def close(self) -> None:
        pass


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise EnvFailure(None, f"its compiled methods raised {error!r}") from error


def _compiled(env: Any, name: str) -> CompiledEnv:
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in (OrderEnforcing, PassiveEnvChecker, TimeLimit):
            raise InputError(
                f"vec_env=compiled cannot run the wrapper {type(env).__name__} around {name}. "
                "Leave it out, or use vec_env=dummy."
            )
        env = env.env
    if counterpart := COUNTERPARTS.get(type(env).__module__):
        stock = type(env)()
        for key, value in vars(env).items():
            is_physics = isinstance(value, numbers.Real | str | list) and key != "render_mode"
            if (
                is_physics
                and key not in counterpart.attributes
                and getattr(stock, key, value) != value
            ):
                raise InputError(
                    f"the compiled {name} has Gymnasium's {key}, and not your {value}. "
                    "Use vec_env=dummy, or write it as a rollick.CompiledEnv."
                )
        return counterpart(env)
    if not isinstance(env, CompiledEnv):
        raise InputError(
            f"vec_env=compiled runs CartPole, Pendulum, Acrobot, both MountainCars and subclasses "
            f"of rollick.CompiledEnv, and {name} is none of them. Use vec_env=dummy."
        )
    for method in ("reset", "step"):
        if getattr(type(env), method) is not getattr(CompiledEnv, method):
            raise InputError(
                f"vec_env=compiled would skip {name}'s own {method}. Move that into begin or "
                "advance, or use vec_env=dummy."
            )
    return env
