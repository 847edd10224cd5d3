"""A policy as one C99 file: a recording of `Exported`, over three flat arrays of floats."""

import math
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollick.errors import InputError, describe
from rollick.inference.export.c_code import Translation
from rollick.inference.export.module import Exported
from rollick.inference.policy import Policy
from rollick.recording.folding import fold
from rollick.recording.instructions import LARGEST_INDEX
from rollick.recording.recorder import Tensors, record
from rollick.recording.simplifying import simplify
from rollick.recording.views import NotRecordable, Shape
from rollick.version import __version__

_MOST_NUMBERS = 20_000_000
"""In its tables. That is 300 MB of source, which few compilers take."""
_FOR_A_LOOP, _FOR_A_STATEMENT, _STACK = 16, 32, 256
_MATH_BYTES = {"exp": 900, "expm1": 900, "tanh": 1100, "log": 700, "log1p": 900, "pow": 2000}
_MATH_BYTES |= {"erf": 2400, "sin": 4400, "cos": 4400, "sqrt": 200}
"""Roughly, from arm-none-eabi-gcc -Os and newlib, for a Cortex-M4 with its floating-point unit."""

_TEMPLATE = """\
/* A policy for {env}, trained with {algo}, and exported by Rollick {version}.
 *
 * policy_act writes the action for one observation, in the environment's own units.
 * Fill state with zeros at the start of each episode, and then leave it to the policy.
 * A category is its number. The arrays must not overlap, and calls must take turns.
 *
{layout}
 *
 * Compile this file, or include it. Other files can include it with POLICY_DECLARATIONS_ONLY
 * defined. Do not use -ffast-math.
 */

#define POLICY_OBS_SIZE {sizes[obs]}
#define POLICY_STATE_SIZE {sizes[state]}
#define POLICY_ACTION_SIZE {sizes[action]}

#ifdef __cplusplus
extern "C"
#endif
void policy_act(const float *obs, float *state, float *action);

#ifndef POLICY_DECLARATIONS_ONLY
#include <math.h>

{declarations}

void policy_act(const float *obs, float *state, float *action)
{{
    (void)obs;
    (void)state;
{body}
}}
#endif
"""


def build(policy: Policy) -> tuple[bytes, dict[str, Any]]:
    """The file; the places of its `inputs` and `outputs`; and its `flash_bytes` and `ram_bytes`."""
    _require_exact_categories(policy)
    module = Exported(policy, has_only_floats=True).eval()
    segments = zip(module.action_names, policy.action_layout.segments, strict=True)
    arrays = {
        "obs": {name: each.shape[1:] for name, each in module.inputs.items()},
        "state": {f"state.{key}": tuple(x.shape[1:]) for key, x in module.initial_state.items()},
        "action": {name: segment.space.shape for name, segment in segments},
    }
    sizes = {array: sum(map(math.prod, parts.values())) for array, parts in arrays.items()}
    try:
        code = _translated(module, arrays, sizes)
    except Exception as error:
        reason = str(error) if isinstance(error, NotRecordable) else describe(error)
        raise InputError(
            f"the network cannot be written as C: {reason}. Change your encoder, or export ONNX."
        ) from error
    if (numbers := sum(map(len, code.tables)) // 4) > _MOST_NUMBERS:
        raise InputError(
            f"the network has {numbers:,} weights, and a C file at most {_MOST_NUMBERS:,}. "
            "Export ONNX."
        )
    places = {array: _places(array, parts) for array, parts in arrays.items()}
    shown = places["obs"] | places["action"]
    settings = policy.settings.written()
    text = _TEMPLATE.format(
        env=_harmless(settings["env"] if isinstance(settings["env"], str) else "a task"),
        algo=_harmless(policy.settings.algo),
        version=__version__,
        layout="\n".join(
            f" *   {x['place']:<20} {_harmless(name)} {x['shape']}" for name, x in shown.items()
        ),
        sizes=sizes,
        declarations="\n".join(code.declarations()),
        body=(body := "\n".join(f"    {line}" for line in code.body)),
    )
    return text.encode(), {
        "inputs": places["obs"] | places["state"],
        "outputs": places["action"],
        "flash_bytes": 4 * numbers + _code_bytes(body),
        "ram_bytes": 4 * (code.scratch_size + sum(sizes.values())) + _STACK,
    }


def _translated(
    module: Exported, arrays: dict[str, dict[str, Shape]], sizes: dict[str, int]
) -> Translation:
    def act(given: Tensors) -> Tensors:
        parts = [x for name in ("obs", "state") for x in _split(given[name], arrays[name])]
        if module.initial_state:
            parts[-1] = parts[-1].long()  # The steps so far, which may index a table.
        results = [each.flatten().float() for each in module(*parts)]
        count = len(arrays["action"])
        state = {"state": torch.cat(results[count:])} if sizes["state"] else {}
        return {"action": torch.cat(results[:count])} | state

    examples = {name: np.zeros(sizes[name], np.float32) for name in ("obs", "state")}
    with torch.no_grad():
        recording = record(act, examples, {}, is_users=True)
    if recording.draws:
        raise NotRecordable("it draws random numbers")
    # The new state is written last of all, so it can take the place of the old.
    views = [*recording.inputs.items(), *recording.outputs.items()]
    instructions, fixed = fold(recording)
    return Translation(simplify(instructions), fixed, {view.buffer: name for name, view in views})


def _split(flat: Tensor, shapes: dict[str, Shape]) -> list[Tensor]:
    """Each part as a batch of one."""
    parts = flat.split([*map(math.prod, shapes.values())])
    return [part.view(1, *shape) for part, shape in zip(parts, shapes.values(), strict=True)]


def _places(array: str, shapes: dict[str, Shape]) -> dict[str, dict[str, Any]]:
    places, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        place = f"{array}[{start}]" if stop == start + 1 else f"{array}[{start}..{stop - 1}]"
        if stop > start:
            places[name] = {"type": "float32", "shape": [*shape], "place": place}
        start = stop
    return places


def _require_exact_categories(policy: Policy) -> None:
    parts: list[Any] = [*policy.preprocessor.layout.leaves, *policy.action_layout.segments]
    for part in parts:
        if np.any(abs(np.asarray(getattr(part.space, "start", 0), float)) >= LARGEST_INDEX / 2):
            raise InputError(
                f"C's floats cannot tell the members of {part.space} apart. Export ONNX."
            )


def _code_bytes(body: str) -> int:
    calls = {*re.findall(r"(\w+)f\(", body)}
    own = _FOR_A_LOOP * body.count("for (") + _FOR_A_STATEMENT * body.count(";\n")
    return own + sum(_MATH_BYTES.get(name, 0) for name in calls)


def _harmless(text: str) -> str:
    """Users' names must not end the comment that they stand in."""
    return re.sub(r"[^\w .:/-]", "_", text, flags=re.ASCII)
