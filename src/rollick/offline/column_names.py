"""Which of a dataset's arrays is which. The names are D4RL's, and other tools have their own."""

import difflib
from collections.abc import Collection, Mapping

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
        self._unused = sorted(set(columns) - set(self.values()))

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
