"""The arena's measurements, in metres. Travel is along +x."""

import itertools
import math
from typing import NamedTuple

from rollick.envs.tasks.two_wheel.model import Vector

ARENA_X = (-5.0, 45.0)
ARENA_Y = (-15.0, 15.0)
RIVER_X = (6.5, 33.5)
BRIDGE_WIDTH = 6.25
BRIDGE_PROFILE = ((6.07, 0.0), (17.5, 1.0), (22.5, 1.0), (33.93, 0.0))
"""(x, height) at the ends of its two 5-degree ramps."""
BRIDGE_FRICTION = 0.5
_DECK_THICKNESS = 0.2

GRASS, WATER, DECK, FINISH = "#cfe3b8", "#7db8e8", "#c9b79c", "#d1342f"


class Slab(NamedTuple):
    half_size: Vector
    center: Vector
    pitch: float = 0


def bridge_slabs() -> list[Slab]:
    """Boxes whose top faces follow the bridge's profile."""
    slabs, half = [], _DECK_THICKNESS / 2
    for (x0, z0), (x1, z1) in itertools.pairwise(BRIDGE_PROFILE):
        rise = math.atan2(z1 - z0, x1 - x0)
        size = math.hypot(x1 - x0, z1 - z0) / 2, BRIDGE_WIDTH / 2, half
        center = (x0 + x1) / 2 + half * math.sin(rise), 0, (z0 + z1) / 2 - half * math.cos(rise)
        slabs.append(Slab(size, center, -rise))
    return slabs


def bridge_height(x: float, y: float) -> float:
    """0 beside it."""
    for (x0, z0), (x1, z1) in itertools.pairwise(BRIDGE_PROFILE):
        if x0 <= x <= x1 and abs(y) <= BRIDGE_WIDTH / 2:
            return z0 + (z1 - z0) * (x - x0) / (x1 - x0)
    return 0.0
