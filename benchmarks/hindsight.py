"""Success with and without hindsight replay, all else being equal."""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor

import rollick

from bit_flipping import BitFlipping

TASKS = {
    "bit-flipping": {
        "algo": "dqn",
        "env": BitFlipping,
        "n_timesteps": 60_000,
        "net_arch": [256],
        "learning_rate": "lin_2e-3",
        "gamma": 0.9,
        "batch_size": 128,
        "train_freq": 8,
        "gradient_steps": 8,
        "target_update_interval": 500,
        "exploration_final_eps": 0.1,
    },
    "point-maze": {
        "algo": "sac",
        "env": "gymnasium_robotics:PointMaze_UMaze-v3",
        "env_kwargs": {"continuing_task": False},
        "n_timesteps": 40_000,
        "net_arch": [64, 64],
        "learning_rate": 1e-3,
        "learning_starts": 1000,
        "ent_coef": "auto_0.01",
        "gamma": 0.98,
        "normalize": {"norm_reward": False},
    },
}
SEEDS = (0, 1, 2)


def success_rate(task: str, her: bool, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        options = {"verbose": 0, "eval_freq": -1, "num_threads": 1, "log_folder": folder}
        run = rollick.train(her=her, seed=seed, **TASKS[task], **options)
        result = rollick.evaluate(rollick.load(run.path), TASKS[task]["env"], 100, seed=1_000_000)
    # The maze has no `is_success`; it pays 1 and ends when the goal is reached.
    return result.mean_return if result.success_rate is None else result.success_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = {
            (task, her): [pool.submit(success_rate, task, her, seed) for seed in SEEDS]
            for task in arguments.tasks
            for her in (True, False)
        }
        for (task, her), futures in jobs.items():
            rates = [future.result() for future in futures]
            each = ", ".join(f"{rate:.0%}" for rate in rates)
            print(f"| {task} | her={her} | {statistics.fmean(rates):.0%} | {each} |", flush=True)


if __name__ == "__main__":
    main()
