"""Encoders turn a batch of inputs into features, [batch, size]."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollick.arrays import VECTOR
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.observations import Leaf
from rollick.errors import InputError, describe
from rollick.nets.convolution import CNN, pixels
from rollick.recording.recorder import Tensors
from rollick.settings.base import Settings


def default_widths(preprocessor: Preprocessor, settings: Settings) -> list[int]:
    """The hidden layers of a head: none straight after the standard CNN's wide one."""
    is_cnn = settings.features_extractor_class is None and not preprocessor.vector_size
    is_cnn = is_cnn and not settings.memory
    return [] if is_cnn else [64, 64]


def build_encoder(
    preprocessor: Preprocessor, settings: Settings
) -> "StandardEncoder | UserEncoder":
    if settings.features_extractor_class is None:
        options = settings.cnn_options()
        width = options.features_dim or options.cnn_output_dim
        return StandardEncoder(preprocessor, width)
    reference = settings.features_extractor_class
    factory = reference.resolve("features_extractor_class", nn.Module)
    keywords = reference.keywords | settings.features_extractor_kwargs
    try:
        return UserEncoder(preprocessor, lambda space: factory(space, **keywords))
    except Exception as error:
        raise InputError(
            f"features_extractor_class: the encoder raised {describe(error)}. It must be a "
            "torch.nn.Module, built from the observation space and features_extractor_kwargs, "
            "that maps a batch of observations to [batch, features]."
        ) from error


def _unscaled(inputs: Tensors) -> Tensors:
    """`pixels` and the CNN divide only bytes by 255."""
    return {key: each.float() for key, each in inputs.items()}


class StandardEncoder(nn.Module):
    """Each image through a CNN of its own, side by side with the vector as it is."""

    def __init__(self, preprocessor: Preprocessor, width: int | None) -> None:
        """`width` is that of each CNN's output."""
        super().__init__()
        self._scales_pixels = preprocessor.scales_pixels
        shapes = preprocessor.image_shapes
        width = width or (512 if len(shapes) == 1 and not preprocessor.vector_size else 256)
        self.images = nn.ModuleDict({key: CNN(shape, width) for key, shape in shapes.items()})
        self.size = preprocessor.vector_size + width * len(shapes)

    def forward(self, inputs: Tensors) -> Tensor:
        if len(inputs) == 1:
            return inputs[VECTOR]
        inputs = inputs if self._scales_pixels else _unscaled(inputs)
        images = [cnn(inputs[key]).relu() for key, cnn in self.images.items()]
        return torch.cat([inputs[VECTOR], *images], dim=1)


class UserEncoder(nn.Module):
    """Gives a user's module its inputs in the nesting and shapes of the observation space."""

    def __init__(self, preprocessor: Preprocessor, build: Callable[[Any], nn.Module]) -> None:
        super().__init__()
        self._layout = preprocessor.layout
        self._frames, self._scales_pixels = preprocessor.frame_stack, preprocessor.scales_pixels
        self._offsets = [0, *np.cumsum(preprocessor.widths).tolist()]
        blank = {VECTOR: torch.zeros(2, preprocessor.vector_size)}
        blank |= {key: torch.zeros(2, *shape) for key, shape in preprocessor.image_shapes.items()}

        def leaf_space(leaf: Leaf) -> spaces.Box:
            brightest = 1.0 if self._scales_pixels else 255.0
            low, high = (-np.inf, np.inf) if leaf.key == VECTOR else (0.0, brightest)
            return spaces.Box(low, high, self._pick(blank, leaf).shape[1:])

        self.module = build(
            self._nest(leaf_space, lambda parts: spaces.Dict(list(parts)), spaces.Tuple)
        )
        if not isinstance(self.module, nn.Module):
            raise TypeError(f"it is a {type(self.module).__name__}")
        with torch.no_grad():
            features = self.eval()(blank)
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
            raise TypeError(f"2 observations gave {getattr(features, 'shape', type(features))}")
        self.size = features.shape[1]

    def forward(self, inputs: Tensors) -> Tensor:
        inputs = inputs if self._scales_pixels else _unscaled(inputs)
        return self.module(self._nest(lambda leaf: self._pick(inputs, leaf), dict, tuple))

    def _pick(self, inputs: Tensors, leaf: Leaf) -> Tensor:
        if leaf.key != VECTOR:
            return pixels(inputs[leaf.key]).contiguous()
        frames = inputs[VECTOR].unflatten(1, (self._frames, -1))
        part = frames[..., self._offsets[leaf.columns.start] : self._offsets[leaf.columns.stop]]
        if isinstance(leaf.space, spaces.Box | spaces.MultiBinary) and len(leaf.shape) > 1:
            # Stacked frames extend the last axis, as they do for flat leaves.
            return part.unflatten(2, leaf.shape).movedim(1, -2).flatten(-2).contiguous()
        return part.flatten(1).contiguous()

    def _nest(self, convert: Callable[[Leaf], Any], as_dict: Any, as_tuple: Any) -> Any:
        leaves = iter(self._layout.leaves)

        def visit(space: spaces.Space[Any]) -> Any:
            if isinstance(space, spaces.Dict):
                return as_dict((key, visit(part)) for key, part in space.items())
            if isinstance(space, spaces.Tuple):
                return as_tuple(visit(part) for part in space)
            return convert(next(leaves))

        return visit(self._layout.space)
