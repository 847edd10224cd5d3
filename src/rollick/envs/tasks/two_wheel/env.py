"""The robot as a Gymnasium environment: its goals, failures and rewards."""

import math
import time
from typing import Any

import gymnasium

from rollick.arrays import Array
from rollick.envs.rendering import require_display
from rollick.envs.tasks.two_wheel import controls, terrain
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.scene import Scene
from rollick.envs.tasks.two_wheel.world import Motion, Vector, World
from rollick.errors import InputError

_FIRST_LEAN = 0.05
_UPRIGHT = math.cos(math.radians(45))


class TwoWheel(gymnasium.Env[Array, Any]):
    """`arguments` are the fields of `Options`, which docs/robot.md describes."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        self.options = options = Options.read(arguments)
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"render_mode {render_mode!r} is not human or rgb_array.")
        if render_mode == "human":
            require_display("DISPLAY")
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": round(1 / options.time_step_size)}
        self._sensors = controls.Sensors(options)
        self.observation_space = self._sensors.space
        self.action_space = controls.action_space(options.action_mode)
        self.world = World(options, has_window=render_mode == "human")
        self._scene = Scene(self.world, options) if render_mode else None
        self._next_frame = 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """`options` may give the first `lean`, `x` and `y`."""
        super().reset(seed=seed)
        lean, mass, friction = self.np_random.uniform(-1, 1, 3).tolist()
        start = {"x": 0.0, "y": 0.0, "lean": _FIRST_LEAN * lean} | (options or {})
        self.world.place(
            start["x"],
            start["y"],
            start["lean"],
            1 + mass * self.options.mass_spread,
            1 + friction * self.options.friction_spread,
        )
        self.targets = [0.0, 0.0]
        self._motion = self.world.motion()
        self._path = [self._motion.position[:2]]
        self._speeds: list[float] = []
        return self._observe(self._motion), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        before = self._motion
        self.targets = controls.next_targets(self.options, self.targets, action)
        self.world.advance(self.targets, self._push())
        self._motion = motion = self.world.motion()
        self._path.append(motion.position[:2])
        self._speeds.append(math.hypot(*motion.velocity))

        failure = self._failure()
        outcome = -1 if failure else int(self._has_reached_goal())
        info = {
            "outcome": outcome,
            "is_success": outcome > 0,
            "failure": failure or "",
            "x": motion.position[0],
            "y": motion.position[1],
        }
        return self._observe(before), self._reward(outcome, before), outcome != 0, False, info

    def journey(self) -> dict[str, Any]:
        """The episode so far: its `path` of (x, y), and its `speeds` and `seconds`."""
        seconds = len(self._speeds) * self.options.time_step_size
        return {"path": self._path, "speeds": self._speeds, "seconds": seconds}

    def render(self) -> Any:
        return self._scene.frame() if self._scene and self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.world.close()

    def _observe(self, before: Motion) -> Array:
        if self._scene and self.render_mode == "human":
            self._scene.follow()
            time.sleep(max(0.0, self._next_frame - time.monotonic()))
            self._next_frame = time.monotonic() + self.options.time_step_size
        return self._sensors.read(self._motion, before, self.targets, self.np_random)

    def _push(self) -> Vector | None:
        """Fore or aft, which even the modes that cannot steer can answer."""
        options = self.options
        if not options.push_force or self.np_random.random() >= options.push_probability:
            return None
        force, left = options.push_force * self.np_random.uniform(-1, 1), self._motion.axes[1]
        return force * left[1], -force * left[0], 0.0

    def _failure(self) -> str | None:
        x, y, _ = self._motion.position
        (west, east), (south, north) = terrain.ARENA_X, terrain.ARENA_Y
        if not (west <= x <= east and south <= y <= north):
            return "outside"
        return self.world.collision() or ("fell" if self._motion.axes[2][2] < _UPRIGHT else None)

    def _has_reached_goal(self) -> bool:
        if self.options.goal_type == "time":
            return len(self._speeds) >= self.options.goal_step
        return self._motion.position[0] > self.options.x_distance_to_goal

    def _reward(self, outcome: int, before: Motion) -> float:
        options, x = self.options, self._motion.position[0]
        gained, is_timed = x - before.position[0], options.goal_type == "time"
        if options.reward == "sparse":
            return float(outcome)
        if options.reward == "progress":
            # At a discount of 0.99, standing still for ever is worth the same 10 as success, so
            # the values do not depend on a clock that the robot cannot see.
            aim = 0.05 * max(1 - self._speeds[-1], -1) if is_timed else gained
            return aim + 0.05 + (10 if outcome > 0 else outcome)
        if is_timed:
            aim = 0.2 - 0.01 * sum(map(abs, self.targets))
        else:
            fraction = (x - terrain.ARENA_X[0]) / (options.x_distance_to_goal - terrain.ARENA_X[0])
            aim = options.distance_to_goal_penalty * fraction * (gained > 0)
        return outcome + options.time_penalty * len(self._speeds) / options.goal_step + aim
