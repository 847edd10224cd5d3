"""Adding to a replay and drawing from it. `data.replay` describes its layout."""

from typing import NamedTuple

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import kernel, no_alloc
from rollick.kernels.held import Held

WRITTEN, ADDED, DROPPED = range(3)


class Ring(NamedTuple):
    """The arrays of a `Replay`, but for images and masks."""

    vectors: Array
    actions: Array
    rewards: Array
    terminated: Array
    is_step: Array
    ages: Array
    remaining: Array
    queue: Array
    counts: Array
    """[3, envs]: the observations `WRITTEN`, and the steps `ADDED` and `DROPPED`."""
    is_open: Array
    frame_stack: int


@kernel
def add(
    ring: Held,
    vectors: Array,
    next_vectors: Array,
    actions: Array,
    rewards: Array,
    terminated: Array,
    ended: Array,
    valid: Array,
    slots: Array,
) -> None:
    add_steps(ring.value, vectors, next_vectors, actions, rewards, terminated, ended, valid, slots)


@no_alloc
def add_steps(
    ring: Ring,
    vectors: Array,
    next_vectors: Array,
    actions: Array,
    rewards: Array,
    terminated: Array,
    ended: Array,
    valid: Array,
    slots: Array,
) -> None:
    """Store the rows of a `Transition`, and write the slot of each `valid` one to `slots`."""
    for row in range(len(valid)):
        env = row % len(ring.is_open)
        if valid[row]:
            if not ring.is_open[env]:
                _write(ring, env, vectors[row], 0)
                ring.is_open[env] = True
            slots[row] = slot = _newest(ring, env)
            for part in range(actions.shape[1]):
                ring.actions[slot, part] = actions[row, part]
            ring.rewards[slot], ring.terminated[slot] = rewards[row], terminated[row]
            ring.is_step[slot] = True
            ring.queue[ring.counts[ADDED, env] % len(ring.queue), env] = slot
            ring.counts[ADDED, env] += 1
            _write(ring, env, next_vectors[row], ring.ages[slot] + 1)
        if ring.is_open[env] and (ended[row] or not valid[row]):
            final, size = _newest(ring, env), len(ring.is_step)
            for distance in range(1, min(ring.ages[final] + 1, len(ring.queue))):
                ring.remaining[(final - distance * len(ring.is_open)) % size] = distance
            ring.is_open[env] = False


@no_alloc
def _newest(ring: Ring, env: int) -> int:
    return (ring.counts[WRITTEN, env] - 1) % len(ring.queue) * len(ring.is_open) + env


@no_alloc
def _write(ring: Ring, env: int, vector: Array, age: int) -> None:
    ring.counts[WRITTEN, env] += 1
    slot = _newest(ring, env)
    # The oldest step that is left must still have all its frames.
    doomed = (slot + (ring.frame_stack - 1) * len(ring.is_open)) % len(ring.is_step)
    ring.counts[DROPPED, env] += ring.is_step[doomed]
    ring.is_step[doomed] = False
    for column in range(len(vector)):
        ring.vectors[slot, column] = vector[column]
    ring.ages[slot], ring.remaining[slot] = age, 0


@kernel
def draw(uniforms: Array, queue: Array, added: Array, dropped: Array) -> Array:
    """For each number in [0, 1), the slot of a stored step; all steps are equally likely.

    `queue` [length, envs] holds each environment's steps in a ring, from `dropped` to `added`.
    """
    total = 0
    for env in range(len(added)):
        total += added[env] - dropped[env]
    slots = np.empty(len(uniforms), np.int64)
    for row in range(len(uniforms)):
        number, env = min(int(uniforms[row] * total), total - 1), 0
        while number >= added[env] - dropped[env]:
            number -= added[env] - dropped[env]
            env += 1
        slots[row] = queue[(dropped[env] + number) % len(queue), env]
    return slots


@kernel
def paths(slots: Array, is_step: Array, envs: int, steps: int) -> tuple[Array, Array]:
    """The slots of up to `steps` steps from each of `slots`, [rows, steps], and how many they are.

    A path stops at its episode's end and at the write head, and then repeats its last slot.
    """
    result, lengths = np.empty((len(slots), steps), np.int64), np.empty(len(slots), np.int64)
    for row in range(len(slots)):
        slot, length = slots[row], 1
        for step in range(steps):
            following = (slot + envs) % len(is_step)
            if step and is_step[following]:
                slot, length = following, length + 1
            result[row, step] = slot
        lengths[row] = length
    return result, lengths


@kernel
def set_priorities(tree: Array, slots: Array, priorities: Array) -> None:
    """`tree` is a binary heap of sums, whose second half holds the slots' priorities.

    Each sum is made anew from its two parts, so rounding errors cannot build up.
    """
    for index in range(len(slots)):
        node = len(tree) // 2 + slots[index]
        tree[node] = priorities[index]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def draw_by_priority(tree: Array, uniforms: Array) -> Array:
    """One slot from each of `len(uniforms)` equal shares of the total priority."""
    slots = np.empty(len(uniforms), np.int64)
    for row in range(len(uniforms)):
        rest, node = (row + uniforms[row]) / len(uniforms) * tree[1], 1
        while node < len(tree) // 2:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:
                rest -= tree[node]
                node += 1
        slots[row] = node - len(tree) // 2
    return slots
