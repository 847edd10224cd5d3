"""What the presets make of the two-wheel robot, and how fast its environment steps."""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium

from rollick.robot import Controller

from learning import learn

LEARNERS = ("dqn", "sac", "ppo", "dqnma", "a2c", "maa2c", "reinforce")
TASKS = ("Flat", "Slope", "Balance")


def score(case: str, seed: int) -> str:
    learner, task = case.split(":")
    algo, keywords = ("dqn", {"action_mode": "pairs"}) if learner == "dqnma" else (learner, {})
    start = time.monotonic()
    steps, result = learn(algo, f"rollick/TwoWheel{task}-v0", seed, env_kwargs=keywords)
    return (
        f"| {learner} | {task} | seed {seed} | {steps:,} | {result.success_rate:.0%} | "
        f"{result.mean_length:.0f} steps | {time.monotonic() - start:.0f} s with the test |"
    )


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
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--speed", action="store_true", help="time the environment instead")
    arguments = parser.parse_args()
    if arguments.speed:
        return speed()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for row in pool.map(score, arguments.cases, [arguments.seed] * len(arguments.cases)):
            print(row, flush=True)
    return None


if __name__ == "__main__":
    main()
