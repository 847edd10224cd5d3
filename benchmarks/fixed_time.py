"""What SAC earns after ten minutes on one core: `preset="fast"`, beside the release's preset.

The minutes are processor time, and leave out the first update, which may have to compile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from regression import CHECKOUT, unpack_release

import rollick

from learning import SEEDS, learn
from offline import cell

ENVS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5"]
CONTESTANTS = {"release": {}, "fast": {"preset": "fast"}}


class Deadline(rollick.Callback):
    def __init__(self, minutes: float):
        self.minutes, self.end = minutes, None

    def on_update(self, training, metrics):
        self.end = self.end or time.process_time() + 60 * self.minutes
        if time.process_time() >= self.end:
            training.stop()


def run_here(env: str, seed: int, minutes: float, settings: dict) -> None:
    """On the Rollick that `PYTHONPATH` names, so it keeps to what the release has."""
    endless = {"n_timesteps": 100_000_000, "callback": Deadline(minutes)}
    steps, evaluation = learn("sac", env, seed, **endless, **settings)
    print(json.dumps([steps, evaluation.mean_return]))


def run_on(root: Path, *job) -> list[float]:
    """The steps and the mean return."""
    command = [sys.executable, __file__, "--job", json.dumps(job)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(root / "src")})
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=ENVS)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        run_here(*arguments.job)
        return
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        roots = {"release": unpack_release(Path(folder)), "fast": CHECKOUT}
        jobs = {
            (env, name): [
                pool.submit(run_on, roots[name], env, seed, arguments.minutes, CONTESTANTS[name])
                for seed in arguments.seeds
            ]
            for env in arguments.envs
            for name in arguments.contestants
        }
        for (env, name), futures in jobs.items():
            steps, returns = zip(*(future.result() for future in futures), strict=True)
            print(f"| {env} | {name} | {min(steps):,} steps | {cell(returns)} |", flush=True)


if __name__ == "__main__":
    main()
