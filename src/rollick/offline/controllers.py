"""What acts for `collect` in place of a policy, or on top of one."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from rollick.arrays import Array, Arrays, Carry
from rollick.envs.spaces.actions import HUGE, ActionLayout
from rollick.envs.spaces.values import to_array
from rollick.errors import TrainingError, describe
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
            actions = layout.from_env(
                to_array(action).astype(float).reshape(1, *layout.space.shape)
            )
        except (TypeError, ValueError):
            actions = np.full((1, layout.components), np.nan)
        is_good = np.isfinite(actions)
        if not layout.is_continuous:
            is_good &= (actions >= 0) & (actions < layout.sizes) & (actions == np.floor(actions))
        if not is_good.all():
            raise TrainingError(
                f"the controller gave {action!r:.80}, which is not in {layout.space}."
            )
        return actions, carry


def with_noise(
    act: PolicyFn, layout: ActionLayout, noise: float, random: np.random.Generator
) -> PolicyFn:
    """`noise` is a standard deviation in actions from -1 to 1 or, for discrete ones, epsilon."""
    if layout.is_continuous:
        low, high = (np.ravel(each).astype(float) for each in (layout.space.low, layout.space.high))
        std = noise * np.where(high - low < HUGE, (high - low) / 2, 1)

    def noisy(inputs: Arrays, carry: Carry, first: Array) -> tuple[Array, Carry]:
        actions, carry = act(inputs, carry, first)
        if layout.is_continuous:
            actions = actions + std * random.standard_normal(actions.shape)
        else:
            is_random = random.random(actions.shape) < noise
            actions = np.where(is_random, layout.sample(len(actions), random), actions)
        return actions.astype(np.float32), carry

    return noisy if noise else act
