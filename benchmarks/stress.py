"""Whether a run survives being killed, and how time and memory grow with its size."""

import multiprocessing
import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import rollick

from parts import run_parts

QUIET = {"seed": 0, "verbose": 0, "preset": "none", "num_threads": 1}
# Forked processes start with torch and the kernels loaded, so that kills fall on Rollick's work.
FORK = multiprocessing.get_context("fork")
KILLED = {
    "ppo": {"n_envs": 2, "n_steps": 16, "batch_size": 16, "n_epochs": 2, "normalize": True},
    "sac": {"batch_size": 16, "buffer_size": 300, "learning_starts": 20, "n_steps": 3},
}


def contents(run: Path) -> tuple[list[float], str]:
    return rollick.load(run).actor.parameters.values.tolist(), (run / "episodes.csv").read_text()


def kills(folder: Path) -> None:
    """The runs save so often that many kills come in the middle of a write."""
    chance = random.Random(0)
    busy = {"net_arch": [16], "eval_freq": 200, "eval_episodes": 1, "save_freq": 20}
    for algo, own in KILLED.items():
        settings = QUIET | own | busy | {"log_folder": folder}
        run = rollick.train(algo, "CartPole-v1", n_timesteps=200, **settings).path
        for _ in range(50):
            process = FORK.Process(target=rollick.resume, args=(run, 10**6))
            process.start()
            time.sleep(chance.uniform(0, 0.2))
            process.kill()
            process.join()
            assert process.exitcode < 0, "the run could not resume"
        steps = rollick.resume(run, callback=rollick.Training.stop).timesteps + 100
        rollick.resume(run, steps, callback=[])
        straight = rollick.train(algo, "CartPole-v1", n_timesteps=steps, **settings).path
        assert contents(run) == contents(straight), "the killed run differs"
        print(f"{algo}: killed 50 times in {steps:,} steps, and equal to a run that never stopped")


def measured(algo: str, env: str, settings: dict) -> tuple[float, float]:
    """Seconds of processor time, and the megabytes by which the peak memory rose."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    rollick.train(algo, env, eval_freq=-1, **QUIET, **settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, (peak - before) / 1024


def logged(folder: Path, rows: int) -> dict:
    values, path = np.random.default_rng(0).random((rows + 1, 3), "f"), folder / f"{rows}.npz"
    arrays = {"observations": values[:-1], "next_observations": values[1:]}
    arrays |= {"actions": values[1:, :1], "rewards": values[1:, 0]}
    np.savez(path, **arrays, terminals=np.zeros(rows, bool))
    rounds = {"n_iterations": 1, "n_steps": 1, "n_eval_episodes": 0}
    return {"n_timesteps": 0, "pretrain_buffer": path, "pretrain": rounds, "buffer_size": 2 * rows}


def growth(folder: Path) -> None:
    ppo, dqn = {"n_steps": 128, "batch_size": 128, "n_epochs": 4}, {"n_envs": 16, "train_freq": 4}
    cases = {
        "steps": ("ppo", "CartPole-v1", lambda k: ppo | {"n_envs": 4, "n_timesteps": 100_000 * k}),
        "envs": (
            "ppo",
            "CartPole-v1",
            lambda k: ppo | {"n_envs": 16 * k, "n_timesteps": 51_200 * k},
        ),
        "replay": (
            "dqn",
            "CartPole-v1",
            lambda k: dqn | dict.fromkeys(("buffer_size", "n_timesteps"), 100_000 * k),
        ),
        "dataset": ("sac", "Pendulum-v1", lambda k: logged(folder, 10**6 * k)),
    }
    for name, (algo, env, settings) in cases.items():
        results = []
        for factor in (1, 1, 10):  # The first only loads the kernels, in this process.
            job = algo, env, settings(factor) | {"log_folder": folder}
            with ProcessPoolExecutor(1, FORK) as pool:
                results.append(pool.submit(measured, *job).result() if results else measured(*job))
        _, (seconds, memory), (longer, more) = results
        print(
            f"| {name} | {seconds:.1f} s, {memory:.0f} MB | {longer:.1f} s, {more:.0f} MB | "
            f"{longer / seconds:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(__doc__, kills, growth)
