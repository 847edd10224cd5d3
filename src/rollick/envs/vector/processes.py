"""Hosting each environment in a process of its own.

Workers are new interpreters that are spoken to through their standard streams. Unlike forked ones
they inherit no threads or CUDA state, and unlike `multiprocessing`'s they do not run the user's
script again, so it needs no `__main__` guard. A worker exits when its input closes, which also
happens when the trainer is killed; one that hangs is killed instead. Pickle is used only in these
pipes.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Any, cast

import cloudpickle

from rollick.capacity import resident_memory
from rollick.envs.vector.group import EnvFailure
from rollick.envs.vector.host import Host
from rollick.envs.vector.separate import require_copies_fit
from rollick.errors import InputError, describe
from rollick.randomness import seed_globals

_SECONDS_TO_CLOSE = 5
_MOST_UNMEASURED = 32
_LAUNCH = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from rollick.envs.vector.processes import serve; serve()"
)
_SINGLE_THREADED = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class ProcessHosts:
    def __init__(self, make: Callable[[], Any], size: int, seed: int) -> None:
        try:
            recipe = cloudpickle.dumps(make)
        except Exception as error:
            raise InputError(
                f"the environment cannot be sent to a subprocess: {error}. Use vec_env=dummy."
            ) from error
        self._workers: list[subprocess.Popen[bytes]] = []
        self._busy: set[int] = set()
        """Those whose answer has not been read."""
        try:
            if size > _MOST_UNMEASURED:
                self._add(1, recipe, seed)
                require_copies_fit(size, (size - 1) * resident_memory(self._workers[0].pid))
            self._add(size - len(self), recipe, seed)
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._workers)

    def call(self, method: str, indices: Sequence[int], *arguments: Sequence[Any]) -> list[Any]:
        if self._busy:
            raise EnvFailure(min(self._busy), "its process has not answered")
        self._busy.update(indices)
        for index, *values in zip(indices, *arguments, strict=True):
            with contextlib.suppress(OSError):  # A dead worker is reported when its answer is due.
                _send(cast(IO[bytes], self._workers[index].stdin), (method, values))
        # Every answer is read before any failure is raised, so that none is left in a pipe.
        answers = []
        for index in indices:
            answers.append(self._receive(index))
            self._busy.remove(index)
        for index, (problem, _) in zip(indices, answers, strict=True):
            if problem is not None:
                raise problem if isinstance(problem, InputError) else EnvFailure(index, problem)
        return [result for _, result in answers]

    def step(self, actions: Sequence[Any]) -> list[Any]:
        return self.call("step", range(len(self)), actions)

    def close(self) -> None:
        try:
            for worker in self._workers:
                for pipe in (worker.stdout, worker.stdin):
                    with contextlib.suppress(OSError):
                        cast(IO[bytes], pipe).close()
            # Someone has tired of waiting for a busy one already.
            deadline = time.monotonic() + (1 if self._busy else _SECONDS_TO_CLOSE)
            for worker in self._workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.wait(max(0, deadline - time.monotonic()))
        finally:
            for worker in self._workers:
                if worker.poll() is None:
                    _kill(worker.pid)
                    worker.wait()

    def _add(self, count: int, recipe: bytes, seed: int) -> None:
        indices = range(len(self), len(self) + count)
        for index in indices:
            try:
                worker = subprocess.Popen(
                    [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=_SINGLE_THREADED | dict(os.environ),
                    # Ctrl-C must reach only the trainer, which needs its workers to save.
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(
                    f"the system allows only {index:,} workers: {error.strerror}. "
                    "Lower n_envs, or use vec_env=dummy."
                ) from error
            self._workers.append(worker)
        self.call("make", indices, [recipe] * count, [seed + index for index in indices])

    def _receive(self, index: int) -> tuple[Any, Any]:
        worker = self._workers[index]
        try:
            return pickle.load(cast(IO[bytes], worker.stdout))  # noqa: S301
        except (EOFError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(_SECONDS_TO_CLOSE)
            return f"its process died with exit status {worker.returncode}", None


def _send(pipe: IO[bytes], message: Any) -> None:
    try:
        content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError):
        content = cloudpickle.dumps(message)
    pipe.write(content)
    pipe.flush()


def _kill(worker: int) -> None:
    """With any simulator that it has started, which it would have closed itself."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(worker, signal.SIGTERM)
        else:
            os.killpg(worker, signal.SIGKILL)


def _follow(trainer: int) -> None:
    """A worker that hangs does not see its input close, and a killed trainer cannot end it."""
    while os.getppid() == trainer:
        time.sleep(0.5)
    time.sleep(_SECONDS_TO_CLOSE)
    _kill(os.getpid())


def serve() -> None:
    """A worker's whole life."""
    # Job schedulers signal every process of a job at once; the trainer decides when this one ends.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    threading.Thread(target=_follow, args=[os.getppid()], daemon=True).start()
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever the environment prints or reads must stay out of the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    host = None
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), answers:
        while True:
            method, values = pickle.load(requests)  # noqa: S301
            try:
                if method == "make":
                    seed_globals(values[1])
                    host = Host(pickle.loads(values[0])(), has_own_process=True)  # noqa: S301
                _send(answers, (None, None if method == "make" else getattr(host, method)(*values)))
            except InputError as error:
                _send(answers, (error, None))
            except Exception as error:
                _send(answers, (f"it raised {describe(error)}", None))
    if host is not None:
        host.close()
