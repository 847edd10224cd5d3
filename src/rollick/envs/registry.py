"""From an id to its registered spec and its family."""

import importlib
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from rollick.envs.foreign import OLD_GYM
from rollick.errors import InputError, suggestion
from rollick.extras import install_command
from rollick.notices import warn
from rollick.settings.references import import_module

_FAMILIES = {
    "atari": "ale_py",
    "minigrid": "minigrid",
    "memory_gym": "memory_gym",
    "popgym": "popgym",
    "mujoco": "gymnasium.envs.mujoco",
    "box2d": "gymnasium.envs.box2d",
    "robot": "rollick.envs.tasks.two_wheel",
}
"""The package that holds each family's entry points."""
_REGISTERED_ON_IMPORT = ("atari", "minigrid", "memory_gym", "popgym")
_OTHER_REGISTRARS = {
    r"BulletEnv-": "pybullet_envs_gymnasium",
    r"^(parking|highway)": "highway_env",
    r"^Panda": "panda_gym",
    r"^(Fetch|PointMaze|AntMaze|Hand|Adroit)": "gymnasium_robotics",
}
"""By the ids that they hold. The Zoo imports these too, so its users never name them."""


def family(spec: EnvSpec) -> str | None:
    entry = spec.entry_point
    module = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
    return next(
        (name for name, package in _FAMILIES.items() if f"{module}.".startswith(f"{package}.")),
        None,
    )


def with_version(env: Any, packages: Sequence[str]) -> Any:
    """An id with its version spelt out, so that a stored run always means the same task."""
    if not isinstance(env, str):
        return env
    for package in packages:
        import_module(package)
    module, colon, _ = env.rpartition(":")
    return module + colon + find_spec(env).id


def find_spec(env_id: str) -> EnvSpec:
    """The registered spec. Workers get this, since they may never see the registration."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    waiting, missing = list(_REGISTERED_ON_IMPORT), []
    while (found := _registered(name)) is None and waiting:
        try:
            importlib.import_module(_FAMILIES[extra := waiting.pop(0)])
        except ImportError:
            missing.append(f" If it is one of {extra}'s, run: {install_command(extra)}.")
    for pattern, package in _OTHER_REGISTRARS.items():
        if found is None and re.search(pattern, name):
            try:
                importlib.import_module(package)
            except ImportError:
                missing = [f" It needs {package}: pip install {package.replace('_', '-')}."]
            found = _registered(name)
    if found is None and _is_known_to_gym(name):
        raise InputError(f"{name} is registered with gym. {OLD_GYM}")
    if found is None:
        raise InputError(
            f"no environment is registered as {name!r}.{suggestion(name, gymnasium.registry)} "
            "If a package registers it, name that with --gym-packages (gym_packages= in Python)."
            + "".join(missing)
        )
    if found.id != name:
        warn(f"{env_id} names no version; taking the latest, {found.id}.")
    return found


def _is_known_to_gym(name: str) -> bool:
    registry = getattr(sys.modules.get("gym.envs"), "registry", ())
    return name in getattr(registry, "env_specs", registry)  # A dict only from gym 0.24.


def _registered(name: str) -> EnvSpec | None:
    with suppress(gymnasium.error.Error):
        namespace, bare_name, version = parse_env_id(name)
        if version is None and name not in gymnasium.registry:
            name = get_env_id(namespace, bare_name, find_highest_version(namespace, bare_name))
    return gymnasium.registry.get(name)
