"""A privileged critic beside a plain one, and a CNN on a grid beside an MLP, all else being equal.

The grid is MinAtar's, which needs `pip install minatar`.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numpy as np
from gymnasium import spaces

import rollick


class NoisySensors(gymnasium.ObservationWrapper):
    """`sensors` is the observation with normal noise. With `has_state`, `state` is without it."""

    def __init__(self, env, std, has_state):
        super().__init__(env)
        self.std, box = np.array(std), spaces.Box(-np.inf, np.inf, env.observation_space.shape)
        self.observation_space = spaces.Dict(
            dict.fromkeys(["sensors", "state"][: 1 + has_state], box)
        )

    def observation(self, state):
        parts = {
            "sensors": state + self.std * self.np_random.normal(size=len(state)),
            "state": state,
        }
        return {key: parts[key].astype(np.float32) for key in self.observation_space}


def noisy_pendulum(has_state):
    return NoisySensors(gymnasium.make("Pendulum-v1"), [0.5, 0.5, 2.0], has_state)


def breakout():
    from minatar.gym import BaseEnv

    return gymnasium.wrappers.TimeLimit(BaseEnv("breakout", use_minimal_action_set=True), 10_000)


PPO = {"algo": "ppo", "n_envs": 8, "n_steps": 256, "batch_size": 256, "learning_rate": "lin_2e-3"}
PENDULUM = {"env": noisy_pendulum, "frame_stack": 4, "normalize": True, "gamma": 0.95}
SAC = {"algo": "sac", "net_arch": [64, 64], "batch_size": 128, "learning_rate": "lin_2e-3"}
CRITICS = {
    "plain": {"env_kwargs": {"has_state": False}},
    "privileged": {"env_kwargs": {"has_state": True}, "critic_only": ["state"]},
}
TASKS = {
    "ppo": (PPO | PENDULUM | {"n_timesteps": 100_000, "rescale_actions": True}, CRITICS),
    "sac": (SAC | PENDULUM | {"n_timesteps": 15_000}, CRITICS),
    "minatar": (
        PPO
        | {
            "env": breakout,
            "n_timesteps": 500_000,
            "n_epochs": 4,
            "ent_coef": 0.01,
            "activation_fn": "relu",
        },
        {"MLP": {}, "CNN": {"grid_cnn": True}},
    ),
}


def mean_return(settings: dict, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        options = {"verbose": 0, "eval_freq": -1, "num_threads": 1, "log_folder": folder}
        policy = rollick.load(rollick.train(seed=seed, **settings, **options).path)
    return rollick.evaluate(policy, settings["env"], 100, seed=1_000_000).mean_return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for task in arguments.tasks:
            shared, variants = TASKS[task]
            for name, own in variants.items():
                scores = [
                    *pool.map(mean_return, [shared | own] * len(arguments.seeds), arguments.seeds)
                ]
                each = ", ".join(f"{score:.1f}" for score in scores)
                print(f"| {task} | {name} | {statistics.fmean(scores):.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
