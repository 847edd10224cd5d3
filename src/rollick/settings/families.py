"""How Atari games, MiniGrid tasks and the robot are prepared."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from rollick.settings.fields import Count, Integer, Section

_CONTINUOUS = "sac", "tqc", "crossq", "td3", "ddpg", "td7", "iql", "td3bc"
_OF_THE_ROBOT = """action_mode sensors time_step_size target_velocity_change robot top_speed
body_size body_mass wheel_radius wheel_width wheel_mass track_width"""


def robot_action_mode(algo: str | None, *, must_steer: bool) -> str:
    if algo == "maa2c":
        return "per_wheel"
    if must_steer:
        by_wheel = "continuous_per_wheel" if algo in _CONTINUOUS else "per_wheel"
        return "pairs" if algo in ("dqn", "qrdqn") else by_wheel
    return "continuous" if algo in _CONTINUOUS else "shared"


def robot_interface(env: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """If `env` is a robot's id, the `keywords` that a policy needs on any of the robot's tasks."""
    is_robot = isinstance(env, str) and "rollick/TwoWheel" in env
    return {name: keywords[name] for name in _OF_THE_ROBOT.split() if is_robot and name in keywords}


class Atari(Section):
    """But for `forced_fire`, the names are those of Stable-Baselines3's `AtariWrapper`."""

    frame_skip: Count = 4
    noop_max: Annotated[Integer, Field(ge=0)] = 30
    screen_size: Annotated[Count, Field(ge=8, le=1024)] = 84
    terminal_on_life_loss: bool = True
    forced_fire: bool = False
    """The first step of a game is FIRE, whatever the policy chose; with `terminal_on_life_loss`,
    that of each life. New runs have it on. Without, FIRE is one frame of the reset."""
    clip_reward: bool = True

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if isinstance(value, int) and value in (0, 1):
            return {} if value else None
        return value


class MiniGrid(Section):
    pixels: bool = False
    view_size: Annotated[Count, Field(ge=3, le=99)] | None = None
    tile_size: Annotated[Count, Field(le=256)] = 28
    max_episode_steps: Count | None = None

    @classmethod
    def long_form(cls, value: Any) -> Any:
        if value == "pixels":
            return {"pixels": True, "view_size": 3, "max_episode_steps": 96}
        if value in (None, "symbolic"):
            return {"pixels": False, "view_size": None, "max_episode_steps": None}
        return value

    @model_validator(mode="after")
    def _check_view(self) -> Self:
        if self.view_size and self.view_size % 2 == 0:
            raise ValueError("view_size must be odd, with the agent in the middle column")
        return self
