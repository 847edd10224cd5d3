"""An environment of your own that runs inside the rollout kernel: hold a puck still in the wind."""

import argparse

import gymnasium
from gymnasium import spaces

import rollick


class Puck(rollick.CompiledEnv):
    observation_space = spaces.Box(-10, 10, (2,))
    action_space = spaces.Box(-1, 1, (1,))
    state_size = 2

    def __init__(self, wind=0.2):
        self.constants = [wind]

    @staticmethod
    def begin(state, constants, random):
        state[0] = random.uniform(-1, 1)

    @staticmethod
    def advance(state, action, constants, random):
        state[1] += 0.1 * (action[0] + constants[0] * random.normal())
        state[0] += 0.1 * state[1]
        return 1 - abs(state[0]) / 2, abs(state[0]) > 2

    @staticmethod
    def observe(state, constants, observation):
        observation[0], observation[1] = state


gymnasium.register("Puck-v0", Puck, max_episode_steps=100)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    settings = {"n_envs": 8, "n_steps": 128, "batch_size": 256, "gamma": 0.95, "seed": 0}
    steps = parser.parse_args().steps
    print(
        rollick.train(
            "ppo", "Puck-v0", n_timesteps=steps, vec_env="compiled", **settings
        ).evaluation
    )
