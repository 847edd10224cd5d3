"""A group of separate environments, each in this process or in one of its own."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from rollick.arrays import Array, Arrays, State
from rollick.capacity import require_memory, resident_memory
from rollick.envs.foreign import OLD_GYM
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.action_log import ActionLog
from rollick.envs.vector.change_log import ChangeLog
from rollick.envs.vector.changes import Change
from rollick.envs.vector.group import EnvFailure, EnvGroup, Outcome
from rollick.envs.vector.host import Host
from rollick.errors import InputError, describe

_STEP_CONTRACT = "step must return (observation, reward, terminated, truncated, info)"
_MEASURABLE_BYTES = 1 << 24


class Hosts(Protocol):
    """Where a group's environments live."""

    def __len__(self) -> int: ...

    def call(self, method: str, indices: Sequence[int], *arguments: Sequence[Any]) -> list[Any]:
        """Call a `Host` method on some of them. Each of `arguments` has an item for each."""

    def step(self, actions: Sequence[Any]) -> Iterable[Any]:
        """Each one's result. Read it before the next: environments may share their arrays."""

    def close(self) -> None: ...


class LocalHosts:
    def __init__(self, make: Callable[[], Any], size: int, *, owned: bool = True) -> None:
        self._hosts: list[Host] = []
        self._owned = owned
        try:
            self._hosts.append(Host(make()))
            before = resident_memory()
            for made in range(1, size):
                self._hosts.append(Host(_make_another(make)))
                # What the first few copies have taken tells whether the rest will fit.
                is_due = made >= 4 and made.bit_count() == 1
                if is_due and (taken := resident_memory() - before) > _MEASURABLE_BYTES:
                    require_copies_fit(size, taken / made * (size - made - 1))
            if len({id(host.env.unwrapped) for host in self._hosts}) < size:
                raise InputError(
                    "the function returns the same environment on every call. "
                    "Have it make a new one each time, or set n_envs=1."
                )
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._hosts)

    def call(self, method: str, indices: Sequence[int], *arguments: Sequence[Any]) -> list[Any]:
        results = []
        for index, *values in zip(indices, *arguments, strict=True):
            try:
                results.append(getattr(self._hosts[index], method)(*values))
            except Exception as error:
                raise EnvFailure(index, f"it raised {describe(error)}") from error
        return results

    def step(self, actions: Sequence[Any]) -> Iterator[Any]:
        for index, host in enumerate(self._hosts):
            try:
                yield host.step(actions[index])
            except Exception as error:
                raise EnvFailure(index, f"it raised {describe(error)}") from error

    def close(self) -> None:
        for host in self._hosts if self._owned else ():
            # One environment that fails to close must not keep the others open.
            with contextlib.suppress(Exception):
                host.close()


def require_copies_fit(size: int, needed: float) -> None:
    require_memory(needed, f"{size:,} copies of the environment", "Lower n_envs or n_eval_envs.")


def _make_another(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except InputError as error:
        raise InputError(
            f"{error} Its first copy was made. If a process can have only one, set "
            "vec_env=subproc; if there can be only one at all, set n_envs=1 and eval_env=train."
        ) from error


class SeparateEnvs(EnvGroup):
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.size = len(hosts)
        self._all_indices = list(range(self.size))
        facts = hosts.call("facts", self._all_indices)
        observation_space, action_space, self.name, self.step_limit, _ = facts[0]
        self.identities = frozenset(each[-1] for each in facts if each[-1] is not None)
        self.observation_layout = ObservationLayout(observation_space)
        self.action_layout = ActionLayout(action_space)
        for index, (observations, actions, *_) in enumerate(facts):
            agrees = self.observation_layout.agrees_with(ObservationLayout(observations))
            if not agrees or actions != action_space:
                raise InputError(f"environment {index} has other spaces than environment 0.")
        self._action_log = ActionLog(self.size, self.action_layout.components)
        self.changes = ChangeLog(self.size, self._action_log.steps)

    def start(self, seed: int) -> Arrays:
        return self._reset(self._all_indices, range(seed, seed + self.size))

    def reset(self, indices: list[int]) -> Arrays:
        return self._reset(indices, [None] * len(indices))

    def step(self, actions: Array) -> Outcome:
        self._action_log.record(actions)
        layout = self.observation_layout
        packed, rewards, terminations, truncations, infos = layout.empty(self.size), [], [], [], []
        write = layout.write if self.masks is None else self._write_with_mask
        for index, result in enumerate(self._hosts.step(self.action_layout.split(actions))):
            try:
                observation, reward, terminated, truncated, info = result
                write(packed, index, observation)
            except (TypeError, ValueError) as error:
                count = len(result) if isinstance(result, tuple | list) else None
                problems = {5: str(error), 4: f"{_STEP_CONTRACT}. {OLD_GYM[:-1]}"}
                raise EnvFailure(index, problems.get(count or 0, _STEP_CONTRACT)) from None
            rewards.append(reward)
            terminations.append(terminated)
            truncations.append(truncated)
            infos.append(info)
        return Outcome(packed, rewards, terminations, truncations, infos)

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

    def has_method(self, name: str) -> bool:
        return self._hosts.call("has_method", [0], [name])[0]

    def call_method(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self._hosts.call("call_method", [0], [name], [calls])[0]

    def refusal(self, name: str, is_call: bool) -> str | None:
        return next(filter(None, self._call_each("refusal", name, is_call)), None)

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

    def _write_with_mask(self, packed: Arrays, row: int, given: Any) -> None:
        assert self.masks is not None
        self.observation_layout.write(packed, row, given[0])
        self.masks.write(packed, row, *given[1:])

    def _call_each(self, method: str, *arguments: Any) -> list[Any]:
        return self._hosts.call(method, self._all_indices, *([x] * self.size for x in arguments))

    def _reset(self, indices: list[int], seeds: Sequence[int | None]) -> Arrays:
        self._action_log.restart(indices)
        self.changes.restart(indices)
        return self._pack(self._hosts.call("reset", indices, seeds), indices)

    def _pack(self, observations: Sequence[Any], indices: list[int]) -> Arrays:
        packed = self.observation_layout.empty(len(indices))
        write = self.observation_layout.write if self.masks is None else self._write_with_mask
        for row, observation in enumerate(observations):
            try:
                write(packed, row, observation)
            except ValueError as error:
                raise EnvFailure(indices[row], str(error)) from None
        return packed
