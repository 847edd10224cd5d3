"""The state of a pool's jobs: live in a terminal or a notebook, and else as plain lines."""

import collections
import time

from rollick.loggers.live import start_live
from rollick.notices import is_verbose, notify, warn
from rollick.studies.jobs import Job

_SECONDS_BETWEEN_LINES = 30


class Status:
    def __init__(self, total: int) -> None:
        self._total = total
        self._running: list[Job] = []
        self._ended = collections.Counter[str]()
        self._live = start_live() if is_verbose() else None
        self._next_lines = time.monotonic() + _SECONDS_BETWEEN_LINES

    def began(self, job: Job) -> None:
        self._running.append(job)

    def ended(self, job: Job) -> None:
        self._running = [each for each in self._running if each is not job]
        self._ended[job.status] += 1
        count = f"[{self._ended.total()}/{self._total}]"
        if job.error:
            warn("%s %s failed: %s", count, job.label, job.error)
        else:
            last = job.evaluations[max(job.evaluations)] if job.evaluations else None
            score = f", mean return {last['mean_return']:.2f}" if last else ""
            notify("%s %s %s%s", count, job.label, job.status, score)

    def show(self) -> None:
        if self._live is not None:
            done = self._ended.total() + sum(min(job.progress, 1) for job in self._running)
            self._live.show(self._lines(), done / max(self._total, 1))
        elif time.monotonic() >= self._next_lines:
            self._next_lines += _SECONDS_BETWEEN_LINES
            notify("%s", self._lines())

    def close(self) -> None:
        if self._live is not None:
            self.show()
            self._live.close()

    def _lines(self) -> str:
        counts = [f"{count} {status}" for status, count in self._ended.items()]
        lines = [", ".join([f"{len(self._running)} running", *counts]) + f", of {self._total}"]
        for job in self._running:
            score = "" if job.latest_return is None else f" | return {job.latest_return:.1f}"
            lines.append(f"  {min(job.progress, 1):4.0%} {job.label}{score}")
        return "\n".join(lines)
