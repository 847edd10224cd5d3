"""Running jobs side by side, on workers that may die."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, Protocol

from rollick.errors import Interrupted
from rollick.notices import warn
from rollick.studies.jobs import Job
from rollick.studies.status import Status
from rollick.training import signals

_ATTEMPTS = 3
_SECONDS_TO_WAIT = 0.2


class WorkerLost(Exception):  # noqa: N818
    """A worker has died."""


class Worker(Protocol):
    def start(self, job: Job) -> None: ...

    def receive(self, seconds: float) -> tuple[str, Any] | None:
        """The next message, if it comes in time. All but `ended` wait for a `reply`."""

    def reply(self, content: bool) -> None: ...

    def interrupt(self) -> None: ...

    def close(self) -> None: ...


class JobSource:
    """A source of jobs. The pool calls it from one thread at a time."""

    def __init__(self, jobs: list[Job]) -> None:
        self._waiting = iter(jobs)
        self.total = len(jobs)

    def next_job(self) -> Job | None:
        return next(self._waiting, None)

    def should_continue(self, job: Job) -> bool:
        """Called after each of the job's evaluations."""
        return True

    def ended(self, job: Job) -> None: ...

    def heartbeat(self) -> None:
        """Called a few times a second."""


class Pool:
    """A thread for each worker relays its messages. `new_worker` gets the worker's slot, from 0."""

    def __init__(self, new_worker: Callable[[int], Worker], size: int) -> None:
        self._new_worker, self.size = new_worker, size
        self._lock = threading.Lock()
        self._signal: int | None = None
        self._errors: list[BaseException] = []

    def run(self, work: JobSource, folder: Any) -> None:
        """Until no job is left. After a signal, each run is saved and `Interrupted` is raised."""
        with closing(Status(work.total)) as status, signals.catching(self._interrupt):
            threads = [
                threading.Thread(target=self._serve, args=(slot, work, status), daemon=True)
                for slot in range(self.size)
            ]
            for thread in threads:
                thread.start()
            while any(thread.is_alive() for thread in threads):
                with self._lock:
                    work.heartbeat()
                    status.show()
                time.sleep(_SECONDS_TO_WAIT)
        if self._errors:
            raise self._errors[0]
        if self._signal is not None:
            warn("interrupted. To go on, give the same command again.")
            raise Interrupted(self._signal, folder)

    @property
    def _is_stopping(self) -> bool:
        return self._signal is not None or bool(self._errors)

    def _interrupt(self, signal_number: int) -> None:
        self._signal = signal_number

    def _serve(self, slot: int, work: JobSource, status: Status) -> None:
        worker: Worker | None = None
        try:
            while not self._is_stopping:
                with self._lock:
                    if (job := work.next_job()) is None:
                        return
                    status.began(job)
                worker = self._run_with_retries(job, worker, slot, work)
                with self._lock:
                    work.ended(job)
                    status.ended(job)
        except BaseException as error:
            self._errors.append(error)
        finally:
            if worker is not None:
                worker.close()

    def _run_with_retries(
        self, job: Job, worker: Worker | None, slot: int, work: JobSource
    ) -> Worker | None:
        """Returns the worker that is left for the next job."""
        for attempt in range(1, _ATTEMPTS + 1):
            worker = worker or self._new_worker(slot)
            try:
                job.status, job.error = self._relay(job, worker, work)
                if job.status != "interrupted" or self._is_stopping:
                    return worker
                raise WorkerLost("it was told to end")
            except WorkerLost as loss:
                worker.close()
                worker, job.status, job.error = None, "failed", f"its worker was lost: {loss}."
                if self._is_stopping:
                    job.status, job.error = "interrupted", None
                    break
                if attempt < _ATTEMPTS:
                    warn("%s: %s Another takes over.", job.label, job.error)
            except BaseException:
                worker.close()
                raise
        return worker

    def _relay(self, job: Job, worker: Worker, work: JobSource) -> tuple[str, str | None]:
        job.status, was_interrupted = "running", False
        worker.start(job)
        while True:
            if self._is_stopping and not was_interrupted:
                was_interrupted = True
                worker.interrupt()
            message, should_continue = worker.receive(_SECONDS_TO_WAIT), not self._is_stopping
            match message:
                case None:
                    continue
                case "ended", (status, error, seconds):
                    job.seconds = seconds
                    return (
                        "interrupted" if status == "stopped" and not should_continue else status,
                        error,
                    )
                case "started", path:
                    job.run = path
                case "progress", stats:
                    job.progress, job.latest_return = stats
                case "evaluation", (timesteps, stats):
                    job.evaluations[timesteps] = stats
                    with self._lock:
                        should_continue &= work.should_continue(job)
            worker.reply(should_continue)
