"""The threads that kernels share their work among, and whether that pays."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

_TURNS_BETWEEN_TRIALS = 25


class Team(NamedTuple):
    """OpenMP's threads, and the addresses of its functions.

    Every call starts the whole team, since OpenMP ends the threads that one leaves out.
    """

    size: int = 1
    parallel: int = 0
    thread_number: int = 0
    thread_count: int = 0
    give_way: int = 0


class Race:
    """All threads or one, whichever has lately been faster. The result is the same either way.

    Where other programs keep the cores busy, several threads would spend their time waiting.
    """

    def __init__(self) -> None:
        self._costs = {True: 0.0, False: 0.0}
        self._turns_until_trial = 4

    def run(self, work: Callable[[bool], int]) -> int:
        """`work` is told whether to share, and returns how many steps it took."""
        costs, self._turns_until_trial = self._costs, self._turns_until_trial - 1
        # The slower gets a turn now and then, in case that has changed.
        is_trial = self._turns_until_trial <= 0
        is_shared, start = (costs[True] <= costs[False]) != is_trial, time.perf_counter()
        steps = work(is_shared)
        cost = (time.perf_counter() - start) / max(steps, 1)
        # A cost may rise only slowly, so that one interruption does not change the choice.
        costs[is_shared] = cost if is_trial else min(cost, 1.05 * costs[is_shared] or cost)
        if is_trial:
            # However much slower it is, its turns then take a small share of the time.
            lost = cost / (costs[not is_shared] or cost) - 1
            self._turns_until_trial = _TURNS_BETWEEN_TRIALS * min(max(math.ceil(lost), 1), 100)
        return steps
