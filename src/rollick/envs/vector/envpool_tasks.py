"""How each family of EnvPool's tasks is set up, and read in Gymnasium's terms."""

import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, cast

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rollick.arrays import Array, Arrays
from rollick.envs.vector.atari import LEAST_BYTES_FOR_AN_EMULATOR
from rollick.envs.vector.host import Host
from rollick.envs.wrappers.atari import LIFE_LOST
from rollick.envs.wrappers.minigrid import narrow_views, warn_of_missions
from rollick.errors import InputError, describe
from rollick.extras import import_extra
from rollick.notices import notify
from rollick.settings.families import Atari

REWARD, DONE, _OBSERVATION, _MISSION = "_reward", "_done", "_observation", "_mission"
"""Names of columns. The others are keys of `info`."""
_ENDLESS = 2**31 - 3
"""EnvPool counts in 32 bits, up to one more than the limit that it is given."""
VIEW_SIZE = 7
"""EnvPool writes a view of this size for most tasks, even into an array that is smaller."""


def unsupported_error(problem: str, remedy: str = "Use vec_env=dummy.") -> InputError:
    return InputError(f"vec_env=envpool {problem}. {remedy}")


class PoolTask:
    """A task whose observations, actions and rewards need no conversion."""

    keywords: ClassVar[Collection[str]] = ("is_slippery", "hardcore", "lap_complete_percent")
    """The `env_kwargs` that mean the same to EnvPool, where its task has them."""
    least_bytes = 2500
    """For one copy."""
    is_worth_threads = True

    def __init__(self, original: gymnasium.Env[Any, Any], size: int, given: dict[str, Any]) -> None:
        """`original` is Gymnasium's version, prepared as the run asks and made with `given`."""
        self.size, self._envpool = size, import_extra("envpool", "envpool")
        facts = Host(original).facts()
        self.observation_space, self.action_space, self.name, self.step_limit, _ = facts
        self.longest_episode: int = min(self.step_limit or _ENDLESS, _ENDLESS)
        self._id = self.name
        self._config: dict[str, Any] = {}
        self._configure(original, given)
        self._config.setdefault("max_episode_steps", self.longest_episode + 1)
        try:
            spec = self._envpool.make_spec(self._id, **self._config)
        except (TypeError, ValueError, RuntimeError) as error:
            problem = describe(error).splitlines()[0]
            raise unsupported_error(
                f"cannot make {self.name} with {given}: {problem:.100}"
            ) from error
        self.info_keys = self._shared_info_keys(original, spec.state_array_spec)

    def make_pool(self, seed: int, threads: int) -> Any:
        """Copy i is seeded with `seed + i`. `threads` below 1 means one for each core."""
        pool = self._envpool.make_gymnasium(
            self._id,
            num_envs=self.size,
            num_threads=min(max(threads, 0), self.size) if self.is_worth_threads else 1,
            seed=(seed + np.arange(self.size)) % 2**31,
            **self._config,
        )
        # Its first result would build this space, with a warning about bounds that nobody uses.
        with warnings.catch_warnings(action="ignore"):
            _ = pool.observation_space
        return pool

    def columns(self, observations: Any, info: dict[str, Any]) -> Arrays:
        """What the other methods need of a pool's result, each [copies, ...]."""
        return {_OBSERVATION: observations} | {key: info[key] for key in self.info_keys}

    def begin(self, rows: Array, columns: Arrays) -> None:
        """Those copies have been reset, and `columns` has their rows only."""

    def actions(self, chosen: Array) -> Array:
        """What the pool gets, for members of the action space [size, ...]."""
        return chosen

    def observations(self, columns: Arrays) -> Any:
        """A batch of Gymnasium's observations."""
        return columns[_OBSERVATION]

    def rewards(self, rewards: Array, ages: Array) -> Array:
        """Gymnasium's [size], from the pool's and the number of steps in each episode."""
        return rewards

    def infos(self, columns: Arrays) -> list[dict[str, Any]]:
        """What `info` has at every step. The copies may share a mapping."""
        return [{}] * self.size

    def _configure(self, original: Any, given: dict[str, Any]) -> None:
        offered = self._envpool.make_spec(self._id).config._fields
        self._require_known(given, [key for key in self.keywords if key in offered])
        self._config |= {key: given[key] for key in self.keywords if key in given}

    def _require_known(self, given: dict[str, Any], known: Collection[str]) -> None:
        known = sorted({*known, "max_episode_steps"})
        if unknown := sorted(given.keys() - {*known, "disable_env_checker"}):
            raise unsupported_error(
                f"cannot apply the env_kwargs {', '.join(unknown)} to {self.name}",
                f"It takes {', '.join(known)}. For the others, use vec_env=dummy.",
            )

    def _shared_info_keys(self, original: Any, offered: Mapping[str, Any]) -> list[str]:
        original.reset(seed=0)
        action = np.zeros(self.action_space.shape, self.action_space.dtype)[()]
        return [key for key in original.step(action)[-1] if f"info:{key}" in offered]


class CheapTask(PoolTask):
    """Classic control and toy text, whose steps take less time than waking a thread."""

    is_worth_threads = False


class MujocoTask(PoolTask):
    keywords = (
        "contact_cost_weight",
        "ctrl_cost_weight",
        "exclude_current_positions_from_observation",
        "forward_reward_weight",
        "frame_skip",
        "healthy_reward",
        "reset_noise_scale",
        "terminate_when_unhealthy",
    )
    least_bytes = 50_000

    def _configure(self, original: Any, given: dict[str, Any]) -> None:
        super()._configure(original, given)
        # Without this, the contact forces that version 4 observes and pays for stay zero.
        self._config["post_constraint"] = True

    def _shared_info_keys(self, original: Any, offered: Mapping[str, Any]) -> list[str]:
        keys = super()._shared_info_keys(original, offered)
        if self.name in ("Ant-v5", "Humanoid-v5"):
            # Gymnasium reads these from the root joint, and EnvPool from the bodies, as version 4.
            positions = ("x_position", "y_position", "distance_from_origin")
            return [key for key in keys if key not in positions]
        return keys


class MiniGridTask(PoolTask):
    _mission: Array | None = None
    """The first episode's, as bytes."""

    def columns(self, observations: Any, info: dict[str, Any]) -> Arrays:
        return {_OBSERVATION: observations["image"], _MISSION: observations["mission"]}

    def begin(self, rows: Array, columns: Arrays) -> None:
        if self._mission is None:
            self._mission = columns[_MISSION][0]
        if (columns[_MISSION] != self._mission).any():
            warn_of_missions()

    def observations(self, columns: Arrays) -> Any:
        views = columns[_OBSERVATION]
        if self._side < VIEW_SIZE:
            views = narrow_views(views, self._side, self._sees_through_walls)
        return {"image": views}

    def rewards(self, rewards: Array, ages: Array) -> Array:
        """A success pays by the share of `max_steps` that it took, and the pool's is one longer."""
        if not rewards.any():
            return rewards
        return np.where(rewards > 0, 1 - 0.9 * (ages / self._max_steps), rewards)

    def _configure(self, original: Any, given: dict[str, Any]) -> None:
        self._require_known(given, ("agent_view_size", "max_steps"))
        self._side: int = self.observation_space["image"].shape[0]
        if self._side > VIEW_SIZE:
            raise unsupported_error(
                f"has no views wider than {VIEW_SIZE}, and this one is {self._side}"
            )
        self._max_steps: int = original.unwrapped.max_steps
        self._sees_through_walls: bool = original.unwrapped.see_through_walls
        self.longest_episode = min(self.longest_episode, self._max_steps)
        self._config["max_episode_steps"] = min(self._max_steps, _ENDLESS) + 1


class AtariTask(PoolTask):
    keywords = ("difficulty", "full_action_space", "mode", "repeat_action_probability")
    least_bytes = LEAST_BYTES_FOR_AN_EMULATOR

    def __init__(
        self, original: gymnasium.Env[Any, Any], size: int, given: dict[str, Any], settings: Atari
    ) -> None:
        self._settings = settings
        self._lives = np.zeros(size, np.int64)
        self._is_waiting = np.zeros(size, bool)
        """For FIRE, which takes the place of the next action."""
        super().__init__(original, size, given)

    def begin(self, rows: Array, columns: Arrays) -> None:
        self._lives[rows], self._is_waiting[rows] = columns["lives"], True

    def actions(self, chosen: Array) -> Array:
        return chosen if self._fire is None else np.where(self._is_waiting, self._fire, chosen)

    def observations(self, columns: Arrays) -> Any:
        return columns[_OBSERVATION][:, 0, :, :, None]

    def infos(self, columns: Arrays) -> list[dict[str, Any]]:
        is_lost = columns["lives"] < self._lives
        self._lives[:] = columns["lives"]
        self._is_waiting = is_lost & self._settings.terminal_on_life_loss
        infos = [{LIFE_LOST: False}] * self.size
        for index in np.flatnonzero(is_lost).tolist():
            infos[index] = {LIFE_LOST: True}
        return infos

    def _configure(self, original: Any, given: dict[str, Any]) -> None:
        # `frame_skip` replaces `frameskip`, as it does on Gymnasium's.
        self._require_known(given, [*self.keywords, "frameskip", "max_num_frames_per_episode"])
        settings, arguments = self._settings, cast(EnvSpec, original.unwrapped.spec).kwargs
        self._id = atari_id(arguments["game"])
        meanings = original.unwrapped.get_action_meanings()
        has_fire = "FIRE" in meanings
        self._fire = meanings.index("FIRE") if has_fire and settings.forced_fire else None
        fires_at_reset = has_fire and not settings.forced_fire
        if settings.noop_max < 2 and not fires_at_reset:
            notify("EnvPool starts each game with one no-op, although noop_max asks for none.")
        if frames := arguments.get("max_num_frames_per_episode"):
            steps = math.ceil(frames / settings.frame_skip)
            self.longest_episode = min(self.longest_episode, steps)
        # The console's own default, which ids override.
        self._config["repeat_action_probability"] = 0.25
        self._config |= {x: arguments[x] for x in self.keywords if arguments.get(x) is not None}
        self._config |= {
            "img_height": settings.screen_size,
            "img_width": settings.screen_size,
            "frame_skip": settings.frame_skip,
            "stack_num": 1,
            "use_fire_reset": fires_at_reset,
            # EnvPool draws from 1 to this many frames, of which any FIRE is one.
            "noop_max": max(settings.noop_max - (not fires_at_reset), 1),
        }

    def _shared_info_keys(self, original: Any, offered: Mapping[str, Any]) -> list[str]:
        return ["lives"]


def atari_id(game: str) -> str:
    """EnvPool has one id for a game, where ale-py has several that differ in their arguments."""
    return "".join(map(str.capitalize, game.split("_"))) + "-v5"
