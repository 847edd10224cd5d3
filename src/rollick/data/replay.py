"""A ring of past experience, in which each observation is stored once."""

import functools
import itertools
import math

import numpy as np

from rollick.arrays import MASK, PREVIOUS, VECTOR, Array, Arrays, State, restore, take
from rollick.capacity import machine_memory
from rollick.data.dataset import Dataset
from rollick.data.infos import Infos
from rollick.data.previous_step import PreviousStep
from rollick.data.priorities import Priorities
from rollick.data.transition import Transition
from rollick.envs.spaces.observations import ObservationLayout
from rollick.errors import InputError
from rollick.kernels import replay as kernels
from rollick.kernels.held import hold
from rollick.notices import warn

_CHUNK_BYTES = 1 << 26
"""A checkpoint holds the replay in pieces, so that loading never needs room for two copies."""


class Replay:
    """Each environment writes its own ring of slots, interleaved: slot = position * envs + env.

    A slot holds one observation, unstacked and raw, and the step taken from it. That step's
    successor is always the environment's next slot, so an episode's final observation takes a slot
    in which no step starts.
    """

    def __init__(
        self,
        layout: ObservationLayout,
        components: int,
        envs: int,
        size: int,
        frame_stack: int = 1,
        prioritized: bool = False,
        keeps_infos: bool = False,
        *,
        previous: PreviousStep | None = None,
        keeps_bonuses: bool = False,
    ) -> None:
        self.envs, self.length = envs, size // envs
        self.capacity = self.length * envs
        self.is_logged = False
        """It holds only a dataset, and never the steps that the run collects."""
        self._frame_stack = frame_stack
        examples = layout.empty(1) | ({PREVIOUS: previous.blank(1)} if previous else {})
        slot_bytes = sum(array.nbytes for array in examples.values()) + 4 * components + 22
        slot_bytes += prioritized * Priorities.MOST_BYTES_FOR_A_SLOT + 4 * keeps_bonuses
        require_room = functools.partial(_require_memory, self.capacity, slot_bytes)
        require_room()

        # Pages of zeros cost nothing until they are written.
        self.observations = {
            key: np.zeros((self.capacity, *array.shape[1:]), array.dtype)
            for key, array in examples.items()
        }
        self.actions = np.zeros((self.capacity, components), np.float32)
        self.rewards = np.zeros(self.capacity, np.float32)
        self.bonuses = np.zeros(self.capacity * keeps_bonuses, np.float32)
        """Episodic curiosity's, which that writes."""
        self.terminated = np.zeros(self.capacity, bool)
        self.priorities = Priorities(self.capacity) if prioritized else None
        self.infos = Infos(self.capacity, require_room) if keeps_infos else None
        self.is_step = np.zeros(self.capacity, bool)
        self.ages = np.zeros(self.capacity, np.int32)
        """Steps since the episode's start."""
        self._remaining = np.zeros(self.capacity, np.int32)
        """Steps until the episode's end; 0 while it is open."""
        self._queue = np.zeros((self.length, envs), np.int64)
        self._written, self._added, self._dropped = self._counts = np.zeros((3, envs), np.int64)
        self._is_open = np.zeros(envs, bool)
        steps = self.observations[VECTOR], self.actions, self.rewards, self.terminated
        places = self.is_step, self.ages, self._remaining, self._queue, self._counts, self._is_open
        self.ring = kernels.Ring(*steps, *places, frame_stack)
        self._held = hold(self.ring)
        self._has_more = len(examples) > 1 or prioritized or keeps_infos

    def __len__(self) -> int:
        """The number of steps that can be drawn."""
        return int((self._added - self._dropped).sum())

    def add(self, transition: Transition, actions: Array) -> Array:
        """Store a step or a span, with `actions` in the form that the learner reads.

        Returns the slots of its rows, which mean nothing where those are not valid.
        """
        slots = np.empty(len(actions), np.int64)
        kernels.add(
            self._held,
            transition.observations[VECTOR],
            transition.next_observations[VECTOR],
            actions,
            transition.rewards,
            transition.terminated,
            transition.ended,
            transition.valid,
            slots,
        )
        if self._has_more:
            rows = np.flatnonzero(transition.valid)
            self._add_more(transition, rows, slots[rows])
        return slots

    def extend(self, data: Dataset) -> int:
        """Store logged episodes, shared among the rings. Returns how many of their steps fit."""
        self.truncate()
        if self.infos is not None:
            warn(
                "a dataset or an inherited replay holds no infos, so with her.copy_info_dict its "
                "steps keep their own goals and rewards. Only this run's steps are relabelled."
            )
        starts = np.flatnonzero(data.starts())
        even = np.arange(self.envs + 1) * data.size // self.envs
        # A cut goes back to its episode's start, unless that is far.
        nearest = starts[np.searchsorted(starts, even[:-1], "right") - 1]
        cuts = [*np.where(even[:-1] - nearest <= self.length // 20, nearest, even[:-1]), data.size]
        kept = 0
        for env, (start, stop) in enumerate(itertools.pairwise(cuts)):
            slots_needed = np.cumsum(1 + data.part(slice(start, stop)).ended[::-1])
            fitting = int(
                np.searchsorted(slots_needed, self.length - self._frame_stack + 1, "right")
            )
            if fitting:
                self._extend_ring(env, data.part(slice(stop - fitting, stop)))
            kept += fitting
        return kept

    def export(self) -> Dataset:
        """Every step, oldest first, for one environment after another."""
        rings = [
            self._queue[np.arange(self._dropped[env], self._added[env]) % self.length, env]
            for env in range(self.envs)
        ]
        slots = np.concatenate(rings)
        successors = self.shift(slots, 1)
        return Dataset(
            take(self.observations, slots),
            self.actions[slots],
            self.rewards[slots],
            take(self.observations, successors),
            self.terminated[slots],
            ~self.is_step[successors],
        )

    def truncate(self) -> None:
        """End every open episode at its latest observation."""
        vectors, nothing = self.ring.vectors[: self.envs], np.zeros(self.envs, bool)
        rows = vectors, vectors, self.actions[: self.envs], np.zeros(self.envs)
        kernels.add(self._held, *rows, nothing, nothing, nothing, np.empty(self.envs, np.int64))

    def draw(self, uniforms: Array) -> Array:
        """The slot of a step for each number in [0, 1)."""
        return kernels.draw(uniforms, self._queue, self._added, self._dropped)

    def paths(self, slots: Array, steps: int) -> tuple[Array, Array]:
        """The slots of the next `steps` steps [rows, steps], and how many of them there are."""
        return kernels.paths(slots, self.is_step, self.envs, steps)

    def shift(self, slots: Array, steps: Array | int) -> Array:
        """The slots that many steps later in the same environments."""
        return (slots + steps * self.envs) % self.capacity

    def neighbours(self, slots: Array) -> tuple[Array, Array]:
        """How many slots of its environment lie before each with all their frames, and after it."""
        older, newer = self._stored_around(slots)
        is_full = self._written[slots % self.envs] > self.length
        return np.maximum(older - is_full * (self._frame_stack - 1), 0), newer

    def reach(self, slots: Array) -> tuple[Array, Array]:
        """How many stored observations of its own episode lie before and after each slot."""
        older, newer = self._stored_around(slots)
        remaining = self._remaining[slots]
        return np.minimum(self.ages[slots], older), np.where(remaining, remaining, newer)

    def frames(self, slots: Array) -> Arrays:
        """Copies of the frame stacks that the policy had at these slots."""
        if self._frame_stack == 1:
            return {key: array.take(slots, 0) for key, array in self.observations.items()}
        ages = self.ages[slots].astype(np.int64)
        sources = [
            self.shift(slots, -np.minimum(ages, back))
            for back in reversed(range(self._frame_stack))
        ]
        return {
            key: np.concatenate([array.take(source, 0) for source in sources], axis=-1)
            for key, array in self.observations.items()
        }

    def state(self) -> State:
        """Only the filled part."""
        filled = min(int(self._written.max()), self.length) * self.envs
        arrays = {}
        for name, array in self._arrays().items():
            rows = max(1, _CHUNK_BYTES // max(1, array[0].nbytes))
            arrays[name] = [
                array[start : min(start + rows, filled)] for start in range(0, filled, rows)
            ]
        return {
            "arrays": arrays,
            "counts": self._counts,
            "is_open": self._is_open.tolist(),
            "priorities": self.priorities and self.priorities.state(filled),
            **({"infos": self.infos.state()} if self.infos else {}),
        }

    def sized_state(self) -> State:
        """For one whose size follows from its data, and not from the settings."""
        return self.state() | {"capacity": self.capacity}

    def load_state(self, state: State) -> None:
        """This empties `state` as it goes."""
        if self.infos is not None:
            self.infos.load_state(state["infos"])
        for name, array in self._arrays().items():
            pieces, start = state["arrays"][name], 0
            while pieces:
                piece = pieces.pop(0)
                restore(array[start : start + len(piece)], piece)
                start += len(piece)
        restore(self._counts, state["counts"])
        restore(self._is_open, np.array(state["is_open"]))
        if self.priorities is not None:
            self.priorities.load_state(state["priorities"])

    def _arrays(self) -> Arrays:
        return {
            **{f"observations.{key}": array for key, array in self.observations.items()},
            "actions": self.actions,
            "rewards": self.rewards,
            "terminated": self.terminated,
            "is_step": self.is_step,
            "ages": self.ages,
            "remaining": self._remaining,
            "queue": self._queue.reshape(-1),
            **({"bonuses": self.bonuses} if len(self.bonuses) else {}),
            **(self.infos.arrays() if self.infos else {}),
        }

    def _stored_around(self, slots: Array) -> tuple[Array, Array]:
        positions, envs = np.divmod(slots, self.envs)
        written = self._written[envs]
        newer = (written - 1 - positions) % self.length
        return np.minimum(written, self.length) - 1 - newer, newer

    def _add_more(self, transition: Transition, rows: Array, slots: Array) -> None:
        """What the kernel leaves out: the other keys, infos and priorities."""
        successors, begins = self.shift(slots, 1), self.ages[slots] == 0
        for key in self.observations.keys() - {VECTOR}:
            # A curriculum may have changed a mask since it was stored.
            new = slice(None) if key == MASK else begins
            self.observations[key][slots[new]] = transition.observations[key][rows[new]]
            self.observations[key][successors] = transition.next_observations[key][rows]
        if self.infos is not None:
            for row, slot in zip(rows.tolist(), slots.tolist(), strict=True):
                self.infos.write(slot, transition.infos[row])
        if self.priorities is not None:
            written = np.concatenate([slots[begins], successors])
            doomed = self.shift(written, self._frame_stack - 1)
            self.priorities.remove(doomed[~self.is_step[doomed]])
            self.priorities.add(slots[self.is_step[slots]])

    def _extend_ring(self, env: int, data: Dataset) -> None:
        rows, ends = np.arange(data.size), np.flatnonzero(data.ended)
        episodes, count = np.cumsum(data.ended) - data.ended, data.size + len(ends)
        positions = self._written[env] + np.arange(count + self._frame_stack - 1)
        touched = positions % self.length * self.envs + env
        doomed = touched[self.is_step[touched]]
        self.is_step[doomed] = False
        slots = touched[rows + episodes]
        finals = self.shift(slots[ends], 1)
        for key, array in self.observations.items():
            array[slots], array[finals] = data.observations[key], data.next_observations[key][ends]
        self.actions[slots], self.rewards[slots] = data.actions, data.rewards
        self.terminated[slots], self.is_step[slots] = data.terminated, True
        if len(self.bonuses):
            self.bonuses[slots] = 0
        if self.infos is not None:
            self.infos.is_known[slots] = False
        self.ages[slots] = rows - np.append(0, ends + 1)[episodes]
        self.ages[finals] = self.ages[slots[ends]] + 1
        self._remaining[slots], self._remaining[finals] = ends[episodes] + 1 - rows, 0
        self._queue[(self._added[env] + rows) % self.length, env] = slots
        self._counts[:, env] += count, data.size, len(doomed)
        if self.priorities is not None:
            self.priorities.remove(doomed)
            self.priorities.add(slots)


def slots_for(data: Dataset, frame_stack: int) -> int:
    """The size of a replay of one environment that holds all of `data`."""
    return data.size + int(data.ended.sum()) + frame_stack


def _require_memory(slots: int, slot_bytes: int, info_bytes: int = 0, entry: str = "") -> None:
    slot_bytes += info_bytes
    needed, memory = slots * slot_bytes, machine_memory()
    if needed > memory:
        advice = "If a wrapper stacks frames, use frame_stack instead, which stores each only once."
        if entry:
            advice = f"Or drop {entry} with a wrapper, since her.copy_info_dict keeps every entry."
        raise InputError(
            f"buffer_size: a replay of {slots:,} observations needs {needed:,} bytes "
            f"({needed / 1e9:,.1f} GB), but this machine has room for {memory / 1e9:,.1f} GB. "
            f"Lower buffer_size, to {math.floor(0.75 * memory / slot_bytes):,} at most. {advice}"
        )
