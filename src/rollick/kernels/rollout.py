"""A span of steps in compiled environments, with the policy inside, and a replay learner's updates.

It has the same result as so many turns of the loop, and tests hold it to that.
"""

from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import LARGEST_FLOAT32, Array
from rollick.kernels import learning, machines, replay, statistics
from rollick.kernels.acting import Actor, Exploration, act, copy, explore
from rollick.kernels.compiler import kernel, no_alloc
from rollick.kernels.held import Held
from rollick.kernels.machines import EnvBatch
from rollick.kernels.statistics import Scaling

DONE, DIVERGED, BAD_RESET, BAD_STEP = range(4)


class Updates(NamedTuple):
    """The updates between a span's steps."""

    first: int
    """The steps before the first of them."""
    period: int
    gradient_steps: int
    schedules: Array
    """[updates, schedules]: the values for each, which go to `scheduled`."""
    scheduled: Array


class Plan(NamedTuple):
    """What an agent does in a span."""

    steps: int
    episodes: int
    """It ends sooner, with the step by which so many have ended."""
    is_shareable: bool
    """One of its recordings has work for several threads."""
    actor: Actor
    random: Held
    exploration: Exploration | None = None
    learner: Held | None = None
    updates: Updates | None = None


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


@kernel
def run(
    env_batch: EnvBatch,
    scaling: Scaling,
    returns: Array,
    span: Span,
    is_shared: bool,
    episodes: int,
    actor: Actor,
    held_random: Held,
    exploration: Exploration | None,
    learner: Held | None,
    updates: Any,
) -> tuple[int, int]:
    """Fill `span`, whose `observations` and `first` are given for its first step.

    `returns` [envs] are those of the open episodes, and the rest is a `Plan`'s. Gives the steps
    taken, and why it ended. Steps after the last update are left for the agent to store.
    """
    random, valid = held_random.value, np.ones(span.first.shape, np.bool_)
    time: Any = np.int64(0)  # Numba would compile once more for a literal 0.
    stored = time
    while time < len(valid) and episodes > 0:
        stop = len(valid)
        if learner is not None:
            number, rest = divmod(time - updates.first, updates.period)
            if time and not rest:
                _store(learner.value.ring, span, exploration, valid, stored, time)
                copy(updates.schedules[number], updates.scheduled)
                learning.learn(learner, updates.gradient_steps, is_shared)
                stored = time
                if not abs(learner.value.metrics[learning.TOTAL].sum()) < np.inf:
                    break
            stop = min(stop, time + updates.period - rest)
        time, episodes, status = _collect(
            *(env_batch, scaling, returns, span, is_shared, episodes, actor, random, exploration),
            *(valid[0], time, stop),
        )
        if status != DONE:
            return time, status
    return time, DONE


@kernel
def _store(ring: replay.Ring, span: Span, how: Any, valid: Array, start: int, stop: int) -> None:
    slots = np.empty(valid.shape[1], np.int64)
    for time in range(start, stop):
        vectors = span.observations[time], span.next_observations[time]
        flags = span.terminated[time], span.ended[time], valid[time]
        replay.add_steps(ring, *vectors, how.chosen[time], span.rewards[time], *flags, slots)


@no_alloc
def _collect(
    env_batch: EnvBatch,
    scaling: Scaling,
    returns: Array,
    span: Span,
    is_shared: bool,
    episodes: int,
    actor: Actor,
    random: Any,
    exploration: Exploration | None,
    valid: Array,
    start: int,
    stop: int,
) -> tuple[int, int, int]:
    """Gives the step that it has come to, the episodes still to go, and why it ended."""
    copies = env_batch.copies
    for time in range(start, stop):
        observations, first, rewards = span.observations[time], span.first[time], span.rewards[time]
        if time:
            copy(span.next_observations[time - 1], observations)
            copy(span.ended[time - 1], first)
            for env in range(len(first)):
                if first[env]:
                    machines.restart(env_batch, env, observations[env])
                    if not _admit(scaling, observations[env : env + 1]):
                        return time, episodes, BAD_RESET
        statistics.to_inputs(scaling, observations, span.inputs[time])
        actions, seen = span.actions[time], span.next_observations[time]
        if not act(actor, random, span.inputs[time], first, actions, is_shared):
            return time, episodes, DIVERGED
        if exploration is not None:
            explore(exploration, random, time, first, actions)

        machines.step_all(env_batch, actions, is_shared)
        copy(copies.observations, seen)
        copy(copies.rewards, rewards)
        for reward in rewards:
            if not abs(reward) < LARGEST_FLOAT32:
                return time, episodes, BAD_STEP
        if not _admit(scaling, seen):
            return time, episodes, BAD_STEP
        statistics.to_inputs(scaling, seen, span.next_inputs[time])
        for env in range(len(first)):
            span.terminated[time, env] = copies.terminated[env]
            span.ended[time, env] = has_ended = copies.ended[env]
            span.scaled_rewards[time, env] = rewards[env]
            span.returns[time, env] = returns[env] + rewards[env]
            span.lengths[time, env] = copies.ages[env]
            returns[env] = 0.0 if has_ended else span.returns[time, env]
            episodes -= has_ended
        if scaling.reward_clip:
            statistics.scale_rewards(
                rewards,
                first,
                valid,
                scaling.gamma,
                scaling.reward_clip,
                scaling.reward_epsilon,
                scaling.sums,
                scaling.reward_moments,
                span.scaled_rewards[time],
            )
        if episodes <= 0:
            return time + 1, episodes, DONE
    return stop, episodes, DONE


@no_alloc
def _admit(scaling: Scaling, observations: Array) -> bool:
    is_valid = statistics.first_invalid(observations, scaling.categories) < 0
    if is_valid and scaling.clip:
        statistics.update_moments(scaling.moments, observations)
    return is_valid
