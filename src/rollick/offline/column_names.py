"""Which of a dataset's arrays is which. The names are D4RL's, and other tools have their own."""

import difflib
import itertools
import unicodedata
from collections.abc import Collection, Mapping

from rollick.offline.arrays import NamedArrays
from rollick.settings.datasets import Columns

_SYNONYMS = {
    "observations": ("observation", "obs"),
    "next_observations": ("next_observation", "next_obs"),
    "actions": ("action", "acts"),
    "action_masks": ("action_mask",),
    "next_action_masks": ("next_action_mask",),
    "rewards": ("reward", "rews"),
    "terminals": ("terminations", "terminal", "terminated"),
    "timeouts": ("truncations", "timeout", "truncated"),
}
_EPISODES = ("episodes", "episode")
_USUAL = {"episode_starts", *_EPISODES, *_SYNONYMS, *itertools.chain(*_SYNONYMS.values())}
_LOOKALIKES = {
    "observations": ("states", "state"),
    "next_observations": ("next_states", "next_state"),
    "terminals": ("dones", "done"),
}
"""Only suggested: a state may be the simulator's own, and `done` may include time limits."""
_LEAST_LIKENESS = 0.8


class ColumnNames(dict[str, str]):
    """Maps each of our names that a file has an array for to that array's own name."""

    def __init__(self, columns: Collection[str], parts: Mapping[str, list[str]]) -> None:
        """`parts` has the paths within each array that is nested, such as `/goal`."""
        self._meanings: dict[str, str] = {}
        for name, synonyms in _SYNONYMS.items():
            for part in parts.get(name, [""]):
                spellings = [word + part for word in (name, *synonyms)]
                if found := [each for each in spellings if each in columns]:
                    self[name + part] = found[0]
                spellings += [word + part for word in _LOOKALIKES.get(name, ())]
                self._meanings |= dict.fromkeys(spellings, name + part)
        self._all = sorted(columns.own_names() if isinstance(columns, NamedArrays) else columns)
        self._unused = sorted(set(columns) - set(self.values()))

    def missing(self, name: str) -> ValueError:
        return ValueError(
            f"it has no array {name}.{self.advice(name)} Its arrays are: "
            f"{', '.join(self._all) or 'none':.300}. pretrain.columns can say which is which"
        )

    def advice(self, name: str) -> str:
        """A sentence about an unused array that is more like `name` than any other, or nothing."""
        for column in self._unused:
            nearest = difflib.get_close_matches(column.lower(), self._meanings, 1, _LEAST_LIKENESS)
            if not nearest or self._meanings[nearest[0]] != name:
                continue
            if nearest[0] in _LOOKALIKES["terminals"]:
                return (
                    f" {column} may mark time limits too: save the true terminations as terminals, "
                    "and the others as timeouts."
                )
            return f" If {column} is that, rename it."
        return ""


def find_column(name: str, names: Collection[str]) -> str | None:
    """The one of that name, or else the only one that differs just in case or in its spaces."""
    if name in names:
        return name
    alike = {each for each in names if _folded(each) == _folded(name)}
    return alike.pop() if len(alike) == 1 else None


def usual_spellings(names: Collection[str]) -> dict[str, str]:
    """Maps `reward` to a table's `Reward`, and so on. Any other name maps to itself."""
    spellings: dict[str, str] = {}
    for name in names:
        word, slash, path = name.partition("/")
        word = _folded(word).replace(" ", "_")
        usual = word + slash + path
        is_free = word in _USUAL and usual not in names and usual not in spellings
        spellings[usual if is_free else name] = name
    return spellings


def episode_columns(names: Collection[str], columns: Columns) -> list[str]:
    """Those of a table that say which episode a row is in."""
    if columns.episodes:
        return [found for name in columns.episodes if (found := find_column(name, names))]
    spellings = usual_spellings(names)
    return [spellings[name] for name in _EPISODES if name in spellings][:1]


def used_columns(names: Collection[str], columns: Columns) -> tuple[list[str], list[str]]:
    """Of a table's `names`: those that may be read as numbers, and those of its episodes."""
    named = columns.named()
    given = [name for key, each in named.items() if key != "episodes" for name in each]
    left = _SYNONYMS.keys() - named.keys() - ({"rewards"} if columns.rewards is False else set())
    usual = {"episode_starts", *(word for key in left for word in (key, *_SYNONYMS[key]))}
    numeric = [found for name in given if (found := find_column(name, names))]
    numeric += [own for name, own in usual_spellings(names).items() if name.split("/")[0] in usual]
    return [*dict.fromkeys(numeric)], episode_columns(names, columns)


def parts_of(array: str, names: Collection[str]) -> list[str]:
    """The paths within a nested array, such as `/goal`; an empty one if it is not nested."""
    for word in (array, *_SYNONYMS[array]):
        if word in names:
            break
        if paths := [name.removeprefix(word) for name in names if name.startswith(f"{word}/")]:
            return paths
    return [""]


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
