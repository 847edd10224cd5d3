"""What the robot's tests share."""

import numpy as np

from rollick.envs.tasks.two_wheel.options import Options
from rollick.envs.tasks.two_wheel.sensors import Sensors

FLAT, SLOPE, BALANCE, FOLLOW = (
    f"rollick/TwoWheel{name}-v0" for name in ("Flat", "Slope", "Balance", "Follow")
)
KEEP, UPRIGHT = 4, {"lean": 0.0}
in_units = Sensors(Options(), Options().build_robot()).in_units


def play(env, controller, seed=0, **start):
    """The observations, the rewards, and the last step's flags and info."""
    observations, rewards = [env.reset(seed=seed, options=start)[0]], []
    while True:
        observation, reward, terminated, truncated, info = env.step(controller(observations[-1]))
        observations.append(observation)
        rewards.append(reward)
        if terminated or truncated:
            return np.array(observations), rewards, (terminated, truncated), info
