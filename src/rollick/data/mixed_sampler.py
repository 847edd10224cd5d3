"""Minibatches that are part logged data and part new experience: Ball et al., arXiv 2302.02948."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rollick.arrays import Array
from rollick.data.sampler import Sample, Sampler
from rollick.data.windows import Windows
from rollick.settings.replay import ReplaySettings


class MixedSampler:
    """`pretrain.data_share` of a draw is logged, or all of it while the replay is empty."""

    def __init__(self, logged: Sampler, online: Sampler, settings: ReplaySettings) -> None:
        assert settings.pretrain is not None
        self.logged, self._online = logged, online
        self._share, self._chunk_length = settings.pretrain.data_share, settings.chunk_length()
        logged.trims_burn_in = online.trims_burn_in = False
        self._drawn: list[tuple[Sampler, Sample, Array]] = []
        """The parts of the last draw, each with its rows there."""

    def draw(self, rows: int, random: np.random.Generator, progress: float = 0.0) -> Sample:
        is_logged = np.ones(rows // self._chunk_length, bool)
        if len(self._online.replay):
            # Spread evenly, since one draw may be cut into many minibatches. The random phase
            # keeps the share where a draw is a single chunk.
            edges = self._share * np.arange(len(is_logged) + 1) + random.random()
            is_logged = np.diff(np.floor(edges)) > 0
        self._drawn = []
        for sampler, is_own in ((self.logged, is_logged), (self._online, ~is_logged)):
            if len(places := np.flatnonzero(is_own)):
                sample = sampler.draw(len(places) * self._chunk_length, random, progress)
                if sample.windows is not None:
                    start = sum(len(each) for *_, each in self._drawn)
                    places = start + np.arange(len(sample.actions))
                self._drawn.append((sampler, sample, places))
        _, samples, each_rows = zip(*self._drawn, strict=True)
        return samples[0] if len(samples) == 1 else _merged(samples, each_rows)

    def reprioritize(self, sample: Sample, td_errors: Array) -> None:
        """Of the last draw."""
        for sampler, part, rows in self._drawn:
            sampler.reprioritize(part, td_errors[rows])


def _merged(samples: Sequence[Sample], rows: Sequence[Array]) -> Sample:
    """Each sample's steps go to its `rows`. Windows lie side by side."""
    order = np.argsort(np.concatenate(rows))

    def by_row(arrays: Sequence[Array]) -> Array:
        return np.concatenate(arrays)[order]

    def joined(name: str, join: Callable[[Sequence[Array]], Array] = by_row) -> Any:
        parts = [getattr(each, name) for each in samples]
        if isinstance(parts[0], dict):
            return {key: join([each[key] for each in parts]) for key in parts[0]}
        return None if parts[0] is None else join(parts)

    steps = {name: joined(name) for name in ("actions", "returns", "discounts", "slots", "weights")}
    if not (windows := [each.windows for each in samples if each.windows is not None]):
        return Sample(inputs=joined("inputs"), next_inputs=joined("next_inputs"), **steps)

    time, edges = len(windows[0].first), np.cumsum([0, *(each.width for each in windows)])

    def by_window(arrays: Sequence[Array]) -> Array:
        shape = arrays[0].shape[1:]
        wide = np.concatenate([x.reshape(time, len(x) // time, *shape) for x in arrays], 1)
        return wide.reshape(time * edges[-1], *shape)

    def widened(places: Sequence[Array]) -> Array:
        parts = zip(places, windows, edges, strict=False)
        return by_row([x // each.width * edges[-1] + x % each.width + at for x, each, at in parts])

    slots, first, ages, places = zip(*windows, strict=True)
    whole = Windows(by_window(slots), np.hstack(first), np.hstack(ages), widened(places))
    inputs, next_rows = joined("inputs", by_window), joined("next_rows", widened)
    return Sample(inputs=inputs, next_inputs=inputs, windows=whole, next_rows=next_rows, **steps)
