"""`vec_env=envpool`: copies of a task that EnvPool steps on threads in C++."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays, State, replace_rows
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.action_log import MAX_NUMBERS, ActionLog, right_aligned
from rollick.envs.vector.envpool_tasks import DONE, REWARD, PoolTask
from rollick.envs.vector.group import EnvFailure, EnvGroup, Outcome
from rollick.envs.vector.hosts import require_copies_fit
from rollick.errors import InputError, describe, suggestion
from rollick.randomness import derive_seed

_LONGEST_GENERATION, _SHORTEST_GENERATION = 5000, 500
"""In steps of each copy. Making a pool of Atari games takes as long as a few hundred."""
_ABSENT = -1
"""The generation of a copy that has yet to start."""


class _Pool(NamedTuple):
    envs: Any
    members: Array
    """The copies whose episodes it plays. Its other places are idle."""


class PoolEnvs(EnvGroup):
    """A pool is seeded only when it is made, and can be replayed only from there.

    So the pools come in generations. Every so many steps there is a new one, with seeds of its own,
    and each copy moves to it when its episode ends. A replay is then at most one generation and one
    episode long, however long the run.
    """

    def __init__(self, task: PoolTask, threads: int) -> None:
        self._task, self._threads = task, threads
        self.size, self.name, self.step_limit = task.size, task.name, task.step_limit
        require_copies_fit(self.size, self.size * task.least_bytes)
        self.observation_layout = ObservationLayout(task.observation_space)
        self.action_layout = ActionLayout(task.action_space)
        affordable = MAX_NUMBERS // (4 * self.size * self.action_layout.components)
        self._period = max(_SHORTEST_GENERATION, min(_LONGEST_GENERATION, affordable))
        self._pools: dict[int, _Pool]
        """By generation."""
        self._clear(0)

    def require_info(self, keywords: Sequence[str]) -> None:
        """Refuse `info_keywords` that no episode's last `info` will have."""
        keys = self._task.info_keys
        for keyword in (each for each in keywords if each not in keys):
            raise InputError(
                f"info_keywords: EnvPool's {self.name} has no {keyword!r}."
                f"{suggestion(keyword, keys)} Of Gymnasium's keys it has "
                f"{', '.join(keys) or 'none'}. Leave it out, or use vec_env=dummy."
            )

    def start(self, seed: int) -> Arrays:
        self._clear(seed)
        return self.reset(list(range(self.size)))

    def reset(self, indices: list[int]) -> Arrays:
        rows, newest = np.array(indices), self._steps // self._period
        self._move(rows[self._generations[rows] != newest], newest)
        return self._reset(rows, newest)

    def step(self, actions: Array) -> Outcome:
        self._action_log.record(actions)
        self._steps += 1
        self._ages += 1
        task = self._task
        columns = self._step_pools(task.actions(self.action_layout.to_env(actions)))
        # A pool's own limit is never reached: it would hide a termination in the same step.
        terminated, truncated = columns[DONE], self._ages >= task.longest_episode
        infos = task.infos(columns)
        if task.info_keys:
            for index in np.flatnonzero(terminated | truncated).tolist():
                last = {key: columns[key].item(index) for key in task.info_keys}
                infos[index] = infos[index] | last
        rewards = task.rewards(columns[REWARD], self._ages)
        return Outcome(self._pack(columns), rewards, terminated.tolist(), truncated.tolist(), infos)

    def unsupported_reason(self, name: str, is_call: bool) -> str:
        return (
            f"EnvPool's {self.name} runs in C++, and has no attributes or methods. "
            "Use vec_env=dummy."
        )

    def snapshot(self) -> State:
        return {
            "first_seed": self._seed,
            "steps": self._steps,
            "generations": self._generations.copy(),
            "ages": self._ages.copy(),
            "actions": self._action_log.actions(),
        }

    def restore(self, snapshot: State) -> tuple[Arrays, Array] | None:
        """Each copy joins its pool as many steps before the end as it has actions."""
        if snapshot.get("generations") is None or snapshot["actions"] is None:
            return None
        self._clear(snapshot["first_seed"])
        generations, counts = snapshot["generations"], np.array([*map(len, snapshot["actions"])])
        steps = right_aligned(snapshot["actions"], self.action_layout.components)
        observations = self.observation_layout.empty(self.size)
        returns, ended = np.zeros(self.size), np.zeros(self.size, bool)
        for left in range(len(steps), -1, -1):
            joins = counts == left
            # After the last step, a finished episode may still be waiting for its reset.
            begins = joins | ended if left else snapshot["ages"] == 0
            for generation in np.unique(generations[begins]).tolist():
                is_own = generations == generation
                self._move(np.flatnonzero(joins & is_own), generation)
                rows = np.flatnonzero(begins & is_own)
                fresh = self._reset(rows, generation)
                observations, returns[rows] = replace_rows(observations, rows.tolist(), fresh), 0
            if left:
                observations, rewards, terminated, truncated, *_ = self.step(steps[-left])
                returns += rewards
                ended = np.logical_or(terminated, truncated) & (counts >= left)
        self._steps = snapshot["steps"]
        return observations, returns

    def close(self) -> None:
        """A pool's threads end when the last reference to it goes."""
        self._pools = {}

    def _start_reading_masks(self) -> None:
        raise InputError(
            f"action_mask: EnvPool's {self.name} has no masks. Leave it out, or use vec_env=dummy."
        )

    def _clear(self, seed: int) -> None:
        self._seed, self._steps = seed, 0
        self._pools = {}
        self._generations = np.full(self.size, _ABSENT)
        self._ages = np.zeros(self.size, np.int64)
        """The steps in each copy's episode."""
        self._action_log = ActionLog(self.size, self.action_layout.components)

    def _move(self, rows: Array, generation: int) -> None:
        """Put those copies in a generation's pool, and drop the pools that this leaves empty."""
        if not len(rows):
            return
        pools = {number: pool.envs for number, pool in self._pools.items()}
        if generation not in pools:
            seed = derive_seed(self._seed, "envpool", generation) if generation else self._seed
            try:
                pools[generation] = self._task.make_pool(seed, self._threads)
            except (RuntimeError, MemoryError) as error:
                raise EnvFailure(None, f"EnvPool raised {describe(error)}") from error
        self._generations[rows] = generation
        self._action_log.restart(rows.tolist())
        self._pools = {
            number: _Pool(envs, members)
            for number, envs in pools.items()
            if len(members := np.flatnonzero(self._generations == number))
        }

    def _reset(self, rows: Array, generation: int) -> Arrays:
        observations, info = self._pools[generation].envs.reset(rows)
        columns = self._task.columns(observations, info)
        self._ages[rows] = 0
        self._task.begin(rows, columns)
        return self._pack(columns)

    def _step_pools(self, actions: Array) -> Arrays:
        """Columns with a row for each copy, in which those of absent copies are zeros."""
        for envs, members in self._pools.values():
            envs.send(actions[members], members)
        merged: Arrays = {}
        for envs, members in self._pools.values():
            observations, rewards, terminated, _, info = envs.recv()
            columns = self._task.columns(observations, info) | {REWARD: rewards, DONE: terminated}
            if len(members) == self.size:
                return columns
            for key, values in columns.items():
                if key not in merged:
                    merged[key] = np.zeros((self.size, *values.shape[1:]), values.dtype)
                merged[key][members] = values
        return merged

    def _pack(self, columns: Arrays) -> Arrays:
        size = len(next(iter(columns.values())))
        return self.observation_layout.pack_batch(self._task.observations(columns), size)
