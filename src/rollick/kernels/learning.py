"""Sampling from a replay and taking gradient steps, in one call.

It has the same result as `Sampler.draw` and `Recorded.steps`, and tests hold it to that.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels import encoding, statistics
from rollick.kernels.compiler import kernel, no_alloc
from rollick.kernels.held import Held
from rollick.kernels.interpreter import replay
from rollick.kernels.pointers import Pointer, floats, words
from rollick.kernels.replay import ADDED, DROPPED, Ring, draw, paths
from rollick.kernels.returns import n_step_returns
from rollick.kernels.statistics import Scaling

ACTIONS, RETURNS, DISCOUNTS, INPUTS, NEXT_INPUTS, NOISE, SCALARS = range(7)
LATEST, TOTAL, COUNT = range(3)


class Learner(NamedTuple):
    """A gradient step has a recording for each case: bit k is set if it ends `periods[k]`."""

    ring: Ring
    scaling: Scaling
    random: Any
    gamma: float
    n_steps: int
    batch_size: int
    width: int
    """Of a row of the inputs."""
    noise_size: int
    """For one gradient step."""
    steps_at_once: int
    periods: Array
    frames: Array
    """[cases]"""
    places: Array
    """Where in the record the inputs and the scalars begin, from `ACTIONS` to `SCALARS`."""
    columns: Array
    """[cases, metrics]: the metric that each scalar is, and -1 past the last."""
    metrics: Array
    """[3, metrics]: `LATEST`, `TOTAL` and `COUNT`, since the caller last emptied this."""
    gradient_steps: Array
    """[1]: all so far."""


@kernel
def learn(held: Held, steps: int, is_shared: bool) -> int:
    """Take so many gradient steps with a `Learner`, and return that number."""
    learner = held.value
    ring, size = learner.ring, learner.batch_size
    for done in range(0, steps, learner.steps_at_once):
        count = min(learner.steps_at_once, steps - done)
        uniforms, noise = np.empty(count * size), np.empty((count, learner.noise_size), np.float32)
        _fill(learner.random, uniforms, noise)
        slots = draw(uniforms, ring.queue, ring.counts[ADDED], ring.counts[DROPPED])
        path, lengths = paths(slots, ring.is_step, len(ring.is_open), learner.n_steps)
        rewards, terminated = np.empty(path.shape, np.float32), np.empty(path.shape, np.bool_)
        _read_paths(ring, learner.scaling, path, rewards, terminated)
        returns, discounts, taken = n_step_returns(rewards, terminated, lengths, learner.gamma)
        room = np.empty((size, ring.vectors.shape[1]), np.float32)
        rooms = room, np.empty((size, learner.width), np.float32)
        _take_steps(learner, slots, returns, discounts, taken, noise, rooms, is_shared)
    return steps


@no_alloc
def _fill(random: Any, uniforms: Array, noise: Array) -> None:
    for index in range(len(uniforms)):
        uniforms[index] = random.random()
    for step in range(len(noise)):
        for index in range(noise.shape[1]):
            noise[step, index] = random.standard_normal(dtype=np.float32)


@no_alloc
def _read_paths(
    ring: Ring, scaling: Scaling, path: Array, rewards: Array, terminated: Array
) -> None:
    variance, clip = scaling.reward_moments[statistics.VARIANCE, 0], np.float32(scaling.reward_clip)
    deviation = np.float32(math.sqrt(variance + scaling.reward_epsilon))
    for row in range(len(path)):
        for step in range(path.shape[1]):
            reward = ring.rewards[path[row, step]]
            rewards[row, step] = min(max(reward / deviation, -clip), clip) if clip else reward
            terminated[row, step] = ring.terminated[path[row, step]]


@no_alloc
def _take_steps(
    learner: Learner,
    slots: Array,
    returns: Array,
    discounts: Array,
    taken: Array,
    noise: Array,
    rooms: tuple[Array, Array],
    is_shared: bool,
) -> None:
    ring, size, places = learner.ring, learner.batch_size, learner.places
    for step in range(len(noise)):
        learner.gradient_steps[0] += 1
        case, start = 0, step * size
        for bit in range(len(learner.periods)):
            case |= (learner.gradient_steps[0] % learner.periods[bit] == 0) << bit
        record = words(learner.frames[case])[encoding.BASES + encoding.RECORD]
        own = slots[start : start + size]

        _gather(ring.actions, own, floats(record + places[ACTIONS]))
        _write_inputs(learner, own, rooms, floats(record + places[INPUTS]))
        for row in range(size):
            floats(record + places[RETURNS])[row] = returns[start + row]
            floats(record + places[DISCOUNTS])[row] = discounts[start + row]
            own[row] = (own[row] + taken[start + row] * len(ring.is_open)) % len(ring.is_step)
        _write_inputs(learner, own, rooms, floats(record + places[NEXT_INPUTS]))
        for index in range(noise.shape[1]):
            floats(record + places[NOISE])[index] = noise[step, index]

        replay(learner.frames[case], is_shared)
        for index, column in enumerate(learner.columns[case]):
            if column >= 0:
                learner.metrics[LATEST, column] = floats(record + places[SCALARS])[index]
                learner.metrics[TOTAL, column] += learner.metrics[LATEST, column]
                learner.metrics[COUNT, column] += 1


@no_alloc
def _write_inputs(
    learner: Learner, slots: Array, rooms: tuple[Array, Array], target: Pointer
) -> None:
    scaling, (vectors, inputs) = learner.scaling, rooms
    if not (scaling.clip or len(scaling.masked) or scaling.categories.any()):
        _gather(learner.ring.vectors, slots, target)
        return
    _gather(learner.ring.vectors, slots, floats(vectors.ctypes.data))
    statistics.to_inputs(scaling, vectors, inputs)
    for index in range(inputs.size):
        target[index] = inputs.flat[index]


@no_alloc
def _gather(source: Array, rows: Array, target: Pointer) -> None:
    width = source.shape[1]
    for index, row in enumerate(rows):
        for column in range(width):
            target[index * width + column] = source[row, column]
