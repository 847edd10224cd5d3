"""The preparation of MiniGrid tasks (Chevalier-Boisvert et al., arXiv 2306.13831)."""

import functools
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.arrays import Array
from rollick.envs.spaces.observations import is_image
from rollick.envs.wrappers.borrowing import call_with
from rollick.errors import InputError
from rollick.notices import warn
from rollick.settings.families import MiniGrid

_OBJECTS, _COLOURS, _STATES = 11, 6, 4
_WALL, _DOOR, _OPEN = 2, 4, 0


def prepare_minigrid(env: gymnasium.Env[Any, Any], settings: MiniGrid) -> gymnasium.Env[Any, Any]:
    """Wrap `env` if it still has MiniGrid's own observations, whose mission is text."""
    space = env.observation_space
    mission = space.get("mission") if isinstance(space, spaces.Dict) else None
    if not (hasattr(env.unwrapped, "gen_obs") and hasattr(mission, "mission_func")):
        if settings != MiniGrid():
            raise InputError(
                "minigrid prepares a MiniGrid task's own observations, and this environment does "
                "not have them. Leave it out."
            )
        return env
    env = View(env, settings)
    limit = settings.max_episode_steps
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


def sees_categories_as_pixels(policy_space: Any, env_space: Any) -> bool:
    """Stored policies can have learned that way behind `ViewSizeWrapper`. The values are alike."""
    if not all(
        isinstance(each, spaces.Dict) and [*each] == ["image"] for each in (policy_space, env_space)
    ):
        return False
    pixels = policy_space["image"]
    return (
        is_image(pixels)
        and pixels.shape[2:] == (3,)
        and env_space["image"] == _categories(pixels.shape)
    )


def narrow_views(views: Array, side: int, sees_through_walls: bool) -> Array:
    """What MiniGrid shows in a smaller view: [batch, side, side, 3], from [batch, x, y, 3].

    Cropping is not enough, because sight may have reached a cell by way of those that are cut off.
    """
    margin = (views.shape[1] - side) // 2
    views = views[:, margin : margin + side, -side:]
    if sees_through_walls:
        return views
    objects, states = views[..., 0], views[..., 2]
    is_clear = (objects != _WALL) & ((objects != _DOOR) | (states == _OPEN))
    bits = 1 << np.arange(side)
    clear, seen = bits @ is_clear, np.empty((len(views), side), np.int64)
    # The agent is in the middle of the last row.
    entering, (within, onward) = bits[side // 2], _sight(side)
    for row in reversed(range(side)):
        seen[:, row], entering = within[entering, clear[:, row]], onward[entering, clear[:, row]]
    return views * ((seen[:, None] & bits[:, None]) > 0)[..., None]


@functools.cache
def _sight(side: int) -> tuple[Array, Array]:
    """The cells that are seen in a row, and those where sight enters the next one.

    A set of cells is a number's bits. Both tables are [where sight enters, the clear cells].
    """
    seen, clear = np.indices((2**side, 2**side))
    for _ in range(side):
        passing = seen & clear
        onward = (passing | passing << 1 | passing >> 1) % 2**side
        seen = seen | onward
    return seen, onward


def _categories(shape: tuple[int, ...]) -> spaces.MultiDiscrete:
    return spaces.MultiDiscrete(np.broadcast_to([_OBJECTS, _COLOURS, _STATES], shape))


class View(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Keeps only `image`: each cell's object, colour and state as categories, or a drawing."""

    def __init__(self, env: gymnasium.Env[Any, Any], settings: MiniGrid) -> None:
        super().__init__(env)
        self._settings = settings
        self._core = cast(Any, env.unwrapped)
        self._mission: str | None = None
        image: Any = env.observation_space["image"]  # type: ignore[index]
        shape, side = image.shape, self._core.agent_view_size
        # MiniGrid's ViewSizeWrapper has a view of its own.
        sides = [(side, side), (self._core.width, self._core.height)]
        sides.append((env.get_wrapper_attr("agent_view_size"),) * 2)
        is_symbolic = is_image(image) and shape in [(*each, 3) for each in sides]
        if settings.view_size or settings.pixels:
            if image != self._core.observation_space["image"]:
                raise InputError("a wrapper has changed the view, so leave minigrid out.")
            side = settings.view_size or side
            shape = (side, side, 3)
        if settings.pixels:
            image = spaces.Box(0, 255, (*[side * settings.tile_size] * 2, 3), np.uint8)
        elif is_symbolic:
            image = _categories(shape)
        self.observation_space = spaces.Dict(image=image)
        self._with_view = functools.partial(call_with, self._core, "agent_view_size", side)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._with_view(functools.partial(super().reset, seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._with_view(functools.partial(super().step, action))

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        if self._mission not in (None, observation["mission"]):
            warn_of_missions()
        self._mission = observation["mission"]
        if self._settings.pixels:
            return {
                "image": self._core.get_frame(tile_size=self._settings.tile_size, agent_pov=True)
            }
        return {"image": observation["image"]}


@functools.cache
def warn_of_missions() -> None:
    warn(
        "this task's mission changes between episodes, and the agent does not see it. If it "
        "matters, set env_wrapper to minigrid.wrappers.FlatObsWrapper."
    )
