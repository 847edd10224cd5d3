"""Where a group's separate environments live, and stepping those that live in this process."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rollick.arrays import Array, Arrays
from rollick.capacity import require_memory, resident_memory
from rollick.envs.foreign import OLD_GYM
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.masks import MaskLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.group import EnvFailure, Outcome
from rollick.envs.vector.host import Host
from rollick.errors import InputError, describe

_STEP_CONTRACT = "step must return (observation, reward, terminated, truncated, info)"
_MEASURABLE_BYTES = 1 << 24


class OnlyOneCopy(InputError):  # noqa: N818
    """A process has made one copy of the environment, and cannot make another."""


class Layouts(NamedTuple):
    """How a group's actions reach its environments, and what comes back."""

    observations: ObservationLayout
    actions: ActionLayout
    masks: MaskLayout | None
    gives_every_info: bool

    def writer(self) -> Callable[[Arrays, int, Any], None]:
        """What copies an observation, as a `Host` gives it, into a row."""
        return self.observations.write if self.masks is None else self._write_with_mask

    def _write_with_mask(self, packed: Arrays, row: int, given: Any) -> None:
        assert self.masks is not None
        self.observations.write(packed, row, given[0])
        self.masks.write(packed, row, *given[1:])


class Hosts(ABC):
    on_replaced: Callable[[list[int]], None] | None = None
    """Called with copies that were lost and made anew, before anything else is asked of them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def call(self, method: str, indices: Sequence[int], *arguments: Sequence[Any]) -> list[Any]:
        """Call a `Host` method on some of them. Each of `arguments` has an item for each."""

    @abstractmethod
    def use(self, layouts: Layouts) -> None:
        """For the steps from now on."""

    @abstractmethod
    def step(self, actions: Array) -> Outcome:
        """The rows of any that are `lost` mean nothing."""

    @abstractmethod
    def close(self) -> None: ...


class LocalHosts(Hosts):
    def __init__(
        self,
        make: Callable[[], Any],
        size: int,
        *,
        owned: bool = True,
        workers: int = 0,
    ) -> None:
        """If this process is one of some `workers`, the others make as many copies."""
        self._hosts: list[Host] = []
        self._owned, shares = owned, max(workers, 1)
        try:
            self._hosts.append(Host(make(), is_in_worker=workers > 0))
            before = resident_memory()
            for made in range(1, size):
                self._hosts.append(Host(_make_another(make), is_in_worker=workers > 0))
                # What the first few copies have taken tells whether the rest will fit.
                is_due = made >= 4 and made.bit_count() == 1
                if is_due and (taken := resident_memory() - before) > _MEASURABLE_BYTES:
                    require_copies_fit(size * shares, taken / made * (size * shares - made - 1))
            if len({id(host.env.unwrapped) for host in self._hosts}) < size:
                raise OnlyOneCopy(
                    "the function returns the same environment on every call. "
                    "Have it make a new one each time, or set n_envs=1."
                )
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._hosts)

    @property
    def first(self) -> Any:
        return self._hosts[0].env

    def call(self, method: str, indices: Sequence[int], *arguments: Sequence[Any]) -> list[Any]:
        results = []
        for index, *values in zip(indices, *arguments, strict=True):
            try:
                results.append(getattr(self._hosts[index], method)(*values))
            except Exception as error:
                raise EnvFailure(index, f"it raised {describe(error)}") from error
        return results

    def use(self, layouts: Layouts) -> None:
        self._layouts, self._write = layouts, layouts.writer()

    def step(self, actions: Array, packed: Arrays | None = None) -> Outcome:
        """The observations go to `packed`, or else to new arrays."""
        packed, write = packed or self._layouts.observations.empty(len(actions)), self._write
        rewards, terminations, truncations, infos = [], [], [], []
        for index, action in enumerate(self._layouts.actions.split(actions)):
            try:
                result = self._hosts[index].step(action)
            except Exception as error:
                raise EnvFailure(index, f"it raised {describe(error)}") from error
            # Each is copied before the next step, since environments may share their arrays.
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
        raise OnlyOneCopy(
            f"{error} Its first copy was made. If a process can have only one, set vec_env=subproc "
            "and n_workers=each; if there can be only one at all, set n_envs=1 and eval_env=train."
        ) from error
