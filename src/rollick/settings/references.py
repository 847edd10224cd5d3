"""Settings that name the user's code: wrappers, encoders and callbacks.

A name from a file is only ever resolved to a class of the expected kind, so a file cannot have an
arbitrary function called.
"""

import importlib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from rollick.errors import InputError, describe, suggestion
from rollick.settings.fields import as_list
from rollick.settings.plain import Unsaved

DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


def import_packages(names: Any) -> None:
    """`gym_packages`, as it was given."""
    for name in as_list(names):
        import_module(str(name))


def import_module(name: str) -> ModuleType:
    """Import a module that the user named, looking in the working folder last."""
    if not DOTTED_NAME.fullmatch(name):
        raise InputError(f"{name!r} is not a module name; write one such as my_package.envs.")
    here = Path.cwd()
    package = name.partition(".")[0]
    if ((here / f"{package}.py").exists() or (here / package).is_dir()) and str(
        here
    ) not in sys.path:
        sys.path.append(str(here))
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise InputError(
            f"cannot import {name}: {describe(error)}. Check its spelling and that it is installed."
        ) from error


@dataclass(frozen=True)
class Reference:
    """A dotted name or a Python object, and the keyword arguments to call it with."""

    target: Any
    keywords: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, value: Any) -> "Reference":
        if isinstance(value, cls):
            return value
        target, keywords = value, None
        if isinstance(value, Mapping) and len(value) == 1:
            ((target, keywords),) = value.items()
        elif isinstance(value, tuple) and len(value) == 2:
            target, keywords = value
        if isinstance(target, str):
            usable = "." in target and DOTTED_NAME.fullmatch(target) is not None
        else:
            usable = not isinstance(target, Mapping | list | tuple | int | float | None)
        if not usable or not isinstance(keywords, Mapping | None):
            raise ValueError(
                f"{value!r:.80} is not a dotted name such as package.module.Class, "
                "or a mapping from one such name to its arguments"
            )
        return cls(target, dict(keywords or {}))

    @property
    def module(self) -> str:
        """The module that the name is in, if there is a name."""
        return self.target.rpartition(".")[0] if isinstance(self.target, str) else ""

    def written(self) -> Any:
        """The form that `parse` reads back. Only a module's own classes have a name to store."""
        name = self.target
        if isinstance(name, type) and name.__qualname__.isidentifier():
            name = f"{name.__module__}.{name.__qualname__}"
        if not isinstance(name, str):
            return Unsaved.of(name)
        return {name: self.keywords} if self.keywords else name

    def resolve(self, setting: str, kind: type) -> Any:
        """The object, or the named class, which must derive from `kind`."""
        if not isinstance(self.target, str):
            return self.target
        module_name, _, name = self.target.rpartition(".")
        module = import_module(module_name)
        found = getattr(module, name, None)
        if found is None:
            raise InputError(
                f"{setting}: {module_name} has no {name}.{suggestion(name, dir(module))} "
                f"Correct the name, or pass the class itself as {setting}= in Python."
            )
        # torch's own modules are no encoders, and some of them load files or run text.
        if not (isinstance(found, type) and issubclass(found, kind)) or _from_torch(found):
            raise InputError(
                f"{setting}: {self.target} is not a subclass of {kind.__name__} made for this "
                "purpose. Name a class that is, or pass the object itself in Python."
            )
        return found


def _from_torch(found: type) -> bool:
    return found.__module__.partition(".")[0] == "torch"


def one_or_many(value: Any) -> Any:
    is_pair = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
    return [value] if is_pair else as_list(value)


Named = Annotated[Reference, PlainValidator(Reference.parse)]
NamedList = Annotated[list[Named], BeforeValidator(one_or_many)]
