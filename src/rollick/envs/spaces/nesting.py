"""Walking the Dicts and Tuples of a space."""

from collections.abc import Iterable, Iterator
from typing import Any

from gymnasium import spaces

Path = tuple[Any, ...]
"""The keys and indices that lead to a part."""


def walk(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each part that is not a Dict or a Tuple, in the space's own order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from walk(part, (*path, key))
    else:
        yield path, space


def nest(
    space: spaces.Space[Any], parts: Iterable[Any], as_dict: Any = dict, as_tuple: Any = tuple
) -> Any:
    """`parts`, one for each that `walk` gives, arranged as the space's members are."""
    parts = iter(parts)
    if isinstance(space, spaces.Dict):
        return as_dict([(key, nest(x, parts, as_dict, as_tuple)) for key, x in space.items()])
    if isinstance(space, spaces.Tuple):
        return as_tuple([nest(each, parts, as_dict, as_tuple) for each in space])
    return next(parts)


def name_of(whole: str, path: Path) -> str:
    """As Python indexes it: `observation['arm'][0]`."""
    return whole + "".join(f"[{key!r}]" for key in path)
