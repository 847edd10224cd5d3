"""Atari games on ale-py's own vector environment, which steps them on threads in C++."""

from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from rollick.arrays import VECTOR, Array, Arrays, State
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.action_log import ActionLog
from rollick.envs.vector.group import EnvGroup, Outcome
from rollick.envs.wrappers.atari import LIFE_LOST, screen_space
from rollick.extras import import_extra
from rollick.randomness import derive_seed
from rollick.settings.families import Atari

LEAST_BYTES_FOR_AN_EMULATOR = 500_000
_KEYWORDS = {"game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}
_INFO_KEYS = ("lives", "frame_number", "episode_frame_number")
_STEPS_BETWEEN_SEEDS = 5000
"""An emulator can be replayed only from a seeded reset, which takes as long as 250 steps. So each
gets a new seed at the first reset after this many."""


class AtariEnvs(EnvGroup):
    def __init__(
        self, spec: EnvSpec, keywords: dict[str, Any], size: int, settings: Atari, threads: int
    ) -> None:
        given = spec.kwargs | keywords
        self._games = import_extra("ale_py", "atari").AtariVectorEnv(
            **{key: given[key] for key in _KEYWORDS & given.keys()},
            num_envs=size,
            num_threads=min(max(threads, 0), size),
            img_height=settings.screen_size,
            img_width=settings.screen_size,
            frameskip=settings.frame_skip,
            maxpool=settings.frame_skip > 1,
            noop_max=settings.noop_max,
            stack_num=1,
            reward_clipping=False,
            use_fire_reset=not settings.forced_fire,
        )
        meanings = [action.name for action in self._games.ale.get_action_set()]
        self._fire = meanings.index("FIRE") if "FIRE" in meanings and settings.forced_fire else None
        self._fires_each_life = settings.terminal_on_life_loss
        self._is_waiting = np.zeros(size, bool)
        """For FIRE. The emulators step only together, so it takes the place of an action."""
        self.size, self.name = size, spec.id
        self.observation_layout = ObservationLayout(screen_space(settings))
        self.action_layout = ActionLayout(self._games.single_action_space)
        self._action_log = ActionLog(size, 1)
        self._seeds, self._ages, self._lives = np.zeros((3, size), np.int64)

    @staticmethod
    def can_make(spec: EnvSpec, keywords: dict[str, Any]) -> bool:
        """Whether the vector environment does all that this game and these arguments ask for."""
        is_plain = spec.entry_point == "ale_py.env:AtariEnv" and not spec.additional_wrappers
        has_other_keywords = (spec.kwargs | keywords).keys() - _KEYWORDS - {"frameskip"}
        if not is_plain or has_other_keywords or spec.max_episode_steps:
            return False
        return hasattr(import_extra("ale_py", "atari"), "ALEVectorInterface")

    def start(self, seed: int) -> Arrays:
        all_indices = list(range(self.size))
        return self._reset(all_indices, [(seed + index) % 2**31 for index in all_indices])

    def reset(self, indices: list[int]) -> Arrays:
        seeds = [
            derive_seed(int(seed), "atari") if age >= _STEPS_BETWEEN_SEEDS else -1
            for seed, age in zip(self._seeds[indices], self._ages[indices], strict=True)
        ]
        return self._reset(indices, seeds)

    def step(self, actions: Array) -> Outcome:
        self._action_log.record(actions)
        self._ages += 1
        chosen = self.action_layout.to_env(actions)
        if self._fire is not None:
            chosen[self._is_waiting] = self._fire
        screens, rewards, terminated, truncated, info = self._games.step(chosen)
        lost_life = info["lives"] < self._lives
        self._lives[:], self._is_waiting = info["lives"], lost_life & self._fires_each_life
        infos = [{LIFE_LOST: lost} for lost in lost_life.tolist()]
        for index in np.flatnonzero(terminated | truncated).tolist():
            infos[index] |= {key: info[key][index].item() for key in _INFO_KEYS if key in info}
        return Outcome(_pack(screens), rewards, terminated, truncated, infos)

    def unsupported_reason(self, name: str, is_call: bool) -> str:
        return (
            "these Atari games run in ale-py's C++, and have no attributes or methods. With an "
            "env_wrapper, or vec_env=subproc, each is a Python environment."
        )

    def snapshot(self) -> State:
        return {"seeds": self._seeds, "actions": self._action_log.actions()}

    def restore(self, snapshot: State) -> tuple[Arrays, Array] | None:
        """The emulators step together, so each joins in as late as its actions allow."""
        if snapshot.get("seeds") is None or snapshot["actions"] is None:
            return None
        actions, seeds = snapshot["actions"], snapshot["seeds"].tolist()
        observations, returns = self._reset(list(range(self.size)), seeds), np.zeros(self.size)
        ended = np.zeros(self.size, bool)
        for left in range(max(map(len, actions)), 0, -1):
            joins = np.array([len(taken) == left for taken in actions])
            if indices := np.flatnonzero(joins | ended).tolist():
                self._reset(indices, [seeds[index] if joins[index] else -1 for index in indices])
                returns[indices] = 0
            chosen = [taken[-left] if len(taken) >= left else [0] for taken in actions]
            observations, rewards, terminated, truncated, *_ = self.step(
                np.array(chosen, np.float32)
            )
            returns += rewards
            ended = np.logical_or(terminated, truncated)
        return observations, returns

    def close(self) -> None:
        self._games.close()

    def _reset(self, indices: list[int], seeds: list[int]) -> Arrays:
        """A seed of -1 lets that emulator's generator go on."""
        mask = np.isin(range(self.size), indices)
        screens, info = self._games.reset(seed=np.array(seeds), options={"reset_mask": mask})
        self._lives[:], self._is_waiting[mask] = info["lives"], True
        for index, seed in zip(indices, seeds, strict=True):
            if seed >= 0:
                self._seeds[index], self._ages[index] = seed, 0
                self._action_log.restart([index])
        return _pack(screens[indices])


def _pack(screens: Array) -> Arrays:
    """From [games, 1, height, width]."""
    return {
        VECTOR: np.empty((len(screens), 0), np.float32),
        "image0": screens[:, 0, :, :, None].copy(),
    }
