"""The value of `algo` where the algorithm is a user's class. Nothing here imports a module."""

import inspect
import sys
from typing import Any, Self


class OwnAlgorithm(str):
    """The text `module:Class`, which is all that a run stores, with the class itself at hand.

    The text alone does not find a class that was made in a function, or that has moved since.
    """

    agent: Any
    built_in: str
    """The algorithm whose settings its own derive from. It is empty if there is none."""

    @classmethod
    def of(cls, name: str, agent: Any, built_in: str) -> Self:
        result = cls(name)
        result.agent, result.built_in = agent, built_in
        return result

    @property
    def module(self) -> str:
        """The module to import. It is empty where that is not enough to find the class."""
        return self.partition(":")[0] if find_imported(self) is self.agent else ""


def is_own(algo: Any) -> bool:
    """Whether it is a class or has the form `module:Class`, unlike the name of a built-in."""
    return isinstance(algo, type) or (isinstance(algo, str) and ":" in algo)


def built_in_name(algo: str) -> str:
    """The algorithm whose search space and other tools' conventions apply to this one."""
    return algo.built_in if isinstance(algo, OwnAlgorithm) else algo


def find_imported(name: str) -> Any:
    """What `module:Class` names among the modules that are imported already, or None."""
    module, _, path = name.partition(":")
    found = sys.modules.get(module)
    for part in path.split("."):
        # A module's own `__getattr__` may import others.
        found = inspect.getattr_static(found, part, None)
    return found
