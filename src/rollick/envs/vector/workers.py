"""A group's environments, shared among workers. Pickle is used only in the messages to those."""

import itertools
import math
import mmap
import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from rollick.arrays import Array
from rollick.envs.vector.channel import STEP
from rollick.envs.vector.group import EnvFailure, Outcome
from rollick.envs.vector.hosts import Hosts, Layouts, OnlyOneCopy
from rollick.envs.vector.worker import Answer, Exchange
from rollick.errors import InputError
from rollick.notices import notify, warn

SECONDS_TO_CLOSE = 5
_SECONDS_BEFORE_A_WARNING = 60.0
_MOST_LOSSES_IN_A_ROW = 3


class WorkerLost(Exception):  # noqa: N818
    """Its process is gone. The message says how, as in `died with exit status 7`."""


class Site(ABC):
    """Where workers run, and how messages reach them. They are numbered from 0."""

    replaces_workers = False
    """A lost one is no fault of its environments, so another takes its place."""

    @abstractmethod
    def usual_count(self) -> int:
        """One worker for each core."""

    @abstractmethod
    def start(self, count: int, make: Callable[[range], None]) -> None:
        """Start so many, and have them `make` their copies."""

    def replace(self, number: int) -> None:
        raise NotImplementedError

    @abstractmethod
    def send(self, number: int, message: tuple[Any, ...]) -> None:
        """The arguments of `Worker.answer`."""

    @abstractmethod
    def receive(self, number: int, seconds: float) -> Answer | None:
        """None if there is none in that time. Raises `WorkerLost`."""

    def share(self, size: int) -> tuple[mmap.mmap, int] | None:
        """Memory of that size and the file that workers find it in, if they can."""
        return None

    @abstractmethod
    def stop(self, is_overdue: bool) -> None:
        """End all workers. If an answer `is_overdue`, someone has tired of waiting already."""

    @abstractmethod
    def close(self) -> None: ...


class _Inbox:
    """Where a worker's exchange arrives in a message, on its way to its `rows` of the group's."""

    def __init__(self, layouts: Layouts, group: Exchange, rows: slice) -> None:
        self._memory = bytearray(Exchange.bytes_needed(layouts, rows.stop - rows.start))
        exchanges = group.part(rows), Exchange.within(self._memory, layouts, rows.stop - rows.start)
        results = ([each.rewards, each.flags, *each.observations.values()] for each in exchanges)
        self._pairs = list(zip(*results, strict=True))

    def take(self, memory: bytes) -> None:
        self._memory[:] = memory
        for ours, theirs in self._pairs:
            ours[...] = theirs


class WorkerHosts(Hosts):
    def __init__(
        self,
        site: Site,
        make: Callable[[], Any],
        size: int,
        seed: int,
        workers: int | str,
        timeout: float | None,
    ) -> None:
        """`workers` is the setting `n_workers`, and `timeout` is `worker_timeout`."""
        self._site, self._size, self._seed, self._timeout = site, size, seed, timeout or math.inf
        self._busy: set[int] = set()
        """The workers whose answer has not been read."""
        self._replaced: set[int] = set()
        """Since the last step."""
        self._losses, self._has_warned = 0, False
        self._layouts: Layouts | None = None
        self._file: int | None = None
        try:
            self._recipe = _pickled(make)
            count = {"each": size, "auto": site.usual_count()}.get(str(workers), workers)
            try:
                self._start(min(int(count), size), is_doubtful=workers == "auto")
            except OnlyOneCopy:
                if workers != "auto":
                    raise
                notify("Its copies may not work in one process, so each gets a worker of its own.")
                site.stop(is_overdue=False)
                self._start(size, is_doubtful=False)
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return self._size

    def call(self, method: str, indices: Sequence[int], *arguments: Sequence[Any]) -> list[Any]:
        places: dict[int, list[int]] = {}
        for place, index in enumerate(indices):
            places.setdefault(self._owners[index], []).append(place)
        messages = {
            number: (
                "call",
                method,
                [indices[place] - self._rows[number].start for place in own],
                [[values[place] for place in own] for values in arguments],
            )
            for number, own in places.items()
        }
        answers = self._ask(messages)
        while missing := {key: messages[key] for key in messages.keys() - answers.keys()}:
            answers |= self._ask(missing)
        results = {
            place: result
            for number, own in places.items()
            for place, result in zip(own, answers[number], strict=True)
        }
        return [results[place] for place in range(len(indices))]

    def use(self, layouts: Layouts) -> None:
        if layouts == self._layouts:
            return
        self._layouts, needed = layouts, Exchange.bytes_needed(layouts, self._size)
        memory, self._file = self._site.share(needed) or (bytearray(needed), None)
        self._exchange = Exchange.within(memory, layouts, self._size)
        if self._file is None:
            self._inboxes = [_Inbox(layouts, self._exchange, rows) for rows in self._rows]
        self._ask({number: self._use_message(number) for number in range(len(self._rows))})

    def step(self, actions: Array) -> Outcome:
        exchange, numbers = self._exchange, range(len(self._rows))
        exchange.actions[:] = actions
        messages: dict[int, tuple[Any, ...]] = dict.fromkeys(numbers, STEP)
        if self._file is None:
            stepped = [number for number in numbers if number not in self._replaced]
            messages = {n: ("step", exchange.actions[self._rows[n]].tobytes()) for n in stepped}
        infos: list[Any] = [{}] * self._size
        for number, answer in self._ask(messages).items():
            if answer is None:
                continue
            (needed, memory), rows = answer, self._rows[number]
            for index, info in needed.items():
                infos[rows.start + index] = info
            if memory is not None:
                self._inboxes[number].take(memory)
        lost = []
        if self._replaced:
            lost = [index for number in sorted(self._replaced) for index in self._indices(number)]
            exchange.rewards[lost], exchange.flags[lost], self._replaced = 0, False, set()
        else:
            self._losses = 0
        observations = {key: each.copy() for key, each in exchange.observations.items()}
        terminated, truncated = exchange.flags.T.tolist()
        return Outcome(observations, exchange.rewards.copy(), terminated, truncated, infos, lost)

    def close(self) -> None:
        try:
            self._site.stop(is_overdue=bool(self._busy))
        finally:
            self._site.close()

    def _start(self, count: int, is_doubtful: bool) -> None:
        edges = [number * self._size // count for number in range(count + 1)]
        self._rows = [*itertools.starmap(slice, itertools.pairwise(edges))]
        self._owners: list[int] = np.repeat(range(count), np.diff(edges)).tolist()

        def make(numbers: range) -> None:
            answers = self._ask({number: self._make_message(number) for number in numbers}, False)
            if is_doubtful and any(answers.values()):
                raise OnlyOneCopy

        self._site.start(count, make)

    def _make_message(self, number: int) -> tuple[Any, ...]:
        neighbours = 1 if self._site.replaces_workers else len(self._rows)
        count, seed = len(self._indices(number)), self._seed + self._rows[number].start
        return "make", self._recipe, count, seed, neighbours

    def _use_message(self, number: int) -> tuple[Any, ...]:
        return "use", self._layouts, self._size, self._rows[number], self._file

    def _indices(self, number: int) -> range:
        return range(self._size)[self._rows[number]]

    def _ask(
        self, messages: Mapping[int, tuple[Any, ...]], replaces: bool = True
    ) -> dict[int, Any]:
        """Each worker's result. One that was lost and has been replaced has none."""
        if self._busy:
            raise self._failure(min(self._busy), "has not answered")
        for number, message in messages.items():
            self._busy.add(number)
            try:
                self._site.send(number, message)
            except (TypeError, ValueError, pickle.PicklingError) as error:
                self._busy.remove(number)
                raise InputError(f"the value cannot be sent to a worker: {error}.") from None
        # Every answer is read before any failure is raised, so that none is left on its way.
        # The last to be asked is likely to be the last to answer, so one wait then serves for all.
        answers, losses = {}, {}
        for number in reversed([*messages]):
            try:
                answers[number] = self._receive(number)
            except WorkerLost as loss:
                losses[number] = str(loss)
            self._busy.remove(number)
        for number, (problem, _) in reversed(answers.items()):
            if problem is not None:
                raise self._in_our_terms(problem, number)
        self._losses += bool(losses)
        for number, how in reversed(losses.items()):
            if (
                not (replaces and self._site.replaces_workers)
                or self._losses > _MOST_LOSSES_IN_A_ROW
            ):
                raise self._failure(number, how)
            self._replace(number, how)
        return {number: result for number, (_, result) in answers.items()}

    def _receive(self, number: int) -> Answer:
        waited, began = 0.0, time.monotonic()
        while (answer := self._site.receive(number, min(1, self._timeout - waited))) is None:
            if (waited := time.monotonic() - began) >= self._timeout:
                raise self._failure(number, f"has not answered in {self._timeout:g} s")
            if waited >= _SECONDS_BEFORE_A_WARNING and not self._has_warned:
                self._has_warned = True
                warn(
                    f"{self._name(number)} has not answered in {waited:.0f} s. If it hangs, Ctrl-C "
                    "saves the run, and worker_timeout would end such a wait by itself."
                )
        return answer

    def _replace(self, number: int, how: str) -> None:
        warn(
            f"{self._name(number)} {how}. Another takes its place, and its open episodes are "
            "closed as truncated."
        )
        self._site.replace(number)
        self._ask({number: self._make_message(number)}, replaces=False)
        if self._layouts is not None:
            self._ask({number: self._use_message(number)}, replaces=False)
            self._replaced.add(number)
        if self.on_replaced is not None:
            self.on_replaced([*self._indices(number)])

    def _in_our_terms(self, problem: Exception, number: int) -> Exception:
        """A worker counts its copies from 0."""
        indices = self._indices(number)
        if isinstance(problem, EnvFailure) and (problem.index is not None or len(indices) == 1):
            return EnvFailure(indices[problem.index or 0], problem.problem)
        return problem

    def _name(self, number: int) -> str:
        first, *others = self._indices(number)
        return (
            f"the worker of envs {first} to {others[-1]}"
            if others
            else f"the worker of env {first}"
        )

    def _failure(self, number: int, how: str) -> EnvFailure:
        first, *others = self._indices(number)
        if others:
            return EnvFailure(None, f"{self._name(number)} {how}")
        return EnvFailure(first, f"its process {how}")


def _pickled(make: Callable[[], Any]) -> bytes:
    try:
        return cloudpickle.dumps(make)
    except Exception as error:
        raise InputError(
            f"the environment cannot be sent to a worker: {error}. Use vec_env=dummy."
        ) from error
