"""A finished episode, and the numbers that `info_keywords` picks from its last step's info."""

import math
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from rollick.arrays import LARGEST_FLOAT32
from rollick.errors import suggestion
from rollick.notices import warn
from rollick.settings.fields import scalar

InfoValues = dict[str, float | None]
"""By keyword. None where there was no number."""


class _EpisodeFields(NamedTuple):
    env_index: int
    total_reward: float
    length: int
    success: bool | None
    """The last step's `info["is_success"]` or else `info["success"]`, where there is one."""


class Episode(_EpisodeFields):
    """A finished episode, in the environment's own rewards."""

    # Programs unpack an episode into four values, so this cannot be a field of the tuple.
    info: Mapping[str, float | None] = MappingProxyType({})
    """The last step's value for each of `info_keywords`, or None where it had no number."""


class InfoReader:
    """It warns once of each keyword that gives no number."""

    def __init__(self, keywords: Sequence[str]) -> None:
        self.keywords = keywords
        self._warned_of: set[str] = set()

    def read(self, episode: Episode, info: Any) -> None:
        """Fill `episode.info` from the `info` of its last step."""
        if self.keywords:
            entries = info if isinstance(info, Mapping) else {}
            episode.info = {key: self._number(entries, key) for key in self.keywords}

    def _number(self, info: Mapping[Any, Any], key: str) -> float | None:
        if (value := scalar(info.get(key))) is not None and abs(value) <= LARGEST_FLOAT32:
            return value
        if key not in self._warned_of:
            self._warned_of.add(key)
            if key in info:
                problem = f"has {info[key]!r:.60} for {key!r}, which is not one finite number."
            else:
                keys = [*map(str, info)]
                problem = f"has no {key!r}. Its keys are: {', '.join(keys) or 'none':.500}."
                problem += suggestion(key, keys)
            warn(
                "info_keywords: the last info of an episode %s "
                "Such episodes get an empty cell, and count in no mean of it.",
                problem,
            )
        return None


def info_means(episodes: Iterable[Episode], keywords: Sequence[str]) -> InfoValues:
    """Each over the episodes that have it."""
    means: InfoValues = {}
    for key in keywords:
        known = [value for each in episodes if (value := each.info.get(key)) is not None]
        means[key] = math.fsum(known) / len(known) if known else None
    return means
