"""The one checkpoint format: a safetensors file of named sections.

A section is a tree of plain values and arrays. The tree is JSON in the file's metadata, with each
array replaced by its tensor's name and CRC-32. Reading one section touches no other's tensors.
"""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from rollick.arrays import Arrays, State, Unstacked
from rollick.errors import InputError
from rollick.runs.storage import FORMAT_VERSION, atomic_write, check_version, write_tensors

_VERSION_KEY = "rollick_format_version"
_OPTIONAL = "/seed"
"""The part of a new run's state that may be None later."""


def write(path: Path, sections: dict[str, State]) -> None:
    tensors: Arrays = {}
    metadata = {_VERSION_KEY: str(FORMAT_VERSION)}
    for name, tree in sections.items():
        metadata[name] = json.dumps(_extract_arrays(tree, name, tensors))
        metadata[f"{name}_crc32"] = str(zlib.crc32(metadata[name].encode()))
    with atomic_write(path) as temporary:
        write_tensors(temporary, tensors, metadata)


def read(path: Path, *sections: str) -> list[State]:
    with reading(path), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        if _VERSION_KEY not in metadata:
            raise InputError(f"{path} is a safetensors file, but not a Rollick checkpoint.")
        check_version(metadata[_VERSION_KEY], path)

        def insert_array(node: dict[str, Any]) -> Any:
            if "$tensor" not in node:
                return node
            array = np.require(file.get_tensor(node["$tensor"]), requirements="W")
            if zlib.crc32(array.data) != node["crc32"]:
                raise ValueError(f"the checksum of {node['$tensor']} is wrong")
            return array

        for name in sections:
            if str(zlib.crc32(metadata[name].encode())) != metadata[f"{name}_crc32"]:
                raise ValueError(f"the checksum of its {name} section is wrong")
        return [json.loads(metadata[name], object_hook=insert_array) for name in sections]


def read_all(path: Path) -> dict[str, State]:
    with reading(path), safe_open(path, "numpy") as file:
        names = [key for key in file.metadata() if f"{key}_crc32" in file.metadata()]
    return dict(zip(names, read(path, *names), strict=True))


def read_values(path: Path, section: str) -> State:
    """A section's plain values, unchecked and without the time that its arrays take to read."""
    with reading(path), safe_open(path, "numpy") as file:
        return json.loads(file.metadata()[section])


def require_like(stored: Any, fresh: Any, name: str) -> None:
    """Raise ValueError unless `stored` has the kinds of value that a new run's state has.

    Checksums find damage. This finds a file that was written wrongly, before a run trips over it.
    """
    if isinstance(fresh, dict) and isinstance(stored, dict):
        for key in fresh.keys() & stored.keys():
            require_like(stored[key], fresh[key], f"{name}/{key}")
    elif isinstance(fresh, list | tuple) and isinstance(stored, list):
        for item, model in zip(stored, fresh, strict=False):
            require_like(item, model, name)
    elif fresh is None or (stored is None and name.endswith(_OPTIONAL)):
        return
    elif isinstance(fresh, np.ndarray | torch.Tensor):
        if not isinstance(stored, np.ndarray):
            raise ValueError(f"{name} is not an array")
    elif type(stored) is not type(fresh.item() if isinstance(fresh, np.generic) else fresh):
        raise ValueError(f"{name} is {stored!r:.40}, which is not like {fresh!r:.40}")


def copied(node: Any) -> Any:
    """A tree that later training leaves as it is, so long as no step is stored.

    A replay's `arrays` are shared: they are large, and only storing changes them.
    """
    if isinstance(node, dict):
        return {key: item if key == "arrays" else copied(item) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [copied(item) for item in node]
    if isinstance(node, torch.Tensor):
        return node.detach().clone()
    return node.copy() if isinstance(node, np.ndarray) else node


def holds(path: Path, section: str) -> bool:
    with reading(path), safe_open(path, "numpy") as file:
        return section in (file.metadata() or {})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or restore a checkpoint into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}.") from error
    except SafetensorError as error:
        raise InputError(
            f"{path} is cut off, or is not a safetensors file ({error}). Rollick never reads "
            "pickles. Copy the file again, or use another checkpoint."
        ) from error
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path} is damaged or does not fit: {reason}. Copy it again, or use another one."
        ) from error


def _extract_arrays(node: Any, name: str, tensors: Arrays) -> Any:
    if isinstance(node, Unstacked):
        node = np.array(list(node))
    if isinstance(node, torch.Tensor):
        node = node.cpu().numpy()
    if isinstance(node, np.ndarray):
        tensors[name] = np.asarray(node, order="C")
        return {"$tensor": name, "crc32": zlib.crc32(tensors[name].data)}
    if isinstance(node, dict):
        return {key: _extract_arrays(item, f"{name}/{key}", tensors) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [
            _extract_arrays(item, f"{name}/{index}", tensors) for index, item in enumerate(node)
        ]
    return node.item() if isinstance(node, np.generic) else node
