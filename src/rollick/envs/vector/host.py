"""One environment, with what is needed to replay its episode."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rollick.arrays import MASK, State
from rollick.envs.foreign import OLD_GYM
from rollick.envs.spaces import masks
from rollick.envs.spaces.values import plain_copy, to_flag, to_reward
from rollick.envs.vector import changes
from rollick.envs.vector.change_log import Script
from rollick.randomness import global_state, restore_globals


class EnvFacts(NamedTuple):
    observation_space: Any
    action_space: Any
    name: str
    step_limit: int | None
    identity: int | None
    """Its `id`, if the trainer's process holds it."""


class Host:
    """One environment, and how its current episode began."""

    def __init__(self, env: gymnasium.Env[Any, Any], *, is_in_worker: bool = False) -> None:
        self.env = env
        self._is_in_worker = is_in_worker
        self.step: Callable[[Any], Any] = env.step
        self.close = env.close
        self._seed = 0
        self._generator: Any = None
        self._read_mask: Callable[[Any], Any] | None = None
        self._has_mask_in_info = False

    def facts(self) -> EnvFacts:
        env, limits = self.env, []
        name = env.spec.id if env.spec else type(env.unwrapped).__name__
        while isinstance(env, gymnasium.Wrapper):
            if isinstance(env, gymnasium.wrappers.TimeLimit):
                limits.append(env._max_episode_steps)
            env = env.env
        spaces = self.env.observation_space, self.env.action_space
        identity = None if self._is_in_worker else id(env)
        return EnvFacts(*spaces, name, min(limits, default=None), identity)

    def reset(self, seed: int | None) -> Any:
        if seed is None:
            self._generator = _generator_state(self.env.np_random)
        else:
            self._seed, self._generator = seed, None
            _seed_unwrapped(self.env.unwrapped, seed)
        _renew_box2d_world(self.env.unwrapped)
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "unexpected keyword argument" not in str(error):
                raise
            raise TypeError(
                f"reset must take seed and options ({error}). {OLD_GYM[:-1]}"
            ) from error
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and isinstance(result[1], Mapping | list | str | None)):
            raise TypeError(f"reset must return (observation, info). {OLD_GYM[:-1]}")
        self._has_mask_in_info = _mask_in(result[1]) is not None
        if self._read_mask is None:
            return plain_copy(result[0])
        return plain_copy((result[0], self._read_mask(result[1]), False))

    def offers_masks(self) -> bool:
        is_observed = masks.is_in_observation(self.env.observation_space)
        return is_observed or self.has_attr(masks.METHOD) or self._has_mask_in_info

    def use_masks(self) -> None:
        """Each observation then comes as the arguments of `MaskLayout.write`: with any mask that
        it does not hold itself, and with whether the episode is over.
        """
        self.step = self._masked_step
        if masks.is_in_observation(self.env.observation_space):
            self._read_mask = lambda info: None
        elif self.has_attr(masks.METHOD):
            self._read_mask = self._call_for_mask
        else:
            self._read_mask = _mask_in

    def present_mask(self) -> Any:
        """None unless it comes from the method."""
        return plain_copy(self._call_for_mask()) if self._read_mask == self._call_for_mask else None

    def has_attr(self, name: str) -> bool:
        return self.env.has_wrapper_attr(name) and self.env.get_wrapper_attr(name) is not None

    def call_method(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        method = self.env.get_wrapper_attr(name)
        return [method(*arguments) for arguments in calls]

    def unsupported_reason(self, name: str, is_call: bool) -> str | None:
        return changes.unsupported_reason(self.env, name, is_call)

    def get_attr(self, name: str) -> Any:
        return getattr(changes.owner(self.env, name), name)

    def apply(self, change: changes.Change) -> tuple[Any, Any]:
        """Its result and, if it drew from the generator, the state that this had before."""
        before = _generator_state(self.env.np_random) if change.is_call else None
        result = change.apply(self.env)
        has_drawn = before and repr(before) != repr(_generator_state(self.env.np_random))
        return result, before if has_drawn else None

    def origin(self) -> State:
        process = global_state() if self._is_in_worker else None
        return {"seed": self._seed, "generator": self._generator, "process": process}

    def replay(self, origin: State, actions: Sequence[Any], script: Script) -> tuple[Any, float]:
        observation, total = self.reset(origin["seed"]), 0.0
        # These come after a first reset, which a method may count on.
        for change, generator in script.before:
            if generator is not None:
                self.env.np_random.bit_generator.state = generator
            change.apply(self.env)
        if origin["generator"] is not None and _generator_state(self.env.np_random):
            self.env.np_random.bit_generator.state = origin["generator"]
            observation = self.reset(None)
        elif script.before:
            observation = self.reset(origin["seed"])
        for number, action in enumerate(actions, 1):
            for change in script.during.get(number - 1, ()):
                change.apply(self.env)
            observation, reward, terminated, truncated, _ = self.step(action)
            total += to_reward(reward)
            if (to_flag(terminated) or to_flag(truncated)) and number < len(actions):
                raise RuntimeError("the episode ended sooner than it did before")
        # The last changes must not show in an observation that came before them.
        observation = plain_copy(observation)
        for change in script.during.get(len(actions), ()):
            change.apply(self.env)
        if self._is_in_worker and origin["process"] is not None:
            restore_globals(origin["process"])
        return observation, total

    def _call_for_mask(self, info: Any = None) -> Any:
        return self.env.get_wrapper_attr(masks.METHOD)()

    def _masked_step(self, action: Any) -> Any:
        result = self.env.step(action)
        try:
            observation, reward, terminated, truncated, info = result
        except (TypeError, ValueError):
            return result  # The caller says what is wrong with it.
        goes_on = terminated is truncated is False
        is_over, mask = not goes_on and (to_flag(terminated) or to_flag(truncated)), None
        try:
            mask = self._read_mask and self._read_mask(info)
        except Exception:
            # After its last step, an environment may have no state to tell a mask from.
            if not is_over:
                raise
        return (observation, mask, is_over), reward, terminated, truncated, info


def _mask_in(info: Any) -> Any:
    return info.get(MASK) if hasattr(info, "get") else None


def _seed_unwrapped(env: Any, seed: int) -> None:
    """A `reset` that leaves out `super().reset(seed=seed)` would draw from the system's entropy.

    A generator that the environment set for itself has no seed on record, and is left alone.
    """
    if env._np_random is None or env._np_random_seed not in (None, -1):
        gymnasium.Env.reset(env, seed=seed)


def _renew_box2d_world(env: Any) -> None:
    """Give these two a new Box2D world for each episode, as Gymnasium does for LunarLander.

    A used world orders its contacts by its history, so a replay in a new one would drift.
    """
    if type(env).__module__ in (
        "gymnasium.envs.box2d.bipedal_walker",
        "gymnasium.envs.box2d.car_racing",
    ):
        env._destroy()
        env.world = type(env.world)(gravity=tuple(env.world.gravity))


def _generator_state(generator: Any) -> Any:
    """None for what older environments put in its place, such as the module `numpy.random`."""
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
