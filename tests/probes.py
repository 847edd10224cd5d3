"""Tiny environments with known answers, so that a failure names one mechanism."""

import copy
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import rollick
from rollick.envs.spaces.actions import ActionLayout


class Counter(gymnasium.Env):
    """Observes its step number, pays 1, and ends after `length` steps."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, terminates=True, truncates=False):
        self.length, self.terminates, self.truncates = length, terminates, truncates

    def observe(self):
        return np.array([self.count], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        is_over = self.count >= self.length
        return self.observe(), 1.0, is_over and self.terminates, is_over and self.truncates, {}


class Constant(Counter):
    def observe(self):
        return np.ones(1, np.float32)


class Sampler(Counter):
    """Observes random members of any space, and insists on members of its action space."""

    def __init__(self, observation_space=None, action_space=None, length=6):
        super().__init__(length)
        if observation_space is not None:
            self.observation_space = observation_space
        if action_space is not None:
            self.action_space = action_space

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def step(self, action):
        assert_member(action, self.action_space)
        observation, _, *rest = super().step(action)
        return observation, float(np.tanh(np.mean(action))), *rest


def assert_member(action, space):
    assert action.dtype == space.dtype
    assert action.shape == space.shape
    assert space.contains(action), action


class Echo(Counter):
    """One step: shows one of two signs, and pays for the action that belongs to it."""

    def __init__(self, action_space, answers, offset=0.0):
        super().__init__(1)
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.action_space, self.answers, self.offset = action_space, answers, offset

    def observe(self):
        self.sign = int(self.np_random.integers(2))
        return np.array([self.offset + 2 * self.sign - 1], np.float32)

    def step(self, action):
        error = float(np.abs(np.asarray(action, float) - self.answers[self.sign]).sum())
        return self.observe(), -error, True, False, {"is_success": error < 0.5}


class Faulty(Counter):
    """The copy that was seeded with `victim` goes wrong at its `step`-th step."""

    def __init__(self, fault, victim=2, step=37):
        super().__init__(10)
        self.fault, self.victim, self.fault_step, self.steps = fault, victim, step, 0

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.is_victim = seed == self.victim
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if not self.is_victim or self.steps != self.fault_step:
            return observation, reward, *rest
        if self.fault == "raise":
            raise ZeroDivisionError("the motor is gone")
        if self.fault == "die":
            os._exit(7)
        observations = {"nan": observation * np.nan, "shape": np.zeros(3), "none": None}
        rewards = {"reward": np.inf, "rewards": np.ones(2), "no reward": None}
        return observations.get(self.fault, observation), rewards.get(self.fault, reward), *rest


class Unrepeatable(Counter):
    """Like a real robot, it never does quite the same thing twice."""

    def observe(self):
        return super().observe() + np.random.default_rng().random(dtype=np.float32)


class GlobalNoise(Counter):
    """Draws its rewards from NumPy's process-wide generator, as many users' environments do."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.random() + action, *rest


class Chatty(Counter):
    """Prints, from Python and from below it, and leaves its process id in the working folder."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            print("hello from Python")
            os.write(1, b"hello from C\n")
            Path(f"{os.getpid()}.pid").touch()
        return super().reset(seed=seed)


for probe in (Counter, Faulty, Chatty):
    gymnasium.register(f"lab/{probe.__name__}-v0", f"probes:{probe.__name__}")


class Gated(gymnasium.Wrapper):
    """After 100 steps it crawls until the file $GATE exists, and leaves $GATE.PID to say so."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps > 100 and not (gate := Path(os.environ["GATE"])).exists():
            if self.steps > 101:
                gate.with_suffix(f".{os.getpid()}").touch()
            time.sleep(0.5 if self.steps > 101 else 1)
        return self.env.step(action)


class Noise(gymnasium.Env):
    """Any spaces, with random observations and rewards."""

    def __init__(self, observations, actions, length=14):
        self.observation_space, self.action_space = copy.deepcopy(observations), actions
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1000)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        reward, is_over = self.np_random.normal(), self.steps == self.length
        return self.observation_space.sample(), reward, is_over, False, {}


class Guarded(Noise):
    """It draws which choices are legal, offers that from a `source`, and insists on it."""

    def __init__(self, observations, actions, source="method", length=7):
        super().__init__(observations, actions, length)
        self.source, self.layout = source, ActionLayout(actions)
        if source == "method":
            self.action_masks = lambda: self.mask
        if source == "observation":
            mask = spaces.MultiBinary(self.layout.choices)
            self.observation_space = spaces.Dict(action_mask=mask, seen=self.observation_space)

    def offer(self, observation):
        parts = [self.np_random.random(size) for size in self.layout.sizes]
        self.mask = np.concatenate([(part > 0.6) | (part == part.max()) for part in parts])
        if self.source == "observation":
            return observation | {"action_mask": self.mask.astype(np.int8)}, {}
        return observation, {"action_mask": self.mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        return self.offer(super().reset(seed=seed)[0])

    def step(self, action):
        assert action in self.action_space, action
        chosen = [
            np.ravel(each.pick(action) - getattr(each.space, "start", 0))
            for each in self.layout.segments
            if not each.is_continuous
        ]
        masks = np.split(self.mask, self.layout.sizes.cumsum()[:-1])
        assert all(x[i] for x, i in zip(masks, np.concatenate(chosen), strict=True)), "illegal"
        observation, reward, is_over, _, _ = super().step(action)
        observation, info = self.offer(observation)
        return observation, reward, False, is_over, info


class StopsAtOnce(rollick.Callback):
    def on_step(self, training):
        return False
