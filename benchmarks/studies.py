"""Whether tuning rescues a poor start, what a second worker adds, and how long a report takes."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from learning import SEEDS, learn
from parts import run_parts

POOR = {"learning_rate": 1e-5, "gamma": 0.9999, "n_steps": 2048, "clip_range": 0.1}


def command(words: str, folder: Path) -> dict:
    line = [sys.executable, "-m", "rollick", *words.split(), "-f", folder, "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def rescue(folder: Path) -> None:
    pairs = " ".join(f"{name}:{value}" for name, value in POOR.items())
    task = f"--algo ppo --env Pendulum-v1 -n 60000 --preset none -params n_envs:4 {pairs}"
    best = command(f"tune {task} --seed 0 --n-trials 40 --n-evaluations 10", folder)["best"]
    start = {"preset": "none", "n_envs": 4, "n_timesteps": 60_000, **POOR}
    for name, settings in (("poor start", start), ("tuned", {"conf_file": best})):
        returns = [learn("ppo", "Pendulum-v1", seed, **settings)[1].mean_return for seed in SEEDS]
        each = ", ".join(f"{value:,.0f}" for value in returns)
        print(f"| {name} | {statistics.fmean(returns):,.0f} | {each} |")


def scaling(folder: Path) -> None:
    """From the first run's start to the last one's end; and for the whole command."""
    task = "sweep --algo ppo --env CartPole-v1 -n 150000 --seeds 0 1 2 3 --num-threads 1"
    ratios = []
    for turn in range(3):
        seconds = []
        for jobs in (1, 2):
            start, own = time.perf_counter(), folder / f"{turn}-{jobs}"
            command(f"{task} --n-jobs {jobs}", own)
            stamps = [file.stat().st_mtime for file in own.glob("ppo/*/*.*")]
            seconds.append([max(stamps) - min(stamps), time.perf_counter() - start])
        ratios.append(np.divide(*seconds))
        print("training {:.2f}x, whole command {:.2f}x".format(*ratios[-1]), flush=True)
    print("medians: {:.2f}x and {:.2f}x".format(*np.median(ratios, axis=0)))


def report(folder: Path) -> None:
    task = "--algo ppo a2c --env CartPole-v1 Acrobot-v1 --vary gamma:0.98,0.99 -n 20000"
    seeds = " ".join(map(str, range(25)))
    command(f"sweep {task} --seeds {seeds} --vec-env compiled --eval-episodes 1", folder)
    line = [sys.executable, "-m", "rollick", "report", folder, "-o", f"{folder}/report.html"]
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        print(f"200 runs: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    run_parts(__doc__, rescue, scaling, report)
