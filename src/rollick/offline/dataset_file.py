"""Dataset files: telling their formats apart, and those that hold named arrays."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from rollick.arrays import Array, Arrays
from rollick.extras import import_extra
from rollick.offline.arrays import NamedArrays
from rollick.offline.csv_file import CSVColumns
from rollick.offline.tables import ParquetColumns
from rollick.runs.storage import write_tensors
from rollick.settings.datasets import Columns

SUFFIXES = (".npz", ".safetensors")
"""Those that can be written."""
_NOT_TEXT = {
    **dict.fromkeys(SUFFIXES, "it is not an .npz or .safetensors file"),
    **dict.fromkeys((".h5", ".hdf5"), "it is not an HDF5 file"),
    ".parquet": "it is not a Parquet file",
    ".npy": "it is a single array. Save several, by name, with numpy.savez",
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst"), "it is compressed. Unpack it first"),
}
_PICKLE = "it is a pickle, which Rollick never reads. Save the arrays with numpy.savez"
_WORKBOOK = "it is a spreadsheet's own file. Save the sheet as CSV"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, SafetensorError, NotImplementedError)

_Opened = tuple[list[str], Callable[[str], Array]]
"""A file's names, and what reads an array."""


class _FileArrays(NamedArrays):
    """The file is open only while an array is read."""

    def __init__(self, path: Path, opener: Callable[[Path], AbstractContextManager[_Opened]]):
        self._path, self._opener = path, opener
        try:
            with opener(path) as (names, _):
                super().__init__(names)
        except (*_DAMAGE, OSError, RuntimeError) as error:
            raise ValueError(f"it is cut off or damaged ({error}). Copy it again") from None

    def __getitem__(self, name: str) -> Array:
        try:
            with self._opener(self._path) as (_, read):
                return read(name)
        except (*_DAMAGE, OSError, ValueError, TypeError, AttributeError, MemoryError) as error:
            if "pickle" in str(error):
                raise ValueError(
                    f"{name} is a pickle of Python objects, which Rollick never reads. "
                    "Save it as an array of numbers"
                ) from None
            raise ValueError(f"{name} is damaged or cannot be read ({error})") from None


def read_columns(path: Path, columns: Columns) -> NamedArrays:
    """The file's content decides its format, not its name. Raises ValueError with the cause."""
    with path.open("rb") as file:
        start = file.read(9)
    if not start:
        raise ValueError("it is empty")
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return _FileArrays(path, _npz)
    if start[4:] == b"\0\0\0\0{":
        return _FileArrays(path, _safetensors)
    if start.startswith(b"\x89HDF"):
        return _FileArrays(path, _hdf5)
    if start.startswith(b"PAR1\x15"):
        return ParquetColumns(path, columns)
    if start[0] == 0x80 or start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(_PICKLE if start[0] == 0x80 else _WORKBOOK)
    if problem := _NOT_TEXT.get(path.suffix.lower()):
        raise ValueError(problem)
    return CSVColumns(path, columns)


@contextmanager
def _npz(path: Path) -> Iterator[_Opened]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        names = list(archive.keys())
        if any(name.endswith("data.pkl") for name in names):
            raise ValueError(_PICKLE)
        if {"[Content_Types].xml", "content.xml"} & {*names}:
            raise ValueError(_WORKBOOK)
        yield names, archive.__getitem__


@contextmanager
def _safetensors(path: Path) -> Iterator[_Opened]:
    with safe_open(path, "numpy") as archive:
        yield list(archive.keys()), archive.get_tensor


@contextmanager
def _hdf5(path: Path) -> Iterator[_Opened]:
    h5py, arrays = import_extra("h5py", "data"), {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = item

    def read(name: str) -> Array:
        if arrays[name].external or arrays[name].is_virtual:
            raise ValueError("its values are in other files, which are never opened")
        return arrays[name][()]

    with h5py.File(path, "r") as file:
        file.visititems(note)  # It follows no link to another file.
        yield list(arrays), read


def write_columns(path: Path, suffix: str, columns: Arrays) -> None:
    arrays: dict[str, Any] = {name: np.ascontiguousarray(each) for name, each in columns.items()}
    if suffix == ".npz":
        with path.open("wb") as file:
            np.savez(file, **arrays)
    else:
        write_tensors(path, arrays)
