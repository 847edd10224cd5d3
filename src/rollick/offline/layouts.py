"""From the ways in which people and other libraries lay out their data, to the plain file's."""

import functools
from collections.abc import Callable

import numpy as np

from rollick.arrays import Array
from rollick.errors import suggestion
from rollick.notices import notify, warn
from rollick.offline.arrays import NamedArrays, RowError
from rollick.offline.column_names import (
    ColumnNames,
    episode_columns,
    find_column,
    parts_of,
    usual_spellings,
)
from rollick.offline.columns import finite_float32, require, require_numeric
from rollick.settings.datasets import Columns

_IMITATION = {"obs", "acts", "indices", "terminal"}


class PlainArrays(NamedArrays):
    """A source's arrays, with those that it lacks or names otherwise made from its own."""

    def __init__(self, source: NamedArrays, columns: Columns) -> None:
        self._source, self._columns = source, columns
        self._step_limit: int | None = None
        self._read: dict[str, Array] = {}
        self._made: dict[str, Callable[[], Array]] = {}
        self._named = {
            key: [self._find(key, name) for name in names] for key, names in columns.named().items()
        }
        labels = self._named.pop("episodes", [])
        taken = {name for names in self._named.values() for name in names}
        for key, names in self._named.items():
            self._made[key] = functools.partial(self._side_by_side, names)
        own = {name: name for name in source if name not in taken}
        self._own = own = usual_spellings(own) if source.is_table else own
        """The source's name for each array that is taken as it is."""
        if not self._named and {*source} >= _IMITATION:
            self._add_imitation_layout()
        super().__init__([*own, *self._made])
        found = ColumnNames(self, {})
        self.lack_of_rewards = "" if "rewards" in found else str(found.missing("rewards"))
        """In words, if there are none. Zeros then stand in."""
        if columns.rewards is False:
            self.lack_of_rewards = "pretrain.columns.rewards says that it has no rewards"
        if self.lack_of_rewards:
            self._made["rewards"] = lambda: np.zeros(self._rows, np.float32)

        # A plain file's other arrays may hold anything, even under these names.
        if source.is_table or "terminals" not in found:
            labels = labels or episode_columns(own.values(), columns)
        has_starts = "episode_starts" in own and "terminals" not in found
        if has_ends := bool(labels or has_starts):
            self._add_episodes(labels, found)
        elif columns.terminals is True:
            raise ValueError("columns.terminals is true, but nothing marks its episodes")
        if "terminals" not in found and (source.is_table or self._named or self.lack_of_rewards):
            self._made.setdefault("terminals", lambda: np.zeros(self._rows, bool))
        self._found, self._has_ends, self._has_starts = found, has_ends, has_starts and not labels
        self._names = [*own | self._made]

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            self._read[name] = self._made[name]() if name in self._made else self._as_it_is(name)
        return self._read[name]

    def own_names(self) -> list[str]:
        return self._source.own_names()

    def settle_endings(self, step_limit: int | None) -> None:
        """Before `terminals` is read: take the environment's limit, and say what is assumed."""
        self._step_limit = step_limit if self._has_starts else None
        is_assumed = "terminals" in self._made and "terminals" not in self._found
        if "rewards" not in self._found and (advice := self._found.advice("rewards")):
            warn(f"the dataset has no array rewards, and is read without one.{advice}")
        is_marked = self._has_ends or not is_assumed or step_limit
        if not (is_marked or "timeouts" in self._found or "next_observations" in self._found):
            notify(
                "Nothing marks the dataset's episodes, so each row is taken to follow the one "
                "before. If a column numbers them, name it in pretrain.columns.episodes."
            )
        for name in self._named.get("actions", []):
            if name in self._named.get("observations", []):
                warn(
                    f"{name} is both an observation and an action, so the policy can just copy it. "
                    "For the previous action, observe a column that is shifted down by one row."
                )
        if not is_assumed or self.lack_of_rewards or self._columns.terminals is True:
            return
        if advice := self._found.advice("terminals"):
            warn(f"the dataset has no terminals, so no episode counts as terminated.{advice}")
        elif self._has_ends and not self._step_limit:
            notify(
                "The dataset has no terminals, so its episodes count as cut off. If each runs to "
                "its task's end, set pretrain.columns.terminals to true."
            )

    def describe(self, error: RowError) -> str:
        """In the source's own names and numbers."""
        name, names = self._own.get(error.name, error.name), self._named.get(error.name, [])
        if names:
            name = names[error.entry if len(names) > error.entry else 0]
        return f"row {self._source.row_number(error.index)} of {name} {error.problem}"

    @functools.cached_property
    def _rows(self) -> int:
        paths = parts_of("actions", self)
        names, first = ColumnNames(self, {"actions": paths}), f"actions{paths[0]}"
        if first not in names:
            raise names.missing("actions")
        return len(np.atleast_1d(self[names[first]]))

    def _as_it_is(self, name: str) -> Array:
        return self._source[self._own[name]]

    def _find(self, key: str, name: str) -> str:
        if (found := find_column(name, self._source)) is None:
            raise ValueError(
                f"it has no column {name}, which pretrain.columns.{key} names."
                f"{suggestion(name, self._source)} Its columns are: {', '.join(self._source):.300}"
            )
        return found

    def _side_by_side(self, names: list[str]) -> Array:
        """[rows, columns], or a lone array as it is."""
        if len(names) == 1:
            return self._source[names[0]]
        parts: list[Array] = []
        for name in names:
            values = np.atleast_1d(self._source[name])
            require_numeric(name, values)
            if parts and len(values) != len(parts[0]):
                raise ValueError(
                    f"{name} has {len(values):,} rows, but {names[0]} has {len(parts[0]):,}"
                )
            part = finite_float32(name, values)
            parts.append(part.reshape(len(part), int(np.prod(part.shape[1:]))))
        return np.concatenate(parts, 1)

    def _add_episodes(self, labels: list[str], found: ColumnNames) -> None:
        ends = functools.cache(lambda: self._ends(labels))
        given = self._made.get("timeouts") or (lambda: self._as_it_is(found["timeouts"]))

        def timeouts() -> Array:
            if "timeouts" not in found:
                return ends()
            own = np.ravel(given())
            return np.where(ends(), 1, own) if len(own) == self._rows else own

        def early_ends() -> Array:
            """Stable Baselines recorded whole episodes, so any under the limit terminated."""
            rows = np.flatnonzero(ends())
            early = rows[:-1][np.diff(rows, prepend=-1)[:-1] < (self._step_limit or 0)]
            return np.isin(np.arange(self._rows), early)

        self._made["timeouts"] = timeouts
        if self._columns.terminals is True:
            if "terminals" in found:
                raise ValueError(f"columns.terminals is true, but it has {found['terminals']}")
            self._made["terminals"] = ends
        elif "terminals" not in found:
            self._made["terminals"] = early_ends

    def _ends(self, labels: list[str]) -> Array:
        """[rows]: the last of each episode."""
        ends = np.arange(self._rows) == self._rows - 1
        for name in labels or ["episode_starts"]:
            values = self._source.labels(name) if labels else self._as_it_is(name)
            if values.size != self._rows:
                raise ValueError(f"{name} has {values.size:,} values, for {self._rows:,} rows")
            values = values.ravel()
            if not labels:
                require((values == 0) | (values == 1), name, values, "not 0 or 1")
                ends[:-1] |= values[1:] != 0
                continue
            if (is_missing := values != values).any():
                raise RowError(int(is_missing.argmax()), name, "is empty")
            ends[:-1] |= values[1:] != values[:-1]
            if len(labels) == 1:
                self._warn_of_odd_episodes(name, values, ends)
        return ends

    def _warn_of_odd_episodes(self, name: str, labels: Array, ends: Array) -> None:
        """A mistyped label, or two machines that write to one log, cut episodes to pieces."""
        starts = np.flatnonzero(np.roll(ends, 1))
        is_new = np.isin(range(len(starts)), np.unique(labels[starts], return_index=True)[1])
        if not is_new.all():
            warn(
                f"row {self._source.row_number(int(starts[is_new.argmin()]))} of {name} returns to "
                "an earlier episode, and is read as the start of a new one. If episodes are "
                "interleaved, sort the rows by episode and then by time."
            )
        elif 0 < (is_lone := ends[starts]).sum() <= len(starts) / 2:
            row = self._source.row_number(int(starts[is_lone.argmax()]))
            warn(f"row {row} of {name} is an episode of only that row. Check its label.")

    def _add_imitation_layout(self) -> None:
        """`obs` also holds each episode's final observation, and `indices` splits `acts`."""
        source = self._source
        if len(np.atleast_1d(source["obs"])) == (rows := len(np.atleast_1d(source["acts"]))):
            return  # A plain file that happens to use these names.
        splits, terminal = np.ravel(source["indices"]), np.ravel(source["terminal"])
        lengths = np.diff(splits, prepend=0, append=rows) if splits.dtype.kind in "iuf" else [0]
        if np.any(np.less(lengths, 1)) or np.any(np.mod(lengths, 1)):
            raise ValueError(f"indices must be whole numbers that rise, between 0 and {rows:,}")
        counts = {"terminal": len(lengths), "obs": rows + len(lengths)}
        for name in (name for name in counts if len(source[name]) != counts[name]):
            raise ValueError(
                f"{name} has {len(source[name]):,} rows, but needs {counts[name]:,} for {rows:,} "
                f"steps in {len(lengths):,} episodes"
            )
        episodes = np.arange(len(lengths)).repeat(np.asarray(lengths, int))
        ends, places = np.diff(episodes, append=-1) != 0, np.arange(rows) + episodes
        self._made |= {
            "observations": lambda: source["obs"][places],
            "next_observations": lambda: source["obs"][places + 1],
            "terminals": lambda: ends * terminal[episodes],
            "timeouts": lambda: ends,
        }
