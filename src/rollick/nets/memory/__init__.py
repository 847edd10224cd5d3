"""Memories: what lets a network use more than the latest observation."""

from rollick.nets.memory.base import Memory
from rollick.nets.memory.recurrent import Recurrent
from rollick.nets.memory.transformer import TransformerXL
from rollick.settings.memory import MemorySettings

__all__ = ["Memory", "build_memory"]


def build_memory(features: int, settings: MemorySettings) -> Memory:
    return (TransformerXL if settings.is_transformer else Recurrent)(features, settings)
