"""Progress: a live bar in a terminal or a notebook, and plain lines anywhere else."""

import datetime
from collections.abc import Callable
from typing import Any

from rollick import clock
from rollick.loggers.live import start_live
from rollick.notices import notify
from rollick.settings.budget import duration

RECENT_EPISODES = 100
"""Progress and metrics give the means of so many."""
SECONDS_BETWEEN_REFRESHES = 0.25
_SECONDS_BETWEEN_LINES = (1, 2, 5, 10, 30)
"""The first lines come quickly to show that the run is alive; the last gap then repeats."""
_SECONDS_FOR_A_SPEED = 0.2


class ConsoleLogger:
    def __init__(self, verbose: int, timesteps: int, total: int, unit: str = "steps") -> None:
        self._verbose = verbose
        self._live = start_live() if verbose else None
        self._shown: tuple[int, str] | None = None
        """The bar's count and line, unless it says that something is being compiled."""
        self._compiled_before = clock.compile_seconds()
        self._has_compiled = False
        self._time: tuple[Callable[[], float], float] | None = None
        self.begin(timesteps, total, unit)
        clock.watchers.append(self._show_compilation)

    def begin(self, done: int, total: int, unit: str = "steps") -> None:
        """Count towards another total from now on."""
        self._total, self._unit = total, unit
        self._origin = self._last_line = (done, clock.now())
        self._gaps = iter(_SECONDS_BETWEEN_LINES)
        self._gap = next(self._gaps)
        self._shown = (done, self._count(done))

    def count_time(self, spent: Callable[[], float], budget: float) -> None:
        """Show the share of these seconds that is `spent`, in place of the total's."""
        self._time = spent, budget

    def show(
        self,
        timesteps: int,
        recent: dict[str, Any],
        notes: dict[str, str] | None = None,
        *,
        final: bool = False,
    ) -> None:
        """`recent` has the latest episodes' `mean_return`, `mean_length` and `success_rate`."""
        now, self._notes = clock.now(), notes or {}
        if self._has_compiled and (spent := clock.compile_seconds() - self._compiled_before) >= 1:
            notify("Compiling took %.0f s, which counts in no time, speed or estimate.", spent)
            self._has_compiled, self._compiled_before = False, clock.compile_seconds()
        if self._live is not None:
            self._shown = timesteps, self._line(timesteps, recent, now, final)
            self._live.show(self._shown[1], self._fraction(timesteps))
        elif timesteps > self._last_line[0] and (final or now - self._last_line[1] >= self._gap):
            self._last_line, self._gap = (timesteps, now), next(self._gaps, self._gap)
            notify("%s", self._line(timesteps, recent, now, final))

    def show_metrics(self, row: dict[str, Any]) -> None:
        if self._verbose > 1:
            shown = {name: value for name, value in row.items() if value is not None}
            notify("%s", "  ".join(f"{name} {value:.7g}" for name, value in shown.items()))

    def close(self) -> None:
        clock.watchers.remove(self._show_compilation)
        if self._live is not None:
            self._live.close()

    def _show_compilation(self) -> None:
        shown, self._shown, self._has_compiled = self._shown, None, True
        if self._live is not None and shown is not None:
            self._live.show(f"{shown[1]} | compiling...", self._fraction(shown[0]))

    def _line(self, timesteps: int, recent: dict[str, Any], now: float, final: bool) -> str:
        has_speed = final or now - self._origin[1] >= _SECONDS_FOR_A_SPEED
        speed = (timesteps - self._origin[0]) / max(now - self._origin[1], 1e-9)
        fraction = self._fraction(timesteps)
        parts = [f"{self._count(timesteps)} ({fraction:.0%})"]
        if has_speed:
            parts.append(f"{speed:,.{int(speed < 10)}f} {self._unit.split()[-1]}/s")
        if recent.get("mean_return") is not None:
            parts += [f"return {recent['mean_return']:.1f}", f"length {recent['mean_length']:.0f}"]
        if recent.get("success_rate") is not None:
            parts.append(f"success {recent['success_rate']:.0%}")
        parts += [f"{name} {text}" for name, text in self._notes.items()]
        if has_speed and speed and fraction < 1 and not (final and self._time):
            left = (self._total - timesteps) / speed
            seconds = min(round((1 - fraction) * self._time[1] if self._time else left), 10**9)
            parts.append(f"{datetime.timedelta(seconds=seconds)} left")
        return " | ".join(parts)

    def _count(self, done: int) -> str:
        if self._time is None:
            return f"{done:,}/{self._total:,} {self._unit}"
        return f"{done:,} {self._unit} in {duration(self._time[0]())} of {duration(self._time[1])}"

    def _fraction(self, done: int) -> float:
        return min(self._time[0]() / self._time[1] if self._time else done / max(self._total, 1), 1)
