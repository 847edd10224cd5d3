"""How to write a compiled environment."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import gymnasium
import numba
import numpy as np
from gymnasium import spaces

from rollick.arrays import Array
from rollick.envs.spaces.actions import ActionLayout
from rollick.errors import InputError
from rollick.kernels import machines
from rollick.kernels.compiler import cached


class CompiledEnv(gymnasium.Env[Any, Any]):
    """A Gymnasium environment that `vec_env="compiled"` can also run inside its rollout kernel.

    Give it a `state_size`, an `observation_space` that is a Box with one axis, an `action_space`,
    and the three static methods, in the Python that Numba compiles. They write into the arrays
    that they are given. All that changes must be in `state`, and all randomness must come
    from `random`. Set a time limit as usual, with `max_episode_steps`.
    """

    state_size: int
    constants: Sequence[float] = ()
    """Numbers that the methods get as a float64 array, such as the constructor's arguments."""
    state: Array
    """float64 [state_size], for `render` to read."""

    @staticmethod
    def begin(state: Array, constants: Array, random: np.random.Generator) -> None:
        """Start an episode in `state`, which is all zeros."""
        raise NotImplementedError

    @staticmethod
    def advance(
        state: Array, action: Array, constants: Array, random: np.random.Generator
    ) -> tuple[float, bool]:
        """Take one step, and return the reward and whether the episode has terminated.

        `action` is a member of the action space, as float32 [components].
        """
        raise NotImplementedError

    @staticmethod
    def observe(state: Array, constants: Array, observation: Array) -> None:
        """Fill `observation`, float32 [size]."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, Any]:
        super().reset(seed=seed)
        self._rules, self._constants = rules_of(self), np.array(self.constants, np.float64)
        self.state = np.zeros(self.state_size)
        self._rules.begin(self.state, self._constants, self.np_random)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Any]:
        flat = np.array(action, np.float32).ravel()
        reward, terminated = self._rules.advance(self.state, flat, self._constants, self.np_random)
        return self._observation(), reward, terminated, False, {}

    def _observation(self) -> Array:
        observation = np.zeros(self.observation_space.shape or (), np.float32)
        self._rules.observe(self.state, self._constants, observation)
        return observation.astype(self.observation_space.dtype, copy=False)


def rules_of(env: CompiledEnv) -> machines.EnvFunctions:
    """The three methods as machine code."""
    name, space = type(env).__name__, getattr(env, "observation_space", None)
    if not isinstance(getattr(env, "state_size", None), int | np.integer):
        raise InputError(f"{name} needs a state_size: how many numbers its state holds.")
    if not (isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype != np.uint8):
        raise InputError(f"{name} observes {space}, but it must be a Box of numbers with one axis.")
    if np.ndim(env.constants) != 1 or np.asarray(env.constants).dtype.kind not in "biuf":
        raise InputError(f"{name}'s constants are {env.constants!r:.60}, not a list of numbers.")
    actions = ActionLayout(getattr(env, "action_space", None))
    if actions.segments[0].path:
        raise InputError(f"{name} acts in {actions.space}, but it cannot be a Dict or a Tuple.")
    if actions.is_continuous and actions.space.dtype != np.float32:
        raise InputError(f"{name} acts in {actions.space}, but a Box must be of float32.")
    return _compile(cast(Any, type(env)))


@functools.cache
def _compile(kind: type[CompiledEnv]) -> machines.EnvFunctions:
    compiled = []
    for name, signature in zip(machines.EnvFunctions._fields, machines.SIGNATURES, strict=True):
        method = getattr(kind, name)
        if method is getattr(CompiledEnv, name):
            raise InputError(f"{kind.__name__} needs the static method {name}.")
        function = numba.njit(getattr(method, "py_func", method), boundscheck=True, nogil=True)
        # A cache would not notice a change to the globals or helpers that a user's method reads.
        if is_shipped := kind.__module__.startswith(f"{__package__}."):
            cached(function)
        try:
            if name == "advance" and not is_shipped:
                _check_order(function.py_func, signature)
            function.compile(signature)
        except (numba.core.errors.NumbaError, TypeError) as error:
            raise InputError(f"Numba cannot compile {kind.__name__}.{name}: {error}") from error
        function.disable_compile()
        compiled.append(function)
    return machines.EnvFunctions(*compiled)


def _check_order(advance: Any, signature: Any) -> None:
    """Numba would silently turn a flag into a reward, and a reward into a flag."""
    trial = numba.njit(advance)
    trial.compile(signature.args)
    result = trial.nopython_signatures[0].return_type
    if isinstance(result, numba.types.BaseTuple) and isinstance(result[-1], numba.types.Float):
        raise TypeError("it must return the reward and then a flag, but its last result is a float")
