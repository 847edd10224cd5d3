"""Where candidates take their turns: in this process, or side by side in workers."""

import collections
import contextlib
import functools
import pickle
import queue
import signal
import subprocess
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from rollick import clock
from rollick.api.surroundings import Surroundings
from rollick.envs.vector import processes
from rollick.envs.vector.channel import ChannelClosed
from rollick.errors import describe
from rollick.training.signals import GRACE_SECONDS

Task = Callable[[Callable[[Any], None]], Any]
"""It is given a function for its reports."""
Listener = Callable[[int, Any], None]
"""It is given a task's number, and a report or its result."""
_Messages = queue.SimpleQueue[tuple["_Worker", str, Any] | None]
"""A worker's reports, its results and its loss; and None, to stop them all."""

_SECONDS_TO_END = GRACE_SECONDS + 5
_SECONDS_TO_WAIT = 0.2


class Lost(Exception):  # noqa: N818
    """In place of a task's result: it has raised, or its worker has died."""


class Runner:
    """Runs tasks one after another, in this process."""

    size = 1
    compile_seconds = 0.0
    """The time for which others' compilation has held this process up."""
    is_stopping = False

    def run(self, tasks: Sequence[Task], on_report: Listener, on_result: Listener) -> None:
        for number, task in enumerate(tasks):
            if not self.is_stopping:
                on_result(number, task(functools.partial(on_report, number)))

    def stop(self) -> None:
        """Tasks under way get a signal, and no others begin."""
        self.is_stopping = True


class Workers(Runner):
    """They start at once, since importing torch takes seconds."""

    def __init__(self, size: int) -> None:
        self._messages: _Messages = queue.SimpleQueue()
        self._workers: list[_Worker] = []
        self._deadline = float("inf")
        self.resize(size)

    def resize(self, size: int) -> None:
        self.size = size
        while len(self._workers) > size:
            self._workers.pop().kill()
        self._workers += [_Worker(self._messages) for _ in range(size - len(self._workers))]

    def run(self, tasks: Sequence[Task], on_report: Listener, on_result: Listener) -> None:
        waiting = collections.deque(enumerate(tasks))
        busy: dict[_Worker, int] = {}
        compiling = collections.defaultdict[_Worker, float](float)
        before = self.compile_seconds
        while busy or (waiting and not self.is_stopping):
            for worker in self._workers:
                if waiting and worker not in busy and not self.is_stopping:
                    busy[worker], task = waiting.popleft()
                    worker.send("task", cloudpickle.dumps(task))
            worker, kind, content = self._next_message()
            if worker not in self._workers:
                continue
            if kind == "lost":
                self._workers.remove(worker)
                self._workers += [] if self.is_stopping else [_Worker(self._messages)]
            else:
                seconds, content = content
                compiling[worker] += seconds
                self.compile_seconds = before + max(compiling.values())
            if kind == "report":
                on_report(busy[worker], content)
            elif worker in busy:
                on_result(busy.pop(worker), content)

    def stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping, self._deadline = True, time.monotonic() + _SECONDS_TO_END
            self._messages.put(None)

    def close(self) -> None:
        for worker in self._workers:
            worker.send("stop")
        for worker in self._workers:
            worker.wait(_SECONDS_TO_END)
            worker.kill()

    def _next_message(self) -> tuple["_Worker", str, Any]:
        while True:
            for worker in self._workers:
                # A simulator that a dead worker has forked would keep its pipe open.
                if worker.has_ended() or time.monotonic() >= self._deadline:
                    worker.kill()
            with contextlib.suppress(queue.Empty):
                if message := self._messages.get(timeout=_SECONDS_TO_WAIT):
                    return message
                # Not in `stop` itself: a signal's handler may interrupt another message.
                for worker in self._workers:
                    worker.send("stop")


class _Worker:
    def __init__(self, messages: _Messages) -> None:
        self._process, self._channel = processes.launch(__name__)
        self._is_prepared = self._is_killed = False
        threading.Thread(target=self._listen, args=[messages], daemon=True).start()

    def send(self, kind: str, content: Any = None) -> None:
        with contextlib.suppress(ValueError):  # Its pipes are closed once it has died.
            if kind == "task" and not self._is_prepared:
                self._is_prepared = True
                self._channel.send(("surroundings", Surroundings.here()))
            self._channel.send((kind, content))

    def wait(self, seconds: float) -> None:
        """One that has had no task has nothing to save."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds * self._is_prepared)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        if not self._is_killed:
            self._is_killed = True
            processes.kill(self._process.pid)

    def _listen(self, messages: _Messages) -> None:
        with contextlib.suppress(ChannelClosed), contextlib.closing(self._channel):
            while True:
                kind, content = self._channel.receive()
                messages.put((self, kind, content))
        messages.put((self, "lost", Lost(f"its process ended with status {self._process.wait()}")))


def serve() -> None:
    """A worker's whole life. It ends as on SIGTERM, when it is told to or its input closes."""
    channel, tasks = processes.own_channel(), queue.SimpleQueue[bytes]()
    compiled = 0.0
    # The look has shown what Gymnasium's checker thinks of the environment.
    warnings.filterwarnings("ignore", module="gymnasium.utils.passive_env_checker")

    def listen() -> None:
        with contextlib.suppress(ChannelClosed):
            while (message := channel.receive())[0] != "stop":
                if message[0] == "task":
                    tasks.put(message[1])
                else:
                    message[1].adopt()
        signal.raise_signal(signal.SIGTERM)
        tasks.put(b"")

    def send(kind: str, content: Any) -> None:
        nonlocal compiled
        earlier, compiled = compiled, clock.compile_seconds()
        channel.send((kind, (compiled - earlier, content)))

    threading.Thread(target=listen, daemon=True).start()
    while task := tasks.get():
        try:
            result = pickle.loads(task)(functools.partial(send, "report"))  # noqa: S301
        except Exception as error:
            result = Lost(describe(error))
        send("result", result)
