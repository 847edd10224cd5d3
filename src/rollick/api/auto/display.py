"""A race's candidates and its best score: live in a terminal or notebook, else as plain lines."""

from collections.abc import Callable

from rollick.api.auto.record import Record
from rollick.api.auto.turns import Progress
from rollick.loggers.live import Live, start_live
from rollick.notices import notify_anyway
from rollick.settings.budget import duration

_SECONDS_BETWEEN_LINES = 15


class Display:
    def __init__(
        self, record: Record, spent: Callable[[], float], budget: float, verbose: int
    ) -> None:
        self._record, self._spent, self._budget, self._verbose = record, spent, budget, verbose
        self._live = start_live() if verbose else None
        self._running: dict[str, Progress] = {}
        self._best: tuple[float, str] | None = None
        self._next_line = spent() + min(_SECONDS_BETWEEN_LINES, budget / 5)

    def say(self, text: str) -> None:
        if self._verbose:
            notify_anyway(text)

    def update(self, name: str, progress: Progress | None) -> None:
        """None: its turn is over."""
        self._running.pop(name, None)
        if progress is not None:
            self._running[name] = progress
            if progress.is_evaluation and progress.mean_return is not None:
                self._best = max(filter(None, [self._best, (progress.mean_return, name)]))
        if self._live is not None:
            self._draw(self._live)
        elif self._running and self._spent() >= self._next_line:
            self._next_line = self._spent() + max(_SECONDS_BETWEEN_LINES, self._budget / 50)
            parts = [f"{name}: {self._state(name)}" for name in sorted(self._running)]
            self.say(" | ".join([self._heading(), *parts]))

    def close(self) -> None:
        if self._live is not None:
            self._draw(self._live)
            self._live.close()

    def _heading(self) -> str:
        best = f", best return {self._best[0]:.4g} by {self._best[1]}" if self._best else ""
        return f"{duration(self._spent())} of {duration(self._budget)}{best}"

    def _state(self, name: str) -> str:
        entry, record = self._record.entry(name), self._record
        if progress := self._running.get(name):
            return f"{progress.timesteps:,} steps" + _return(progress.mean_return)
        if entry.error or not entry.seconds:
            return "failed" if entry.error else "waiting"
        state = "dropped" if record.field and name not in record.field else "paused"
        mean = entry.latest.mean_return if entry.latest else None
        return f"{entry.timesteps:,} steps{_return(mean)}, {state}"

    def _draw(self, live: Live) -> None:
        names = [each.name for each in self._record.entries]
        lines = [f"  {name:{max(map(len, names))}}  {self._state(name)}" for name in names]
        live.show("\n".join([self._heading(), *lines]), min(self._spent() / self._budget, 1))


def _return(mean: float | None) -> str:
    return "" if mean is None else f", return {mean:.4g}"
