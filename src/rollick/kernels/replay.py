"""Drawing from a replay, whose layout `data.replay` describes."""

import numpy as np

from rollick.arrays import Array
from rollick.kernels.compiler import kernel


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
