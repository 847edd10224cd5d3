"""A user's own classes and environments. Stored runs name these, so they must stay as they are."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

import rollick


class Encoder(torch.nn.Module):
    def __init__(self, observation_space, features=4):
        super().__init__()
        self.layer = torch.nn.Linear(observation_space.shape[0], features)

    def forward(self, observations):
        return self.layer(observations).sin()


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class Noting(rollick.Callback):
    def __init__(self, name):
        self.name = name

    def on_episode(self, training, episode):
        training.notes[self.name] = str(episode.length)


class Noise(gymnasium.Env):
    """Shows random members of its space, and pays for agreeing with their first number."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action):
        is_high = spaces.flatten(self.observation_space, self.seen)[0] > 0.5
        return self._draw(), float(is_high == (np.ravel(action)[0] > 0)), False, False, {}

    def _draw(self):
        self.seen = draw(self.observation_space, self.np_random)
        return self.seen


def draw(space, random, scale=1.0):
    """Unlike `space.sample`, it is the same on every version of Gymnasium."""
    match space:
        case spaces.Dict():
            return {key: draw(part, random, scale) for key, part in space.items()}
        case spaces.Tuple():
            return tuple(draw(part, random, scale) for part in space)
        case spaces.Box() if space.dtype == np.uint8:
            rows, columns = space.shape[:2]
            lit = np.outer(random.random(rows) < 0.5, random.random(columns) < 0.5)
            return np.multiply.outer(lit, random.integers(256, size=space.shape[2:])).astype("u1")
        case spaces.Box():
            return random.normal(0, scale, space.shape).astype(space.dtype)
        case spaces.Discrete():
            return space.start + random.integers(space.n)
        case spaces.MultiDiscrete():
            return space.start + random.integers(space.nvec)
    return random.integers(2, size=space.shape, dtype=space.dtype)


def _vector(size, dtype=np.float32):
    return spaces.Box(-np.inf, np.inf, (size,), dtype)


def _image(side):
    return spaces.Box(0, 255, (side, side, 3), np.uint8)


def nested():
    inner = spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)])
    parts = {"a": _vector(2, np.float64), "b": inner, "c": spaces.MultiDiscrete([2, 3])}
    return Noise(spaces.Dict(parts), spaces.MultiDiscrete([3, 2], start=[-1, 0]))


def switches():
    return Noise(_vector(3), spaces.MultiBinary(2))


def picture():
    return Noise(_image(8), spaces.Discrete(3, start=-1))


def camera():
    return Noise(spaces.Dict(angles=_vector(2), view=_image(4)), spaces.Box(-1, 2, (2,)))


class Reach(gymnasium.Env):
    observation_space = spaces.Dict(
        dict.fromkeys(("achieved_goal", "desired_goal", "observation"), _vector(1))
    )
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-2, 2, (2, 1)).astype(np.float32)
        return self._observe(), {}

    def step(self, action):
        self.place = self.place + action / 2
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self._observe(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (np.abs(achieved_goal - desired_goal).sum(-1) > 0.3)

    def _observe(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal, "observation": self.place}


for _make in (nested, switches, picture, camera, Reach):
    gymnasium.register(f"released/{_make.__name__.title()}-v0", _make, max_episode_steps=12)
