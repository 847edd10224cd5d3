"""From an id, a function or a ready environment to an `EnvGroup`."""

import dataclasses
import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rollick.envs.compiled.group import CompiledEnvs
from rollick.envs.foreign import OLD_GYM, conversion_hint
from rollick.envs.registry import family, find_spec
from rollick.envs.vector.adapter import VectorEnvs
from rollick.envs.vector.atari import LEAST_BYTES_FOR_AN_EMULATOR, AtariEnvs
from rollick.envs.vector.cluster import Cluster
from rollick.envs.vector.envpool import PoolEnvs
from rollick.envs.vector.envpool_catalog import find_task
from rollick.envs.vector.envpool_ready import ReadyPool, is_pool
from rollick.envs.vector.group import EnvFailure, EnvGroup
from rollick.envs.vector.hosts import Hosts, LocalHosts, require_copies_fit
from rollick.envs.vector.processes import Processes
from rollick.envs.vector.separate import SeparateEnvs
from rollick.envs.vector.workers import WorkerHosts
from rollick.envs.wrappers.atari import AtariScreens, screen_space, shows_screens
from rollick.envs.wrappers.minigrid import prepare_minigrid
from rollick.errors import InputError, describe
from rollick.extras import install_command
from rollick.settings.base import Settings
from rollick.settings.families import Atari, MiniGrid
from rollick.settings.plain import copy_containers
from rollick.settings.references import Reference, import_module

_LEAST_BYTES_FOR_A_COPY = {"dummy": 1000, "subproc": 1000, "ray": 100, "compiled": 100}
SITES = {"subproc": Processes, "ray": Cluster}
"""The kinds of `vec_env` that have workers."""


class Recipe(NamedTuple):
    """How each copy of an environment is made. The parts apply in this order."""

    packages: Sequence[str] = ()
    keywords: dict[str, Any] | None = None
    atari: Atari | None = None
    wrappers: Sequence[Reference] = ()
    minigrid: MiniGrid = MiniGrid()

    @classmethod
    def of(cls, settings: Settings, keywords: dict[str, Any]) -> "Recipe":
        return cls(
            settings.gym_packages, keywords, settings.atari, settings.env_wrapper, settings.minigrid
        )


def ready_made_size(env: Any) -> int | None:
    """How many environments `env` is, if it is not a recipe from which more can be made."""
    if isinstance(env, VectorEnv):
        return env.num_envs
    return 1 if isinstance(env, gymnasium.Env) else None


def build_envs(
    env: Any,
    size: int = 1,
    recipe: Recipe | None = None,
    *,
    kind: str = "dummy",
    seed: int = 0,
    threads: int = 0,
    workers: int | str = "auto",
    timeout: float | None = None,
) -> EnvGroup:
    """`size` copies of an id or a function's result; a ready environment stands for itself.

    `kind` is the setting `vec_env`. `threads` limits those that step Atari games or a pool;
    below 1, there is one for each core. `workers` and `timeout` are `n_workers` and
    `worker_timeout`.
    """
    recipe, in_processes = recipe or Recipe(), kind in SITES
    is_ready, keywords = ready_made_size(env) is not None, recipe.keywords or {}
    if is_ready and (keywords or kind != "dummy"):
        setting = "env_kwargs" if keywords else f"vec_env={kind}"
        raise InputError(
            f"{setting} cannot apply to an environment that is already made. "
            "Pass an id or a function instead."
        )
    source = _source(env, recipe)
    if isinstance(env, VectorEnv):
        given = {
            "env_wrapper": recipe.wrappers,
            "atari": recipe.atari,
            "minigrid": recipe.minigrid != MiniGrid(),
        }
        for name in filter(given.get, given):
            raise InputError(f"{name} cannot apply to a VectorEnv. Wrap its environments yourself.")
        return ReadyPool(env) if is_pool(env) else VectorEnvs(env)
    if kind == "envpool":
        return PoolEnvs(find_task(source, recipe, _maker(source, recipe), size), threads)
    require_copies_fit(size, size * _LEAST_BYTES_FOR_A_COPY[kind])
    if kind == "compiled":
        with _maker(source, recipe)() as original:
            return CompiledEnvs(original, size)
    is_plain = isinstance(source, EnvSpec) and not recipe.wrappers and not in_processes
    if recipe.atari and is_plain and AtariEnvs.can_make(source, keywords):
        require_copies_fit(size, size * LEAST_BYTES_FOR_AN_EMULATOR)
        try:
            return AtariEnvs(source, keywords, size, recipe.atari, threads)
        except (TypeError, RuntimeError, AssertionError) as error:
            raise InputError(_explain(source.id, source, error)) from error

    make = _maker(source, recipe)
    hosts: Hosts | None = None
    try:
        if in_processes:
            hosts = WorkerHosts(SITES[kind](), make, size, seed, workers, timeout)
        else:
            hosts = LocalHosts(make, 1 if is_ready else size, owned=not is_ready)
        return SeparateEnvs(hosts)
    except BaseException as error:
        if hosts is not None:
            hosts.close()
        if isinstance(error, EnvFailure):
            raise InputError(f"the environment could not be made: {error.problem}.") from error
        raise


def make_env(env: Any, recipe: Recipe) -> gymnasium.Env[Any, Any]:
    """One copy of an id or a function's result, as a plain Gymnasium environment."""
    return _maker(_source(env, recipe), recipe)()


def recognize(env: Any, recipe: Recipe) -> str | None:
    """An id's family. A game whose screens the recipe prepares in its own way is in none."""
    if not isinstance(env, str):
        return None
    name = family(_source(env, recipe))
    if name == "atari" and not recipe.atari:
        with make_env(env, recipe) as game:
            return name if shows_screens(game) else None
    return name


def _source(env: Any, recipe: Recipe) -> Any:
    for package in recipe.packages:
        import_module(package)
    if not (
        isinstance(env, str) or ready_made_size(env) or isinstance(env, EnvSpec) or callable(env)
    ):
        raise InputError(
            f"env is {env!r:.60}, but it must be a Gymnasium id such as CartPole-v1, "
            f"a function that returns an Env, or a VectorEnv.{conversion_hint(env)}"
        )
    return find_spec(env) if isinstance(env, str) else env


def portable_spec(spec: EnvSpec) -> EnvSpec:
    """A worker has another `__main__`, so it needs the class itself and not its name."""
    module, _, name = str(spec.entry_point).partition(":")
    if module != "__main__":
        return spec
    found = getattr(sys.modules["__main__"], name, spec.entry_point)
    return dataclasses.replace(spec, entry_point=found)


def _maker(source: Any, recipe: Recipe) -> Callable[[], gymnasium.Env[Any, Any]]:
    wrappers = [
        (each.resolve("env_wrapper", gymnasium.Wrapper), each.keywords) for each in recipe.wrappers
    ]
    source = portable_spec(source) if isinstance(source, EnvSpec) else source
    return functools.partial(_make, source, recipe, wrappers)


def _make(
    source: Any, recipe: Recipe, wrappers: list[tuple[Callable[..., Any], dict[str, Any]]]
) -> gymnasium.Env[Any, Any]:
    for package in recipe.packages:
        import_module(package)
    # Each copy gets its own lists and mappings, in case it changes them.
    keywords = copy_containers(recipe.keywords or {})
    name = source.id if isinstance(source, EnvSpec) else getattr(source, "__name__", "the function")
    try:
        if isinstance(source, EnvSpec):
            if family(source) == "memory_gym":
                # It starts pygame's sound, which it never uses, and which is noisy if it fails.
                os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            # Every observation and reward is checked anyway, with the environment and step named.
            # Nor does the collector ever step before a reset.
            unguarded = dataclasses.replace(source, order_enforce=False)
            env = gymnasium.make(unguarded, **{"disable_env_checker": True, **keywords})
        else:
            env = source if isinstance(source, gymnasium.Env) else source(**keywords)
    except Exception as error:
        raise InputError(_explain(name, source, error)) from error
    if not isinstance(env, gymnasium.Env) or isinstance(env, VectorEnv):  # EnvPool's are both.
        raise InputError(
            f"{name} returned a {type(env).__name__}; it must return a gymnasium.Env."
            f"{conversion_hint(env)}"
        )
    if env is not source and env.render_mode != "human":
        _keep_pygame_running(env.unwrapped)
    for attribute in ("observation_space", "action_space"):
        if not hasattr(env, attribute):
            raise InputError(f"{name} has no {attribute}. Set one in its __init__.")
    if recipe.atari and env.observation_space != screen_space(recipe.atari):
        env = AtariScreens(env, recipe.atari)
    for wrapper, arguments in wrappers:
        name = getattr(wrapper, "__name__", "a wrapper")
        try:
            wrapped = wrapper(env, **copy_containers(arguments))
            if not isinstance(wrapped, gymnasium.Env):
                raise TypeError(f"it returned a {type(wrapped).__name__}, not a gymnasium.Env")
        except Exception as error:
            if env is not source:
                env.close()
            raise InputError(
                f"env_wrapper: {name} raised {describe(error)}."
                + (conversion_hint(wrapper) or " Check its arguments.")
            ) from error
        env = wrapped
    return prepare_minigrid(env, recipe.minigrid)


def _keep_pygame_running(env: Any) -> None:
    """Memory Gym's `close` only quits pygame, and so would end every other copy in the process."""
    if str(getattr(env.close, "__module__", "")).startswith("memory_gym."):
        env.close = lambda: None


def _explain(name: str, source: Any, error: Exception) -> str:
    if isinstance(error, InputError):
        return f"{name}: {error}"
    is_missing = isinstance(error, gymnasium.error.DependencyNotInstalled | ModuleNotFoundError)
    if is_missing and isinstance(source, EnvSpec) and (extra := family(source)):
        return f"{name} needs the {extra} extra. Run: {install_command(extra)}"
    if re.search(r"(?i)['\s]gym(['.]| is)|must inherit from the gymnasium", str(error)):
        return f"{name} could not be made: {describe(error)}. {OLD_GYM}"
    return f"{name} could not be made: {describe(error)}. Check the environment and env_kwargs."
