"""Workers that are processes on this machine."""

import contextlib
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from rollick.inference.runtime import take_gpu
from rollick.notices import warn
from rollick.studies.jobs import Job, Reporter, execute
from rollick.studies.pool import WorkerLost
from rollick.training.signals import GRACE_SECONDS

_SECONDS_TO_CLOSE = 10
_SECONDS_TO_END = 3
"""Beyond a run's own grace after a signal, and after each sign that it is saving."""
_CAN_SEND_SIGTERM = os.name == "posix"
"""On Windows, `terminate` ends a process at once."""


class LocalWorker:
    """One process serves job after job, since starting one takes seconds."""

    def __init__(self, slot: int = 0, gpus: Sequence[str] = ()) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        alarm, self._alarm = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(theirs, alarm, slot, gpus))
        self._process.start()
        theirs.close()
        alarm.close()
        self._deadline = math.inf

    def start(self, job: Job) -> None:
        self._job = job
        self.reply(job)

    def reply(self, content: Any) -> None:
        with contextlib.suppress(OSError):  # The next `receive` finds a dead worker.
            self._pipe.send(content)

    def receive(self, seconds: float) -> tuple[str, Any] | None:
        if self._deadline < math.inf and _is_saving(self._job.run):
            self._deadline = max(self._deadline, time.monotonic() + _SECONDS_TO_END)
        if time.monotonic() >= self._deadline:
            warn("%s does not answer, so it ends at its last checkpoint.", self._job.label)
            self._kill()
            raise WorkerLost("it did not answer")
        try:
            return self._pipe.recv() if self._pipe.poll(seconds) else None
        except (EOFError, OSError):
            self._process.join(1)
            raise WorkerLost(f"its process ended with status {self._process.exitcode}") from None

    def interrupt(self) -> None:
        """The loop answers SIGTERM by saving, even where it is silent, as in pretraining."""
        self._deadline = time.monotonic() + GRACE_SECONDS + _SECONDS_TO_END
        if _CAN_SEND_SIGTERM:
            self._process.terminate()
        else:
            with contextlib.suppress(OSError):
                self._alarm.send(None)

    def close(self) -> None:
        self._pipe.close()
        self._alarm.close()
        self._process.join(_SECONDS_TO_CLOSE)
        self._process.kill()

    def _kill(self) -> None:
        """With its environments' processes, which are in the group that it leads."""
        if hasattr(os, "killpg") and self._process.pid and self._process.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()


def _is_saving(run: Path | None) -> bool:
    return run is not None and any(run.glob("checkpoints/.*.partial"))


def _raise_sigterm_at(alarm: Connection) -> None:
    with contextlib.suppress(EOFError, OSError):
        alarm.recv()
        signal.raise_signal(signal.SIGTERM)


def _serve(pipe: Connection, alarm: Connection, slot: int, gpus: Sequence[str]) -> None:
    take_gpu(gpus, slot)
    threading.Thread(target=_raise_sigterm_at, args=(alarm,), daemon=True).start()
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # Ctrl-C must reach only the coordinator, which passes it on once.
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    def send_message(kind: str, content: Any) -> bool:
        try:
            pipe.send((kind, content))
            return pipe.recv()
        except (EOFError, OSError):
            return False  # The coordinator is gone: save, and follow it.

    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(("ended", execute(pipe.recv(), [Reporter(send_message)])))
