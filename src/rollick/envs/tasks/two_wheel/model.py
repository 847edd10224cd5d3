"""A robot's masses and shapes, which both simulators build from.

The frame is the axle's: its origin is midway between the wheels, x is forward, y left and z up.
"""

import math
from typing import NamedTuple

Vector = tuple[float, float, float]
ORIGIN: Vector = 0.0, 0.0, 0.0
_TALL_HEIGHT, _TALL_RIM_SPEED = 0.8, 0.4 * 6.15


class Shape(NamedTuple):
    kind: str
    """`box`, `cylinder` or `sphere`."""
    size: tuple[float, ...]
    """As in URDF: a box's three sides, or a radius and any length."""
    center: Vector = ORIGIN
    rpy: Vector = ORIGIN
    """Roll, pitch and yaw about the fixed x, y and z axes, in that order."""


class Body(NamedTuple):
    """All that is not a wheel."""

    mass: float
    center: Vector
    inertia: tuple[float, ...]
    """About its centre: xx, yy, zz, xy, xz and yz."""
    shapes: list[Shape]

    @classmethod
    def box(cls, size: Vector, mass: float) -> "Body":
        """A solid one that stands on the axle."""
        x, y, z = (side**2 for side in size)
        moments = [_rounded(mass * each / 12) for each in (y + z, x + z, x + y)]
        center = 0.0, 0.0, size[2] / 2
        return cls(mass, center, (*moments, 0, 0, 0), [Shape("box", size, center)])


class Wheel(NamedTuple):
    mass: float
    radius: float
    width: float
    axial_inertia: float
    other_inertia: float

    @classmethod
    def disc(cls, mass: float, radius: float, width: float) -> "Wheel":
        moments = mass * radius**2 / 2, mass * (3 * radius**2 + width**2) / 12
        return cls(mass, radius, width, *map(_rounded, moments))

    @property
    def shape(self) -> Shape:
        return Shape("cylinder", (self.radius, self.width), rpy=(1.5707963268, 0, 0))


class Robot(NamedTuple):
    body: Body
    wheel: Wheel
    track_width: float
    top_speed: float
    """Of a wheel's target, in rad/s."""

    @property
    def tempo(self) -> float:
        """How much faster than the tall robot it falls: a pendulum's rate goes by its length."""
        return math.sqrt(_TALL_HEIGHT / self.body.center[2])

    @property
    def pace(self) -> float:
        """Its top speed over the tall robot's."""
        return self.wheel.radius * self.top_speed / _TALL_RIM_SPEED

    @property
    def balanced_lean(self) -> float:
        """At which the body's centre is over the axle."""
        return -math.atan2(self.body.center[0], self.body.center[2])


def _rounded(moment: float) -> float:
    """To the digits that the tall robot was released with, so that its episodes stay the same."""
    return float(f"{moment:.6f}" if moment >= 0.1 else f"{moment:.6g}")
