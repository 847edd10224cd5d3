"""IQL's speed and score beside d3rlpy's, at d3rlpy's defaults, on the mixed Pendulum data.

Use an idle machine. The two take turns, and Rollick's time includes loading, recording and saving.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import rollick

from learning import EPISODES, EVALUATION_SEED, SEEDS, play
from offline import QUIET, cell, mixed_data


def ours(data: Path, seed: int, steps: int, threads: int) -> list[float]:
    pretrain = {"n_iterations": 1, "n_steps": steps, "n_eval_episodes": 0}
    settings = QUIET | {"pretrain_buffer": data, "pretrain": pretrain, "log_folder": data.parent}
    settings |= {"seed": seed, "num_threads": threads, "normalize_advantage": False}
    start = time.perf_counter()
    run = rollick.train("iql", "Pendulum-v1", **settings)
    return [steps / (time.perf_counter() - start), play(rollick.load(run.path)).mean_return]


def theirs(python: str, data: Path, seed: int, steps: int, threads: int) -> list[float]:
    job = {"data": str(data), "seed": seed, "steps": steps, "threads": threads}
    job["episodes"] = [EVALUATION_SEED + each for each in range(EPISODES)]
    command = [python, Path(__file__).with_name("iql_d3rlpy.py"), json.dumps(job)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", help="one that has d3rlpy")
    parser.add_argument("--steps", type=int, default=15_000)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    results = {"Rollick": [], "d3rlpy": []}
    with tempfile.TemporaryDirectory() as folder:
        data = [mixed_data("Pendulum-v1", seed, Path(folder)) for seed in SEEDS]
        ours(data[0], 0, 1, arguments.threads)  # Fills the kernel cache.
        for seed in SEEDS:
            job = data[seed], seed, arguments.steps, arguments.threads
            results["Rollick"].append(ours(*job))
            results["d3rlpy"].append(theirs(arguments.peer_python, *job))
    for name, runs in results.items():
        speeds, scores = zip(*runs, strict=True)
        print(f"| {name} | {statistics.median(speeds):,.0f} steps/s | {cell(scores)} |")


if __name__ == "__main__":
    main()
