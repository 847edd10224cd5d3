"""What each memory learns with the presets, beside the same learner without one."""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor

from learning import SEEDS, learn

ALL = ("trxl", "gtrxl", "lstm", "gru")
# The algorithm, the environment and the memories.
CASES = {
    "cartpole": ("ppo", "CartPoleNoVel-v1", ALL),
    "recall-ppo": ("ppo", "rollick/Recall-v0", ALL),
    "recall-dqn": ("dqn", "rollick/Recall-v0", ("trxl", "gru")),
    "pendulum": ("sac", "PendulumNoVel-v1", ("gru",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = {
            (algo, env, memory): [
                pool.submit(learn, algo, env, seed, memory=memory) for seed in SEEDS
            ]
            for algo, env, memories in map(CASES.__getitem__, arguments.cases)
            for memory in (*memories, "none")
        }
        for names, futures in jobs.items():
            steps, results = zip(*(future.result() for future in futures), strict=True)
            if results[0].success_rate is None:
                scores, form = [result.mean_return for result in results], ",.2f"
            else:
                scores, form = [result.success_rate for result in results], ".0%"
            mean, each = statistics.fmean(scores), ", ".join(format(one, form) for one in scores)
            print(f"| {' | '.join(names)} | {steps[0]:,} | {mean:{form}} | {each} |", flush=True)


if __name__ == "__main__":
    main()
