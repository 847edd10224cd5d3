"""The `.zip` of a saved agent, and the normaliser that may lie beside it."""

import base64
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rollick.arrays import Arrays
from rollick.compat.sb3.pickles import Record, constant_in, read_pickle
from rollick.errors import InputError, describe

LARGEST_WEIGHTS, LARGEST_OTHER = 1_000_000_000, 100_000_000
"""In bytes, unpacked."""
_SERIALIZED = ":serialized:"


class Archive(NamedTuple):
    path: Path
    data: dict[str, Any]
    """The agent's attributes. Those that JSON cannot hold are pickles, which `field` reads."""
    weights: Arrays
    variables: Arrays

    @classmethod
    def read(cls, path: Path) -> "Archive":
        with reading(path), zipfile.ZipFile(path) as file:
            names = file.namelist()
            if "policy.pth" not in names or "data" not in names:
                raise ValueError("it has no policy.pth and data, as Stable-Baselines3's agents do")
            data = dict(json.loads(_member(file, "data", LARGEST_OTHER)))
            others = [each for each in ("pytorch_variables.pth", "tensors.pth") if each in names]
            variables = _tensors(file, others[0]) if others else {}
            return cls(path, data, _tensors(file, "policy.pth"), variables)

    def field(self, name: str) -> Any:
        with reading(f"{self.path}, in {name}"):
            content = self._pickle(name)
            return self.data.get(name) if content is None else read_pickle(content)

    def schedule(self, name: str) -> Any:
        """Its value if that is constant. A function is never read, and gives None."""
        with reading(f"{self.path}, in {name}"):
            content = self._pickle(name)
            return self.data.get(name) if content is None else constant_in(content)

    def _pickle(self, name: str) -> bytes | None:
        value = self.data.get(name)
        text = value.get(_SERIALIZED) if isinstance(value, dict) else None
        return None if text is None else base64.b64decode(text)


def read_normalizer(path: Path) -> dict[str, Any]:
    """A `VecNormalize`'s attributes."""
    with reading(path):
        if path.stat().st_size > LARGEST_OTHER:
            raise ValueError(f"it has over {LARGEST_OTHER:,} bytes")
        record = read_pickle(path.read_bytes())
        if not (isinstance(record, Record) and record.kind == "VecNormalize"):
            raise ValueError("it is not what VecNormalize.save writes")
        return dict(record.state)


@contextmanager
def reading(source: object) -> Iterator[None]:
    """A stranger's file can be wrong in any way, and each is bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"it is damaged ({describe(error):.200})"
        reason = str(error) if type(error) is ValueError else reason
        raise InputError(f"cannot import {source}: {reason}.") from error


def _member(file: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if (size := file.getinfo(name).file_size) > limit:
        raise ValueError(f"its {name} has {size:,} bytes, and the limit is {limit:,}")
    with file.open(name) as member:
        return member.read(size)


def _tensors(file: zipfile.ZipFile, name: str) -> Arrays:
    content = io.BytesIO(_member(file, name, LARGEST_WEIGHTS))
    inner = zipfile.ZipFile(content).infolist() if zipfile.is_zipfile(content) else []
    if sum(each.file_size for each in inner) > LARGEST_WEIGHTS:
        raise ValueError(f"its {name} unpacks to over {LARGEST_WEIGHTS:,} bytes")
    content.seek(0)
    try:
        tensors = torch.load(content, "cpu", weights_only=True) or {}
    except Exception as error:
        if named := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(f"its {name} names {named[1]!r:.80}, which is never loaded") from None
        raise ValueError(f"its {name} is damaged") from error
    tensors = {key: each for key, each in tensors.items() if each is not None}
    if sum(4 * each.numel() for each in tensors.values()) > LARGEST_WEIGHTS:
        raise ValueError(f"its {name} unpacks to over {LARGEST_WEIGHTS:,} bytes")
    if not all(each.isfinite().all() for each in tensors.values()):
        raise ValueError(f"its {name} has numbers that are not finite")
    return {key: each.detach().float().numpy() for key, each in tensors.items()}
