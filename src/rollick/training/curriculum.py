"""A callback's way to the training environments."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rollick.envs.vector.changes import Change, check_name
from rollick.envs.vector.group import EnvFailure
from rollick.errors import InputError, TrainingError
from rollick.notices import warn
from rollick.storable import STORABLE, pack, unpack
from rollick.training.collector import Collector


class Curriculum:
    """Each change goes in the group's log, from which a resumed run makes it again."""

    def __init__(self, collector: Collector, *, serves_evaluation: bool) -> None:
        self._collector, self._envs = collector, collector.envs
        self._warns_of_evaluation = serves_evaluation
        self.is_resuming = False
        """The callbacks of a resumed run are starting."""
        self._unstorable: set[str] = set()

    def get(self, name: str) -> list[Any]:
        with self._reaching("get_env_attr", name, is_call=False):
            values = self._envs.get_attr(name)
        # A change through a live list or dict would be missing from the log.
        with suppress(ValueError):
            return unpack(pack(values))
        return values

    def set(self, name: str, value: Any) -> None:
        self._change("set_env_attr", name, [value], {}, is_call=False)

    def call(self, name: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        return self._change("call_env", name, list(arguments), keywords, is_call=True)

    def _change(self, function: str, name: str, *content: Any, is_call: bool) -> list[Any]:
        try:
            change, pack_error = Change(name, is_call, pack(list(content))), None
        except ValueError as error:
            change, pack_error = Change(name, is_call, content, is_storable=False), error
        if self.is_resuming and not is_call and not pack_error:
            self._warn_of_overwriting(change)
        with self._reaching(function, name, is_call=is_call):
            results = self._envs.apply(change)
        self._collector.has_stale_masks = self._envs.masks is not None
        if pack_error and name not in self._unstorable:
            self._unstorable.add(name)
            warn(
                f"{function}: {name} gets {pack_error}, which a checkpoint cannot hold, so a "
                f"resumed run will lack this change. For an exact resume, give only {STORABLE}."
            )
        if self._warns_of_evaluation:
            self._warns_of_evaluation = False
            warn(
                f"{function}: evaluation uses the training environment, so it gets the changes "
                "too. For scores that compare across the run, give it an eval_env of its own."
            )
        return results

    def _warn_of_overwriting(self, change: Change) -> None:
        earlier = [each for each in self._envs.changes.changes if each.name == change.name]
        if (
            earlier
            and earlier[-1].is_storable
            and repr(earlier[-1].content) != repr(change.content)
        ):
            warn(
                f"set_env_attr: on_start replaces the {change.name} that resuming has restored, so "
                "the run differs from one that never stopped. Set it only if training.timesteps is "
                "0, or keep it in the callback's state."
            )

    @contextmanager
    def _reaching(self, function: str, name: str, *, is_call: bool) -> Iterator[None]:
        try:
            try:
                check_name(name, is_call)
            except ValueError as error:
                raise InputError(f"{error}.") from None
            if reason := self._envs.unsupported_reason(name, is_call):
                raise InputError(reason)
            yield
        except InputError as error:
            raise InputError(f"{function}: {error}") from None
        except EnvFailure as failure:
            who = "the env" if failure.index is None else f"env {failure.index}"
            raise TrainingError(
                f"{function}: {who} ({self._envs.name}) failed at {name}: {failure.problem}."
            ) from failure
