"""A pool that the user made with EnvPool, as an `EnvGroup`."""

from collections.abc import Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from rollick.arrays import Arrays
from rollick.envs.foreign import packages_of
from rollick.envs.vector.adapter import VectorEnvs
from rollick.envs.vector.envpool_tasks import VIEW_SIZE
from rollick.errors import InputError
from rollick.notices import notify


def is_pool(envs: VectorEnv[Any, Any, Any]) -> bool:
    return "envpool" in packages_of(envs.unwrapped)


class ReadyPool(VectorEnvs):
    """It cannot be seeded again, so only a new pool with the same seed replays its episodes."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        pool: Any = envs.unwrapped
        if pool.is_async:
            raise InputError(
                "this EnvPool is asynchronous, and Rollick steps all copies together. "
                "Make it without batch_size."
            )
        if pool.config["max_num_players"] > 1:
            raise InputError("this EnvPool has several players, and Rollick trains one agent.")
        view_size = pool.config.get("agent_view_size", VIEW_SIZE)
        if view_size != VIEW_SIZE and pool.config["env_name"] != "empty":
            raise InputError(
                "EnvPool writes views of 7 by 7 whatever its agent_view_size, and so corrupts its "
                "memory. Pass the id, with vec_env=envpool and minigrid={'view_size': ...}."
            )
        super().__init__(envs)
        notify("This EnvPool keeps the seed that it was made with.")

    def _reset(self, indices: Sequence[int], **arguments: Any) -> Arrays:
        arguments.pop("seed", None)
        return super()._reset(indices, **arguments)
