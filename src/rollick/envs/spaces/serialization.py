"""Gymnasium spaces as plain data, for checkpoints."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import State


def to_state(space: spaces.Space[Any]) -> State:
    match space:
        case spaces.Dict():
            return {"kind": "Dict", "parts": [[key, to_state(part)] for key, part in space.items()]}
        case spaces.Tuple():
            return {"kind": "Tuple", "parts": [to_state(part) for part in space]}
        case spaces.Box():
            low, high = _compact(space.low), _compact(space.high)
            return {"kind": "Box", "low": low, "high": high, "shape": list(space.shape)}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": np.asarray(space.start)}
        case spaces.MultiDiscrete():
            return {"kind": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "n": np.asarray(space.n).tolist()}
    raise TypeError(f"cannot store {space}")


def from_state(state: State) -> spaces.Space[Any]:
    match state["kind"]:
        case "Dict":
            return spaces.Dict([(key, from_state(part)) for key, part in state["parts"]])
        case "Tuple":
            return spaces.Tuple(from_state(part) for part in state["parts"])
        case "Box":
            low, high = (np.broadcast_to(state[key], state["shape"]) for key in ("low", "high"))
            return spaces.Box(low.copy(), high.copy(), dtype=low.dtype)
        case "Discrete":
            # Older Gymnasium takes no dtype here.
            dtype = {} if state["start"].dtype == np.int64 else {"dtype": state["start"].dtype}
            return spaces.Discrete(state["n"], start=int(state["start"]), **dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(state["nvec"], state["nvec"].dtype, start=state["start"])
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
    raise ValueError(f"unknown kind of space {state['kind']!r}")


def _compact(bounds: Any) -> Any:
    """One number in place of an array of equal ones, such as an image's bounds."""
    return (
        np.asarray(bounds.flat[0]) if bounds.size and (bounds == bounds.flat[0]).all() else bounds
    )
