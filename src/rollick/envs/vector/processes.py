"""Workers in processes on this machine.

They are new interpreters that are spoken to through their standard streams. Unlike forked ones they
inherit no threads or CUDA state, and unlike `multiprocessing`'s they do not run the user's script
again, so it needs no `__main__` guard. A worker exits when its input closes, which also happens
when the trainer is killed; one that hangs is killed instead. A step's arrays lie in a file without
a name, which the system frees with its last process.
"""

import contextlib
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any, cast

from rollick.capacity import cores, require_memory, resident_memory
from rollick.envs.vector.channel import Channel, ChannelClosed
from rollick.envs.vector.worker import Answer, Worker
from rollick.envs.vector.workers import SECONDS_TO_CLOSE, Site, WorkerLost
from rollick.errors import InputError

_SECONDS_AWAKE = 0.001
_MOST_UNMEASURED = 32
_LEAST_BYTES_FOR_A_WORKER = 10_000_000
_LAUNCH = "import sys; sys.path[:] = sys.argv[1:]; from {} import serve; serve()"
_SINGLE_THREADED = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Processes(Site):
    def __init__(self) -> None:
        self._workers: list[subprocess.Popen[bytes]] = []
        self._channels: list[Channel] = []
        self._file = _nameless_file()

    def usual_count(self) -> int:
        return cores()

    def start(self, count: int, make: Callable[[range], None]) -> None:
        what, remedy = f"{count:,} workers", "Lower n_envs or n_workers."
        require_memory(count * _LEAST_BYTES_FOR_A_WORKER, what, remedy)
        if count > _MOST_UNMEASURED:
            make(self._add(1))
            require_memory((count - 1) * resident_memory(self._workers[0].pid), what, remedy)
        make(self._add(count - len(self._workers)))

    def send(self, number: int, message: tuple[Any, ...]) -> None:
        self._channels[number].send(message)

    def receive(self, number: int, seconds: float) -> Answer | None:
        if not self._channels[number].wait(seconds):
            return None
        try:
            return self._channels[number].receive()
        except ChannelClosed:
            worker = self._workers[number]
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(SECONDS_TO_CLOSE)
            raise WorkerLost(f"died with exit status {worker.returncode}") from None

    def share(self, size: int) -> tuple[mmap.mmap, int] | None:
        if self._file is None:
            return None
        file = self._file.fileno()
        os.ftruncate(file, max(size, os.fstat(file).st_size))
        return mmap.mmap(file, size), file

    def stop(self, is_overdue: bool) -> None:
        workers, self._workers = self._workers, []
        try:
            while self._channels:
                self._channels.pop().close()
            deadline = time.monotonic() + (1 if is_overdue else SECONDS_TO_CLOSE)
            for worker in workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.wait(max(0, deadline - time.monotonic()))
        finally:
            for worker in workers:
                if worker.poll() is None:
                    kill(worker.pid)
                    worker.wait()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _add(self, count: int) -> range:
        numbers = range(len(self._workers), len(self._workers) + count)
        for number in numbers:
            try:
                worker, channel = launch(__name__, [self._file.fileno()] if self._file else [])
            except OSError as error:
                raise InputError(
                    f"the system allows only {number:,} workers: {error.strerror}. "
                    "Lower n_workers, or use vec_env=dummy."
                ) from error
            self._workers.append(worker)
            self._channels.append(channel)
        return numbers


def launch(
    module: str, files: Sequence[int] = (), *, has_one_thread: bool = True
) -> tuple["subprocess.Popen[bytes]", Channel]:
    """Start an interpreter that calls that module's `serve`, which then takes `own_channel`."""
    worker = subprocess.Popen(
        [sys.executable, "-c", _LAUNCH.format(module), *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=(_SINGLE_THREADED if has_one_thread else {}) | dict(os.environ),
        pass_fds=files,
        # Ctrl-C must reach only the trainer, which needs its workers to save.
        start_new_session=True,
    )
    return worker, Channel(cast(IO[bytes], worker.stdout), cast(IO[bytes], worker.stdin))


def own_channel(seconds: float = SECONDS_TO_CLOSE) -> Channel:
    """In a worker, which from here on outlives its trainer by no more than `seconds`."""
    threading.Thread(target=_follow, args=[os.getppid(), seconds], daemon=True).start()
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    # Whatever the environment prints or reads must stay out of the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return channel


def _nameless_file() -> IO[bytes] | None:
    """None on Windows, where a process cannot hand one down."""
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("rollick"), "r+b")
    return None if sys.platform == "win32" else tempfile.TemporaryFile()


def kill(worker: int) -> None:
    """With any simulator that it has started, which it would have closed itself."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker, signal.SIGTERM)
        else:
            os.killpg(worker, signal.SIGKILL)


def _follow(trainer: int, seconds: float) -> None:
    """A worker that hangs does not see its input close, and a killed trainer cannot end it."""
    while os.getppid() == trainer:
        time.sleep(0.5)
    time.sleep(seconds)
    kill(os.getpid())


def _stay_awake(channel: Channel) -> None:
    """Until the next request, for a moment. A core that has gone idle is slow to wake."""
    deadline = time.perf_counter() + _SECONDS_AWAKE
    while not channel.wait(0) and time.perf_counter() < deadline:
        os.sched_yield()


def serve() -> None:
    """A worker's whole life."""
    # Job schedulers signal every process of a job at once; the trainer decides when this one ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    channel = own_channel()
    worker, spare = Worker(), cores() if hasattr(os, "sched_yield") else 0

    def before_each() -> None:
        if 0 < worker.neighbours <= spare:
            _stay_awake(channel)

    worker.serve(channel, before_each)
