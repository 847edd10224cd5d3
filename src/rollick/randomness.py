"""A run's random streams: its own, derived from its seed, and the process-wide ones.

Users' environments and encoders often draw from `random`, `numpy.random` or torch's generator, so
those are seeded, saved and restored too. torch is touched only where it is already imported.
"""

import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from rollick.arrays import State


def derive_seed(seed: int, purpose: str, number: int = 0) -> int:
    """A seed below 2**31 that is independent for each purpose and number."""
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), number])
    return int(sequence.generate_state(1)[0] >> 1)


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in _torch_generators().values():
        generator.manual_seed(seed)


def global_state() -> State:
    _, words, spare = random.getstate()
    torch = {name: generator.get_state().numpy() for name, generator in _torch_generators().items()}
    return {
        "python": [np.array(words, np.uint32), spare],
        "numpy": np.random.get_state(legacy=False),
        "torch": torch,
    }


def restore_globals(state: State) -> None:
    words, spare = state["python"]
    random.setstate((random.Random.VERSION, tuple(words.tolist()), spare))
    np.random.set_state(state["numpy"])
    for name, generator in _torch_generators().items():
        if name in state["torch"]:
            generator.set_state(sys.modules["torch"].from_numpy(state["torch"][name]))


@contextmanager
def own_globals(seed: int) -> Iterator[None]:
    """Seed the process-wide generators for a block, and then put them back as they were."""
    before = global_state()
    seed_globals(seed)
    try:
        yield
    finally:
        restore_globals(before)


def _torch_generators() -> dict[str, Any]:
    if (torch := sys.modules.get("torch")) is None:
        return {}
    generators = {"cpu": torch.default_generator}
    if torch.cuda.is_initialized():
        generators |= {f"cuda:{n}": each for n, each in enumerate(torch.cuda.default_generators)}
    if torch.backends.mps.is_available():
        mps = torch.mps  # Its generator is public only through these functions.
        generators["mps"] = SimpleNamespace(
            manual_seed=mps.manual_seed, get_state=mps.get_rng_state, set_state=mps.set_rng_state
        )
    return generators
