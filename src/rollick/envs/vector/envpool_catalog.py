"""Which of Gymnasium's tasks EnvPool may stand in for, and how they differ.

The tables describe EnvPool 1.2.5, beside Gymnasium 1.4 and MiniGrid 3.3.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollick.envs.vector import envpool_tasks as tasks
from rollick.envs.vector.envpool_tasks import PoolTask, unsupported_error
from rollick.extras import import_extra
from rollick.notices import notify
from rollick.settings.families import Atari, MiniGrid

_KINDS: dict[str, type[PoolTask]] = {
    "gymnasium.envs.classic_control.": tasks.CheapTask,
    "gymnasium.envs.toy_text.": tasks.CheapTask,
    "gymnasium.envs.box2d.": PoolTask,
    "gymnasium.envs.mujoco.": tasks.MujocoTask,
    "minigrid.envs": tasks.MiniGridTask,
    "ale_py.env:": tasks.AtariTask,
}
"""By how their entry points begin."""
_OTHER_TASKS = {
    "Blackjack-": "it shows any ace as a usable one",
    "Taxi-v3": "its passenger may start at the destination",
    "MiniGrid-MultiRoom-": "a third or more of its layouts wall the goal off",
    "MiniGrid-ObstructedMaze-": "its rooms, starts and boxes' colours are not MiniGrid's",
    "MiniGrid-WFC-": "its generated layouts have not been held to MiniGrid's",
    "BabyAI-": "its missions and their step limits have not been held to MiniGrid's",
}
"""By how their ids begin. What a policy learns on these may not hold on Gymnasium's."""
_OWN_BOX2D = "it is a port to C++, on a Box2D of its own"
_DIFFERENCES = {
    "Pendulum-": "at the speed limit, the angle moves by the speed before it is clipped",
    "LunarLander": _OWN_BOX2D,
    "BipedalWalker": _OWN_BOX2D,
    "CarRacing-": f"{_OWN_BOX2D}, and OpenCV draws its pictures",
}


class _Recipe(Protocol):
    """What is read of `building.Recipe`."""

    @property
    def keywords(self) -> dict[str, Any] | None: ...
    @property
    def atari(self) -> Atari | None: ...
    @property
    def wrappers(self) -> Sequence[Any]: ...
    @property
    def minigrid(self) -> MiniGrid: ...


def find_task(
    source: Any, recipe: _Recipe, make_original: Callable[[], gymnasium.Env[Any, Any]], size: int
) -> PoolTask:
    """EnvPool's counterpart of `source`. Whatever it cannot do as Gymnasium's would is refused."""
    if not isinstance(source, EnvSpec):
        raise unsupported_error(
            "needs an id, and cannot run a function", "Pass one, or use vec_env=dummy."
        )
    if recipe.wrappers or source.additional_wrappers:
        whose = "env_wrapper" if recipe.wrappers else f"the wrappers of {source.id}"
        raise unsupported_error(f"steps its tasks in C++, and so cannot run {whose}")
    if recipe.minigrid.pixels:
        raise unsupported_error("gives MiniGrid's cells only, and cannot draw them as pixels")
    kind = _lookup(_KINDS, str(source.entry_point))
    envpool = import_extra("envpool", "envpool")
    is_atari = kind is tasks.AtariTask
    name = tasks.atari_id(source.kwargs.get("game", "")) if is_atari else source.id
    if kind is None or name not in envpool.list_all_envs():
        raise unsupported_error(
            f"has no counterpart of {source.id} in EnvPool {envpool.__version__}"
        )
    if reason := _lookup(_OTHER_TASKS, source.id):
        raise unsupported_error(f"does not stand in for {source.id}, because {reason}")
    atari, keywords = recipe.atari, recipe.keywords or {}
    if is_atari and atari is None:
        raise unsupported_error(
            "prepares Atari screens itself, and atari is off here",
            "Set atari=true with no env_kwargs that change the screens, or use vec_env=dummy.",
        )
    with make_original() as original:
        if is_atari and atari is not None:
            return tasks.AtariTask(original, size, keywords, atari)
        task = kind(original, size, keywords)
    if difference := _lookup(_DIFFERENCES, source.id):
        notify("EnvPool's %s differs from Gymnasium's: %s.", source.id, difference)
    return task


def _lookup(table: Mapping[str, Any], name: str) -> Any:
    return next((value for start, value in table.items() if name.startswith(start)), None)
