"""A policy as one ONNX file that acts as `predict` does."""

import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollick.arrays import MASK, PREVIOUS, VECTOR
from rollick.envs.spaces.actions import Segment
from rollick.envs.spaces.masks import MaskLayout
from rollick.envs.spaces.observations import Leaf
from rollick.errors import InputError, describe
from rollick.extras import import_extra
from rollick.inference.policy import Policy
from rollick.recording.defaults import with_torch_defaults
from rollick.recording.recorder import Tensors
from rollick.runs.storage import atomic_write
from rollick.settings.resolve import changed

OPSET = 18
_EXAMPLE_ROWS = 2


class Exported(nn.Module):
    """(each leaf, any mask and reward, each part of the state) -> (each segment, the state).

    It restates in torch what the layouts and the preprocessor do in NumPy, to be traced.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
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
        for key in frames.keys() & state.keys():
            newest, copies = frames[key], self._preprocessor.frame_stack
            is_first = (state["steps"] == 0).view(-1, *[1] * (newest.ndim - 1))
            pushed = torch.cat([state[key][..., newest.shape[-1] :], newest], -1)
            frames[key] = state[key] = torch.where(
                is_first, torch.cat([newest] * copies, -1), pushed
            )
        if "action" in state:
            frames[PREVIOUS] = self._previous_step(state, given[len(self.inputs) - 1])
        features = self.network.encoder(frames | {VECTOR: self._features(frames[VECTOR])})
        if "memory" in state:
            memory = self.network.memories[0]
            features, state["memory"] = memory.advance(features, state["memory"], state["steps"])
        if state:
            state["steps"] = state["steps"] + 1
        actions = self._policy.actor.most_likely(self.network.outputs(features), masks)
        segments = self._policy.action_layout.segments
        parts = [_to_env(actions[:, each.columns], each) for each in segments]
        if "action" in state:
            state["action"] = self._shown(actions, parts)
        return *parts, *state.values()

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
                columns.append((flat.long() - torch.tensor(np.ravel(start)).long()).float())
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
        coarse = torch.tensor(plan.means).float()
        fine = (torch.tensor(plan.means) - coarse).float()
        normalized = (values - coarse - fine) / torch.tensor(plan.deviations).float()
        if plan.is_clipped.any():
            normalized = normalized.clamp(-plan.clip, plan.clip).where(
                torch.tensor(plan.is_clipped), normalized
            )
        categories = torch.tensor(plan.categories).float()
        return torch.where(
            categories < 0, normalized, (values == categories).float()
        ) * torch.tensor(plan.is_shown)


def _to_env(actions: Tensor, segment: Segment) -> Tensor:
    space = segment.space
    kind = torch.from_numpy(np.zeros(0, space.dtype)).dtype
    actions = actions.reshape(-1, *space.shape)
    if not segment.is_continuous:
        return (actions.long() + torch.tensor(getattr(space, "start", 0)).long()).to(kind)
    wide = torch.float32 if kind == torch.float32 else torch.float64
    actions = (actions if kind.is_floating_point else actions.round()).to(wide)
    low, high = (torch.tensor(bound).to(wide) for bound in (space.low, space.high))
    return actions.maximum(low).minimum(high).to(kind)


def _name(whole: str, path: tuple[Any, ...]) -> str:
    return ".".join(map(str, (whole, *path)))


def _input_type(leaf: Leaf) -> Any:
    is_real = isinstance(leaf.space, spaces.Box) and np.dtype(leaf.space.dtype).kind == "f"
    return np.float32 if is_real else leaf.space.dtype


@with_torch_defaults
def export(policy: Policy, path: Path) -> dict[str, dict[str, Any]]:
    """Returns the file's `inputs` and `outputs`, each with its type and shape."""
    onnx = import_extra("onnx", "onnx")
    import_extra("onnxscript", "onnx")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} must end in .onnx.")
    settings = changed(policy.settings, {"backend": "torch", "device": "cpu"})
    module = Exported(Policy.from_state(policy.state(), settings)).eval()
    examples, batch = module.examples(), torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module,
                examples,
                input_names=[*module.inputs, *(f"state.{key}" for key in module.initial_state)],
                output_names=[
                    *module.action_names,
                    *(f"next_state.{key}" for key in module.initial_state),
                ],
                dynamic_shapes=(tuple({0: batch} for _ in examples),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except Exception as error:
        reason = describe(error.__cause__ or error).partition("\n")[0]
        raise InputError(
            f"the network cannot be exported: {reason}. Check your encoder."
        ) from error
    assert program is not None
    model: Any = program.model_proto
    for part in (model.graph, *model.graph.node, *model.graph.value_info):
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.
    with atomic_write(path) as temporary:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(model.SerializeToString())

    def described(values: Any) -> dict[str, Any]:
        tensors = {value.name: value.type.tensor_type for value in values}
        return {
            name: {
                "type": onnx.helper.tensor_dtype_to_np_dtype(each.elem_type).name,
                "shape": ["batch", *(axis.dim_value for axis in each.shape.dim[1:])],
            }
            for name, each in tensors.items()
        }

    return {"inputs": described(model.graph.input), "outputs": described(model.graph.output)}
