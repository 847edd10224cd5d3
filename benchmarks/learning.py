"""What the presets learn: the last policy's mean return, on episodes that training never saw."""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor

import rollick

CASES = [
    "ppo:CartPole-v1",
    "a2c:CartPole-v1",
    "reinforce:CartPole-v1",
    "ppo:Acrobot-v1",
    "ppo:LunarLander-v3",
    "ppo:HalfCheetah-v5",
    "dqn:CartPole-v1",
    "dqn:MountainCar-v0",
    "sac:CartPole-v1",
    "sac:Pendulum-v1",
    "tqc:Pendulum-v1",
    "td3:Pendulum-v1",
    "ddpg:Pendulum-v1",
]
SEEDS = (0, 1, 2)
EPISODES = 100
EVALUATION_SEED = 1_000_000
SOLVED = 475
"""Gymnasium's reward threshold for CartPole-v1."""


def train(algo: str, env: str, seed: int, **settings) -> tuple[int, rollick.Policy]:
    """The steps that a run took, and its last policy."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"verbose": 0, "eval_freq": -1, "num_threads": 1, "log_folder": folder}
        run = rollick.train(algo, env, seed=seed, **options, **settings)
        return run.timesteps, rollick.load(run.path)


def play(policy: rollick.Policy, episodes: int = EPISODES, **options) -> rollick.Evaluation:
    return rollick.evaluate(policy, episodes=episodes, seed=EVALUATION_SEED, **options)


def learn(algo: str, env: str, seed: int, **settings) -> tuple[int, rollick.Evaluation]:
    steps, policy = train(algo, env, seed, **settings)
    return steps, play(policy)


def score(case: str, seed: int) -> tuple[int, float]:
    algo, env, *steps = case.split(":")
    timesteps, result = learn(algo, env, seed, **{"n_timesteps": steps[0]} if steps else {})
    return timesteps, result.mean_return


def demo(seed: int, backend: str) -> tuple[float, float]:
    """What `make demo` prints last with this seed, and its policy's score on more episodes."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"seed": seed, "backend": backend, "verbose": 0, "log_folder": folder}
        run = rollick.train("ppo", "CartPole-v1", **options)
        result = play(rollick.load(run.path))
    return run.evaluation.mean_return, result.mean_return


def check_demo(pool: ProcessPoolExecutor, seeds: int, backend: str) -> None:
    solved = 0
    for seed, returns in enumerate(pool.map(demo, range(seeds), [backend] * seeds)):
        print("| {} | {:.1f} | {:.1f} |".format(seed, *returns), flush=True)
        solved += min(returns) >= SOLVED
    print(f"{solved} of {seeds} seeds reach {SOLVED} in both")


def check_presets(pool: ProcessPoolExecutor, cases: list[str]) -> None:
    jobs = {case: [pool.submit(score, case, seed) for seed in SEEDS] for case in cases}
    for case, futures in jobs.items():
        steps, returns = zip(*(future.result() for future in futures), strict=True)
        each = ", ".join(f"{value:,.1f}" for value in returns)
        mean = statistics.fmean(returns)
        print(
            f"| {' | '.join(case.split(':')[:2])} | {steps[0]:,} | {mean:,.1f} | {each} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="ALGO:ENV[:STEPS]")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--demo", type=int, metavar="SEEDS", help="run `make demo` on so many seeds"
    )
    parser.add_argument("--backend", default="auto", help="for --demo")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        if arguments.demo:
            check_demo(pool, arguments.demo, arguments.backend)
        else:
            check_presets(pool, arguments.cases)


if __name__ == "__main__":
    main()
