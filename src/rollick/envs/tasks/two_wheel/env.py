"""The robot as a Gymnasium environment: its goals, failures and rewards."""

import collections
import math
import time
from typing import Any, NamedTuple

import gymnasium

from rollick.envs.rendering import require_display
from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.bullet_world import BulletWorld
from rollick.envs.tasks.two_wheel.controls import Controls
from rollick.envs.tasks.two_wheel.following import Command, Following
from rollick.envs.tasks.two_wheel.model import Vector
from rollick.envs.tasks.two_wheel.mujoco_world import MujocoWorld
from rollick.envs.tasks.two_wheel.options import Options, draw
from rollick.envs.tasks.two_wheel.scene import Scene
from rollick.envs.tasks.two_wheel.sensors import Sensors
from rollick.envs.tasks.two_wheel.world import NO_LIMIT, Conditions, Motion, World
from rollick.errors import InputError

_MAX_INITIAL_LEAN = 0.05
_UPRIGHT = math.cos(math.radians(45))


class Moment(NamedTuple):
    """At the end of a step, or at an episode's start."""

    motion: Motion
    targets: list[float]
    command: Command | tuple[()]


class TwoWheel(gymnasium.Env[Any, Any]):
    """`arguments` are the fields of `Options`, which docs/robot.md describes."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        self.options = options = Options.read(arguments)
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(f"render_mode {render_mode!r} is not human or rgb_array.")
        if has_window := render_mode == "human":
            require_display("DISPLAY")
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": round(1 / options.time_step_size)}
        self.robot = robot = options.build_robot()
        self.sensors, self.controls = Sensors(options, robot), Controls(options, robot)
        self.observation_space, self.action_space = self.sensors.space, self.controls.space
        self._following = Following(options, robot) if options.goal_type == "command" else None
        self.world: World = (
            MujocoWorld(options, robot)
            if options.simulator == "mujoco"
            else BulletWorld(options, robot, has_window=has_window)
        )
        self.scene = Scene(self.world, options, robot, has_window) if render_mode else None
        self._next_frame, self._ending, self._last_ending = 0.0, "", ""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`options` may give the first `lean`, `x` and `y`."""
        super().reset(seed=seed)
        random, own = self.np_random, self.options
        lean, mass, friction = random.uniform(-1, 1, 3).tolist()
        start = {"x": 0.0, "y": 0.0, "lean": self.robot.balanced_lean + _MAX_INITIAL_LEAN * lean}
        start |= options or {}
        conditions = Conditions(
            1 + mass * own.mass_spread,
            1 + friction * own.friction_spread,
            draw(own.max_torque, random) if own.max_torque else NO_LIMIT,
            draw(own.motor_lag, random),
            draw(own.motor_stiffness, random) if own.motor_stiffness else None,
        )
        self.world.place(start["x"], start["y"], start["lean"], conditions)
        self.targets = [0.0, 0.0]
        self._delayed_targets = collections.deque([self.targets] * draw(own.action_delay, random))
        self.sensors.reset(random)
        if self._following:
            self._following.reset(random)
        self._motion = self.world.motion()
        self.journey: list[Moment] = []
        """The episode so far."""
        self._ending, self._last_ending = "", self._ending
        return self._observe(self._motion), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        before, earlier = self._motion, self.targets
        self.targets = self.controls.next_targets(earlier, action)
        self._delayed_targets.append(self.targets)
        self.world.advance(self._delayed_targets.popleft(), self._push())
        self._motion = motion = self.world.motion()

        failure, has_arrived, errors = self._failure(), self._has_reached_goal(), {}
        # Commands would go on, so their end is a truncation.
        truncated = self._following is not None and has_arrived and not failure
        terminated = (has_arrived or failure is not None) and not truncated
        if following := self._following:
            reward = 0.1 * following.step(motion, self.targets, earlier, self.np_random)
            reward, errors = reward - bool(failure), following.errors()
            failure = "strayed" if truncated and not following.has_followed() else failure
        outcome = -1 if failure else int(has_arrived)
        if self.options.reward == "sparse":
            reward = float(outcome)
        elif not following:
            reward = self._reward(outcome, before)
        self._ending = failure or "succeeded" * has_arrived
        info = {
            "outcome": outcome,
            "is_success": outcome > 0,
            "failure": failure or "",
            "x": motion.position[0],
            "y": motion.position[1],
        }
        return self._observe(before), reward, terminated, truncated, info | errors

    def render(self) -> Any:
        if self.scene is None or self.render_mode != "rgb_array":
            return None
        motion, _, command = self.journey[-1]
        seconds = (len(self.journey) - 1) * self.options.time_step_size
        lines = [f"{seconds:.1f} s", f"{motion.speeds[0]:+.2f} m/s"]
        if command:
            lines[1] += f", commanded {command.speed:+.2f}"
            lines.append(f"{motion.spin[2]:+.2f} rad/s, commanded {command.turn:+.2f}")
        # An episode's last frame is gone at once, so the next episode recalls it.
        ending = self._ending or (self._last_ending and f"last episode: {self._last_ending}")
        return self.scene.frame([*lines, ending])

    def close(self) -> None:
        self.world.close()
        if self.scene:
            self.scene.viewer.close()

    def _observe(self, before: Motion) -> Any:
        if self.scene and self.render_mode == "human":
            self.scene.follow()
            time.sleep(max(0.0, self._next_frame - time.monotonic()))
            self._next_frame = time.monotonic() + self.options.time_step_size
        command = self._following.command if self._following else ()
        self.journey.append(Moment(self._motion, self.targets, command))
        return self.sensors.read(self._motion, before, self.targets, command, self.np_random)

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
        if not (self._following or (west <= x <= east and south <= y <= north)):
            return "outside"
        return self.world.collision() or ("fell" if self._motion.axes[2][2] < _UPRIGHT else None)

    def _has_reached_goal(self) -> bool:
        if self.options.goal_type != "distance":
            return len(self.journey) >= self.options.goal_step
        return self._motion.position[0] > self.options.x_distance_to_goal

    def _reward(self, outcome: int, before: Motion) -> float:
        options, x = self.options, self._motion.position[0]
        gained, is_timed = x - before.position[0], options.goal_type == "time"
        if options.reward == "progress":
            # At a discount of 0.99, standing still for ever is worth the same 10 as success, so
            # the values do not depend on a clock that the robot cannot see.
            aim = 0.05 * max(1 - math.hypot(*self._motion.velocity), -1) if is_timed else gained
            return aim + 0.05 + (10 if outcome > 0 else outcome)
        if is_timed:
            aim = 0.2 - 0.01 * sum(map(abs, self.targets))
        else:
            fraction = (x - terrain.ARENA_X[0]) / (options.x_distance_to_goal - terrain.ARENA_X[0])
            aim = options.distance_to_goal_penalty * fraction * (gained > 0)
        return outcome + options.time_penalty * len(self.journey) / options.goal_step + aim
