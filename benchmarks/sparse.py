"""Tasks with one reward, far from the start."""

import gymnasium
import numpy as np
from gymnasium import spaces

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


def cell(place):
    return round(place[0]), round(place[1])


class Maze(gymnasium.Env):
    """Observes its row and column, from -1 to 1. Reaching G pays 1 and ends the episode."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = tuple(np.argwhere(CELLS == "S")[0].tolist())
        return self.observe(), {}

    def step(self, action):
        self.move(action)
        is_there = bool(CELLS[cell(self.place)] == "G")
        return self.observe(), float(is_there), is_there, False, {"is_success": is_there}

    def move(self, action):
        self.try_to(MOVES[action])

    def try_to(self, shift):
        wanted = self.place[0] + shift[0], self.place[1] + shift[1]
        if CELLS[cell(wanted)] != "#":
            self.place = wanted

    def observe(self):
        (row, column), (rows, columns) = self.place, CELLS.shape
        return np.array([2 * row / (rows - 1) - 1, 2 * column / (columns - 1) - 1], np.float32)


class Glide(Maze):
    """The same maze for a point that moves by its action: up to a cell along each axis."""

    action_space = spaces.Box(-1, 1, (2,))

    def move(self, action):
        for shift in ((float(action[0]), 0), (0, float(action[1]))):
            self.try_to(shift)


gymnasium.register("Maze-v0", "sparse:Maze", max_episode_steps=200)
gymnasium.register("Glide-v0", "sparse:Glide", max_episode_steps=200)
