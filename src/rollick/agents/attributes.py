"""The attributes that a user's algorithm adds: saved with a run, and never frozen unnoticed."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollick.arrays import State
from rollick.nets.parameters import load_arrays, to_arrays
from rollick.notices import warn
from rollick.recording.views import NotRecordable

_PLAIN = bool | int | float | str | np.generic | np.ndarray | None
_CONTAINERS = (list, dict, set, np.ndarray)
_ABSENT = object()


class OwnAttributes:
    def __init__(self, agent: object, inherited: set[str]) -> None:
        self._agent, self._inherited = agent, inherited
        self._recorded: dict[str, Any] | None = None
        self._has_warned: set[str] = set()

    def changed(self) -> str | None:
        """The name of one that is not as it was when the update was last recorded."""
        if self._recorded is None:
            return None
        now, then = self._all(), self._recorded
        names = sorted(now.keys() | then.keys())
        return next(
            (k for k in names if not _same(now.get(k, _ABSENT), then.get(k, _ABSENT))), None
        )

    @contextmanager
    def left_unchanged(self) -> Iterator[None]:
        """Recording an update must leave no trace, and replaying it would change none of them."""
        before = {
            k: copy.copy(x) if isinstance(x, _CONTAINERS) else x for k, x in self._all().items()
        }
        self._recorded = before
        try:
            yield
        finally:
            if name := self.changed():
                for added in self._all().keys() - before.keys():
                    delattr(self._agent, added)
                vars(self._agent).update(before)
        if name:
            raise NotRecordable(f"it changes self.{name}, which is not a tensor changed in place")

    def state(self) -> State:
        state: State = {}
        for name, each in self._all().items():
            if isinstance(each, nn.Module):
                state[name] = to_arrays(each.state_dict())
            elif isinstance(each, Tensor | _PLAIN):
                state[name] = each
            elif not _is_saved_elsewhere(each) and name not in self._has_warned:
                self._has_warned.add(name)
                warn(
                    f"self.{name} is a {type(each).__name__}, which checkpoints do not hold, so a "
                    "resumed run starts it anew. Use numbers, arrays or tensors for what changes."
                )
        # Under its type, which a run may change: a 0 becomes a float, or None a tensor.
        return {name: {type(each).__name__: each} for name, each in state.items()}

    def load_state(self, state: State) -> None:
        for name, typed in state.items():
            ((kind, stored),), ours = typed.items(), getattr(self._agent, name, None)
            if isinstance(ours, nn.Module):
                load_arrays(ours.state_dict(), stored)
            elif isinstance(ours, Tensor) and ours.shape == getattr(stored, "shape", None):
                load_arrays({name: ours}, {name: stored})
            elif name not in self._inherited and not callable(ours):
                is_tensor, device = kind in ("Tensor", "Parameter"), vars(self._agent)["device"]
                vars(self._agent)[name] = (
                    torch.tensor(stored, device=device) if is_tensor else stored
                )

    def _all(self) -> dict[str, Any]:
        return {k: x for k, x in vars(self._agent).items() if k not in self._inherited}


def _is_saved_elsewhere(value: Any) -> bool:
    """As a `TrainState` is."""
    return type(value).__module__.startswith("rollick.")


def _same(now: Any, then: Any) -> bool:
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if isinstance(now, dict):
        return now.keys() == then.keys() and all(_same(now[key], then[key]) for key in now)
    if isinstance(now, list):
        return len(now) == len(then) and all(map(_same, now, then))
    if isinstance(now, set):
        return bool(now == then)
    if not isinstance(now, _PLAIN):
        return False
    values = np.asarray(now)
    return np.array_equal(then, values, equal_nan=values.dtype.kind == "f")
