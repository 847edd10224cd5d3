"""Copies of a compiled environment, whose states are the rows of one array."""

import copy
import numbers
from collections.abc import Callable, Sequence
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
from rollick.kernels import rollout

_NO_LIMIT = 2**62


class CompiledEnvs(EnvGroup):
    """They share one generator, which `start` seeds."""

    def __init__(self, original: gymnasium.Env[Any, Any], size: int) -> None:
        observations, actions, self.name, self.step_limit, _ = Host(original).facts()
        env = _compiled(original, self.name)
        self.size, self.rules, self.random = size, rules_of(env), np.random.default_rng(0)
        self.observation_layout = ObservationLayout(observations)
        self.action_layout = ActionLayout(actions)
        bounds = [getattr(actions, *each) for each in (("start", 0), ("low", -np.inf))]
        bounds += [getattr(actions, "high", np.inf)]
        self.world = rollout.World(
            np.zeros((size, env.state_size)),
            np.zeros(size, np.int64),
            np.array(env.constants, np.float64),
            np.array([np.broadcast_to(each, actions.shape).ravel() for each in bounds], np.float32),
            self.step_limit or _NO_LIMIT,
        )
        self._source = original.unwrapped
        self._observed_with: Array | None = None
        """The constants behind the latest observations, if they have been changed since."""
        self._infos: list[Any] = [{}] * size
        self._machine = rollout.machine(self.rules, self.world, self.random)

    def start(self, seed: int) -> Arrays:
        self.random.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        return self.reset(list(range(self.size)))

    def reset(self, indices: list[int]) -> Arrays:
        observations = self.observation_layout.empty(len(indices))
        for index, observation in zip(indices, observations[VECTOR], strict=True):
            _guarded(rollout.restart, self._machine, index, observation)
        return observations

    def step(self, actions: Array) -> Outcome:
        self._observed_with = None
        observations, rewards = self.observation_layout.empty(self.size), np.empty(self.size)
        terminated, ended = np.empty((2, self.size), bool)
        actions = np.ascontiguousarray(actions, np.float32)
        _guarded(
            rollout.step, self._machine, actions, observations[VECTOR], rewards, terminated, ended
        )
        flags = terminated.tolist(), ended.tolist()
        return Outcome(observations, rewards.tolist(), *flags, self._infos)

    def run(
        self,
        actor: rollout.Actor,
        scaling: rollout.Scaling,
        observations: Array,
        first: Array,
        returns: Array,
    ) -> tuple[rollout.Span, int, int]:
        """The span that `rollout.run` fills, and its two results."""
        span, self._observed_with = self._blank_span(len(actor.schedule)), None
        span.observations[0], span.first[0] = observations, first
        steps, status = _guarded(rollout.run, self._machine, actor, scaling, returns, span)
        return span, steps, status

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

    def has_method(self, name: str) -> bool:
        return False

    def call_method(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        raise EnvFailure(0, f"a compiled environment has no {name}")

    def refusal(self, name: str, is_call: bool) -> str | None:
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
        constants, changed = self.world.constants, copy.copy(self._source)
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
        world = self.world
        return {
            "states": world.states,
            "ages": world.ages,
            "observed_with": self._observed_with,
            "random": self.random.bit_generator.state,
        }

    def restore(self, snapshot: State) -> tuple[Arrays, Array | None] | None:
        if np.shape(snapshot.get("states", ())) != self.world.states.shape:
            return None
        for change in (each for each in self.changes.changes if each.is_storable):
            if refusal := self.refusal(change.name, change.is_call):
                raise EnvFailure(None, refusal.removesuffix("."))
            self._set_constants(change)
        self.changes.mark_replayed()
        constants, self._observed_with = self.world.constants.copy(), None
        if snapshot.get("observed_with") is not None:
            restore(constants, snapshot["observed_with"])
            self._observed_with = constants
        restore(self.world.states, snapshot["states"])
        restore(self.world.ages, snapshot["ages"])
        self.random.bit_generator.state = snapshot["random"]
        observations = self.observation_layout.empty(self.size)
        observations[VECTOR][:] = 0
        for state, observation in zip(self.world.states, observations[VECTOR], strict=True):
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
