"""What PPO's presets learn with an episodic bonus, and with that bonus weighed at 0."""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from learning import SEEDS, learn

CUE = {
    "minigrid": {"view_size": 3, "max_episode_steps": 96},
    "memory": {"kind": "gtrxl", "dim": 32},
}
CASES = {
    "MemoryS11": CUE,
    "MemoryS7": CUE,
    "DoorKey-16x16": {"minigrid": {"view_size": 5}},
    "KeyCorridorS3R3": {},
}


def score(case: str, seed: int, curiosity: dict) -> tuple[int, float, float]:
    """The steps, the mean return, and the minutes that training and its test took."""
    start, settings = time.perf_counter(), {"vec_env": "envpool", "curiosity": curiosity}
    steps, result = learn("ppo", f"MiniGrid-{case}-v0", seed, **settings, **CASES[case])
    return steps, result.mean_return, (time.perf_counter() - start) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--kind", default="episodic")
    parser.add_argument("--control", action="store_true", help="weigh the bonus at 0")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    curiosity = {"kind": arguments.kind} | ({"int_coef": 0} if arguments.control else {})
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = {
            case: [pool.submit(score, case, seed, curiosity) for seed in arguments.seeds]
            for case in arguments.cases
        }
        for case, futures in jobs.items():
            steps, returns, minutes = zip(*(future.result() for future in futures), strict=True)
            mean, each = statistics.fmean(returns), ", ".join(f"{one:.2f}" for one in returns)
            row = f"| {case} | {steps[0]:,} | {mean:.3f} ({each}) | {max(minutes):.1f} min |"
            print(row, flush=True)


if __name__ == "__main__":
    main()
