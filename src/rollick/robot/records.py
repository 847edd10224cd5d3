"""What the robot did in each episode, as CSV, and drawn when the time comes."""

import collections
import math
import statistics
from pathlib import Path
from typing import Any

import gymnasium

from rollick.agents.exploration import epsilon
from rollick.envs.tasks.two_wheel.env import Moment
from rollick.loggers.csv import Table
from rollick.loggers.csv_reader import read_numbers
from rollick.notices import warn
from rollick.robot import plots
from rollick.settings.replay import DQN
from rollick.studies.tables import Rows, write_csv
from rollick.training.callbacks import Callback, Training
from rollick.training.episodes import Episode

_WINDOW = 100


class Journeys(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds the whole episode's `journey` to its last `info`."""

    def step(self, action: Any) -> Any:
        *result, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            robot: Any = self.unwrapped
            info = info | {"journey": robot.journey, "options": robot.options}
        return *result, terminated, truncated, info


class Records:
    """Goes on after `episodes` earlier ones. Paths have a point every `point_interval` steps."""

    def __init__(self, folder: Path, episodes: int, map_interval: int, point_interval: int) -> None:
        self._folder, self._map_interval, self._point_interval = (
            folder,
            map_interval,
            point_interval,
        )
        self._episodes = episodes
        self._table = Table(folder / "robot.csv", episodes)
        self._paths = Table(folder / "paths.csv", episodes)
        earlier = read_numbers(folder / "robot.csv")
        if earlier and (missing := {"return", "success"} - earlier.keys()):
            names = " or ".join(sorted(missing))
            warn("%s has no column %s, so that counts from here.", folder / "robot.csv", names)
        returns = filter(math.isfinite, earlier.get("return", ()))
        self._returns = collections.deque(returns, _WINDOW)
        self._successes = int(sum(filter(math.isfinite, earlier.get("success", ()))))
        self._options: Any = None
        self._journey: list[Moment] = []

    def add(self, total_reward: float, info: dict[str, Any], **more: Any) -> dict[str, str]:
        """Returns what a live display shows."""
        self._journey, self._options = info["journey"], info["options"]
        self._episodes += 1
        path, number = [each.motion.position[:2] for each in self._journey], self._episodes
        speeds = [math.hypot(*each.motion.velocity) for each in self._journey[1:]]
        distances = [x - path[0][0] for x, _ in path]
        seconds = len(speeds) * self._options.time_step_size
        self._returns.append(total_reward)
        self._successes += info["is_success"]
        row = {
            "episode": number,
            "success": int(info["is_success"]),
            "outcome": info["outcome"],
            "failure": info["failure"],
            "return": total_reward,
            "rolling_return": statistics.fmean(self._returns),
            "steps": len(speeds),
            "seconds_alive": seconds,
            "final_displacement": distances[-1],
            "greatest_displacement": max(distances),
            "mean_speed": statistics.fmean(speeds),
            "least_speed": min(speeds),
            "greatest_speed": max(speeds),
        }
        self._table.add(row | more)
        x, y = zip(*path[: -1 : self._point_interval], path[-1], strict=True)
        points = {name: " ".join(f"{each:.2f}" for each in at) for name, at in (("x", x), ("y", y))}
        self._paths.add({"episode": number, "outcome": info["outcome"], **points})
        self._table.flush()
        self._paths.flush()
        if number % self._map_interval == 0:
            self._draw_map()
        notes = {"episode": f"{number:,}", "successes": f"{self._successes:,}"}
        if more.get("epsilon") is not None:
            notes["epsilon"] = f"{more['epsilon']:.2f}"
        return notes | {"alive": f"{seconds:.1f} s"}

    def close(self) -> None:
        self._table.close()
        self._paths.close()
        if self._options is not None:
            if self._episodes % self._map_interval:
                self._draw_map()
            plots.draw_episodes(self._folder, self._options)
            write_csv(self._folder / "last_episode.csv", rows := self._last_episode())
            plots.draw_episode(self._folder, self._episodes, rows)

    def _last_episode(self) -> Rows:
        return [
            {
                "seconds": round(step * self._options.time_step_size, 6),
                "lean": motion.lean,
                "speed": motion.speeds[0],
                "turn_rate": motion.spin[2],
                **dict(zip(("left_target", "right_target"), targets, strict=True)),
                **dict(zip(("commanded_speed", "commanded_turn"), command, strict=False)),
            }
            for step, (motion, targets, command) in enumerate(self._journey)
        ]

    def _draw_map(self) -> None:
        last = self._episodes
        first = (last - 1) // self._map_interval * self._map_interval + 1
        plots.draw_paths(self._folder, first, last, self._options)


class Recording(Callback):
    """Keeps `Records` in the run's folder. The environments must be wrapped in `Journeys`."""

    def __init__(self, map_interval: int = 500, point_interval: int = 10) -> None:
        self._intervals = map_interval, point_interval
        self._records: Records | None = None
        self._latest: dict[str, Any] = {"epsilon": None, "loss": None}

    def on_start(self, training: Training) -> None:
        self._records = Records(training.path, training.episodes, *self._intervals)

    def on_update(self, training: Training, metrics: dict[str, float]) -> None:
        self._latest["loss"] = metrics.get("loss", metrics.get("critic_loss"))

    def on_episode(self, training: Training, episode: Episode) -> None:
        assert self._records is not None
        if isinstance(settings := training.policy.settings, DQN):
            self._latest["epsilon"] = epsilon(settings, training.progress)
        training.notes |= self._records.add(episode.total_reward, training.info, **self._latest)

    def on_end(self, training: Training) -> None:
        if self._records is not None:
            self._records.close()
