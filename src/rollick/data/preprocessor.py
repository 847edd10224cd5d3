"""From observations to network inputs: stacking, one-hot categories, normalising and masking."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.arrays import MASK, PREVIOUS, VECTOR, Array, Arrays, State, restore
from rollick.data.normalizers import EPSILON, RewardScaler, new_moments
from rollick.data.previous_step import PreviousStep
from rollick.envs.spaces.observations import Leaf, ObservationLayout
from rollick.errors import InputError
from rollick.kernels import statistics


class Plan(NamedTuple):
    """How each input [vector_size] comes from the frames' `VECTOR`."""

    columns: Array
    categories: Array
    """The one that makes this input 1, or -1 where it is a standardised number."""
    means: Array
    deviations: Array
    clip: float
    is_clipped: Array
    is_shown: Array


class Preprocessor:
    """A policy's view of the world. Its only state is the statistics; callers keep the frames.

    Frames are observations side by side along the last axis, oldest first. Images, and categories,
    are never normalised.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        frame_stack: int,
        clip: float | None,
        masked: Sequence[int] = (),
        *,
        keys: Sequence[str] | None = None,
        epsilon: float = EPSILON,
        scales_pixels: bool = True,
        previous: PreviousStep | None = None,
        pads_with_zeros: bool = False,
    ) -> None:
        """`clip` bounds the standardised entries; None turns normalising off.

        The columns of `VECTOR` that are `masked` always read zero. With `keys`, only those parts
        of a Dict are standardised. Encoders divide images by 255 if it `scales_pixels`.
        """
        self.scales_pixels = scales_pixels
        self.layout = layout
        self.previous, self.previous_size = previous, previous.size if previous else 0
        self.frame_stack = frame_stack
        self.pads_with_zeros = pads_with_zeros and frame_stack > 1
        self._clip, self._epsilon = clip or 0.0, epsilon
        self._categories = layout.categories
        self._moments = new_moments(len(self._categories), epsilon)
        self._swap: Array | None = None
        self._changes_vectors = bool(self._clip or self._categories.any() or masked)
        self.widths = np.maximum(self._categories, 1)
        """How many inputs each column of one frame's `VECTOR` becomes."""
        self.vector_size = frame_stack * int(self.widths.sum())
        self.is_mostly_zeros = bool(4 * len(self.widths) < self.widths.sum())
        """Over three quarters of the inputs are zeros of one-hot vectors, which products skip."""
        if masked and max(masked) >= len(self.widths):
            raise InputError(
                f"masked_indices: there is no entry {max(masked)}. They count from 0, and the "
                f"observation has {len(self.widths)} outside any images."
            )
        is_masked = np.isin(range(len(self.widths)), masked).repeat(self.widths)
        self._masked = np.flatnonzero(np.tile(is_masked, frame_stack))
        self._is_raw = _columns_outside(layout, keys) & (self._categories == 0)
        is_raw, widths = np.tile(self._is_raw, frame_stack), np.tile(self.widths, frame_stack)
        self._raw_columns, self._raw_inputs = (
            is_raw.nonzero()[0],
            is_raw.repeat(widths).nonzero()[0],
        )
        self.image_shapes = {
            key: (height, width, frame_stack * channels)
            for key, (height, width, channels) in layout.image_shapes.items()
        }

    def find_invalid(self, observations: Arrays) -> tuple[int, str] | None:
        """The first row with an entry that is not finite or not in its space, and what is wrong."""
        position = statistics.first_invalid(observations[VECTOR], self._categories)
        if position < 0:
            return None
        row, column = divmod(position, len(self._categories))
        return row, self.layout.describe_entry(column, float(observations[VECTOR][row, column]))

    def observe(self, observations: Arrays) -> None:
        """Include observations in the statistics."""
        if self._clip:
            statistics.update_moments(self._moments, observations[VECTOR])
            if self._swap is not None:
                statistics.update_moments(self._moments, observations[VECTOR].take(self._swap, 1))

    def pool(self, first: slice, second: slice) -> None:
        """Give two parts the statistics of both, so that one can stand in for the other."""
        columns = np.arange(len(self._categories))
        self._swap = columns.copy()
        self._swap[first], self._swap[second] = columns[second], columns[first]

    def begin(self, observations: Arrays) -> Arrays:
        """The frames at an episode's start: its first observation, after the padding."""
        if self.frame_stack == 1:
            return observations
        frames = {key: np.tile(array, self.frame_stack) for key, array in observations.items()}
        if self.pads_with_zeros:
            self.blank(frames, np.zeros(len(frames[VECTOR]), int))
        return frames

    def blank(self, frames: Arrays, ages: Array) -> None:
        """Clear the frames from before each row's episode, which is `ages` [batch] steps old.

        In `VECTOR` they become NaN, since they must read zero after normalising.
        """
        is_early = np.arange(self.frame_stack)[::-1] > ages[:, None]
        for key, array in frames.items():
            where = is_early.repeat(array.shape[-1] // self.frame_stack, 1)
            where = np.expand_dims(where, tuple(range(1, array.ndim - 1)))
            np.copyto(array, array.dtype.type(np.nan if key == VECTOR else 0), where=where)

    def push(self, frames: Arrays, observations: Arrays, first: Array | None = None) -> Arrays:
        """The frames one step later. Rows where `first` [batch] is set begin anew."""
        if self.frame_stack == 1:
            return observations
        pushed = {key: _shift_in(frames[key], array) for key, array in observations.items()}
        if first is not None and np.count_nonzero(first):
            fresh = self.begin({key: array[first] for key, array in observations.items()})
            for key, array in fresh.items():
                pushed[key][first] = array
        return pushed

    def inputs(self, frames: Arrays) -> Arrays:
        """`VECTOR` becomes [batch, vector_size]; images pass through; the rest is the newest."""
        for key in (MASK, PREVIOUS):
            if key in frames:
                newest = frames[key][:, -frames[key].shape[1] // self.frame_stack :]
                frames = frames | {key: newest.astype(np.float32)}
        if self.pads_with_zeros:
            is_blank = np.isnan(frames[VECTOR])
            features = self._features(np.where(is_blank, 0, frames[VECTOR]))
            features[is_blank.repeat(np.tile(self.widths, self.frame_stack), 1)] = 0
            return frames | {VECTOR: features}
        if not self._changes_vectors:
            return frames
        return frames | {VECTOR: self._features(frames[VECTOR])}

    def _features(self, vectors: Array) -> Array:
        features = np.empty((len(vectors), self.vector_size), np.float32)
        statistics.to_features(
            vectors, self._categories, self._moments, self._clip, self._epsilon, features
        )
        if len(self._raw_inputs):
            features[:, self._raw_inputs] = vectors[:, self._raw_columns]
        if len(self._masked):
            features[:, self._masked] = 0
        return features

    def columns(self, leaf: Leaf) -> slice:
        """A leaf's place in one frame's share of the inputs' `VECTOR`."""
        start, stop = leaf.columns.start, leaf.columns.stop
        return slice(int(self.widths[:start].sum()), int(self.widths[:stop].sum()))

    def images_among(self, leaves: Sequence[Leaf]) -> dict[str, tuple[int, int, int]]:
        """The `image_shapes` of those leaves."""
        return {leaf.key: self.image_shapes[leaf.key] for leaf in leaves if leaf.key != VECTOR}

    def for_kernels(self, rewards: RewardScaler | None) -> statistics.Scaling | None:
        """None unless the inputs are one frame of a `VECTOR` whose numbers are treated alike."""
        if self.frame_stack > 1 or self.size > self.vector_size or self._is_raw.any():
            return None
        own = self._categories, self._moments, float(self._clip), self._epsilon, self._masked
        return statistics.Scaling(*own, *(rewards or RewardScaler(1, 0, 0)).for_kernels())

    @functools.cached_property
    def size(self) -> int:
        """The numbers in one row of the inputs."""
        pixels = sum(map(math.prod, self.image_shapes.values()))
        return self.vector_size + pixels + self.layout.mask_size + self.previous_size

    def plan(self) -> Plan | None:
        """What `inputs` does as the statistics now stand, for other runtimes. None if nothing."""
        if not (self._changes_vectors and self.vector_size):
            return None
        widths = np.tile(self.widths, self.frame_stack)
        columns = np.arange(len(widths)).repeat(widths)
        own = columns % len(self.widths)
        places = np.arange(self.vector_size) - (widths.cumsum() - widths)[columns]
        _, means, variances = self._moments[:, own]
        is_standardized = ~self._is_raw[own] & bool(self._clip)
        return Plan(
            columns,
            np.where(self._categories[own], places, -1),
            np.where(is_standardized, means, 0),
            np.where(is_standardized, np.sqrt(variances + self._epsilon), 1),
            self._clip,
            is_standardized,
            ~np.isin(range(self.vector_size), self._masked),
        )

    def state(self) -> State:
        return {"moments": self._moments}

    def load_state(self, state: State) -> None:
        restore(self._moments, state["moments"])


def _columns_outside(layout: ObservationLayout, keys: Sequence[str] | None) -> Array:
    """Marks the columns of `VECTOR` that are under none of a Dict's `keys`. None means all keys."""
    is_outside = np.full(len(layout.categories), keys is not None)
    layout.require_keys("normalize.norm_obs_keys", keys or ())
    for key in keys or ():
        for leaf in layout.leaves:
            is_outside[leaf.columns] &= leaf.path[0] != key
    return is_outside


def _shift_in(frames: Array, newest: Array) -> Array:
    """Moving the flat array is one copy, where moving its last axis is one for each pixel."""
    width, pushed = newest.shape[-1], np.empty(frames.shape, frames.dtype)
    if width:
        pushed.ravel()[:-width] = frames.ravel()[width:]
        pushed[..., -width:] = newest
    return pushed
