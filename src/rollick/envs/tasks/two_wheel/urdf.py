"""Reading a user's two-wheel URDF, in whatever frames it has, as a `Robot`."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from rollick.arrays import Array
from rollick.envs.tasks.two_wheel.model import Body, Shape, Vector, Wheel
from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.fields import number

_LARGEST_FILE = 10_000_000
_SIZES = {"box": {"size": 3}, "cylinder": {"radius": 1, "length": 1}, "sphere": {"radius": 1}}
_MOMENTS = {
    "ixx": (0, 0),
    "iyy": (1, 1),
    "izz": (2, 2),
    "ixy": (0, 1),
    "ixz": (0, 2),
    "iyz": (1, 2),
}
_MARGIN = 1e-4
_ASKEW, _UNEQUAL = 0.02, 0.01
"""What is put down to rounding: in radians, and as a fraction of a radius."""


class _Link(NamedTuple):
    element: Element
    pose: Array
    """[4, 4], in the root's frame, with every joint at 0."""


def read_urdf(path: Path, wheel_radius: float | None) -> tuple[Body, Wheel, float]:
    """The last is the track's width. `wheel_radius` takes the place of the file's."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"it has over {_LARGEST_FILE:,} bytes")
        # Python's parser fetches no entities, and limits their growth.
        root = ElementTree.parse(path).getroot()
        if root.tag != "robot" or any("xacro" in each.tag for each in root.iter()):
            raise ValueError("it is not a plain URDF. If it has macros, run xacro on it first")
        if root.find("link/collision/geometry/mesh") is not None:
            notify("%s has meshes, which are not read: only its other shapes collide.", path)
        return _measured(*_parts(root), wheel_radius)
    except OSError as error:
        reason = error.strerror
        raise InputError(f"robot: {path} is not tall, desk or a URDF file: {reason}.") from None
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        raise InputError(f"robot: {path}: {error}.") from None


def _parts(root: Element) -> tuple[list[_Link], list[list[_Link]], list[Array]]:
    """The body's links, each wheel's, and each wheel's axis."""
    links = {each.get("name"): each for each in root.findall("link")}
    joints = {_attribute(each, "child", "link"): each for each in root.findall("joint")}
    moving = [each for each in joints.values() if each.get("type") != "fixed"]
    if [each.get("type") in ("continuous", "revolute") for each in moving] != [True, True]:
        names = ", ".join(f"{each.get('name')} ({each.get('type')})" for each in moving)
        raise ValueError(f"only its two wheels may move, but it has {names or 'no such joint'}")
    if len(roots := links.keys() - joints.keys()) != 1 or joints.keys() - links.keys():
        raise ValueError("its links and joints must make one tree")
    children: dict[str | None, list[str]] = {}
    for child, joint in joints.items():
        children.setdefault(_attribute(joint, "parent", "link"), []).append(child)

    parts: list[list[_Link]] = [[]]
    axes, waiting = [], [(roots.pop(), np.eye(4), 0)]
    for name, pose, part in waiting:
        parts[part].append(_Link(links[name], pose))
        for child in children.get(name, ()):
            own, placed = part, pose @ _origin(joint := joints[child])
            if joint in moving:
                axes.append(placed[:3, :3] @ _numbers(joint.find("axis"), "xyz", 3, "1 0 0"))
                own = len(parts)
                parts.append([])
            waiting.append((child, placed, own))
    if len(waiting) != len(links):
        raise ValueError("its links and joints must make one tree")
    return parts[0], parts[1:], axes


def _measured(
    body: list[_Link], wheels: list[list[_Link]], axes: list[Array], radius: float | None
) -> tuple[Body, Wheel, float]:
    masses, centers, inertias = zip(*(_inertial(x, "a wheel") for x in wheels), strict=True)
    tyres = [_tyre(each, radius) for each in wheels]
    if abs(tyres[0].size[0] / tyres[1].size[0] - 1) > _UNEQUAL:
        raise ValueError("its wheels differ in radius")
    first, second = (
        center if tyre.kind == "mesh" else np.array(tyre.center)
        for tyre, center in zip(tyres, centers, strict=True)
    )
    frame, track = _axle_frame(first, second, axes), float(np.linalg.norm(first - second))
    left, radius = frame[:3, 1], tyres[0].size[0]
    axial = float(np.mean([left @ each @ left for each in inertias]))
    other = (float(np.mean([each.trace() for each in inertias])) - axial) / 2
    width = tyres[0].size[1] if tyres[0].kind == "cylinder" else radius / 4

    body = [_Link(each.element, np.linalg.inv(frame) @ each.pose) for each in body]
    mass, center, inertia = _inertial(body, "the body")
    if center[2] <= 0:
        raise ValueError("the body's centre of mass must be above the axle, with z up")
    moments = tuple(float(inertia[each]) for each in _MOMENTS.values())
    shapes = [each for link in body for each in _shapes(link, "collision")]
    wheel = Wheel(sum(masses) / 2, radius, width, axial, other)
    return Body(mass, _vector(center), moments, shapes), wheel, track


def _axle_frame(first: Array, second: Array, axes: list[Array]) -> Array:
    """Forward is the root's +x or, where the axle lies along that, its +y."""
    left = (first - second) / (np.linalg.norm(first - second) or 1)
    is_along = [np.linalg.norm(np.cross(x, left)) < _ASKEW * np.linalg.norm(x) for x in axes]
    if not (left.any() and all(is_along) and abs(left[2]) < _ASKEW):
        raise ValueError("its wheels must stand apart on one level axle, with z up")
    forward = np.cross(left, [0, 0, 1])
    forward /= np.linalg.norm(forward) * np.sign(forward[abs(forward).argmax()])
    frame = np.eye(4)
    frame[:3] = np.column_stack(
        [forward, np.cross([0, 0, 1], forward), [0, 0, 1], (first + second) / 2]
    )
    return frame


def _tyre(wheel: list[_Link], radius: float | None) -> Shape:
    """Its widest round shape."""
    for purpose in ("collision", "visual"):
        if shapes := [x for link in wheel for x in _shapes(link, purpose) if x.kind != "box"]:
            tyre = max(shapes, key=lambda each: each.size[0])
            return tyre._replace(size=(radius or tyre.size[0], *tyre.size[1:]))
    if radius is None:
        raise ValueError("a wheel is not a cylinder or a sphere, so give wheel_radius too")
    return Shape("mesh", (radius,))


def _inertial(links: list[_Link], what: str) -> tuple[float, Array, Array]:
    """Their mass, its centre, and their inertia about that, by the parallel axis theorem."""
    masses, centers, inertia = [], [], np.zeros((3, 3))
    for element, pose in links:
        if (given := element.find("inertial")) is not None:
            own, placed = np.zeros((3, 3)), pose @ _origin(given)
            for name, (row, column) in _MOMENTS.items():
                own[row, column] = own[column, row] = _numbers(given.find("inertia"), name, 1)[0]
            inertia += placed[:3, :3] @ own @ placed[:3, :3].T
            masses += _numbers(given.find("mass"), "value", 1)
            centers.append(placed[:3, 3])
    if sum(masses) <= 0 or min(masses) < 0:
        raise ValueError(f"{what} needs an <inertial> with a positive mass")
    center = np.average(centers, 0, masses)
    for mass, arm in zip(masses, centers - center, strict=True):
        inertia += mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    (least, middle, most), axes = np.linalg.eigh(inertia)
    if least <= 0 or most > (least + middle) * (1 + _UNEQUAL):
        raise ValueError(f"{what} has an inertia that no solid can have")
    # A thin disc's or plate's rounded digits can cross that line, and PyBullet would then take 0.
    if (excess := most - (least + middle) * (1 - _MARGIN)) > 0:
        inertia -= excess * np.outer(axes[:, 2], axes[:, 2])
    return sum(masses), center, inertia


def _shapes(link: _Link, purpose: str) -> Iterator[Shape]:
    for each in link.element.findall(purpose):
        for form in (form for form in each.findall("geometry/*") if form.tag in _SIZES):
            size = [x for name, n in _SIZES[form.tag].items() for x in _numbers(form, name, n)]
            if min(size) <= 0:
                raise ValueError(f"a {form.tag} of {link.element.get('name')} has no size")
            pose = link.pose @ _origin(each)
            yield Shape(form.tag, tuple(size), _vector(pose[:3, 3]), _rpy(pose))


def _origin(element: Element) -> Array:
    origin, pose = element.find("origin"), np.eye(4)
    for axis, angle in enumerate(_numbers(origin, "rpy", 3)):
        turn, plane = np.eye(4), np.ix_(*[[(axis + 1) % 3, (axis + 2) % 3]] * 2)
        turn[plane] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        pose = turn @ pose
    pose[:3, 3] = _numbers(origin, "xyz", 3)
    return pose


def _rpy(pose: Array) -> Vector:
    """Roll is found from what yaw leaves, which holds even where the pitch is a right angle."""
    yaw = np.arctan2(pose[1, 0], pose[0, 0])
    ahead, left = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]]) @ pose[:2]
    return _vector([np.arctan2(-left[2], left[1]), np.arctan2(-pose[2, 0], ahead[0]), yaw])


def _numbers(element: Element | None, name: str, count: int, default: str = "") -> list[float]:
    text = None if element is None else element.get(name)
    values = [*map(number, (text or default or "0 " * count).split())]
    if len(values) != count:
        raise ValueError(f'{name}="{text}" must have {count} number{"s" * (count > 1)}')
    return values


def _attribute(joint: Element, tag: str, name: str) -> str:
    if (element := joint.find(tag)) is None or (value := element.get(name)) is None:
        raise ValueError(f"the joint {joint.get('name')} has no {tag}")
    return value


def _vector(values: Array | list[float]) -> Vector:
    x, y, z = map(float, values)
    return x, y, z
