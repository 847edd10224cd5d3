"""Tasks with one reward, far from the start."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import Continuous_MountainCarEnv

LAYOUT = """
#################
#S..............#
#...............#
#...............#
#############...#
#...............#
#...............#
#...............#
#...#############
#...............#
#...............#
#..............G#
#################
"""
CELLS = np.array([list(row) for row in LAYOUT.split()])
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))


class Maze(gymnasium.Env):
    """Observes its row and column, from -1 to 1. Reaching G pays 1 and ends the episode."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = tuple(np.argwhere(CELLS == "S")[0].tolist())
        return self.observe(), {}

    def step(self, action):
        down, right = MOVES[action]
        if CELLS[wanted := (self.place[0] + down, self.place[1] + right)] != "#":
            self.place = wanted
        is_there = bool(CELLS[self.place] == "G")
        return self.observe(), float(is_there), is_there, False, {"is_success": is_there}

    def observe(self):
        (row, column), (rows, columns) = self.place, CELLS.shape
        return np.array([2 * row / (rows - 1) - 1, 2 * column / (columns - 1) - 1], np.float32)


class Car(Continuous_MountainCarEnv):
    """Pays 1 at the flag, and nothing else."""

    def step(self, action):
        observation, _, is_there, truncated, info = super().step(action)
        return observation, float(is_there), is_there, truncated, info


gymnasium.register("Maze-v0", "sparse:Maze", max_episode_steps=200)
gymnasium.register("SparseCar-v0", "sparse:Car", max_episode_steps=200)
