"""Settings that hold the user's Python objects, made fit for runs in other processes."""

import functools
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import cloudpickle

from rollick.envs.building import Recipe, build_envs, ready_made_size
from rollick.errors import InputError, describe
from rollick.notices import warn
from rollick.settings.base import Settings
from rollick.settings.plain import Unsaved, to_plain
from rollick.settings.stored import unsaved_settings


def objects_in(settings: Settings) -> dict[str, Any]:
    """The settings that another process could not make from their written form."""
    in_script = (name for name, each in settings.written().items() if "__main__" in str(each))
    return {name: getattr(settings, name) for name in (*unsaved_settings(settings), *in_script)}


def for_many_runs(settings: Settings) -> Settings:
    """`settings`, if workers can each start a run from them. A nameless `env` gets a name."""
    if isinstance(getattr(settings, "save_replay_buffer", None), str):
        raise InputError("these runs cannot share a file. Give --save-replay-buffer alone.")
    if isinstance(settings.pretrain_buffer, Unsaved):
        raise InputError("these runs cannot share data in memory. Save it, and name the file.")
    for name, value in objects_in(settings).items():
        if ready_made_size(value):
            raise InputError(f"each run needs an {name} of its own. Pass an id or a function.")
        try:
            cloudpickle.dumps(value)
        except Exception as error:
            raise InputError(
                f"{name} cannot be sent to a worker: {describe(error)}. "
                "Open files and connections inside it, and not before."
            ) from error
    env = settings.env
    if not callable(env) or not getattr(env, "__qualname__", "<lambda>").endswith("<lambda>"):
        return settings
    # Stored runs know a function only by its name, so it is named after what it makes.
    named: Any = functools.partial(env)
    with closing(build_envs(env, 1, Recipe.of(settings, settings.env_kwargs))) as envs:
        named.__name__ = named.__qualname__ = envs.name
    names = ["env", "eval_env"] if settings.eval_env is env else ["env"]
    return settings.model_copy(update=dict.fromkeys(names, named))


def warn_of_names(earlier: str, names: Iterable[str], remedy: str) -> None:
    warn(
        f"{earlier} count as these, by the names of their {', '.join(sorted(names))}. "
        f"If that code has changed since, use another {remedy}."
    )


def name_of(value: Any) -> Any:
    """For tables and folders: a function or another object by its name, and data as it is."""
    if isinstance(value, dict):
        return {key: name_of(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(name_of, value)]
    if isinstance(plain := to_plain(value), dict):
        return Unsaved.of(value).short_name
    return value if isinstance(value, str) else plain
