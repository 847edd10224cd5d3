"""What hindsight replay needs from a goal environment."""

import copy

import numpy as np
from gymnasium import spaces

from rollick.arrays import VECTOR, Array, State
from rollick.envs.spaces.observations import Leaf
from rollick.envs.spaces.values import to_array
from rollick.envs.vector.group import EnvFailure, EnvGroup
from rollick.errors import InputError, TrainingError

_TRIAL_ROWS, _MOST_TRIAL_ROWS = 7, 256


class Goals:
    """Where the two goals are in `VECTOR`, and the environment's functions of them."""

    def __init__(self, envs: EnvGroup, *, reads_infos: bool = False) -> None:
        layout = envs.observation_layout
        leaves = {leaf.path: leaf for leaf in layout.leaves if leaf.key == VECTOR}
        achieved, desired = leaves.get(("achieved_goal",)), leaves.get(("desired_goal",))
        if achieved is None or desired is None or not _are_alike(achieved, desired):
            raise InputError(
                "its observations are not a Dict with an achieved_goal and a desired_goal of one "
                "kind and shape, neither of them an image"
            )
        if not envs.has_attr("compute_reward"):
            raise InputError("it has no compute_reward(achieved_goal, desired_goal, info)")
        self.achieved, self.desired = achieved.columns, desired.columns
        self.frame_size = len(layout.categories)
        self.reads_infos = reads_infos
        envs.gives_every_info |= reads_infos
        self.reward = GoalFunction(envs, "compute_reward", achieved, reads_infos)
        self.terminated: GoalFunction | None = None
        if envs.has_attr("compute_terminated"):
            try:
                self.terminated = GoalFunction(envs, "compute_terminated", achieved, reads_infos)
            except InputError as error:
                # gymnasium-robotics' base class has the method, and leaves it to raise this.
                if "NotImplementedError" not in str(error):
                    raise

    def state(self) -> State:
        """A batch may round otherwise than single calls, so a resumed run keeps the choice."""
        return {each.name: each.takes_batches for each in (self.reward, self.terminated) if each}

    def load_state(self, state: State) -> None:
        for each in filter(None, (self.reward, self.terminated)):
            each.takes_batches = state.get(each.name)


def _are_alike(first: Leaf, second: Leaf) -> bool:
    """Whether one's packed values mean the same in the other's columns."""
    if isinstance(first.space, spaces.Box) and isinstance(second.space, spaces.Box):
        return first.shape == second.shape
    return first.space == second.space


class GoalFunction:
    """An environment's function of two goals and an info, for many rows.

    Many take only one pair of goals, and give one wrong number for a batch. So a batch is passed
    only if a trial shows that it gives what the single calls give.
    """

    def __init__(self, envs: EnvGroup, name: str, leaf: Leaf, reads_infos: bool) -> None:
        self._envs, self.name, self._leaf, self._reads_infos = envs, name, leaf, reads_infos
        self.takes_batches: bool | None = None
        """None until the trial. One that needs real infos waits for the first call."""
        try:
            takes_batches = self._try_batches(np.full(_TRIAL_ROWS, {}))
        except (EnvFailure, TypeError, ValueError) as error:
            problem = (
                error.problem if isinstance(error, EnvFailure) else "it must return one number"
            )
            is_absent = "NotImplementedError" in problem
            if is_absent or not reads_infos:
                advice = "" if is_absent else ". If it reads info, set her.copy_info_dict"
                raise InputError(
                    f"its {name} fails on two goals and an empty info: {problem}{advice}"
                ) from error
        else:
            self.takes_batches = None if reads_infos else takes_batches

    def __call__(self, achieved: Array, desired: Array, infos: Array) -> Array:
        """float64 [rows], from goals packed as [rows, size] and an array of dicts [rows]."""
        if not len(achieved):
            return np.zeros(0)
        who = f"{self.name} of {self._envs.name}"
        try:
            if self.takes_batches is None:
                self.takes_batches = self._try_batches(infos[:_MOST_TRIAL_ROWS])
            compute = self._at_once if self.takes_batches else self._one_by_one
            results = compute(self._leaf.unpack(achieved), self._leaf.unpack(desired), infos)
        except EnvFailure as failure:
            raise TrainingError(
                f"{who} failed: {failure.problem}.{self._advice(failure)}"
            ) from failure
        except ValueError as error:
            raise TrainingError(f"{who} did not give one number a goal.") from error
        if not np.isfinite(results).all():
            raise TrainingError(f"{who} gave a number that is not finite.")
        return results

    def _advice(self, failure: EnvFailure) -> str:
        if "KeyError" not in failure.problem:
            return ""
        if self._reads_infos:
            return " An info has only the keys that its step gave, and that the replay can keep."
        return " If it reads info, set her.copy_info_dict."

    def _try_batches(self, infos: Array) -> bool:
        space, rows = copy.deepcopy(self._leaf.space), max(len(infos), _TRIAL_ROWS)
        space.seed(0)
        first, second = np.array([[space.sample() for _ in range(rows)] for _ in range(2)])
        second[::2], infos = first[::2], np.resize(infos, rows)
        expected = self._one_by_one(first, second, infos)
        try:
            return np.allclose(self._at_once(first, second, infos), expected)
        except (EnvFailure, TypeError, ValueError):
            return False

    def _one_by_one(self, achieved: Array, desired: Array, infos: Array) -> Array:
        # A function may write to its info, which the next call must not see.
        calls = list(zip(achieved, desired, map(dict, infos), strict=True))
        results = self._envs.call_method(self.name, calls)
        return to_array(results).astype(np.float64).reshape(len(calls))

    def _at_once(self, achieved: Array, desired: Array, infos: Array) -> Array:
        (result,) = self._envs.call_method(self.name, [(achieved, desired, infos)])
        return to_array(result).astype(np.float64).reshape(len(achieved))
