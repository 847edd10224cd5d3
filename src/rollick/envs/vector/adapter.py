"""A user's own Gymnasium `VectorEnv`, in any autoreset mode, as an `EnvGroup`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from rollick.arrays import MASK, Array, Arrays, State, replace_rows, take
from rollick.envs.spaces import masks
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.spaces.values import to_array, to_flag, to_reward
from rollick.envs.vector.action_log import ActionLog
from rollick.envs.vector.change_log import ChangeLog
from rollick.envs.vector.changes import Change
from rollick.envs.vector.group import EnvFailure, EnvGroup, Outcome
from rollick.envs.vector.reaching import VectorReach
from rollick.errors import InputError, describe
from rollick.notices import warn


class VectorEnvs(EnvGroup):
    """Its environments cannot be reached one by one, so it is replayed from `start`."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self._envs = envs
        self.size = envs.num_envs
        self.name = getattr(envs.spec, "id", type(envs.unwrapped).__name__)
        self.observation_layout = ObservationLayout(envs.single_observation_space)
        self.action_layout = ActionLayout(envs.single_action_space)
        self._mode = _autoreset_mode(envs)
        self.resets_on_next_step = self._mode == AutoresetMode.NEXT_STEP
        self._action_log = ActionLog(self.size, self.action_layout.components)
        self.changes, self._reach = ChangeLog(1, self._action_log.steps), VectorReach(envs)
        self._seed = 0
        self._latest: Arrays = {}
        self._has_mask_in_info = self._calls_for_masks = False

    def start(self, seed: int) -> Arrays:
        self.changes.restart([0])
        return self._start(seed)

    def _start(self, seed: int) -> Arrays:
        self._seed = seed
        self._action_log.restart(list(range(self.size)))
        return self._reset(range(self.size), seed=seed)

    def reset(self, indices: list[int]) -> Arrays:
        if self._mode == AutoresetMode.DISABLED:
            options = {"reset_mask": np.isin(range(self.size), indices)}
            self._latest = self._reset(indices, options=options)
        return take(self._latest, indices)

    def step(self, actions: Array) -> Outcome:
        self._action_log.record(actions)
        try:
            batch, rewards, terminated, truncated, info = self._envs.step(
                self.action_layout.to_env(actions)
            )
        except Exception as error:
            raise EnvFailure(None, f"it raised {describe(error)}") from error
        observations = self._latest = self._pack(batch)
        rewards = self._column("reward", rewards, to_reward)
        terminated = self._column("terminated", terminated, to_flag)
        truncated = self._column("truncated", truncated, to_flag)
        ended = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        if self.masks is not None:
            over = [] if self._mode == AutoresetMode.SAME_STEP else ended
            self._write_masks(observations, range(self.size), info, over)
        infos: list[Any] = [{}] * self.size
        for index in range(self.size) if self.gives_every_info else ended:
            infos[index] = _unbatch(info, index)
            if self._mode == AutoresetMode.SAME_STEP and index in ended:
                observations = replace_rows(observations, [index], self._final(infos[index], index))
                infos[index] = infos[index].get("final_info", infos[index])
        return Outcome(observations, rewards, terminated, truncated, infos)

    def offers_masks(self) -> bool:
        is_observed = masks.is_in_observation(self.observation_layout.space)
        return is_observed or self.has_attr(masks.METHOD) or self._has_mask_in_info

    def renew_masks(self, packed: Arrays, indices: list[int]) -> None:
        if self._calls_for_masks:
            self._write_masks(packed, indices, None, [])

    def has_attr(self, name: str) -> bool:
        core: Any = self._envs.unwrapped
        if self._owner(name) is not None:
            return True
        # Only Gymnasium's own two kinds are sure to pass this on, and only while they are sound.
        with suppress(Exception):
            return bool(core.call("has_wrapper_attr", name)[0])
        return False

    def call_method(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        core: Any = self._envs.unwrapped
        try:
            if (owner := self._owner(name)) is not None:
                return [getattr(owner, name)(*arguments) for arguments in calls]
            return [core.call(name, *arguments)[0] for arguments in calls]
        except Exception as error:
            raise EnvFailure(None, f"it raised {describe(error)}") from error

    def unsupported_reason(self, name: str, is_call: bool) -> str | None:
        return _guarded(self._reach.unsupported_reason, name, is_call)

    def get_attr(self, name: str) -> list[Any]:
        return _guarded(self._reach.get_attr, name)

    def apply(self, change: Change) -> list[Any]:
        results = _guarded(self._reach.apply, change)
        self.changes.record(change)
        return results

    def snapshot(self) -> State:
        return {"seed": self._seed, "actions": self._action_log.actions()}

    def restore(self, snapshot: State) -> tuple[Arrays, Array] | None:
        if snapshot.get("seed") is None or snapshot["actions"] is None:
            return None
        steps = np.stack(snapshot["actions"], axis=1)
        if (scripts := self.changes.scripts([len(steps)])) is None:
            return None
        ((before, during),) = scripts
        if before:
            self._start(snapshot["seed"])  # Methods may count on an earlier reset.
            self._apply_again([change for change, _ in before])
        observations, returns = self._start(snapshot["seed"]), np.zeros(self.size)
        ended: list[int] = []
        for number, actions in enumerate(steps):
            self._apply_again(during.get(number, []))
            if ended and not self.resets_on_next_step:
                self.reset(ended)
            observations, rewards, terminated, truncated, *_ = self.step(actions)
            returns[ended] = 0
            returns += rewards
            if self.resets_on_next_step:
                returns[ended] = 0
            ended = np.logical_or(terminated, truncated).nonzero()[0].tolist()
        self._apply_again(during.get(len(steps), []))
        self.changes.mark_replayed()
        return observations, returns

    def close(self) -> None:
        """The user made these environments, and so the user closes them."""

    def _reset(self, indices: Sequence[int], **arguments: Any) -> Arrays:
        """Only the rows at `indices` count."""
        try:
            batch, info = self._envs.reset(**arguments)
        except Exception as error:
            raise EnvFailure(None, f"it raised {describe(error)}") from error
        observations = self._pack(batch)
        self._has_mask_in_info = _mask_in(info, indices[0]) is not None
        if self.masks is not None:
            self._write_masks(observations, indices, info, [])
        return observations

    def _start_reading_masks(self) -> None:
        is_observed = masks.is_in_observation(self.observation_layout.space)
        self._calls_for_masks = not is_observed and self.has_attr(masks.METHOD)

    def _write_masks(
        self, packed: Arrays, indices: Sequence[int], info: Any, over: list[int]
    ) -> None:
        assert self.masks is not None
        given: list[Any] = [None] * self.size
        if self._calls_for_masks:
            core: Any = self._envs.unwrapped
            try:
                owner = self._owner(masks.METHOD)
                batch = getattr(owner, masks.METHOD)() if owner else [*core.call(masks.METHOD)]
                given = self.masks.rows(batch, self.size)
            except Exception as error:
                raise EnvFailure(None, f"{masks.METHOD} raised {describe(error)}") from error
        elif self.masks.columns is None:
            given = [_mask_in(info, index) for index in range(self.size)]
        for index in indices:
            try:
                self.masks.write(packed, index, given[index], index in over)
            except ValueError as error:
                raise EnvFailure(index, str(error)) from None

    def _apply_again(self, changes: list[Change]) -> None:
        for change in changes:
            if reason := self.unsupported_reason(change.name, change.is_call):
                raise EnvFailure(None, reason.removesuffix("."))
            _guarded(self._reach.apply, change)

    def _owner(self, name: str) -> Any:
        """The outermost vector wrapper that has an attribute, or the environment inside them."""
        layer = self._envs
        while not hasattr(layer, name) and isinstance(layer, VectorWrapper):
            layer = layer.env
        return layer if hasattr(layer, name) else None

    def _column(self, name: str, values: Any, convert: Callable[[Any], Any]) -> list[Any]:
        """An entry for each environment. The collector checks the numbers."""
        try:
            try:
                entries = to_array(values).ravel().tolist()
            except ValueError:
                entries = [*map(convert, values)]
        except (TypeError, ValueError) as error:
            raise EnvFailure(None, f"{name} is {values!r:.60} ({error})") from None
        if len(entries) != self.size:
            raise EnvFailure(None, f"{name} has {len(entries)} entries, not {self.size}")
        return entries

    def _pack(self, batch: Any) -> Arrays:
        try:
            return self.observation_layout.pack_batch(batch, self.size)
        except ValueError as error:
            raise EnvFailure(None, str(error)) from None

    def _final(self, info: dict[str, Any], index: int) -> Arrays:
        try:
            final = self.observation_layout.pack(info["final_obs"])
        except (KeyError, ValueError) as error:
            problem = (
                f"same-step autoreset needs the final observation in info['final_obs'] ({error})"
            )
            raise EnvFailure(index, problem) from None
        if self.masks is not None:
            # The environment has moved on, so its method can no longer tell this state's mask.
            is_in_info = self.masks.columns is None
            mask = info.get("final_info", {}).get(MASK) if is_in_info else None
            self.masks.write(final, 0, mask, is_over=True)
        return final


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise EnvFailure(None, f"it raised {describe(error)}") from error


def _autoreset_mode(envs: VectorEnv[Any, Any, Any]) -> AutoresetMode:
    # The attribute comes first: in older Gymnasium, vector environments of one class share their
    # metadata, so that the newest one's mode shows in all of them.
    mode = getattr(envs.unwrapped, "autoreset_mode", None)
    if not isinstance(mode, AutoresetMode):
        mode = envs.metadata.get("autoreset_mode")
    if mode is None:
        warn(
            "the VectorEnv has no metadata['autoreset_mode']; taking Gymnasium's default, NextStep."
        )
    try:
        return AutoresetMode(mode or AutoresetMode.NEXT_STEP)
    except ValueError:
        raise InputError(f"metadata['autoreset_mode'] is {mode!r}; use an AutoresetMode.") from None


def _unbatch(info: Any, index: int) -> dict[str, Any]:
    """One environment's part of a vector `info`, in which `_key` says who has `key`."""
    if not isinstance(info, Mapping):
        return info[index] if info is not None and len(info) > index else {}
    return {
        key: _unbatch(values, index) if isinstance(values, dict) else values[index]
        for key, values in info.items()
        if (isinstance(values, dict | list | tuple) or getattr(values, "ndim", 0) > 0)
        and (isinstance(values, dict) or len(values) > index)
        and not str(key).startswith("_")
        and _has_entry(info.get(f"_{key}"), index)
    }


def _mask_in(info: Any, index: int) -> Any:
    if isinstance(info, Mapping):
        info = {key: info[key] for key in (MASK, f"_{MASK}") if key in info}
    own = _unbatch(info, index)
    return own.get(MASK) if isinstance(own, Mapping) else None


def _has_entry(mask: Any, index: int) -> bool:
    is_mask = isinstance(mask, list | tuple) or getattr(mask, "ndim", 0) == 1
    return not is_mask or len(mask) <= index or bool(mask[index])
