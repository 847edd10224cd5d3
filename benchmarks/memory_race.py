"""Draw each memory's training return against wall time, with PPO's POPGym preset. Run it idle."""

import argparse
import csv
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from matplotlib.figure import Figure

import rollick

MEMORIES = ["lstm", "gru", "mingru", "mamba2", "trxl", "gtrxl"]
TASKS = ["CountRecallEasy", "RepeatPreviousMedium"]


def curve(task: str, kind: str, seed: int, steps: int) -> tuple[list[float], list[float]]:
    """The seconds at each row of the metrics, and the latest episodes' mean return there."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"verbose": 0, "eval_freq": -1, "num_threads": 1, "log_folder": folder}
        options |= {"seed": seed, "n_timesteps": steps, "memory": kind}
        run = rollick.train("ppo", f"popgym-{task}-v0", **options)
        rows = csv.DictReader((run.path / "metrics.csv").read_text().splitlines())
    points = [(row["seconds"], row["mean_return"]) for row in rows if row["mean_return"]]
    return [float(seconds) for seconds, _ in points], [float(mean) for _, mean in points]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("docs/images/memories.png"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = dict(zip(TASKS, figure.subplots(1, len(TASKS), sharey=True), strict=True))
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = {
            (task, kind): pool.submit(curve, task, kind, arguments.seed, arguments.steps)
            for task in TASKS
            for kind in MEMORIES
        }
        for (task, kind), job in jobs.items():
            seconds, returns = job.result()
            panels[task].plot(seconds, returns, label=kind)
            print(f"| {task} | {kind} | {returns[-1]:.2f} | {seconds[-1]:.0f} s |", flush=True)
    for task, panel in panels.items():
        panel.set(title=task, xlabel="Seconds on one core")
        panel.grid(alpha=0.3)
    panels[TASKS[0]].set_ylabel("Mean return in training")
    figure.legend(*panels[TASKS[0]].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(arguments.output, dpi=90)


if __name__ == "__main__":
    main()
