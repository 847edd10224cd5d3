"""Choosing a span's actions: the policy's noise, its recording, and a replay learner's exploration.

Numbers are drawn in the order in which the actors draw them for single steps.
"""

from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import LARGEST_FLOAT32, Array
from rollick.kernels.compiler import exact, kernel, no_alloc
from rollick.kernels.interpreter import replay

GUMBEL, NORMAL, SINGLE_NORMAL = range(3)
"""The last is drawn as float32, which takes fewer bits from the generator."""


class Actor(NamedTuple):
    """A recorded policy: its frame, and where its inputs and actions lie."""

    frame: int
    inputs: Array
    first: Array
    noise: Array
    actions: Array
    distribution: int
    """Of the noise."""
    held_noise: Array
    """[envs, size]"""
    noise_ages: Array
    """[envs]: the steps since the first draw, or -1 before it."""
    period: int
    """The steps for which noise is held, or 0 for a whole episode."""


class Exploration(NamedTuple):
    """What a replay learner does to its policy's actions. An empty array turns its part off."""

    epsilons: Array = np.empty(0)
    """[time]"""
    sizes: Array = np.empty(0, np.int64)
    """Each component's number of choices."""
    stds: Array = np.empty(0)
    """[time]. This and the next two are for `add_action_noise`."""
    persistence: float = 0.0
    noise: Array = np.empty((0, 0))
    chosen: Array = np.empty((0, 0, 0), np.float32)
    """[time, envs, components]: the result, as the replay holds it."""
    stretch: Array = np.empty((0, 0), np.float32)
    """[2, components]: the middles and half ranges that take that to the space's bounds."""


@no_alloc
def copy(source: Array, target: Array) -> None:
    """Of contiguous arrays. Assigning a slice would take seconds longer to compile."""
    sources, targets = source.flat, target.flat
    for index in range(source.size):
        targets[index] = sources[index]


@kernel
def add_action_noise(
    actions: Array, noise: Array, normals: Array, first: Array, persistence: float, std: float
) -> None:
    """Change `noise` and then `actions`, both [envs, components], in place.

    noise = persistence noise + std normal, from 0 in each episode
    action = clip(action + noise, -1, 1)
    """
    for env in range(len(actions)):
        for part in range(actions.shape[1]):
            earlier = 0.0 if first[env] else noise[env, part]
            noise[env, part] = _fold(_fold(0.0, persistence, earlier), std, normals[env, part])
            actions[env, part] = min(max(actions[env, part] + noise[env, part], -1.0), 1.0)


@exact
def _fold(start: Any, factor: Any, value: Any) -> Any:
    return start + factor * value


@no_alloc
def act(
    actor: Actor, random: Any, inputs: Array, first: Array, actions: Array, is_shared: bool
) -> bool:
    """Write `actions`, and return whether they are finite."""
    held, ages = actor.held_noise, actor.noise_ages
    for env in range(len(first)):
        actor.first[env] = first[env]
        ages[env] += 1
        is_due = ages[env] % actor.period == 0 if actor.period else first[env] or not ages[env]
        for index in range(held.shape[1] if is_due else 0):
            held[env, index] = _draw(random, actor.distribution)
    copy(held, actor.noise)
    copy(inputs, actor.inputs)
    replay(actor.frame, is_shared)
    copy(actor.actions, actions)
    is_finite = True
    for action in actions.flat:
        is_finite &= abs(action) <= LARGEST_FLOAT32
    return is_finite


@no_alloc
def _draw(random: Any, distribution: Any) -> float:
    if distribution == NORMAL:
        return random.standard_normal()
    if distribution == SINGLE_NORMAL:
        return np.float64(random.standard_normal(dtype=np.float32))
    uniform = 1.0
    while uniform == 1:
        uniform = 1 - random.random()
    return -np.log(-np.log(uniform))


@kernel
def explore(how: Exploration, random: Any, time: int, first: Array, actions: Array) -> None:
    """Turn the policy's `actions` into those that the environments get."""
    if len(how.epsilons):
        _choose_at_random(random, how.epsilons[time], how.sizes, actions)
    if len(how.stds):
        normals = np.empty(actions.shape)
        for index in range(normals.size):
            normals.flat[index] = _draw(random, np.int64(NORMAL))
        add_action_noise(actions, how.noise, normals, first, how.persistence, how.stds[time])
    copy(actions, how.chosen[time])
    for env in range(len(actions)):
        for part in range(how.stretch.shape[1]):
            middle, half_range = how.stretch[0, part], how.stretch[1, part]
            actions[env, part] = _fold(middle, half_range, actions[env, part])


@no_alloc
def _choose_at_random(random: Any, epsilon: float, sizes: Array, actions: Array) -> None:
    """Each component with the probability `epsilon`. Until it has a choice, -1 marks it."""
    is_any = False
    for env in range(len(actions)):
        for part in range(len(sizes)):
            if random.random() < epsilon:
                actions[env, part], is_any = -1, True
    for env in range(len(actions) if is_any else 0):
        for part in range(len(sizes)):
            choice = np.floor(random.random() * sizes[part])
            actions[env, part] = choice if actions[env, part] < 0 else actions[env, part]
