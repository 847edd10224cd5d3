"""From an id, a function or a ready environment to an `EnvGroup`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

from rollick.envs.group import EnvFailure, EnvGroup
from rollick.envs.processes import ProcessHosts
from rollick.envs.separate import Hosts, LocalHosts, SeparateEnvs
from rollick.envs.vector import VectorEnvs
from rollick.errors import InputError, describe, suggestion
from rollick.notices import warn
from rollick.settings.plain import copy_containers
from rollick.settings.references import Reference, import_module

_EXTRAS = ("box2d", "mujoco")


def ready_made_size(env: Any) -> int | None:
    """How many environments `env` is, if it is not a recipe from which more can be made."""
    if isinstance(env, VectorEnv):
        return env.num_envs
    return 1 if isinstance(env, gymnasium.Env) else None


def build_envs(
    env: Any,
    size: int = 1,
    keywords: dict[str, Any] | None = None,
    wrappers: Sequence[Reference] = (),
    packages: Sequence[str] = (),
    *,
    in_processes: bool = False,
    seed: int = 0,
) -> EnvGroup:
    """`size` copies of an id or a function's result; a ready environment stands for itself."""
    for package in packages:
        import_module(package)
    is_ready = ready_made_size(env) is not None
    if is_ready and (keywords or in_processes):
        raise InputError(
            f"{'env_kwargs' if keywords else 'vec_env=subproc'} cannot apply to an environment "
            "that is already made. Pass an id or a function instead."
        )
    if isinstance(env, VectorEnv):
        if wrappers:
            raise InputError(
                "env_wrapper cannot apply to a VectorEnv. Wrap its environments yourself."
            )
        return VectorEnvs(env)

    wrap = [(each.resolve("env_wrapper", gymnasium.Wrapper), each.keywords) for each in wrappers]
    source = _find_spec(env) if isinstance(env, str) else env
    if not (is_ready or isinstance(source, EnvSpec) or callable(source)):
        raise InputError(
            f"env is {env!r:.60}, but it must be a Gymnasium id such as CartPole-v1, "
            "a function that returns an Env, or a VectorEnv."
        )
    make = functools.partial(_make, source, keywords or {}, wrap, packages)
    hosts: Hosts | None = None
    try:
        if in_processes:
            hosts = ProcessHosts(make, size, seed)
        else:
            hosts = LocalHosts(make, 1 if is_ready else size, owned=not is_ready)
        return SeparateEnvs(hosts)
    except BaseException as error:
        if hosts is not None:
            hosts.close()
        if isinstance(error, EnvFailure):
            raise InputError(f"the environment could not be made: {error.problem}.") from error
        raise


def with_version(env: Any, packages: Sequence[str]) -> Any:
    """An id with its version spelt out, so that a stored run always means the same task."""
    if not isinstance(env, str):
        return env
    for package in packages:
        import_module(package)
    module, colon, _ = env.rpartition(":")
    return module + colon + _find_spec(env).id


def _find_spec(env_id: str) -> EnvSpec:
    """The registered spec. Workers get this, since they may never see the registration."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    try:
        namespace, bare_name, version = parse_env_id(name)
        if version is None and name not in gymnasium.registry:
            name = get_env_id(namespace, bare_name, find_highest_version(namespace, bare_name))
            if name in gymnasium.registry:
                warn(f"{env_id} names no version; taking the latest, {name}.")
    except gymnasium.error.Error:
        pass
    if name not in gymnasium.registry:
        raise InputError(
            f"no environment is registered as {name!r}.{suggestion(name, gymnasium.registry)} "
            "If a package registers it, name that with --gym-packages (gym_packages= in Python)."
        )
    return gymnasium.registry[name]


def _make(
    source: Any,
    keywords: dict[str, Any],
    wrappers: list[tuple[Callable[..., Any], dict[str, Any]]],
    packages: Sequence[str],
) -> gymnasium.Env[Any, Any]:
    for package in packages:
        import_module(package)
    # Each copy gets its own lists and mappings, in case it changes them.
    keywords = copy_containers(keywords)
    name = source.id if isinstance(source, EnvSpec) else getattr(source, "__name__", "the function")
    try:
        if isinstance(source, EnvSpec):
            # Every observation and reward is checked anyway, with the environment and step named.
            env = gymnasium.make(source, **{"disable_env_checker": True, **keywords})
        else:
            env = source if isinstance(source, gymnasium.Env) else source(**keywords)
    except Exception as error:
        raise InputError(_explain(name, source, error)) from error
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} returned a {type(env).__name__}; it must return a gymnasium.Env.")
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
                f"env_wrapper: {name} raised {describe(error)}. Check its arguments."
            ) from error
        env = wrapped
    return env


def _explain(name: str, source: Any, error: Exception) -> str:
    if isinstance(error, gymnasium.error.DependencyNotInstalled | ModuleNotFoundError):
        for extra in _EXTRAS:
            if f"gymnasium.envs.{extra}" in str(getattr(source, "entry_point", "")):
                return f'{name} needs the {extra} extra. Run: pip install "gymnasium[{extra}]"'
    return f"{name} could not be made: {describe(error)}. Check the environment and env_kwargs."
