"""Drawing to files, with no display and without touching pyplot's state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rollick.arrays import Array
from rollick.runs.storage import atomic_write

_STYLE: Any = {
    "text.parse_math": False,  # A dollar sign in a user's name is just that.
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "font.size": 9,
}


@contextmanager
def drawing(path: Path, width: float = 7, height: float = 3.5) -> Iterator[Figure]:
    """A figure, in inches, that is saved as a PNG when the block ends."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        yield figure
        with atomic_write(path) as temporary:
            figure.savefig(temporary, format="png", dpi=100)


def rolling_mean(values: Array, window: int) -> Array:
    """Of the latest `window` values, or of all so far where there are fewer."""
    sums, ends = np.concatenate([[0], np.cumsum(values)]), np.arange(1, len(values) + 1)
    starts = np.maximum(ends - window, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)
