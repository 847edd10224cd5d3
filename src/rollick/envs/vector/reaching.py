"""The attributes and methods of a user's `VectorEnv`, or of the environments in it."""

from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from rollick.envs.vector import changes


class VectorReach:
    """Vector wrappers come first. Then come the copies in Gymnasium's two kinds, or any other kind
    itself.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self._envs = envs
        self._core: Any = envs.unwrapped

    def unsupported_reason(self, name: str, is_call: bool) -> str | None:
        if (holders := self._holders(name)) is None:
            # An error in one of its workers would end them all, so ask first.
            return None if all(self._core.call("has_wrapper_attr", name)) else changes.missing(name)
        return next(
            filter(None, (changes.unsupported_reason(each, name, is_call) for each in holders)),
            None,
        )

    def get_attr(self, name: str) -> list[Any]:
        if (holders := self._holders(name)) is None:
            return list(self._core.call("get_wrapper_attr", name))
        return [getattr(changes.owner(each, name), name) for each in holders]

    def apply(self, change: changes.Change) -> list[Any]:
        if (holders := self._holders(change.name)) is not None:
            return [change.apply(each) for each in holders]
        arguments, keywords = change.arguments()
        if change.is_call:
            return list(self._core.call(change.name, *arguments, **keywords))
        self._core.set_attr(change.name, arguments * self._core.num_envs)
        return [None] * self._core.num_envs

    def _holders(self, name: str) -> list[Any] | None:
        """Where to look for it. None where that is in other processes."""
        layer, core = changes.owner(self._envs, name), self._core
        for kind in (SyncVectorEnv, AsyncVectorEnv):
            # A subclass may add attributes of its own.
            is_plain = layer is core and type(core) is kind
            if isinstance(core, kind) and (layer is None or is_plain):
                return core.envs if isinstance(core, SyncVectorEnv) else None
        return [self._envs]
