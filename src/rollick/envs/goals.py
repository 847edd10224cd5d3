"""What hindsight replay needs from a goal environment."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.arrays import VECTOR, Array
from rollick.envs.spaces.observations import Leaf
from rollick.envs.spaces.values import to_array
from rollick.envs.vector.group import EnvFailure, EnvGroup
from rollick.errors import InputError, TrainingError

GoalFunction = Callable[[Array, Array], Array]
"""(achieved, desired), both as packed [rows, size] -> float64 [rows]"""

_TRIAL_ROWS = 7


class Goals:
    """Where the two goals are in `VECTOR`, and the environment's functions of them."""

    def __init__(self, envs: EnvGroup) -> None:
        layout = envs.observation_layout
        leaves = {leaf.path: leaf for leaf in layout.leaves if leaf.key == VECTOR}
        achieved, desired = leaves.get(("achieved_goal",)), leaves.get(("desired_goal",))
        if achieved is None or desired is None or not _are_alike(achieved, desired):
            raise InputError(
                "its observations are not a Dict with an achieved_goal and a desired_goal of one "
                "kind and shape, neither of them an image"
            )
        if not envs.has_method("compute_reward"):
            raise InputError("it has no compute_reward(achieved_goal, desired_goal, info)")
        self.achieved, self.desired = achieved.columns, desired.columns
        self.frame_size = len(layout.categories)
        self.reward = _bind(envs, "compute_reward", achieved)
        self.terminated: GoalFunction | None = None
        if envs.has_method("compute_terminated"):
            try:
                self.terminated = _bind(envs, "compute_terminated", achieved)
            except InputError as error:
                # gymnasium-robotics' base class has the method, and leaves it to raise this.
                if "NotImplementedError" not in str(error):
                    raise


def _are_alike(first: Leaf, second: Leaf) -> bool:
    """Whether one's packed values mean the same in the other's columns."""
    if isinstance(first.space, spaces.Box) and isinstance(second.space, spaces.Box):
        return first.shape == second.shape
    return first.space == second.space


def _bind(envs: EnvGroup, name: str, leaf: Leaf) -> GoalFunction:
    """Many environments' functions take only one pair of goals, and give one wrong number for a
    batch. So a batch is passed only if a trial shows that it gives what the single calls give.
    """

    def one_by_one(achieved: Array, desired: Array) -> Array:
        calls: list[Any] = [(each, goal, {}) for each, goal in zip(achieved, desired, strict=True)]
        return to_array(envs.call_method(name, calls)).astype(np.float64).reshape(len(calls))

    def at_once(achieved: Array, desired: Array) -> Array:
        (result,) = envs.call_method(name, [(achieved, desired, np.full(len(achieved), {}))])
        return to_array(result).astype(np.float64).reshape(len(achieved))

    space = copy.deepcopy(leaf.space)
    space.seed(0)
    first, second = np.array([[space.sample() for _ in range(_TRIAL_ROWS)] for _ in range(2)])
    second[::2] = first[::2]
    try:
        expected = one_by_one(first, second)
    except (EnvFailure, TypeError, ValueError) as error:
        problem = error.problem if isinstance(error, EnvFailure) else "it must return one number"
        raise InputError(f"its {name} fails on two goals and an empty info: {problem}") from error
    try:
        compute = at_once if np.allclose(at_once(first, second), expected) else one_by_one
    except (EnvFailure, TypeError, ValueError):
        compute = one_by_one

    def function(achieved: Array, desired: Array) -> Any:
        if not len(achieved):
            return np.zeros(0)
        try:
            results = compute(leaf.unpack(achieved), leaf.unpack(desired))
        except EnvFailure as failure:
            raise TrainingError(f"{name} of {envs.name} failed: {failure.problem}.") from failure
        except ValueError as error:
            raise TrainingError(f"{name} of {envs.name} did not give one number a goal.") from error
        if not np.isfinite(results).all():
            raise TrainingError(f"{name} of {envs.name} gave a number that is not finite.")
        return results

    return function
