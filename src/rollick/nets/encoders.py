"""Encoders turn a batch of inputs into features, [batch, size]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollick.arrays import PREVIOUS, VECTOR
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.nesting import nest
from rollick.envs.spaces.observations import Leaf
from rollick.errors import InputError, describe
from rollick.nets.convolution import CNN, pixels
from rollick.recording.recorder import Tensors
from rollick.settings.base import Settings

_GRID_FEATURES = 128


def default_widths(
    preprocessor: Preprocessor, settings: Settings, *, is_critic: bool = False
) -> list[int]:
    """The hidden layers of a head: none straight after the standard CNN's wide one."""
    leaves, _ = preprocessor.layout.groups([] if is_critic else settings.critic_only)
    is_cnn = not _plain(leaves, settings)
    is_cnn = is_cnn and settings.features_extractor_class is None and not settings.memory
    return [] if is_cnn else [64, 64]


def build_encoder(
    preprocessor: Preprocessor, settings: Settings
) -> "StandardEncoder | UserEncoder":
    """For what the actor sees."""
    if settings.features_extractor_class is None:
        leaves, _ = preprocessor.layout.groups(settings.critic_only)
        return StandardEncoder(preprocessor, settings, leaves, preprocessor.previous_size)
    reference = settings.features_extractor_class
    factory = reference.resolve("features_extractor_class", nn.Module)
    keywords = reference.keywords | settings.features_extractor_kwargs
    try:
        return UserEncoder(preprocessor, lambda x: factory(x, **keywords), settings.critic_only)
    except Exception as error:
        raise InputError(
            f"features_extractor_class: the encoder raised {describe(error)}. It must be a "
            "torch.nn.Module, built from the observation space and features_extractor_kwargs, "
            "that maps a batch of observations to [batch, features]."
        ) from error


def _plain(leaves: Sequence[Leaf], settings: Settings) -> list[Leaf]:
    """Those that no CNN reads."""
    vectors = [leaf for leaf in leaves if leaf.key == VECTOR and 0 not in leaf.shape]
    return [leaf for leaf in vectors if not (settings.grid_cnn and leaf.is_grid)]


def _unscaled(inputs: Tensors) -> Tensors:
    """`pixels` and the CNN divide only bytes by 255."""
    return {key: each.float() for key, each in inputs.items()}


def _frames(vectors: Tensor, frames: int, columns: slice) -> Tensor:
    """Those columns of each stacked frame, [batch, frames, width]."""
    return vectors.unflatten(1, (frames, -1))[..., columns]


def _as_image(frames: Tensor, leaf: Leaf) -> Tensor:
    """A grid's `_frames` as [batch, height, width, channels]. Frames extend the channels."""
    if leaf.has_channels_first:
        return frames.reshape(frames.shape[0], -1, *leaf.shape[-2:]).movedim(1, -1).contiguous()
    return frames.unflatten(2, (*leaf.shape[:2], -1)).movedim(1, -2).flatten(-2).contiguous()


class StandardEncoder(nn.Module):
    """Each image and grid through a CNN of its own, side by side with the rest as it is."""

    def __init__(
        self, preprocessor: Preprocessor, settings: Settings, leaves: list[Leaf], previous: int = 0
    ) -> None:
        """It also reads the `previous` step, if that has a size."""
        super().__init__()
        self._reads_previous = previous > 0
        self._scales_pixels, self._frames = preprocessor.scales_pixels, preprocessor.frame_stack
        self._plain = [preprocessor.columns(leaf) for leaf in _plain(leaves, settings)]
        size = self._frames * sum(each.stop - each.start for each in self._plain)
        self._reads_whole_vector = size == preprocessor.vector_size

        shapes = preprocessor.images_among(leaves)
        options = None if settings.features_extractor_class else settings.cnn_options()
        given = options and (options.features_dim or options.cnn_output_dim)
        width = given or (512 if len(shapes) == 1 and not size else 256)
        self.images = nn.ModuleDict(
            {key: CNN(x, width, is_centered=settings.center_filters) for key, x in shapes.items()}
        )

        grids = [leaf for leaf in leaves if settings.grid_cnn and leaf.is_grid]
        self._grids = [(leaf, preprocessor.columns(leaf)) for leaf in grids]
        examples = self._grid_images(torch.zeros(1, preprocessor.vector_size))
        grid_width = given or _GRID_FEATURES
        self.grids = nn.ModuleList(CNN(x.shape[1:], grid_width, is_grid=True) for x in examples)
        self.size: int = size + width * len(shapes) + grid_width * len(grids) + previous
        self.is_identity = self._reads_whole_vector and not (shapes or previous)

    def forward(self, inputs: Tensors) -> Tensor:
        vectors = inputs[VECTOR]
        if self.is_identity:
            return vectors
        parts = [vectors]
        if not self._reads_whole_vector:
            parts = [_frames(vectors, self._frames, each).flatten(1) for each in self._plain]
        inputs = inputs if self._scales_pixels else _unscaled(inputs)
        parts += [cnn(inputs[key]).relu() for key, cnn in self.images.items()]
        parts += [
            cnn(x).relu() for cnn, x in zip(self.grids, self._grid_images(vectors), strict=True)
        ]
        return torch.cat([*parts, inputs[PREVIOUS]] if self._reads_previous else parts, dim=1)

    def _grid_images(self, vectors: Tensor) -> list[Tensor]:
        return [_as_image(_frames(vectors, self._frames, x), leaf) for leaf, x in self._grids]


class UserEncoder(nn.Module):
    """Gives a user's module its inputs in the nesting and shapes of the observation space."""

    def __init__(
        self,
        preprocessor: Preprocessor,
        build: Callable[[Any], nn.Module],
        hidden_keys: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self._space = preprocessor.layout.space_without(hidden_keys)
        leaves, _ = preprocessor.layout.groups(hidden_keys)
        self._leaves = [(leaf, preprocessor.columns(leaf)) for leaf in leaves]
        self._frames, self._scales_pixels = preprocessor.frame_stack, preprocessor.scales_pixels
        self._reads_previous = False
        blank = {VECTOR: torch.zeros(2, preprocessor.vector_size)}
        blank |= {key: torch.zeros(2, *shape) for key, shape in preprocessor.image_shapes.items()}

        def leaf_space(leaf: Leaf, columns: slice) -> spaces.Box:
            brightest = 1.0 if self._scales_pixels else 255.0
            low, high = (-np.inf, np.inf) if leaf.key == VECTOR else (0.0, brightest)
            return spaces.Box(low, high, self._pick(blank, leaf, columns).shape[1:])

        parts = [leaf_space(*each) for each in self._leaves]
        self.module = build(nest(self._space, parts, spaces.Dict, spaces.Tuple))
        if not isinstance(self.module, nn.Module):
            raise TypeError(f"it is a {type(self.module).__name__}")
        with torch.no_grad():
            features = self.eval()(blank)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            raise TypeError(f"2 observations gave {getattr(features, 'shape', type(features))}")
        self.size = features.shape[1] + preprocessor.previous_size
        self._reads_previous = preprocessor.previous is not None

    def forward(self, inputs: Tensors) -> Tensor:
        inputs = inputs if self._scales_pixels else _unscaled(inputs)
        features = self.module(nest(self._space, [self._pick(inputs, *x) for x in self._leaves]))
        return torch.cat([features, inputs[PREVIOUS]], 1) if self._reads_previous else features

    def _pick(self, inputs: Tensors, leaf: Leaf, columns: slice) -> Tensor:
        if leaf.key != VECTOR:
            return pixels(inputs[leaf.key]).contiguous()
        part = _frames(inputs[VECTOR], self._frames, columns)
        if isinstance(leaf.space, spaces.Box | spaces.MultiBinary) and len(leaf.shape) > 1:
            # Stacked frames extend the last axis, as they do for flat leaves.
            return part.unflatten(2, leaf.shape).movedim(1, -2).flatten(-2).contiguous()
        return part.flatten(1).contiguous()
