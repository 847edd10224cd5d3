"""The changes that callbacks have made to a group's environments, to replay with its actions."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rollick.arrays import State
from rollick.envs.vector.changes import Change, check_name
from rollick.storable import weight

MAX_EARLIER = 10_000
MAX_OPEN = 100_000
"""Of changes from before the open episodes, and from within them. Large values count as several."""
_LEAST_BETWEEN_TIDYING = 100


class _Entry(NamedTuple):
    step: int
    change: Change
    weight: int


class Script(NamedTuple):
    """The changes for one replay."""

    before: list[tuple[Change, Any]]
    """From before its reset, each with the state of the generator if it drew from that."""
    during: dict[int, list[Change]]
    """By the number of its actions that had been taken."""


class ChangeLog:
    def __init__(self, size: int, clock: Callable[[], int] = lambda: 0) -> None:
        """`size` environments are replayed each from a point of its own. `clock` counts steps."""
        self._size, self._clock = size, clock
        self.clear()

    def clear(self) -> None:
        self._entries: list[_Entry] = []
        self._starts = [0] * self._size
        """Where the entries since each one's reset begin; negative once some are dropped."""
        self._room = _LEAST_BETWEEN_TIDYING
        self.is_thinned = False
        """Some earlier changes that may still matter were dropped."""
        self.is_pending = False
        """It was loaded, and the environments have yet to get its changes."""

    @property
    def changes(self) -> list[Change]:
        return [entry.change for entry in self._entries]

    def record(self, change: Change) -> None:
        """Every environment has just had it."""
        self._entries.append(entry := _entry(self._clock(), change))
        self._room -= entry.weight
        if self._room < 0:
            self._tidy()

    def restart(self, indices: Iterable[int]) -> None:
        for index in indices if self._entries else ():
            self._starts[index] = len(self._entries)

    def state(self) -> State:
        self._tidy()
        now = self._clock()
        entries = [[step - now, *change] for step, change, _ in self._entries]
        return {"entries": entries, "starts": list(self._starts), "is_thinned": self.is_thinned}

    def load_state(self, state: State) -> None:
        for step, name, is_call, content, is_storable, generators in state["entries"]:
            check_name(name, is_call)
            change = Change(name, bool(is_call), content, bool(is_storable), generators)
            if is_storable:
                change.arguments()  # Damage shows now, before any environment is touched.
            self._entries.append(_entry(int(step), change))
        starts = [min(int(start), len(self._entries)) for start in state["starts"]]
        self._starts = starts if len(starts) == self._size else [-bool(self._entries)] * self._size
        self.is_thinned, self.is_pending = bool(state["is_thinned"]), bool(self._entries)

    def scripts(self, lengths: Iterable[int]) -> list[Script] | None:
        """For a loaded log, and so many actions of each environment. None past the limit."""
        if min(self._starts) < 0:
            return None
        scripts = []
        for index, (start, length) in enumerate(zip(self._starts, lengths, strict=True)):
            script = Script([], {})
            for place, (step, change, _) in enumerate(self._entries):
                if change.is_storable and place < start:
                    script.before.append((change, change.generators and change.generators[index]))
                elif change.is_storable:
                    script.during.setdefault(length + step, []).append(change)
            scripts.append(script)
        return scripts

    def mark_replayed(self) -> None:
        """The environments, and with them the clock, are where the loaded log ends."""
        now, self.is_pending = self._clock(), False
        self._entries = [entry._replace(step=entry.step + now) for entry in self._entries]

    def _tidy(self) -> None:
        entries = self._entries
        cut = min((start for start in self._starts if start >= 0), default=len(entries))
        if _excess(entries[cut:]) > MAX_OPEN:
            self._starts, cut = [-1] * self._size, len(entries)
        earlier = _without_overwritten(entries[:cut])
        while _excess(earlier) > MAX_EARLIER:
            # Only the environment knows whether a call replaces the effect of an earlier one.
            latest, half = {id(each) for each in _latest(earlier)}, len(earlier) // 2
            stale = [id(each) for each in earlier if id(each) not in latest]
            dropped = {*stale[: max(1, half)]}
            earlier, self.is_thinned = [each for each in earlier if id(each) not in dropped], True
        self._entries = earlier + entries[cut:]
        shift = cut - len(earlier)
        self._starts = [start - shift if start >= 0 else start for start in self._starts]
        self._room = max(_LEAST_BETWEEN_TIDYING, sum(each.weight for each in self._entries) // 4)


def _entry(step: int, change: Change) -> _Entry:
    if not change.is_storable:
        return _Entry(step, change._replace(content=None), 1)
    return _Entry(step, change, max(1, weight(change.content)) + len(change.generators or ()))


def _latest(entries: list[_Entry]) -> Iterable[_Entry]:
    """Of each attribute and method."""
    return {entry.change.name: entry for entry in entries}.values()


def _excess(entries: list[_Entry]) -> int:
    return sum(each.weight for each in entries) - sum(each.weight for each in _latest(entries))


def _without_overwritten(entries: list[_Entry]) -> list[_Entry]:
    """An attribute's earlier value matters only to a method that was called while it held."""
    kept, set_later = [], set[str]()
    for entry in reversed(entries):
        if entry.change.is_call:
            set_later.clear()
        elif entry.change.name in set_later:
            continue
        else:
            set_later.add(entry.change.name)
        kept.append(entry)
    return kept[::-1]
