"""Stepping compiled environments: once, or for a span of steps with the policy inside.

A span has the same result as so many calls of `Collector.step`, and tests hold it to that.
An environment's methods arrive as function pointers, so one cached kernel serves them all.
"""

from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numba import types
from numba.experimental import structref

from rollick.arrays import Array
from rollick.kernels import statistics
from rollick.kernels.compiler import in_place, kernel
from rollick.kernels.pointers import call

_NUMBERS, _SINGLES = types.float64[::1], types.float32[::1]
_GENERATOR = numba.typeof(np.random.default_rng(0))
_LARGEST = float(np.finfo(np.float32).max)
SIGNATURES = (
    types.void(_NUMBERS, _NUMBERS, _GENERATOR),
    types.Tuple([types.float64, types.boolean])(_NUMBERS, _SINGLES, _NUMBERS, _GENERATOR),
    types.void(_NUMBERS, _NUMBERS, _SINGLES),
)
DONE, DIVERGED, BAD_RESET, BAD_STEP = range(4)


class Rules(NamedTuple):
    """The methods of a `CompiledEnv`, with those `SIGNATURES`."""

    begin: Any
    advance: Any
    observe: Any


class World(NamedTuple):
    states: Array
    """[envs, size]"""
    ages: Array
    """The steps in each open episode."""
    constants: Array
    bounds: Array
    """[3, components]: what is added to a policy's action, and then its least and greatest."""
    step_limit: int


class Scaling(NamedTuple):
    """The preprocessor's and the reward scaler's parts. A clip of 0 turns either off."""

    categories: Array
    moments: Array
    clip: float
    masked: Array
    gamma: float
    reward_clip: float
    sums: Array
    reward_moments: Array


class Actor(NamedTuple):
    """A recorded policy: the addresses to replay it by, and where its inputs and actions lie."""

    interpreter: int
    frame: int
    inputs: Array
    first: Array
    noise: Array
    actions: Array
    draws: Array
    """Each row is the noise for all environments."""
    schedule: Array
    """[time]: the row of `draws` that each step takes."""


class Span(NamedTuple):
    """The fields of a `Transition`, each [time, envs, ...]."""

    observations: Array
    inputs: Array
    first: Array
    actions: Array
    rewards: Array
    scaled_rewards: Array
    next_observations: Array
    next_inputs: Array
    terminated: Array
    ended: Array
    returns: Array
    """Of each episode so far, like the `lengths`."""
    lengths: Array


@structref.register
class _MachineType(types.StructRef):  # type: ignore[misc]
    pass


class Machine(structref.StructRefProxy):  # type: ignore[misc]
    """`Rules`, a `world` and a generator, `random`, already in the form that kernels use.

    Converting them on each call would cost as much as a hundred steps.
    """


structref.define_proxy(Machine, _MachineType, [*Rules._fields, "world", "random"])


@kernel
def _machine(begin: Any, advance: Any, observe: Any, world: World, random: Any) -> Any:
    return Machine(begin, advance, observe, world, random)


def machine(rules: Rules, world: World, random: np.random.Generator) -> Any:
    """The caller must keep the three alive."""
    # Without these types, Numba would compile again for each environment, and could not cache.
    kinds = (*map(types.FunctionType, SIGNATURES), numba.typeof(world), _GENERATOR)
    return cast(Any, _machine).compile(kinds)(*rules, world, random)


@kernel
def restart(envs: Any, env: int, observation: Array) -> None:
    """Begin an episode in one environment of a `Machine`, and write its `observation`."""
    world = envs.world
    world.states[env], world.ages[env], observation[:] = 0, 0, 0
    envs.begin(world.states[env], world.constants, envs.random)
    envs.observe(world.states[env], world.constants, observation)


@kernel
def step(
    envs: Any, actions: Array, observations: Array, rewards: Array, terminated: Array, ended: Array
) -> None:
    """Take a policy's `actions` [envs, components], and write the other four."""
    world, advance, observe, random = envs.world, envs.advance, envs.observe, envs.random
    action, bounds = np.empty(actions.shape[1], np.float32), world.bounds
    for env in range(len(actions)):
        for part in range(len(action)):
            shifted = actions[env, part] + bounds[0, part]
            action[part] = min(max(shifted, bounds[1, part]), bounds[2, part])
        rewards[env], terminated[env] = advance(world.states[env], action, world.constants, random)
        observations[env] = 0
        observe(world.states[env], world.constants, observations[env])
        world.ages[env] += 1
        ended[env] = terminated[env] or world.ages[env] >= world.step_limit


@in_place
def _copy(source: Array, target: Array) -> None:
    """Assigning a slice would take seconds longer to compile, for its error messages."""
    for index in np.ndindex(source.shape):
        target[index] = source[index]


@in_place
def _to_inputs(scaling: Scaling, observations: Array, inputs: Array) -> None:
    statistics.to_features(observations, scaling.categories, scaling.moments, scaling.clip, inputs)
    for column in scaling.masked:
        inputs[:, column] = 0


@in_place
def _admit(scaling: Scaling, observations: Array) -> bool:
    is_valid = statistics.first_invalid(observations, scaling.categories) < 0
    if is_valid and scaling.clip:
        statistics.update_moments(scaling.moments, observations)
    return is_valid


@in_place
def _act(actor: Actor, time: int, inputs: Array, first: Array, actions: Array) -> bool:
    """Returns whether the actions are finite."""
    _copy(inputs, actor.inputs)
    noise, draw = actor.noise, actor.draws[actor.schedule[time]]
    for index in range(len(noise)):
        noise[index] = draw[index]
    for env in range(len(first)):
        actor.first[env] = first[env]
    call(actor.interpreter, actor.frame)
    _copy(actor.actions, actions)
    is_finite = True
    for action in actions.flat:
        is_finite &= abs(action) <= _LARGEST
    return is_finite


@kernel
def run(envs: Any, actor: Actor, scaling: Scaling, returns: Array, span: Span) -> tuple[int, int]:
    """Fill `span`, whose `observations` and `first` are given for its first step.

    `returns` [envs] are those of the open episodes. Gives the steps taken, and why it ended.
    """
    valid = np.ones(len(returns), np.bool_)
    return _run(envs, actor, scaling, returns, span, envs.world.ages, valid)


@in_place
def _run(
    envs: Any, actor: Actor, scaling: Scaling, returns: Array, span: Span, ages: Array, valid: Array
) -> tuple[int, int]:
    steps, size = span.first.shape
    for time in range(steps):
        observations, first, rewards = span.observations[time], span.first[time], span.rewards[time]
        if time:
            _copy(span.next_observations[time - 1], observations)
            for env in range(size):
                first[env] = span.ended[time - 1, env]
                if first[env]:
                    restart(envs, env, observations[env])
                    if not _admit(scaling, observations[env : env + 1]):
                        return time, BAD_RESET
        _to_inputs(scaling, observations, span.inputs[time])
        actions, seen = span.actions[time], span.next_observations[time]
        if not _act(actor, time, span.inputs[time], first, actions):
            return time, DIVERGED

        terminated, ended = span.terminated[time], span.ended[time]
        step(envs, actions, seen, rewards, terminated, ended)
        for reward in rewards:
            if not abs(reward) < _LARGEST:
                return time, BAD_STEP
        if not _admit(scaling, seen):
            return time, BAD_STEP
        _to_inputs(scaling, seen, span.next_inputs[time])
        for env in range(size):
            span.scaled_rewards[time, env] = rewards[env]
            span.returns[time, env] = returns[env] + rewards[env]
            span.lengths[time, env] = ages[env]
            returns[env] = 0.0 if ended[env] else span.returns[time, env]
        if scaling.reward_clip:
            statistics.scale_rewards(
                rewards,
                first,
                valid,
                scaling.gamma,
                scaling.reward_clip,
                scaling.sums,
                scaling.reward_moments,
                span.scaled_rewards[time],
            )
    return steps, DONE
