"""What `auto` makes of each task in `suite.py`. Use an idle machine, since it takes every core."""

import argparse
import statistics
import tempfile
from pathlib import Path

import yaml

import rollick

from learning import EPISODES, SEEDS, play
from suite import TASKS


def attempt(name: str, seed: int, arguments: argparse.Namespace) -> tuple[float, str, float]:
    """The score on unseen episodes, the winner and the seconds."""
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        options = {"log_folder": arguments.folder or folder, "verbose": arguments.verbose}
        run = rollick.train("auto", task.make, time_budget=arguments.time, seed=seed, **options)
        evaluation = play(rollick.load(run.path), arguments.episodes, env=task.make)
        winner = yaml.safe_load((run.path / "auto.yaml").read_text())["winner"]
    return getattr(evaluation, task.score), winner, run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--time", default="2m")
    parser.add_argument("--episodes", type=int, default=EPISODES)
    parser.add_argument("--folder", type=Path, help="keep the runs there")
    parser.add_argument("--verbose", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        attempts = [attempt(name, seed, arguments) for seed in arguments.seeds]
        scores, winners, seconds = zip(*attempts, strict=True)
        mean, threshold = statistics.fmean(scores), TASKS[name].threshold
        cells = [name, f"{threshold:.4g}", f"{mean:.4g}", "yes" if mean >= threshold else "no"]
        cells += [", ".join(f"{each:.4g}" for each in scores), ", ".join(winners)]
        print(f"| {' | '.join(cells)} | {max(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    main()
