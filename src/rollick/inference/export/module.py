"""All that a deterministic `predict` does, as one torch module."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollick.arrays import MASK, PREVIOUS, VECTOR
from rollick.envs.spaces.actions import Segment
from rollick.envs.spaces.masks import MaskLayout
from rollick.envs.spaces.observations import Leaf
from rollick.inference.policy import Policy
from rollick.recording.recorder import Tensors

_EXAMPLE_ROWS = 2


class Exported(nn.Module):
    """(each leaf, any mask and reward, each part of the state) -> (each segment, the state).

    It restates in torch what the layouts and the preprocessor do in NumPy, to be traced.
    """

    def __init__(self, policy: Policy, *, has_only_floats: bool = False) -> None:
        """With `has_only_floats`, images and actions are float32, whatever their spaces say."""
        super().__init__()
        self._has_only_floats = has_only_floats
        self._policy, self._preprocessor = policy, policy.preprocessor
        self.network: Any = policy.actor.network
        layout, actions = self._preprocessor.layout, policy.action_layout
        self._leaves, _ = layout.groups(policy.settings.critic_only)
        self._mask_columns = MaskLayout(layout, actions).columns if layout.mask_size else None
        self.inputs = {
            _name("obs", leaf.path): np.zeros((_EXAMPLE_ROWS, *leaf.shape), _input_type(leaf))
            for leaf in self._leaves
        }
        """Examples of those before the state."""
        if layout.mask_size and self._mask_columns is None:
            self.inputs[MASK] = np.ones((_EXAMPLE_ROWS, layout.mask_size), bool)
        if (previous := self._preprocessor.previous) and previous.has_reward:
            self.inputs["reward"] = np.zeros(_EXAMPLE_ROWS, np.float32)
        self.action_names = [_name("action", segment.path) for segment in actions.segments]
        self.initial_state: Tensors = {}
        """The state at an episode's start, which is all zeros."""
        if self._preprocessor.frame_stack > 1:
            frames = self._preprocessor.begin(layout.empty(_EXAMPLE_ROWS))
            self.initial_state |= {
                key: torch.from_numpy(np.zeros_like(each))
                for key, each in frames.items()
                if each.size and key in {VECTOR, *(leaf.key for leaf in self._leaves)}
            }
        if memories := self.network.memories:
            self.initial_state["memory"] = torch.zeros(_EXAMPLE_ROWS, *memories[0].state_shape)
        if previous:
            width = actions.continuous + actions.choices
            self.initial_state["action"] = torch.zeros(_EXAMPLE_ROWS, width)
        if self.initial_state:
            self.initial_state["steps"] = torch.zeros(_EXAMPLE_ROWS, dtype=torch.int64)

    def examples(self) -> tuple[Tensor, ...]:
        return *map(torch.from_numpy, self.inputs.values()), *self.initial_state.values()

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        state = dict(zip(self.initial_state, given[len(self.inputs) :], strict=True))
        frames = self._packed(given[: len(self._leaves)])
        masks = given[len(self._leaves)].float() if MASK in self.inputs else None
        if self._mask_columns is not None:
            masks = frames[VECTOR][:, torch.tensor(self._mask_columns)]
        for key in sorted(frames.keys() & state.keys()):
            frames[key] = state[key] = self._pushed(state[key], frames[key], state["steps"])
        if "action" in state:
            frames[PREVIOUS] = self._previous_step(state, given[len(self.inputs) - 1])
        if self._has_only_floats and self._preprocessor.scales_pixels:
            images = frames.keys() & self._preprocessor.image_shapes
            frames |= {key: frames[key] / 255 for key in sorted(images)}
        vectors = self._features(frames[VECTOR])
        if self._preprocessor.pads_with_zeros and VECTOR in state:
            ages = np.arange(self._preprocessor.frame_stack)[::-1]
            ages = ages.repeat(self._preprocessor.widths.sum())
            vectors = vectors.where(state["steps"][:, None] >= _whole(ages), 0)
        features = self.network.encoder(frames | {VECTOR: vectors})
        if "memory" in state:
            memory = self.network.memories[0]
            features, state["memory"] = memory.advance(features, state["memory"], state["steps"])
        if state:
            state["steps"] = state["steps"] + 1
        actions = self._policy.actor.most_likely(self.network.outputs(features), masks)
        segments = self._policy.action_layout.segments
        parts = [_to_env(actions[:, x.columns], x, self._has_only_floats) for x in segments]
        if "action" in state:
            state["action"] = self._shown(actions, parts)
        return *parts, *state.values()

    def _pushed(self, frames: Tensor, newest: Tensor, steps: Tensor) -> Tensor:
        pushed = torch.cat([frames[..., newest.shape[-1] :], newest], -1)
        if self._preprocessor.pads_with_zeros:
            return pushed
        is_first = (steps == 0).view(-1, *[1] * (newest.ndim - 1))
        repeated = torch.cat([newest] * self._preprocessor.frame_stack, -1)
        return torch.where(is_first, repeated, pushed)

    def _previous_step(self, state: Tensors, rewards: Tensor) -> Tensor:
        previous = self._preprocessor.previous
        if previous is None or not previous.has_reward:
            return state["action"]
        rewards = rewards.where(state["steps"] > 0, 0)[:, None]
        signs = rewards.sign()
        sizes = (signs if previous.clips_reward else rewards).abs().log1p()
        return torch.cat([state["action"], signs, signs * sizes], 1)

    def _shown(self, actions: Tensor, parts: list[Tensor]) -> Tensor:
        """As `PreviousStep` has them. `parts` are the segments, as the environment gets them."""
        layout, columns = self._policy.action_layout, []
        middle, half_range = map(torch.tensor, layout.middle_and_half_range)
        for segment, part in zip(layout.segments, parts, strict=True):
            if segment.is_continuous:
                scale = half_range[:, segment.columns]
                centred = part.reshape(-1, segment.components).float() - middle[:, segment.columns]
                columns.append(centred / scale.where(scale > 0, 1))
        for column, size in enumerate(layout.sizes.tolist(), layout.continuous):
            columns.append((actions[:, column, None] == torch.arange(size)).float())
        return torch.cat(columns, 1)

    def _packed(self, values: tuple[Tensor, ...]) -> Tensors:
        """With zeros in the columns that only a critic reads."""
        packed, columns, given = {}, [], dict(zip(self._leaves, values, strict=True))
        for leaf in self._preprocessor.layout.leaves:
            if (each := given.get(leaf)) is None:
                width = leaf.columns.stop - leaf.columns.start
                columns += [torch.zeros(values[0].shape[0], width)] if width else []
                continue
            flat = each.reshape(each.shape[0], math.prod(leaf.shape))
            if leaf.key != VECTOR:
                order = leaf.pixel_order()
                flat = flat if (np.diff(order) == 1).all() else flat[:, torch.tensor(order)]
                packed[leaf.key] = flat.reshape(
                    -1, *self._preprocessor.layout.image_shapes[leaf.key]
                )
            elif np.any(start := getattr(leaf.space, "start", 0)):
                columns.append((flat.long() - _whole(np.ravel(start))).float())
            else:
                columns.append(flat.float())
        return packed | {
            VECTOR: torch.cat(columns, 1) if columns else torch.zeros(values[0].shape[0], 0)
        }

    def _features(self, vectors: Tensor) -> Tensor:
        plan = self._preprocessor.plan()
        if plan is None:
            return vectors
        values = vectors[:, torch.tensor(plan.columns)]
        # A mean in two float32 parts keeps observations near 1,000 exact without float64.
        coarse = plan.means.astype(np.float32)
        centred = values - _floats(coarse) - _floats(plan.means - coarse)
        normalized = centred / _floats(plan.deviations)
        if plan.is_clipped.any():
            normalized = normalized.clamp(-plan.clip, plan.clip).where(
                torch.tensor(plan.is_clipped), normalized
            )
        categories = _floats(plan.categories)
        return torch.where(
            categories < 0, normalized, (values == categories).float()
        ) * torch.tensor(plan.is_shown)


def _floats(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))


def _whole(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.int64))


def _to_env(actions: Tensor, segment: Segment, as_floats: bool) -> Tensor:
    space = segment.space
    dtype = np.dtype(np.float32 if as_floats else space.dtype)
    kind = torch.from_numpy(np.zeros(0, dtype)).dtype
    actions = actions.reshape(-1, *space.shape)
    if not segment.is_continuous:
        return (actions.long() + _whole(getattr(space, "start", 0))).to(kind)
    wide = np.float32 if kind == torch.float32 else np.float64
    low, high = (torch.from_numpy(np.array(bound, wide)) for bound in (space.low, space.high))
    actions = (actions if np.dtype(space.dtype).kind == "f" else actions.round()).to(low.dtype)
    return actions.maximum(low).minimum(high).to(kind)


def _name(whole: str, path: tuple[Any, ...]) -> str:
    return ".".join(map(str, (whole, *path)))


def _input_type(leaf: Leaf) -> Any:
    is_real = isinstance(leaf.space, spaces.Box) and np.dtype(leaf.space.dtype).kind == "f"
    return np.float32 if is_real else leaf.space.dtype
