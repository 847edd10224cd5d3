"""A saved agent's spaces and normaliser, beside an environment's layouts."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import VECTOR, Array
from rollick.compat.sb3.pickles import Record
from rollick.envs.spaces.observations import Leaf, ObservationLayout


def matched(saved: Record, layout: ObservationLayout) -> tuple[list[Leaf], int]:
    """The leaves in the agent's order, and how many frames of them it saw."""
    parts = _by_path(saved.state["spaces"] if saved.kind == "Dict" else saved)
    leaves = {leaf.path: leaf for leaf in layout.leaves}
    counts = {_frames(parts[path], leaves[path]) for path in parts.keys() & leaves.keys()}
    if parts.keys() != leaves.keys() or len(counts) != 1 or 0 in counts:
        shown = ", ".join(
            f"{''.join(map(str, path))} {_shown(x)}".strip() for path, x in parts.items()
        )
        raise ValueError(
            f"it observes {shown}, but the environment gives {_shapes(layout)}. Use the "
            "environment and the env_wrapper that it was trained with"
        )
    return [leaves[path] for path in parts], counts.pop()


def require_same_actions(saved: Record, space: spaces.Space[Any]) -> None:
    names = [name for name in ("n", "nvec", "low", "high") if name in saved.state]
    if saved.kind != type(space).__name__ or not all(
        np.shape(saved.state[name]) == np.shape(getattr(space, name))
        and np.allclose(saved.state[name], getattr(space, name))
        for name in names
    ):
        bounds = "".join(f", {name} {saved.state[name]}" for name in names)
        raise ValueError(f"it acts in a {saved.kind}{bounds}, but the environment in {space}")


def normalize_setting(normalizer: dict[str, Any]) -> dict[str, Any]:
    names = "norm_obs", "norm_reward", "clip_obs", "clip_reward", "epsilon"
    values = {name: normalizer[name] for name in names}
    has_keys = values["norm_obs"] and isinstance(normalizer["obs_rms"], dict)
    return values | ({"norm_obs_keys": [*normalizer["obs_rms"]]} if has_keys else {})


def load_moments(moments: Array, statistics: Any, layout: ObservationLayout) -> None:
    """Into a `Preprocessor`'s [3, columns], from one `RunningMeanStd` or a mapping of them."""
    leaves = {leaf.path: leaf for leaf in layout.leaves if leaf.key == VECTOR}
    for path, each in _by_path(statistics).items():
        if path not in leaves or np.shape(each.state["mean"]) != leaves[path].shape:
            raise ValueError(
                f"its statistics have the shape {np.shape(each.state['mean'])}, which is not that "
                f"of one frame, {_shapes(layout)}. Those of images or of a stack do not import"
            )
        moments[:, leaves[path].columns] = moments_of(each)


def moments_of(statistics: Record) -> Array:
    """The count, the mean and the variance, [3, numbers]."""
    parts = np.broadcast_arrays(*(statistics.state[name] for name in ("count", "mean", "var")))
    moments = np.array(parts, float).reshape(3, -1)
    if not np.isfinite(moments).all() or moments[::2].min() < 0:
        raise ValueError("its statistics are not finite, or are negative")
    return moments


def _by_path(parts: dict[str, Record] | Record) -> dict[tuple[Any, ...], Record]:
    return {(key,): x for key, x in parts.items()} if isinstance(parts, dict) else {(): parts}


def _shapes(layout: ObservationLayout) -> str:
    """A Box's own text would list all of its bounds."""
    return ", ".join(
        f"{x.name} {f'Box({x.shape})' if isinstance(x.space, spaces.Box) else x.space}"
        for x in layout.leaves
    )


def _shape(saved: Record) -> tuple[int, ...]:
    return tuple(saved.state.get("_shape", saved.state.get("shape")))


def _shown(saved: Record) -> str:
    return f"{saved.kind}({saved.state.get('n', saved.state.get('nvec', _shape(saved)))})"


def _frames(saved: Record, leaf: Leaf) -> int:
    """0 where no number of them fits."""
    if saved.kind != type(leaf.space).__name__:
        return 0
    if saved.kind != "Box":
        name = "nvec" if saved.kind == "MultiDiscrete" else "n"
        return int(np.array_equal(saved.state[name], getattr(leaf.space, name)))
    theirs, ours = _shape(saved), leaf.shape
    if leaf.key != VECTOR and len(theirs) == len(ours) == 3:
        # It saves an image's space with the channels first.
        theirs, ours = ((*x[1:], x[0]) if x[0] == min(x) else x for x in (theirs, ours))
    if theirs == ours:
        return 1
    is_stacked = len(theirs) == len(ours) and theirs[:-1] == ours[:-1] and not theirs[-1] % ours[-1]
    return theirs[-1] // ours[-1] if is_stacked else 0
