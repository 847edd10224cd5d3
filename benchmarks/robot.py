"""What the presets make of the two-wheel robot, and how fast its environment steps."""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium

from rollick.robot import Controller

from learning import play, train

LEARNERS = ("dqn", "sac", "ppo", "dqnma", "a2c", "maa2c", "reinforce")
TASKS = ("Flat", "Slope", "Balance")
SEEDS = range(1001, 1006)
"""No preset has been tuned on these."""


def score(case: str, seed: int) -> tuple[int, float, float]:
    """The run's steps and processor seconds, and its last policy's success rate."""
    learner, task = case.split(":")
    algo, keywords = ("dqn", {"action_mode": "pairs"}) if learner == "dqnma" else (learner, {})
    start = time.process_time()
    steps, policy = train(algo, f"rollick/TwoWheel{task}-v0", seed, env_kwargs=keywords)
    return steps, time.process_time() - start, play(policy).success_rate


def speed() -> None:
    """The environment's own time, over whole episodes that the controller drives."""
    for task in TASKS:
        rates, controller = [], Controller(0 if task == "Balance" else 1.5)
        with gymnasium.make(f"rollick/TwoWheel{task}-v0", disable_env_checker=True) as env:
            for seed in range(9):
                (observation, _), times, is_over = env.reset(seed=seed), [], False
                controller.reset()
                while not is_over:
                    action, start = controller(observation), time.perf_counter()
                    observation, _, is_over, _, _ = env.step(action)
                    times.append(time.perf_counter() - start)
                rates.append(len(times) / sum(times))
        print(f"{task}: {statistics.median(rates):,.0f} steps a second")


def main() -> None:
    cases = [f"{learner}:{task}" for learner in LEARNERS for task in TASKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=cases, metavar="LEARNER:TASK")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--speed", action="store_true", help="time the environment instead")
    arguments = parser.parse_args()
    if arguments.speed:
        return speed()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        seeds = arguments.seeds
        runs = {case: pool.map(score, [case] * len(seeds), seeds) for case in arguments.cases}
        for case, results in runs.items():
            steps, seconds, rates = zip(*results, strict=True)
            cells = *case.split(":"), f"{max(steps):,}", f"{max(seconds):.0f} s"
            cells += f"{statistics.fmean(rates):.1%}", ", ".join(f"{each:.0%}" for each in rates)
            print(f"| {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
