"""Whether RND explores: PPO on three sparse tasks, with it and without, and where each has been.

A seed solves its task if its last policy, sampling its actions, gets a positive return in at least
90% of the unseen episodes. `curiosity` is at its defaults.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import rollick

import sparse
from learning import EVALUATION_SEED

SEEDS, EPISODES, ENOUGH = range(5), 50, 0.9
# What PPO defaults to with curiosity, spelt out so that the plain learner gets the same.
PPO = {
    "preset": "none",
    "n_envs": 16,
    "n_steps": 128,
    "batch_size": 512,
    "n_epochs": 4,
    "learning_rate": "lin_2.5e-4",
    "clip_range": 0.1,
    "ent_coef": 0.001,
    "activation_fn": "relu",
}


class Task(NamedTuple):
    env: str
    settings: dict
    grid: tuple[int, int]


TASKS = {
    "maze": Task("Maze-v0", {"n_timesteps": 1_000_000}, sparse.CELLS.shape),
    "room": Task(
        "MiniGrid-Empty-16x16-v0",
        {
            "n_timesteps": 300_000,
            "minigrid": {"view_size": 5, "max_episode_steps": 36},
            "batch_size": 256,
            "learning_rate": "lin_1e-3_to_2e-4",
            "clip_range": 0.2,
            "ent_coef": 0.01,
        },
        (16, 16),
    ),
    "glide": Task(
        "Glide-v0",
        {"n_timesteps": 1_000_000, "learning_rate": "lin_5e-4", "clip_range": 0.2},
        sparse.CELLS.shape,
    ),
}


def cell(name: str, core) -> tuple[int, int]:
    return tuple(core.agent_pos[::-1]) if name == "room" else sparse.cell(core.place)


def explore(name: str, curiosity: str, seed: int) -> tuple[float, np.ndarray]:
    """The share of episodes with a positive return, and the visits to each cell in training."""
    task, visits = TASKS[name], np.zeros(TASKS[name].grid)
    steps = []

    class Counting(gymnasium.Wrapper):
        def step(self, action):
            result = self.env.step(action)
            steps.append(cell(name, self.unwrapped))
            return result

    with tempfile.TemporaryDirectory() as folder:
        options = {"verbose": 0, "eval_freq": -1, "num_threads": 1, "log_folder": folder}
        settings = PPO | task.settings | options | {"curiosity": curiosity, "env_wrapper": Counting}
        run = rollick.train("ppo", task.env, seed=seed, **settings)
        np.add.at(visits, tuple(np.transpose(steps[-run.timesteps :])), 1)
        policy = rollick.load(run.path)
    result = rollick.evaluate(
        policy, None, EPISODES, EVALUATION_SEED, deterministic=False, env_wrapper=[]
    )
    return np.mean(np.array(result.returns) > 0), visits


def plot(visits: dict[tuple[str, str], np.ndarray], path: Path) -> None:
    names = list(dict.fromkeys(name for name, _ in visits))
    figure = Figure((3.4 * len(names) + 1, 6), layout="constrained")
    panels = figure.subplots(2, len(names), squeeze=False)
    for (name, curiosity), counts in visits.items():
        panel, task = panels[int(curiosity == "rnd"), names.index(name)], TASKS[name]
        image = panel.imshow(counts, norm=LogNorm(1, 1e5), aspect="auto")
        if name != "room":
            panel.imshow(
                np.where(sparse.CELLS == "#", 0.3, np.nan), "gray_r", vmin=0, vmax=1, aspect="auto"
            )
        panel.set_title(f"{task.env}\n{'with RND' if curiosity == 'rnd' else 'plain'}", size=10)
        panel.set(xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="visits in training (white: none)")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--plot", type=Path, help="where to draw the first seed's visits")
    arguments, visits = parser.parse_args(), {}
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = {
            (name, curiosity): [pool.submit(explore, name, curiosity, seed) for seed in SEEDS]
            for name in arguments.tasks
            for curiosity in ("rnd", "none")
        }
        for key, futures in jobs.items():
            shares, counts = zip(*(future.result() for future in futures), strict=True)
            visits[key], solved = counts[0], sum(share >= ENOUGH for share in shares)
            each = ", ".join(f"{share:.0%}" for share in shares)
            print(f"| {' | '.join(key)} | {solved} of {len(shares)} | {each} |", flush=True)
    if arguments.plot:
        plot(visits, arguments.plot)


if __name__ == "__main__":
    main()
