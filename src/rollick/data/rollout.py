"""The experience that an on-policy learner gathers between two updates."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays, State, Unstacked, join, take, take_each
from rollick.data.transition import Transition
from rollick.kernels.returns import generalized_advantages
from rollick.settings.curiosity import Stream

_FIELDS = (
    "inputs",
    "next_inputs",
    "next_observations",
    "actions",
    "scaled_rewards",
    "first",
    "terminated",
    "ended",
    "valid",
)
_keep = operator.attrgetter(*_FIELDS)


class Batch(NamedTuple):
    """A rollout laid out for learning. Its rows are the steps in the order [time, envs]."""

    inputs: Arrays
    """[rows, ...]"""
    actions: Array
    """[rows, components]"""
    rewards: Array
    """[time, envs], like the four flags."""
    first: Array
    terminated: Array
    ended: Array
    valid: Array
    next_observations: Sequence[Arrays]
    """Raw, in parts that `join` makes [rows, ...]."""
    learning_rows: Array
    """The rows that losses may use."""
    bootstrap_rows: Array
    """Rows whose successor counts but is not the next input: truncations, and the last step."""
    bootstrap_inputs: Arrays
    """Those successors."""

    def advantages(
        self,
        rewards: Array,
        values: Array,
        bootstrap_values: Array,
        stream: Stream,
        gae_lambda: float,
    ) -> Array:
        """One stream's [rows], from its `rewards` [time, envs] and the values of both inputs."""
        shape, envs = rewards.shape, rewards.shape[1]
        next_values = np.concatenate([values[envs:], bootstrap_values[-envs:]])
        if stream.is_episodic:
            next_values[self.bootstrap_rows] = bootstrap_values
            discounts, lambdas = ~self.terminated * stream.gamma, ~self.ended * gae_lambda
        else:
            if (starts := np.flatnonzero(self.first & self.valid)).size:
                # An episode that ends on the last step leads to a start that has not been seen yet.
                next_values[-envs:][self.ended[-1]] = values[starts].mean()
            # A step that only resets passes on what follows it, as if it were not there.
            values, rewards = values.copy(), rewards * self.valid
            for row in np.flatnonzero(~self.valid)[::-1]:
                values[row] = next_values[row]
                if row >= envs:
                    next_values[row - envs] = values[row]
            discounts, lambdas = (
                np.where(self.valid, stream.gamma, 1),
                np.where(self.valid, gae_lambda, 1),
            )
        columns = rewards, values, next_values, discounts, lambdas
        return generalized_advantages(
            *(np.ascontiguousarray(each, np.float32).reshape(shape) for each in columns)
        ).ravel()


class Rollout:
    """Holds `n_steps` steps or, with `whole_episodes`, grows until every environment finishes one.

    In the second case, episodes that are still open stay for the next batch. That batch waits for
    every environment in turn, so no episode spans more than one update.
    """

    def __init__(self, envs: int, n_steps: int, whole_episodes: bool) -> None:
        self._envs, self._n_steps = envs, n_steps
        self._whole_episodes = whole_episodes
        self._parts: list[tuple[Any, ...]] = []
        """The `_FIELDS` of each step, or span of steps."""
        self._carried = 0
        self.steps_needed = n_steps
        """The fewest steps that it still needs."""
        self._finished = np.zeros(envs, bool)

    def add(self, step: Transition) -> None:
        if len(step.valid) == self._envs and False in step.valid.tolist():
            self.truncate(~step.valid)
        self._parts.append(_keep(step))
        self.steps_needed -= len(step.ended) // self._envs
        if self._whole_episodes and True in step.ended.tolist():
            self._finished |= step.ended.reshape(-1, self._envs).any(0)

    def is_full(self) -> bool:
        if self.steps_needed > 0:
            return False
        return not self._whole_episodes or False not in self._finished.tolist()

    def truncate(self, which: Array | bool = True) -> None:
        """End open episodes at the latest step, as a time limit would: those of `which` [envs]."""
        if self._parts and len(self._parts[-1][-1]) > self._envs:
            self._parts = self._steps()
        if self._parts:
            *rest, ended, valid = self._parts[-1]
            self._parts[-1] = (*rest, ended | (valid & which), valid)

    def take(self) -> Batch:
        """Hand over what has been gathered, and begin the next rollout."""
        inputs, next_inputs, next_observations, actions, *columns = zip(*self._parts, strict=True)
        rewards, first, terminated, ended, valid = (
            np.concatenate(column).reshape(-1, self._envs) for column in columns
        )
        needs_bootstrap = ended & ~terminated
        needs_bootstrap[-1] = True
        bootstrap_rows, starts = np.flatnonzero(needs_bootstrap), np.cumsum([0, *map(len, actions)])
        owners = starts.searchsorted(bootstrap_rows, "right") - 1
        successors = [
            take(next_inputs[part], bootstrap_rows[owners == part] - starts[part])
            for part in dict.fromkeys(owners.tolist())
        ]

        usable, kept = valid, []
        if self._whole_episodes:
            will_end = np.logical_or.accumulate(ended[::-1])[::-1]
            still_open, usable = valid & ~will_end, valid & will_end
            if len(times := still_open.any(axis=1).nonzero()[0]):
                steps = self._steps()
                kept = [(*steps[time][:-1], still_open[time]) for time in times]
        self._parts, self._carried, self.steps_needed = kept, len(kept), self._n_steps
        self._finished[:] = False
        return Batch(
            inputs=join(inputs),
            actions=np.concatenate(actions),
            rewards=rewards.astype(np.float32),
            first=first,
            terminated=terminated,
            ended=ended,
            valid=valid,
            next_observations=next_observations,
            learning_rows=np.flatnonzero(usable),
            bootstrap_rows=bootstrap_rows,
            bootstrap_inputs=join(successors),
        )

    def _steps(self) -> list[tuple[Any, ...]]:
        """The parts, with each span cut into its steps."""
        steps = []
        for part in self._parts:
            if len(part[-1]) == self._envs:
                steps.append(part)
                continue
            for start in range(0, len(part[-1]), self._envs):
                steps.append(tuple(take_each(part, slice(start, start + self._envs))))
        return steps

    def state(self) -> State:
        columns = {
            name: _stack(column)
            for name, column in zip(_FIELDS, zip(*self._steps(), strict=True), strict=False)
        }
        return {"steps": columns, "carried": self._carried, "finished": self._finished}

    def load_state(self, state: State) -> None:
        steps = state["steps"]
        if steps and "first" not in steps:
            # A stored run without memory or curiosity may lack these, which only those two read.
            steps |= {"first": steps["valid"], "next_observations": steps["next_inputs"]}
        columns = [_unstack(steps[name]) for name in _FIELDS if steps]
        self._parts = list(zip(*columns, strict=True))
        self._carried, self._finished = state["carried"], state["finished"]
        self.steps_needed = self._n_steps + self._carried - len(self._parts)


def _stack(column: Sequence[Any]) -> Unstacked | dict[str, Unstacked]:
    if isinstance(column[0], dict):
        return {key: Unstacked(item[key] for item in column) for key in column[0]}
    return Unstacked(column)


def _unstack(column: Array | Arrays) -> list[Array | Arrays]:
    if isinstance(column, dict):
        return [dict(zip(column, rows, strict=True)) for rows in zip(*column.values(), strict=True)]
    return list(column)
