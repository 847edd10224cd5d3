"""`rollick robot drive`: the keyboard, in PyBullet's window."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from rollick.arrays import Array
from rollick.compat.robot_config import Config
from rollick.compat.robot_settings import task
from rollick.envs.building import Recipe, make_env
from rollick.envs.tasks.two_wheel.controller import Controller
from rollick.envs.tasks.two_wheel.env import TwoWheel
from rollick.envs.tasks.two_wheel.options import STEERING
from rollick.errors import TrainingError
from rollick.notices import notify
from rollick.offline.collecting import collect
from rollick.offline.datasets import Destination
from rollick.robot.commands import with_env_kwargs
from rollick.settings.fields import at_least

_KEYS = {
    "up": (0.1, 0.1),
    "down": (-0.1, -0.1),
    "t": (1, 1),
    "g": (-1, -1),
    "left": (-0.1, 0.1),
    "right": (0.1, -0.1),
}
"""What each adds to the left and right targets while it is held, in `target_velocity_change`."""
_FASTEST = 1.6
"""In m/s, for the tall robot. The controller needs some of the wheels' top speed in reserve."""


class Driver:
    """Turns the keys into actions. With `assists`, the controller balances and keys set a speed."""

    def __init__(self, robot: TwoWheel, *, assists: bool) -> None:
        self._robot = robot
        self._controller = Controller(0.0, **dict(robot.options)) if assists else None
        self.steps = 0

    def reset(self) -> None:
        if self._controller is not None:
            self._controller.reset()
            self._controller.speed = 0.0

    def __call__(self, observation: Array) -> Any:
        if "q" in (keys := self._held()):
            raise StopIteration
        self.steps += 1
        return self.action(keys, observation)

    def action(self, keys: Collection[str], observation: Array) -> Any:
        options, controller = self._robot.options, self._controller
        left, right = (
            options.target_velocity_change * sum(_KEYS[key][side] for key in keys if key in _KEYS)
            for side in (0, 1)
        )
        if controller is not None:
            ahead, fastest = (left + right) / 2, _FASTEST * self._robot.robot.pace
            controller.speed = min(max(controller.speed + ahead, -fastest), fastest)
            instead = controller.change(observation) - ahead
            left, right = left + instead, right + instead
        return self._robot.controls.action_for(self._robot.targets, left, right)

    def _held(self) -> list[str]:
        assert self._robot.scene is not None
        bullet, client = self._robot.scene.viewer.bullet, self._robot.scene.viewer.client
        events = bullet.getKeyboardEvents(**client)
        codes = {
            key: ord(key) if len(key) == 1 else getattr(bullet, f"B3G_{key.upper()}_ARROW")
            for key in (*_KEYS, "q")
        }
        # A tap between two steps shows only as an event, and counts too.
        return [key for key, code in codes.items() if events.get(code)]


def drive(config: Config, n_timesteps: Any, output: str | None, seed: Any, *, assists: bool) -> int:
    """Returns the steps driven. A recording has the actions that the config's model takes."""
    total, seed = at_least(1, "n_timesteps", n_timesteps), at_least(0, "seed", seed)
    config = with_env_kwargs(config, {})
    name, keywords = task(config, config.testing)
    if output is None:
        keywords["action_mode"] = "per_wheel"
    else:
        Destination(output)  # A bad one is refused before a window opens.
    if keywords["action_mode"] not in STEERING:
        notify("Left and Right do nothing: %s actions cannot steer.", keywords["action_mode"])
    with make_env(name, Recipe(keywords=keywords | {"render_mode": "human"})) as env:
        robot: Any = env.unwrapped
        driver, world = Driver(robot, assists=assists), robot.scene.viewer
        notify(
            "Up and Down nudge the speed, t and g change it fast, Left and Right steer, q quits."
        )
        if assists and robot.options.goal_type == "command":
            notify("The commands set the speed, so with --assist the keys only steer.")
        try:
            if output is not None:
                collect(driver, env, total, output, seed=seed)
            else:
                with suppress(StopIteration):
                    _play(env, driver, total, seed)
        except (world.bullet.error, TrainingError):
            # Closing the window is another way to quit.
            if world.bullet.isConnected(**world.client):
                raise
    return driver.steps


def _play(env: Any, driver: Driver, total: int, seed: int) -> None:
    observation, _ = env.reset(seed=seed)
    while driver.steps < total:
        observation, _, terminated, truncated, info = env.step(driver(observation))
        if terminated or truncated:
            ending = "success" if info["is_success"] else info["failure"] or "out of time"
            notify("Episode over at x = %.1f m: %s.", info["x"], ending)
            observation, _ = env.reset()
            driver.reset()
