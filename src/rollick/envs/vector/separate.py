"""A group of separate environments, in this process or in workers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollick.arrays import Array, Arrays, State, replace_rows
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.action_log import ActionLog
from rollick.envs.vector.change_log import ChangeLog
from rollick.envs.vector.changes import Change
from rollick.envs.vector.group import EnvFailure, EnvGroup, Outcome
from rollick.envs.vector.hosts import Hosts, Layouts
from rollick.errors import InputError
from rollick.randomness import derive_seed


class SeparateEnvs(EnvGroup):
    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._replacements = hosts, 0
        self.size = len(hosts)
        self._all_indices = list(range(self.size))
        facts = hosts.call("facts", self._all_indices)
        observation_space, action_space, self.name, self.step_limit, _ = facts[0]
        self.identities = frozenset(each.identity for each in facts if each.identity is not None)
        self.observation_layout = ObservationLayout(observation_space)
        self.action_layout = ActionLayout(action_space)
        for index, (observations, actions, *_) in enumerate(facts):
            agrees = self.observation_layout.agrees_with(ObservationLayout(observations))
            if not agrees or actions != action_space:
                raise InputError(f"environment {index} has other spaces than environment 0.")
        self._action_log = ActionLog(self.size, self.action_layout.components)
        self.changes = ChangeLog(self.size, self._action_log.steps)
        hosts.on_replaced = self._set_up_replacements

    def start(self, seed: int) -> Arrays:
        self._use_layouts()
        return self._reset(self._all_indices, range(seed, seed + self.size))

    def reset(self, indices: list[int]) -> Arrays:
        return self._reset(indices, [None] * len(indices))

    def step(self, actions: Array) -> Outcome:
        self._action_log.record(actions)
        outcome = self._hosts.step(actions)
        if not outcome.lost:
            return outcome
        fresh = self.reset([*outcome.lost])
        return outcome._replace(
            observations=replace_rows(outcome.observations, outcome.lost, fresh)
        )

    def offers_masks(self) -> bool:
        return self._hosts.call("offers_masks", [0])[0]

    def renew_masks(self, packed: Arrays, indices: list[int]) -> None:
        assert self.masks is not None
        for index, mask in zip(indices, self._hosts.call("present_mask", indices), strict=True):
            try:
                if mask is not None:
                    self.masks.write(packed, index, mask)
            except ValueError as error:
                raise EnvFailure(index, str(error)) from None

    def has_attr(self, name: str) -> bool:
        return self._hosts.call("has_attr", [0], [name])[0]

    def call_method(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self._hosts.call("call_method", [0], [name], [calls])[0]

    def unsupported_reason(self, name: str, is_call: bool) -> str | None:
        return next(filter(None, self._call_each("unsupported_reason", name, is_call)), None)

    def get_attr(self, name: str) -> list[Any]:
        return self._call_each("get_attr", name)

    def apply(self, change: Change) -> list[Any]:
        results, generators = map(list, zip(*self._call_each("apply", change), strict=True))
        self.changes.record(change._replace(generators=generators) if any(generators) else change)
        return results

    def snapshot(self) -> State:
        origins = self._hosts.call("origin", self._all_indices)
        return {"origins": origins, "actions": self._action_log.actions()}

    def restore(self, snapshot: State) -> tuple[Arrays, Array] | None:
        if snapshot.get("origins") is None or snapshot["actions"] is None:
            return None
        if (scripts := self.changes.scripts(map(len, snapshot["actions"]))) is None:
            return None
        self._use_layouts()
        self._action_log.load(snapshot["actions"])
        actions = [self.action_layout.split(taken) for taken in snapshot["actions"]]
        results = self._hosts.call(
            "replay", self._all_indices, snapshot["origins"], actions, scripts
        )
        self.changes.mark_replayed()
        observations, returns = zip(*results, strict=True)
        return self._pack(observations, self._all_indices), np.array(returns)

    def close(self) -> None:
        self._hosts.close()

    def _start_reading_masks(self) -> None:
        self._hosts.call("use_masks", self._all_indices)

    def _use_layouts(self) -> None:
        """They are settled by the time that the environments start."""
        layouts = self.observation_layout, self.action_layout, self.masks, self.gives_every_info
        self._layouts = Layouts(*layouts)
        self._hosts.use(self._layouts)

    def _set_up_replacements(self, indices: list[int]) -> None:
        """New copies get seeds of their own, and the changes that the lost ones had."""
        self._replacements += 1
        if self.masks is not None:
            self._hosts.call("use_masks", indices)
        seed = derive_seed(self._action_log.steps(), "replacement", self._replacements)
        self._action_log.restart(indices)
        self._hosts.call("reset", indices, [seed + index for index in indices])
        for change in (each for each in self.changes.changes if each.is_storable):
            self._hosts.call("apply", indices, [change._replace(generators=None)] * len(indices))
        self.changes.restart(indices)

    def _call_each(self, method: str, *arguments: Any) -> list[Any]:
        return self._hosts.call(method, self._all_indices, *([x] * self.size for x in arguments))

    def _reset(self, indices: list[int], seeds: Sequence[int | None]) -> Arrays:
        self._action_log.restart(indices)
        self.changes.restart(indices)
        return self._pack(self._hosts.call("reset", indices, seeds), indices)

    def _pack(self, observations: Sequence[Any], indices: list[int]) -> Arrays:
        packed = self.observation_layout.empty(len(indices))
        write = self._layouts.writer()
        for row, observation in enumerate(observations):
            try:
                write(packed, row, observation)
            except ValueError as error:
                raise EnvFailure(indices[row], str(error)) from None
        return packed
