"""Making environments that render, or saying why they cannot."""

import inspect
import os
import sys
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from rollick.envs.building import Recipe, make_env
from rollick.errors import InputError, describe

_ATARI_FPS = 60
_STEPS_TO_TIME = 16
_REMEDIES = {
    "human": "Film it with `rollick record`, or pass --no-render.",
    "rgb_array": "Give it a render_mode argument, list rgb_array in its metadata's render_modes, "
    "and have render() return the frame.",
}


def require_display(*names: str) -> None:
    """Without one, some libraries would show nothing, and others end the whole process.

    Any of the environment variables in `names` shows that there is one.
    """
    if sys.platform == "linux" and not any(map(os.environ.get, names)):
        raise InputError(
            "a window needs a display, and DISPLAY is not set. `rollick record` films without one, "
            "and so does the robot with render_mode DIRECT."
        )


def make_rendering(env: Any, recipe: Recipe, mode: str) -> gymnasium.Env[Any, Any]:
    """It is made in `mode`, unless it is a function with no `render_mode` parameter."""
    if mode == "human":
        require_display("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
    if isinstance(env, str) or _takes_render_mode(env):
        recipe = recipe._replace(keywords=(recipe.keywords or {}) | {"render_mode": mode})
    try:
        made = make_env(env, recipe)
    except InputError as error:
        if "render_mode" not in str(error):
            raise
        raise InputError(f"{error} It cannot render. {_REMEDIES[mode]}") from error
    try:
        if made.render_mode != mode or mode not in made.metadata.get("render_modes", ()):
            raise InputError(f"the environment has no render_mode {mode}. {_REMEDIES[mode]}")
        if mode == "rgb_array":
            _require_frames(made)
    except BaseException:
        made.close()
        raise
    return made


def _takes_render_mode(env: Any) -> bool:
    with suppress(TypeError, ValueError):  # It is no function, or one that is not Python's.
        return "render_mode" in inspect.signature(env).parameters
    return False


def steps_per_second(env: gymnasium.Env[Any, Any]) -> float:
    """In the environment's own time. It may be stepped to find out, so reset it afterwards."""
    if (console := getattr(env.unwrapped, "ale", None)) is None:
        return env.metadata.get("render_fps") or 30
    # ale-py states 30 whatever is skipped, and any wrapper may skip more, so frames are counted.
    env.reset(seed=0)
    env.action_space.seed(0)
    first, steps, has_ended = console.getEpisodeFrameNumber(), 0, False
    while steps < _STEPS_TO_TIME and not has_ended:
        steps, has_ended = steps + 1, any(env.step(env.action_space.sample())[2:4])
    return _ATARI_FPS / max(1, round((console.getEpisodeFrameNumber() - first) / steps))


def _require_frames(env: gymnasium.Env[Any, Any]) -> None:
    try:
        env.reset(seed=0)
        shape = np.shape(env.render())  # type: ignore[arg-type]
    except Exception as error:
        remedy = " MuJoCo needs libosmesa6 and MUJOCO_GL=osmesa, or a GPU and MUJOCO_GL=egl."
        is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
        raise InputError(
            f"the environment cannot render: {describe(error)}.{remedy * is_mujoco}"
        ) from error
    if len(shape) != 3 or shape[2] != 3:
        raise InputError(
            f"render() gave shape {shape}, not [height, width, 3]. {_REMEDIES['rgb_array']}"
        )
