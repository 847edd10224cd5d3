"""What a callback can do to an environment: set an attribute or call a method, through wrappers."""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
from gymnasium.vector import VectorWrapper

from rollick.errors import suggestion
from rollick.storable import unpack

_ABSENT = object()
_THE_COLLECTORS = ("reset", "step", "close")


class Change(NamedTuple):
    name: str
    is_call: bool
    """Otherwise the attribute is set to the only argument."""
    content: Any
    """A list of the arguments and a dict of the keywords."""
    is_storable: bool = True
    """Then the `content` is packed, and each environment gets a copy of its own."""
    generators: list[Any] | None = None
    """If it drew from the environments' generators, the state that each had before."""

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        arguments, keywords = unpack(self.content) if self.is_storable else self.content
        return arguments, keywords

    def apply(self, env: Any) -> Any:
        """Returns what a method does."""
        if (layer := owner(env, self.name)) is None:
            raise AttributeError(f"it has no {self.name}")
        arguments, keywords = self.arguments()
        if self.is_call:
            return getattr(layer, self.name)(*arguments, **keywords)
        return setattr(layer, self.name, *arguments)


def check_name(name: Any, is_call: bool) -> None:
    """Raise ValueError for what is out of reach in every environment."""
    if not (isinstance(name, str) and name.isidentifier()) or name.startswith("__"):
        raise ValueError(
            f"{name!r:.60} is not the name of an attribute. For one of an inner object, give the "
            "environment a method"
        )
    if is_call and name in _THE_COLLECTORS:
        raise ValueError(f"only the run itself may {name} its environments")


def owner(env: Any, name: str) -> Any:
    """The outermost wrapper that has the attribute, or the environment inside them, or None.

    A wrapper that only passes it on through `__getattr__` does not count. Setting it there would
    hide the real one, and change nothing.
    """
    *wrappers, core = _layers(env)
    for wrapper in wrappers:
        if inspect.getattr_static(wrapper, name, _ABSENT) is not _ABSENT:
            return wrapper
    return core if hasattr(core, name) else None


def unsupported_reason(env: Any, name: str, is_call: bool) -> str | None:
    """Why the attribute cannot be reached, or cannot be called."""
    if (layer := owner(env, name)) is None:
        hint = suggestion(name, (each for part in _layers(env) for each in dir(part)))
        return missing(name) + hint
    if is_call and not callable(getattr(layer, name)):
        return f"{name} is no method. Use set_env_attr or get_env_attr."
    return None


def missing(name: str) -> str:
    return f"neither the environment nor any of its wrappers has {name!r}."


def _layers(env: Any) -> Iterator[Any]:
    yield env
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        yield (env := env.env)
