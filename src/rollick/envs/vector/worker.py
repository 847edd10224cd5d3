"""A worker: some of a group's environments, in another process or on another machine."""

import contextlib
import math
import mmap
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays, take
from rollick.envs.spaces.values import to_flag, to_reward
from rollick.envs.vector.channel import Channel, ChannelClosed
from rollick.envs.vector.group import EnvFailure
from rollick.envs.vector.hosts import Layouts, LocalHosts
from rollick.envs.wrappers.atari import LIFE_LOST
from rollick.errors import InputError, describe
from rollick.randomness import seed_globals

Answer = tuple[EnvFailure | InputError | None, Any]
"""What went wrong, or else the result."""

_ALIGNMENT = 64


class Exchange(NamedTuple):
    """A step's arrays, with a row for each environment."""

    actions: Array
    rewards: Array
    flags: Array
    """[envs, 2]: terminated and truncated."""
    observations: Arrays

    @classmethod
    def within(cls, memory: Any, layouts: Layouts, size: int) -> "Exchange":
        """Over a buffer of `bytes_needed`."""
        arrays, start = [], 0
        for example in _examples(layouts):
            arrays.append(np.ndarray((size, *example.shape[1:]), example.dtype, memory, start))
            start += _aligned(size * example.nbytes)
        keys = layouts.observations.empty(1)
        return cls(arrays[0], arrays[1], arrays[2], dict(zip(keys, arrays[3:], strict=True)))

    @staticmethod
    def bytes_needed(layouts: Layouts, size: int) -> int:
        return sum(_aligned(size * example.nbytes) for example in _examples(layouts))

    def part(self, rows: slice) -> "Exchange":
        return Exchange(
            self.actions[rows], self.rewards[rows], self.flags[rows], take(self.observations, rows)
        )


def _examples(layouts: Layouts) -> list[Array]:
    actions = np.empty((1, layouts.actions.components), np.float32)
    return [actions, np.empty(1), np.empty((1, 2), bool), *layouts.observations.empty(1).values()]


def _aligned(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT


class Worker:
    """Its copies count from 0. Requests come through `answer`."""

    def __init__(self) -> None:
        self._hosts: LocalHosts | None = None
        self.neighbours = 0
        """The workers on its machine, with itself."""

    def answer(self, method: str, *arguments: Any) -> Answer:
        try:
            return None, getattr(self, f"_{method}")(*arguments)
        except (EnvFailure, InputError) as error:
            return error, None
        except Exception as error:
            return EnvFailure(None, f"it raised {describe(error)}"), None

    def serve(self, channel: Channel, before_each: Callable[[], None] | None = None) -> None:
        """Answer requests until the channel ends, and then close the environments."""
        if hasattr(os, "SCHED_BATCH"):
            # If it took the trainer's core as it woke, it would keep the others from being asked.
            with contextlib.suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        with contextlib.suppress(ChannelClosed), contextlib.closing(channel):
            while True:
                if before_each is not None:
                    before_each()
                answer = self.answer(*channel.receive())
                try:
                    channel.send(answer)
                except (TypeError, ValueError, pickle.PicklingError) as error:
                    channel.send((EnvFailure(None, f"it raised {describe(error)}"), None))
        if self._hosts is not None:
            self._hosts.close()

    def _make(self, recipe: bytes, count: int, seed: int, neighbours: int) -> bool:
        """Returns whether its copies may be sharing one simulator."""
        seed_globals(seed)
        self.neighbours = neighbours
        self._hosts = LocalHosts(pickle.loads(recipe), count, workers=neighbours)  # noqa: S301
        # PyBullet's functions all go to one client, unless each call names another.
        is_ours = type(self._hosts.first.unwrapped).__module__.startswith("rollick.")
        return count > 1 and "pybullet" in sys.modules and not is_ours

    def _call(self, method: str, indices: list[int], arguments: Sequence[Any]) -> list[Any]:
        assert self._hosts is not None
        return self._hosts.call(method, indices, *arguments)

    def _use(self, layouts: Layouts, size: int, rows: slice, file: int | None) -> None:
        """Its `rows` of the group's exchange are in the shared `file`, or travel in messages."""
        assert self._hosts is not None
        self._hosts.use(layouts)
        self._gives_every_info = layouts.gives_every_info
        size, rows = (size, rows) if file is not None else (len(self._hosts), slice(None))
        needed = Exchange.bytes_needed(layouts, size)
        self._memory = bytearray(needed) if file is None else mmap.mmap(file, needed)
        self._exchange = Exchange.within(self._memory, layouts, size).part(rows)
        # These are written faster than the arrays.
        self._rewards: Any = self._exchange.rewards.data
        self._flags = self._exchange.flags.data

    def _step(self, actions: bytes | None = None) -> tuple[dict[int, Any], bytes | None] | None:
        """Any infos that are needed and, for `actions` that came in a message, the exchange."""
        assert self._hosts is not None
        exchange, needed = self._exchange, {}
        if actions is not None:
            self._memory[: len(actions)] = actions
        _, rewards, terminated, truncated, infos, _ = self._hosts.step(
            exchange.actions, exchange.observations
        )
        for index, (reward, first, second, info) in enumerate(
            zip(rewards, terminated, truncated, infos, strict=True)
        ):
            try:
                self._rewards[index] = reward if isinstance(reward, float) else to_reward(reward)
                self._flags[index, 0] = first = first is not False and to_flag(first)
                self._flags[index, 1] = second = second is not False and to_flag(second)
            except ValueError as error:
                raise EnvFailure(index, str(error)) from None
            if first or second or self._gives_every_info:
                needed[index] = info
            elif type(info) is dict and info.get(LIFE_LOST):
                needed[index] = {LIFE_LOST: True}
        if actions is not None:
            return needed, bytes(self._memory)
        return (needed, None) if needed else None
