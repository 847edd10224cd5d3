"""The rules for settings that come from a saved run, which may be a stranger's."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from rollick.errors import InputError
from rollick.settings.base import Settings
from rollick.settings.fields import Section
from rollick.settings.own_algorithm import OwnAlgorithm
from rollick.settings.plain import Unsaved, from_plain
from rollick.settings.references import Reference
from rollick.settings.schedules import FunctionSchedule
from rollick.settings.traits import Trait

_OWN_PACKAGES = ("gymnasium", "rollick")


def unsaved_settings(settings: Settings) -> list[str]:
    """The settings that hold Python objects, which a run folder cannot store but resuming needs."""
    is_lost = isinstance(settings.algo, OwnAlgorithm) and not settings.algo.module
    values = from_plain(settings.written())
    return ["algo"] * is_lost + [
        name
        for name in needed_to_resume(settings)
        if any(isinstance(item, Unsaved) for item in _walk(values[name]))
    ]


def needed_to_resume(settings: Settings) -> list[str]:
    inputs = settings.names_with(Trait.INPUT_PATH)
    return [name for name in settings.names() if name not in inputs]


def require_saved(settings: Settings, names: Iterable[str]) -> None:
    """Refuse to go on where one of these settings held a Python object that was not stored."""
    for name in names:
        for item in _walk(getattr(settings, name)):
            if isinstance(item, Unsaved):
                raise InputError(
                    f"the run's {name} holds a Python object ({item.description}), which a run "
                    f"folder cannot store. Pass {name}= again, in Python."
                )


def require_consent(settings: Settings, names: Iterable[str]) -> None:
    """Refuse to go on where these settings name a module that the user has not imported.

    Importing runs code, so the user's own import, or `gym_packages`, is the consent.
    """
    require_imported(named_modules(settings, names))


def require_imported(modules: Iterable[str]) -> None:
    if missing := [module for module in modules if module not in sys.modules]:
        raise InputError(
            f"the run names code that Rollick does not import without your consent: "
            f"{', '.join(missing)}. If you trust it, add --gym-packages {' '.join(missing)}; "
            "in Python, import it first."
        )


def named_modules(settings: Settings, names: Iterable[str]) -> list[str]:
    """The third-party modules that using these settings would import."""
    modules: list[str] = []
    for name in names:
        value = getattr(settings, name)
        if name == "gym_packages":
            modules += value
        elif name in ("env", "eval_env") and isinstance(value, str):
            modules.append(value.rpartition(":")[0])
        else:
            named = (item for item in _walk(value) if isinstance(item, Reference | OwnAlgorithm))
            modules += [item.module for item in named]
    return [
        module
        for module in dict.fromkeys(modules)
        if module and module.partition(".")[0] not in _OWN_PACKAGES
    ]


def _walk(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Reference):
        value = [value.target, value.keywords]
    if isinstance(value, FunctionSchedule):
        value = [value.function]
    if isinstance(value, Section):
        value = dict(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk(item)
