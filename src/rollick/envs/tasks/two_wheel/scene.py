"""What the robot's world looks like, and a camera that follows the robot."""

import itertools

import numpy as np

from rollick.arrays import Array
from rollick.envs.tasks.two_wheel import terrain
from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.world import Slab, World, bridge_slabs

_WIDTH, _HEIGHT = 480, 272
_DISTANCE, _YAW, _PITCH = 6.0, -25.0, -15.0
_TILE = 2.5
"""The ground is striped to show movement, and cut up since huge faces render badly."""


class Scene:
    """Paint that nothing collides with."""

    def __init__(self, world: World, options: Options) -> None:
        self._world = world
        bullet, client = world.bullet, world.client
        for flag in (bullet.COV_ENABLE_GUI, bullet.COV_ENABLE_KEYBOARD_SHORTCUTS):
            bullet.configureDebugVisualizer(flag, 0, **client)
        bullet.configureDebugVisualizer(bullet.COV_ENABLE_RENDERING, 0, **client)
        for solid in world.solids:
            bullet.changeVisualShape(solid, -1, rgbaColor=(0, 0, 0, 0), **client)

        has_river, half_width = options.environment_type == "slope", terrain.ARENA_Y[1]
        edges = {*np.arange(terrain.ARENA_X[0], terrain.ARENA_X[1] + 1, _TILE)}
        ordered = sorted(edges | {*terrain.RIVER_X} if has_river else edges)
        for start, end in itertools.pairwise(ordered):
            is_wet = has_river and terrain.RIVER_X[0] <= start < terrain.RIVER_X[1]
            slab = Slab(((end - start) / 2, half_width, 0.01), ((start + end) / 2, 0, -0.01))
            shade = 1 - 0.08 * (start // _TILE % 2)
            self._paint(slab, terrain.WATER if is_wet else terrain.GRASS, shade)
        for index, slab in enumerate(bridge_slabs() if has_river else ()):
            self._paint(slab, terrain.DECK, 1 - 0.1 * (index % 2))
        if options.goal_type == "distance":
            line = Slab((0.1, half_width, 0.005), (options.x_distance_to_goal, 0, 0.005))
            self._paint(line, terrain.FINISH)
        bullet.configureDebugVisualizer(bullet.COV_ENABLE_RENDERING, 1, **client)

    def follow(self) -> None:
        """Point the window's camera at the robot."""
        bullet, client = self._world.bullet, self._world.client
        bullet.resetDebugVisualizerCamera(_DISTANCE, _YAW, _PITCH, self._target(), **client)

    def frame(self) -> Array:
        """uint8 [height, width, 3], drawn without a display."""
        bullet, client = self._world.bullet, self._world.client
        view = bullet.computeViewMatrixFromYawPitchRoll(
            self._target(), _DISTANCE, _YAW, _PITCH, 0, 2
        )
        pixels = bullet.getCameraImage(
            _WIDTH,
            _HEIGHT,
            view,
            bullet.computeProjectionMatrixFOV(45, _WIDTH / _HEIGHT, 0.5, 80),
            lightDirection=(-1, -2, 4),
            flags=bullet.ER_NO_SEGMENTATION_MASK,
            renderer=bullet.ER_TINY_RENDERER,
            **client,
        )[2]
        return np.asarray(pixels, np.uint8).reshape(_HEIGHT, _WIDTH, 4)[..., :3].copy()

    def _target(self) -> tuple[float, float, float]:
        x, y, z = self._world.motion().position
        return x + 0.5, y, z + 0.7

    def _paint(self, slab: Slab, color: str, shade: float = 1.0) -> None:
        bullet, client = self._world.bullet, self._world.client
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
        bullet.createMultiBody(
            baseVisualShapeIndex=shape,
            basePosition=slab.center,
            baseOrientation=slab.orientation,
            **client,
        )
