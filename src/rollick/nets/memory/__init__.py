"""Memories: what lets a network use more than the latest observation."""

from collections.abc import Callable

from rollick.nets.memory.base import Memory
from rollick.nets.memory.mamba import Mamba2
from rollick.nets.memory.mingru import MinGRU
from rollick.nets.memory.recurrent import Recurrent
from rollick.nets.memory.transformer import TransformerXL
from rollick.settings.memory import MemorySettings

__all__ = ["Memory", "build_memory"]

_KINDS: dict[str, Callable[[int, MemorySettings], Memory]] = {
    **dict.fromkeys(["trxl", "gtrxl"], TransformerXL),
    **dict.fromkeys(["lstm", "gru"], Recurrent),
    "mamba2": Mamba2,
    "mingru": MinGRU,
}


def build_memory(features: int, settings: MemorySettings) -> Memory:
    return _KINDS[settings.kind](features, settings)
