"""Minari datasets, as the named arrays of the plain dataset file."""

import collections
import itertools
import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import MASK, Arrays
from rollick.envs.spaces.nesting import nest, walk
from rollick.errors import describe
from rollick.extras import import_extra

Spaces = tuple[spaces.Space[Any], spaces.Space[Any]]
"""Of observations and of actions."""


def minari_id(text: str) -> str | None:
    """The id that `text` is, such as `lab/pendulum/mixed-v0`, with or without `minari:`."""
    name = text.removeprefix("minari:")
    return name if re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", name) else None


def minari_folder(dataset_id: str) -> Path:
    return import_extra("minari.storage", "minari").get_dataset_path(dataset_id)


def read_minari(folder: Path) -> tuple[Arrays, Spaces]:
    """`folder` is the one with `metadata.json`. Raises ValueError with the cause."""
    minari, parts = import_extra("minari", "minari"), collections.defaultdict(list)
    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        if not metadata.keys() >= {"observation_space", "action_space"}:
            raise ValueError("it states no spaces, and to find them would run code that it names")
        dataset = minari.MinariDataset(folder)
        for episode in dataset.iterate_episodes():
            for path, values in _leaves(episode.observations, ""):
                parts[f"observations{path}"].append(values[:-1])
                parts[f"next_observations{path}"].append(values[1:])
            is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
            for path, values in _leaves(episode.actions, ""):
                parts[f"actions{path}"].append(values)
            if isinstance(masks := (episode.infos or {}).get(MASK), np.ndarray):
                parts["action_masks"].append(masks[:-1])
                parts["next_action_masks"].append(masks[1:])
            parts["rewards"].append(episode.rewards)
            parts["terminals"].append(episode.terminations)
            parts["timeouts"].append(is_last)
        arrays = {name: np.concatenate(each) for name, each in parts.items()}
        return arrays, (dataset.observation_space, dataset.action_space)
    except Exception as error:
        raise ValueError(f"Minari cannot read it: {describe(error)}") from error


def write_minari(
    dataset_id: str, columns: Arrays, observations: spaces.Space[Any], actions: spaces.Space[Any]
) -> None:
    minari = import_extra("minari", "minari")
    bounds = [0, *np.flatnonzero(columns["terminals"] | columns["timeouts"]) + 1]

    observation_names, action_names = (
        ["/".join([prefix, *map(str, path)]) for path, _ in walk(space)]
        for prefix, space in (("observations", observations), ("actions", actions))
    )

    def states(name: str, rows: slice) -> Any:
        return np.concatenate([columns[name][rows], columns[f"next_{name}"][rows][-1:]])

    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=nest(observations, [states(x, rows) for x in observation_names]),
            actions=nest(actions, [columns[name][rows] for name in action_names]),
            infos={MASK: states("action_masks", rows)} if "action_masks" in columns else None,
            rewards=columns["rewards"][rows],
            terminations=columns["terminals"][rows],
            truncations=columns["timeouts"][rows],
        )
        for rows in itertools.starmap(slice, itertools.pairwise(bounds))
    ]
    folder = minari_folder(dataset_id)
    if folder.exists():
        raise FileExistsError(f"{folder} exists")
    try:
        with warnings.catch_warnings():
            # It asks for an author and a link, which matter only to those who publish the data.
            warnings.simplefilter("ignore", UserWarning)
            minari.create_dataset_from_buffers(
                dataset_id,
                episodes,
                observation_space=observations,
                action_space=actions,
                jpeg_encoding=False,
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _leaves(values: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(values, dict | tuple):
        for key, part in values.items() if isinstance(values, dict) else enumerate(values):
            yield from _leaves(part, f"{path}/{key}")
    else:
        yield path, values
