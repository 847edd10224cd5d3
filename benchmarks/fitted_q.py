"""How near fitted Q evaluation comes to the discounted return that a policy really earns."""

import csv
import statistics
from pathlib import Path

import gymnasium

import rollick

from learning import EVALUATION_SEED, SEEDS
from offline import lean, mixed_data, never_brake, pretrained
from parts import run_parts

DATA = {
    "Pendulum, with spins": ("Pendulum-v1", never_brake),
    "Pendulum, without": ("Pendulum-v1", lean),
    "CartPole": ("CartPole-v1", never_brake),
}
METHODS = ["iql bc", "iql", "sac normal"]
SHORT = {"n_iterations": 1, "n_steps": 10_000, "batch_size": 256, "fqe_steps": 10_000}
GAMMA, HORIZON, EPISODES = 0.99, 500, 50


def discounted_return(policy: rollick.Policy, name: str) -> float:
    """Past the time limit, as the estimate goes."""
    env, total = gymnasium.make(name, max_episode_steps=HORIZON), 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=EVALUATION_SEED + episode)
        for step in range(HORIZON):
            observation, reward, terminated, *_ = env.step(policy.predict(observation)[0])
            total += GAMMA**step * reward
            if terminated:
                break
    return total / EPISODES


def accuracy(folder: Path) -> None:
    print("| Data | Its own | Method | Estimated | Real |\n|---|---|---|---|---|")
    for name, (env, poor) in DATA.items():
        data = [mixed_data(env, seed, folder, poor) for seed in SEEDS]
        for method in METHODS:
            own, estimated, real = [], [], []
            for seed in SEEDS:
                path, _ = pretrained(
                    method, env, data[seed], seed, folder, SHORT, net_arch=[64, 64]
                )
                (row,) = csv.DictReader((path / "pretraining.csv").read_text().splitlines())
                own.append(float(row["data_return"]))
                estimated.append(f"{float(row['estimated_return']):.0f}")
                real.append(f"{discounted_return(rollick.load(path), env):.0f}")
            cells = (
                name,
                f"{statistics.fmean(own):.0f}",
                method,
                ", ".join(estimated),
                ", ".join(real),
            )
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, accuracy)
