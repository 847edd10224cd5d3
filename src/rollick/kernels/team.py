"""Several threads that run one kernel together, each on its share of every minibatch.

They meet only at optimiser steps. That scales better than threads inside BLAS, which meet at every
product and pass all activations between the cores' caches.
"""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rollick.arrays import Array
from rollick.kernels import optimizer
from rollick.kernels.compiler import helper, in_place

Result = TypeVar("Result")

IS_AVAILABLE = os.name == "posix"
"""Waiting members give way with `sched_yield`."""
_ROW = 16
"""Each member writes to a row of its own, long enough not to share a cache line."""
_GONE = 2**62
_TURNS_BETWEEN_TRIALS = 25
_yield = types.ExternalFunction("sched_yield", types.int32())


class Member(NamedTuple):
    rank: int
    arrivals: Array
    """[members, _ROW]: how many meetings each has come to."""
    reports: Array
    """[members, _ROW]: a number from each, such as the squared length of its gradient."""


class Team:
    def __init__(self, size: int) -> None:
        self.size = size
        self._arrivals, reports = np.zeros((size, _ROW), np.int64), np.zeros((size, _ROW))
        self.members = [Member(rank, self._arrivals, reports) for rank in range(size)]
        self._pool = ThreadPoolExecutor(max(1, size - 1), "rollick")

    def run(self, work: Callable[[int], Result]) -> list[Result]:
        """Call `work` with every rank at once. It must call a kernel that releases the GIL."""
        self._arrivals[:] = 0
        others = []
        try:
            for rank in range(1, self.size):
                others.append(self._pool.submit(self._take_part, work, rank))
            first = work(0)
        except BaseException:
            self._arrivals[[0, *range(1 + len(others), self.size)]] = _GONE
            wait(others)
            raise
        return [first, *(other.result() for other in others)]

    def _take_part(self, work: Callable[[int], Result], rank: int) -> Result:
        try:
            return work(rank)
        finally:
            # The rest must not wait for a member that has failed.
            self._arrivals[rank] = _GONE


class Pair:
    """Two threads or one, whichever has lately been faster, for work with one result either way.

    Where other programs keep the cores busy, two threads would spend their time waiting.
    """

    def __init__(self, may_share: bool) -> None:
        self._teams = [Team(1), Team(2)] if may_share and IS_AVAILABLE else [Team(1)]
        self._costs, self._turn = [0.0] * len(self._teams), 0

    def run(self, work: Callable[[Member], Result], amount: int) -> list[Result]:
        self._turn += 1
        # The slower gets a turn now and then, in case that has changed.
        is_trial = self._turn % _TURNS_BETWEEN_TRIALS == 0 or self._turn == 4
        choice = self._costs.index((max if is_trial else min)(self._costs))
        team, start = self._teams[choice], time.perf_counter()
        results = team.run(lambda rank: work(team.members[rank]))
        cost = (time.perf_counter() - start) / amount
        # A cost may rise only slowly, so that one interruption does not change the choice.
        self._costs[choice] = min(cost, 1.05 * self._costs[choice] or cost)
        return results


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = [arguments[1], context.get_constant(types.intp, 0)]
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, index)


@intrinsic  # type: ignore[untyped-decorator]
def _publish(_: Any, array: Any, row: Any, value: Any) -> Any:
    """`array[row, 0] = value`, seen by other threads only after all earlier writes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store_atomic(arguments[2], address, "release", 8)

    return types.void(array, types.intp, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _peek(_: Any, array: Any, row: Any) -> Any:
    """`array[row, 0]`, read anew each time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, types.intp), generate


@in_place
def meet(member: Member) -> None:
    """Wait until every member is here."""
    meeting = member.arrivals[member.rank, 0] + 1
    _publish(member.arrivals, member.rank, meeting)
    for other in range(len(member.arrivals)):
        while _peek(member.arrivals, other) < meeting:
            if IS_AVAILABLE:
                _yield()


@helper
def part(member: Member, vector: Array) -> Array:
    """This member's part of a flat vector."""
    rank, size = member.rank, len(member.arrivals)
    return vector[len(vector) * rank // size : len(vector) * (rank + 1) // size]


@helper
def step(
    member: Member,
    parameters: Array,
    gradients: Array,
    moments: Array,
    steps: Array,
    rule: optimizer.OptimizerConfig,
) -> float:
    """`optimizer.step` on the mean of `gradients` [members, size], which ends up in row 0."""
    meet(member)
    mean, count = part(member, gradients[0]), steps[0] + 1
    for other in range(1, len(gradients)):
        theirs, share = part(member, gradients[other]), np.float32(1 / (other + 1))
        for index in range(len(mean)):
            mean[index] += share * (theirs[index] - mean[index])
    member.reports[member.rank, 0] = optimizer.squared_length(mean)
    meet(member)
    total = 0.0
    for other in range(len(gradients)):
        total += member.reports[other, 0]
    norm = np.float64(np.sqrt(np.float32(total)))
    if math.isfinite(norm):
        means, squares = part(member, moments[0]), part(member, moments[1])
        optimizer.apply(part(member, parameters), mean, means, squares, count, norm, rule)
        if member.rank == 0:
            steps[0] = count
    meet(member)
    return norm
