"""Workers that are processes on this machine."""

import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from rollick.api.surroundings import Surroundings
from rollick.envs.vector import processes
from rollick.envs.vector.channel import ChannelClosed
from rollick.errors import describe
from rollick.inference.runtime import take_gpu
from rollick.notices import warn
from rollick.studies.jobs import Job, JobResult, Reporter, execute
from rollick.studies.pool import WorkerLost
from rollick.training.signals import GRACE_SECONDS

_SECONDS_TO_CLOSE = 10
_SECONDS_AS_AN_ORPHAN = 120
"""Enough to save a large replay."""
_SECONDS_TO_END = 3
"""Beyond a run's own grace after a signal, and after each sign that it is saving."""
_CAN_SEND_SIGTERM = os.name == "posix"
"""On Windows, `terminate` ends a process at once."""


class LocalWorker:
    """One process serves job after job, since starting one takes seconds."""

    def __init__(self, slot: int, gpus: Sequence[str]) -> None:
        self._process, self._channel = processes.launch(__name__, has_one_thread=False)
        self._messages = queue.SimpleQueue[tuple[str, Any] | None]()
        self._deadline = math.inf
        # From a thread, since the worker reads nothing until it has imported torch.
        self._outbox = queue.SimpleQueue[tuple[str, Any] | None]()
        self._outbox.put(("place", (slot, gpus, Surroundings.here())))
        for target in (self._speak, self._listen):
            threading.Thread(target=target, daemon=True).start()

    def start(self, job: Job) -> None:
        self._job = job
        self._outbox.put(("job", cloudpickle.dumps(job)))

    def reply(self, content: bool) -> None:
        self._outbox.put(("reply", content))

    def receive(self, seconds: float) -> tuple[str, Any] | None:
        if self._deadline < math.inf and _is_saving(self._job.run):
            self._deadline = max(self._deadline, time.monotonic() + _SECONDS_TO_END)
        if time.monotonic() >= self._deadline:
            warn("%s does not answer, so it ends at its last checkpoint.", self._job.label)
            processes.kill(self._process.pid)
            raise WorkerLost("it did not answer")
        try:
            if message := self._messages.get(timeout=seconds):
                return message
        except queue.Empty:
            # A simulator that a dead worker has forked would keep its pipe open.
            if self._process.poll() is None:
                return None
        self._wait(1)
        raise WorkerLost(f"its process ended with status {self._process.returncode}")

    def interrupt(self) -> None:
        """The loop answers SIGTERM by saving, even where it is silent, as in pretraining."""
        self._deadline = time.monotonic() + GRACE_SECONDS + _SECONDS_TO_END
        if _CAN_SEND_SIGTERM:
            self._process.terminate()
        else:
            self._outbox.put(("signal", None))

    def close(self) -> None:
        self._outbox.put(("end", None))
        self._outbox.put(None)
        self._wait(_SECONDS_TO_CLOSE)
        if self._process.poll() is None:
            processes.kill(self._process.pid)
            self._process.wait()

    def _wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def _speak(self) -> None:
        while message := self._outbox.get():
            with contextlib.suppress(ValueError):  # Its pipes are closed once it has died.
                self._channel.send(message)

    def _listen(self) -> None:
        with contextlib.suppress(ChannelClosed), contextlib.closing(self._channel):
            while True:
                self._messages.put(self._channel.receive())
        self._messages.put(None)


def _is_saving(run: Path | None) -> bool:
    return run is not None and any(run.glob("checkpoints/.*.partial"))


def serve() -> None:
    """A worker's whole life. If the coordinator is gone, its run is saved and it follows."""
    channel = processes.own_channel(_SECONDS_AS_AN_ORPHAN)
    jobs, replies = queue.SimpleQueue[bytes](), queue.SimpleQueue[bool | None]()

    def listen() -> None:
        with contextlib.suppress(ChannelClosed):
            while (message := channel.receive())[0] != "end":
                match message:
                    case "place", (slot, gpus, surroundings):
                        take_gpu(gpus, slot)
                        surroundings.adopt()
                    case "job", job:
                        jobs.put(job)
                    case "reply", content:
                        replies.put(content)
                    case "signal", _:
                        signal.raise_signal(signal.SIGTERM)
        jobs.put(b"")
        replies.put(None)

    def send_message(kind: str, content: Any) -> bool:
        channel.send((kind, content))
        if (reply := replies.get()) is None:
            replies.put(None)
        return bool(reply)

    threading.Thread(target=listen, daemon=True).start()
    while sent := jobs.get():
        result: JobResult
        try:
            job = pickle.loads(sent)  # noqa: S301
        except Exception as error:
            result = "failed", f"its worker could not take it: {describe(error)}.", None
        else:
            result = execute(job, [Reporter(send_message)])
        channel.send(("ended", result))
