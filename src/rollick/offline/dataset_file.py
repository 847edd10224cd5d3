"""The plain dataset file: named arrays in an `.npz` or a `.safetensors`."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from rollick.arrays import Array, Arrays
from rollick.runs.storage import write_tensors

SUFFIXES = (".npz", ".safetensors")
_PICKLE = "it is a pickle, which Rollick never reads. Save the arrays with numpy.savez"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, SafetensorError, NotImplementedError)


class _Lazy(Mapping[str, Array]):
    def __init__(self, names: list[str], read: Callable[[str], Array]) -> None:
        self._names, self._read = names, read

    def __getitem__(self, name: str) -> Array:
        try:
            return self._read(name)
        except (*_DAMAGE, ValueError, TypeError, AttributeError, MemoryError) as error:
            if "pickle" in str(error):
                raise ValueError(
                    f"{name} is a pickle of Python objects, which Rollick never reads. "
                    "Save it as an array of numbers"
                ) from None
            raise ValueError(f"{name} is damaged or cannot be read ({error})") from None

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@contextmanager
def open_columns(path: Path) -> Iterator[Mapping[str, Array]]:
    """The file's content decides its format, not its name. Raises ValueError with the cause."""
    with path.open("rb") as file:
        start = file.read(9)
        if not start:
            raise ValueError("it is empty")
        is_zip, is_safetensors = start.startswith(b"PK"), start[8:] == b"{"
        if not (is_zip or is_safetensors):
            raise ValueError(
                _PICKLE if start[0] == 0x80 else "it is not an .npz or .safetensors file"
            )
        file.seek(0)
        try:
            archive: Any = np.lib.npyio.NpzFile(file) if is_zip else safe_open(path, "numpy")
        except _DAMAGE as error:
            raise ValueError(f"it is cut off or damaged ({error}). Copy it again") from None
        with archive:
            names = list(archive.keys())
            if any(name.endswith("data.pkl") for name in names):
                raise ValueError(_PICKLE)
            yield _Lazy(names, archive.__getitem__ if is_zip else archive.get_tensor)


def write_columns(path: Path, suffix: str, columns: Arrays) -> None:
    arrays: dict[str, Any] = {name: np.ascontiguousarray(each) for name, each in columns.items()}
    if suffix == ".npz":
        with path.open("wb") as file:
            np.savez(file, **arrays)
    else:
        write_tensors(path, arrays)
