"""What acts for `collect` or `evaluate` in place of a policy, or on top of one."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from rollick.arrays import MASK, Array, Arrays, Carry
from rollick.envs.building import Recipe, build_envs, make_env
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.values import to_array
from rollick.envs.vector.group import EnvGroup
from rollick.errors import InputError, TrainingError, describe
from rollick.training.collector import PolicyFn


class Controlled(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lets a user's function choose from the observations just as the environment gave them."""

    def __init__(self, env: gymnasium.Env[Any, Any], controller: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._controller, self._actions = controller, ActionLayout(env.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self._latest = result[0]
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._latest = result[0]
        return result

    def act(self, inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        layout = self._actions
        try:
            if first[0] and hasattr(self._controller, "reset"):
                self._controller.reset()
            action = self._controller(self._latest)
        except StopIteration:
            raise
        except Exception as error:
            raise TrainingError(f"the controller raised {describe(error)}.") from error
        try:
            parts = [to_array(each.pick(action)).astype(float) for each in layout.segments]
            actions = layout.from_parts(
                [
                    x.reshape(1, *each.space.shape)
                    for x, each in zip(parts, layout.segments, strict=True)
                ]
            )
        except (LookupError, TypeError, ValueError):
            actions = np.full((1, layout.components), np.nan)
        chosen = actions[:, layout.continuous :]
        is_member = (chosen >= 0) & (chosen < layout.sizes) & (chosen == np.floor(chosen))
        if not (np.isfinite(actions).all() and is_member.all()):
            raise TrainingError(
                f"the controller gave {action!r:.80}, which is not in {layout.space}."
            )
        if MASK in inputs and not layout.are_legal(actions, inputs[MASK]).all():
            raise TrainingError(f"the controller gave {action!r:.80}, which its mask forbids.")
        return actions, carry


def under_control(
    stack: ExitStack, controller: Callable[[Any], Any], env: Any, recipe: Recipe
) -> tuple[EnvGroup, PolicyFn]:
    """One environment, which `stack` closes unless it is the user's, and what acts in it."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise InputError("a function controls one environment. Pass an id, a function or an Env.")
    if recipe.keywords and isinstance(env, gymnasium.Env):
        raise InputError("env_kwargs cannot apply to an environment that is already made.")
    controlled = Controlled(make_env(env, recipe), controller)
    if not isinstance(env, gymnasium.Env):
        stack.callback(controlled.close)
    return build_envs(controlled), controlled.act


def with_noise(
    act: PolicyFn, layout: ActionLayout, noise: float, random: np.random.Generator
) -> PolicyFn:
    """`noise` is a standard deviation in actions from -1 to 1 and, for discrete ones, epsilon."""
    std = noise * layout.middle_and_half_range[1][:, : layout.continuous]

    def noisy(inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        actions, carry = act(inputs, carry, first)
        numbers, chosen = np.hsplit(actions, [layout.continuous])
        numbers = numbers + std * random.standard_normal(numbers.shape)
        is_random = random.random(chosen.shape) < noise
        chosen = np.where(is_random, layout.choose(len(actions), random, inputs.get(MASK)), chosen)
        return np.hstack([numbers, chosen], dtype=np.float32), carry

    return noisy if noise else act
