"""What `auto` and its rivals make of each task in `suite.py`. `auto_report.py` sums that up.

Use an idle machine. `auto` takes every core, and a rival one. All the attempts take nine hours, so
each is added to `auto.jsonl` as it ends, and is not made again on the same kind of processor.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from llvmlite.binding import get_host_cpu_name

import rollick

from learning import EPISODES, SEEDS, play
from suite import PRACTICE, TASKS, Task

RESULTS = Path(__file__).with_suffix(".jsonl")
SECONDS = {"auto": 120, "preset": 120, "sb3-ppo": 600, "sb3-replay": 600}
POINTS = 16
PROCESSOR = get_host_cpu_name()


def attempt(task: Task, contestant: str, seed: int, arguments: argparse.Namespace) -> dict:
    """The `score` on unseen episodes, the `choice` of learner, and a `curve` of returns in time."""
    seconds = arguments.seconds or SECONDS[contestant]
    episodes = min(arguments.episodes, task.most_episodes)
    if contestant.startswith("sb3"):
        import auto_sb3

        return auto_sb3.attempt(task, contestant == "sb3-replay", seed, seconds, episodes)
    with tempfile.TemporaryDirectory() as folder:
        options = {"log_folder": arguments.folder or folder, "verbose": arguments.verbose}
        options |= {"time_budget": seconds, "seed": seed}
        if contestant == "auto":
            run = rollick.train("auto", task.make, **options)
            facts = race_of(run.path)
        else:
            run = rollick.train(**task.preset, **options, eval_freq=-1)
            facts = {"choice": task.preset["algo"], "curve": []}
        evaluation = play(rollick.load(run.path), episodes, env=task.make)
    return {"score": getattr(evaluation, task.score), "seconds": round(run.seconds, 1), **facts}


def race_of(run: Path) -> dict:
    """Its curve is the best of the candidates' latest evaluations."""
    record = yaml.safe_load((run / "auto.yaml").read_text())
    table = pd.read_csv(run / "candidates.csv").sort_values("seconds")
    latest = table.pivot(columns="candidate", values="mean_return").ffill().loc[table.index]
    curve = [*zip(table["seconds"], latest.ffill().max(axis=1), strict=True)]
    chance = (record["survey"]["returns"] or {}).get("mean")
    return {"choice": record["winner"], "chance": chance, "curve": curve}


def thinned(curve: list) -> list:
    """Evenly over the logarithm of time."""
    if len(curve) > POINTS:
        times = [second for second, _ in curve]
        places = np.searchsorted(times, np.geomspace(max(times[0], 2), times[-1], POINTS))
        curve = [curve[each] for each in np.unique(places.clip(max=len(curve) - 1))]
    return [[round(second, 1), float(f"{value:.4g}")] for second, value in curve]


def read(path: Path = RESULTS) -> list[dict]:
    return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contestant", choices=SECONDS)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", help="0, 1 and 2, or for SB3 just 0")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--episodes", type=int, default=EPISODES)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--folder", type=Path, help="keep Rollick's runs there")
    parser.add_argument("--verbose", type=int, default=0)
    arguments = parser.parse_args()
    contestant = arguments.contestant
    for seed in arguments.seeds or SEEDS[: 1 if contestant.startswith("sb3") else None]:
        for name in arguments.tasks:
            task = TASKS.get(name) or PRACTICE[name]
            key = {"contestant": contestant, "task": name, "seed": seed, "processor": PROCESSOR}
            is_done = any(key.items() <= each.items() for each in read(arguments.results))
            if is_done or (contestant == "preset" and not task.preset):
                continue
            row = key | attempt(task, contestant, seed, arguments)
            print(f"{name}, seed {seed}: {row['score']:.4g} by {row['choice']}", flush=True)
            with arguments.results.open("a") as file:
                print(json.dumps(row | {"curve": thinned(row["curve"])}), file=file)


if __name__ == "__main__":
    main()
