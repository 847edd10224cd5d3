"""What the robot's world looks like, and a camera that follows the robot.

PyBullet draws it whichever simulator moves it, since that needs no display and no OpenGL.
"""

import itertools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rollick.arrays import Array
from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.bullet_world import BulletWorld
from rollick.envs.tasks.two_wheel.model import Robot, Vector
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.terrain import Slab
from rollick.envs.tasks.two_wheel.world import World, pitched

_WIDTH, _HEIGHT = 480, 272
_DISTANCE, _YAW, _PITCH = 6.0, -25.0, -15.0
_TILE = 2.5
"""The ground is striped to show movement, and cut up since huge faces render badly."""
_SMALL, _MAT_TILES = 0.5, 12
"""Under a robot of less than that size, the stripes would hardly move, so a chequered mat does."""


class Scene:
    """Paint that nothing collides with."""

    def __init__(self, world: World, options: Options, robot: Robot, has_window: bool) -> None:
        self._world = world
        self.viewer = (
            world
            if isinstance(world, BulletWorld)
            else BulletWorld(options, robot, has_window=has_window)
        )
        self._size = (robot.wheel.radius + 2 * robot.body.center[2]) / 2
        """Over the tall robot's."""
        bullet, client = self.viewer.bullet, self.viewer.client
        for flag in (bullet.COV_ENABLE_GUI, bullet.COV_ENABLE_KEYBOARD_SHORTCUTS):
            bullet.configureDebugVisualizer(flag, 0, **client)
        bullet.configureDebugVisualizer(bullet.COV_ENABLE_RENDERING, 0, **client)
        for solid in self.viewer.solids:
            bullet.changeVisualShape(solid, -1, rgbaColor=(0, 0, 0, 0), **client)
        self._mat: list[tuple[int, int, int]] = []
        is_flat = options.environment_type == "flat"
        if is_flat and (self._size < _SMALL or options.goal_type == "command"):
            self._paint_mat()
        else:
            self._paint_arena(has_river=not is_flat)
        if options.goal_type == "distance":
            half_size = 0.1 * self._size, terrain.ARENA_Y[1] * self._size, 0.005 * self._size
            self._paint(
                Slab(half_size, (options.x_distance_to_goal, 0, half_size[2])), terrain.FINISH
            )
        bullet.configureDebugVisualizer(bullet.COV_ENABLE_RENDERING, 1, **client)

    def follow(self) -> None:
        """Point the window's camera at the robot."""
        bullet, client, distance = self.viewer.bullet, self.viewer.client, _DISTANCE * self._size
        bullet.resetDebugVisualizerCamera(distance, _YAW, _PITCH, self._update(), **client)

    def frame(self, caption: list[str]) -> Array:
        """uint8 [height, width, 3], drawn without a display."""
        bullet, client, size = self.viewer.bullet, self.viewer.client, self._size
        view = bullet.computeViewMatrixFromYawPitchRoll(
            self._update(), _DISTANCE * size, _YAW, _PITCH, 0, 2
        )
        pixels = bullet.getCameraImage(
            _WIDTH,
            _HEIGHT,
            view,
            bullet.computeProjectionMatrixFOV(45, _WIDTH / _HEIGHT, 0.5 * size, 80),
            lightDirection=(-1, -2, 4),
            flags=bullet.ER_NO_SEGMENTATION_MASK,
            renderer=bullet.ER_TINY_RENDERER,
            **client,
        )[2]
        image = Image.fromarray(np.asarray(pixels, np.uint8).reshape(_HEIGHT, _WIDTH, 4)[..., :3])
        ImageDraw.Draw(image).text((8, 6), "\n".join(caption), "black", ImageFont.load_default(14))
        return np.array(image)

    def _update(self) -> Vector:
        """Bring the scene to where the robot is. Returns what the camera looks at."""
        (x, y, z), _, _ = pose = self._world.pose()
        if self.viewer is not self._world:
            self.viewer.show(pose)
        side, bullet, client = _TILE * self._size, self.viewer.bullet, self.viewer.client
        # The mat moves by two tiles at a time, which cannot be seen.
        column, row = (2 * round(each / side / 2) for each in (x, y))
        for tile, across, along in self._mat:
            center = (column + across) * side, (row + along) * side, 0
            bullet.resetBasePositionAndOrientation(tile, center, pitched(0), **client)
        return x + 0.5 * self._size, y, z + 0.7 * self._size

    def _paint_mat(self) -> None:
        slab = Slab((_TILE * self._size / 2, _TILE * self._size / 2, 0), (0, 0, 0))
        for across, along in itertools.product(range(_MAT_TILES), repeat=2):
            tile = self._paint(slab, terrain.GRASS, 1 - 0.1 * ((across + along) % 2))
            self._mat.append((tile, across - 4, along - 3))

    def _paint_arena(self, has_river: bool) -> None:
        edges = {*np.arange(terrain.ARENA_X[0], terrain.ARENA_X[1] + 1, _TILE)}
        ordered = sorted(edges | {*terrain.RIVER_X} if has_river else edges)
        for start, end in itertools.pairwise(ordered):
            is_wet = has_river and terrain.RIVER_X[0] <= start < terrain.RIVER_X[1]
            half_size = (end - start) / 2, terrain.ARENA_Y[1], 0.01
            color, shade = (
                terrain.WATER if is_wet else terrain.GRASS,
                1 - 0.08 * (start // _TILE % 2),
            )
            self._paint(Slab(half_size, ((start + end) / 2, 0, -0.01)), color, shade)
        for index, slab in enumerate(terrain.bridge_slabs() if has_river else ()):
            self._paint(slab, terrain.DECK, 1 - 0.1 * (index % 2))

    def _paint(self, slab: Slab, color: str, shade: float = 1.0) -> int:
        bullet, client = self.viewer.bullet, self.viewer.client
        rgba = [*(shade * part / 255 for part in bytes.fromhex(color[1:])), 1]
        # The top face alone, since the software renderer pays for every triangle.
        x, y, z = slab.half_size
        shape = bullet.createVisualShape(
            bullet.GEOM_MESH,
            vertices=[(-x, -y, z), (x, -y, z), (x, y, z), (-x, y, z)],
            normals=[(0, 0, 1)] * 4,
            indices=[0, 1, 2, 0, 2, 3],
            rgbaColor=rgba,
            **client,
        )
        return bullet.createMultiBody(
            baseVisualShapeIndex=shape,
            basePosition=slab.center,
            baseOrientation=pitched(slab.pitch),
            **client,
        )
