"""This checkout's speed, start-up, memory and compilation beside the release's.

Use an idle machine. Every measurement is a fresh process. The two versions take turns, so that a
slow minute hits them alike, and each figure is the best of the rounds. The exit status is 1 if a
case fails or misses a bound.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from jobs import CARTPOLE, CHEETAH, DQN, PONG, TRXL, lstm, pendulum
from stopwatch import ProcessError, measure_process

RELEASE = "c9a294b"
CHECKOUT = Path(__file__).resolve().parents[1]
LEAST_SPEED, MOST_MEMORY, MOST_COMPILATION = 0.9, 1.1, 1.0


def vary(job: dict, steps: int, warm_up_steps: int | None = None, **settings) -> dict:
    """Timing starts with the first update at or after `warm_up_steps`."""
    return job | {
        "steps": steps,
        "warm_up_steps": warm_up_steps or job["warm_up_steps"],
        "settings": job["settings"] | settings,
    }


def defaults(algo: str, env: str = "CartPole-v1") -> dict:
    return {"algo": algo, "env": env, "settings": {}}


WIDE = [256, 256]
SAC, SAC_WIDE = pendulum("sac", 64, 100, 0), pendulum("sac", 256, 256, 0)
RECURRENT = lstm(64, 0, n_envs=8, n_steps=32, batch_size=256, n_epochs=20, net_arch=[64])
# The sizes of the preset. The release has no EnvPool, and steps Gymnasium's.
DOOR_KEY = defaults("ppo", "MiniGrid-DoorKey-8x8-v0") | {
    "settings": {"n_envs": 32, "n_steps": 64, "batch_size": 512, "n_epochs": 4},
    "checkout_settings": {"vec_env": "envpool"},
    # Importing EnvPool loads all its families. The bound on memory leaves that out.
    "library_mib": 100,
}
# A round of pretraining shows only by its evaluation, which the time limit keeps to one step.
CRR = {
    "pretrain": {"n_iterations": 5, "n_steps": 250, "n_eval_episodes": 1},
    "eval_env_kwargs": {"max_episode_steps": 1},
}

# The job, and the least speed that it may have, over the release's.
CASES = {
    "ppo": (vary(CARTPOLE, 81_920), LEAST_SPEED),
    "ppo-256": (vary(CARTPOLE, 25_600, net_arch=WIDE), LEAST_SPEED),
    "ppo-compiled": (vary(CARTPOLE, 409_600, vec_env="compiled"), LEAST_SPEED),
    "ppo-cheetah": (vary(CHEETAH, 20_480), LEAST_SPEED),
    "ppo-rnd": (vary(CARTPOLE, 51_200, curiosity={"warm_up_rollouts": 1}), LEAST_SPEED),
    "ppo-envpool": (vary(DOOR_KEY, 81_920, 4096), 4),
    "a2c": (vary(defaults("a2c"), 60_000, 2000, n_envs=8), LEAST_SPEED),
    "a2c-compiled": (
        vary(defaults("a2c"), 160_000, 2000, n_envs=8, vec_env="compiled"),
        LEAST_SPEED,
    ),
    "reinforce": (vary(defaults("reinforce"), 40_000, 2000), LEAST_SPEED),
    "dqn-64": (vary(defaults("dqn"), 20_000, 1000), LEAST_SPEED),
    "dqn-256": (vary(DQN, 10_240), LEAST_SPEED),
    "dqn-compiled": (vary(DQN, 30_720, net_arch=[64, 64], vec_env="compiled"), LEAST_SPEED),
    "sac-64": (vary(SAC, 5000), LEAST_SPEED),
    "sac-256": (vary(SAC_WIDE, 700, 100), LEAST_SPEED),
    "sac-discrete": (vary(SAC | {"env": "CartPole-v1"}, 5000), LEAST_SPEED),
    "td3-64": (vary(SAC | {"algo": "td3"}, 6000), LEAST_SPEED),
    "td3-256": (vary(SAC_WIDE | {"algo": "td3"}, 900, 100), LEAST_SPEED),
    "crr": (vary(SAC, 0, 250, **CRR), LEAST_SPEED),
    "tqc-64": (vary(SAC | {"algo": "tqc"}, 600, 100), 3),
    "ppo-gsde": (vary(CARTPOLE | {"env": "Pendulum-v1"}, 20_480, use_sde=True), 3),
    "ppo-lstm": (vary(RECURRENT, 4096, 512), 3),
    "ppo-gru": (vary(RECURRENT, 3072, 512, memory={"kind": "gru", "dim": 64}), 3),
    "sac-gru": (vary(SAC, 200, 60, memory={"kind": "gru", "dim": 64}), 3),
    "ppo-trxl-64": (vary(RECURRENT, 4096, 512, memory={"kind": "trxl", "dim": 64}), 2),
    "ppo-trxl-384": (vary(CARTPOLE, 1536, 512, memory=TRXL, batch_size=256, n_epochs=2), 1),
    "ppo-cnn": (vary(PONG | {"env": "Screens"}, 1536, 512, atari=None, n_steps=64), 1),
    "dqn-cnn": (vary(defaults("dqn", "Screens"), 480, 120, buffer_size=10_000), 1),
}
# Commands as a user types them, with the preset, the evaluations and saving.
COMMANDS = {
    "process-ppo": "train --algo ppo --env CartPole-v1",
    "process-dqn": "train --algo dqn --env CartPole-v1 -n 10000",
    "process-sac": "train --algo sac --env Pendulum-v1 -n 5000",
}
# These run one after another on a kernel cache that starts empty.
COMPILED = [vary(CARTPOLE, 4096), vary(SAC, 400)]

Environment = dict[str, str]
Row = tuple[list[str], bool]
"""The cells after the name, and whether they are within the bounds."""


def unpack_release(folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def run_job(job: dict, env: Environment) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        script, output = CHECKOUT / "benchmarks/timed_run.py", Path(folder, "figures.json")
        start = time.time()
        _, memory = measure_process([sys.executable, script, json.dumps(job), output], env)
        figures = json.loads(output.read_text())
    return figures | {"start_up": figures["ready_at"] - start, "memory": memory}


def run_cached_job(job: dict, env: Environment) -> dict:
    """Compiling would count in the start-up and the memory, so such a run is done again."""
    figures = run_job(job, env)
    return run_job(job, env) if figures["compile_seconds"] > 1 else figures


def take_turns(measure: Callable, versions: list, rounds: int) -> list[tuple]:
    """Each version's results."""
    return list(zip(*([measure(env) for env in versions] for _ in range(rounds)), strict=True))


def speed_row(name: str, versions: list[Environment], rounds: int) -> Row:
    job, least = CASES[name]
    jobs = [job, job | {"settings": job["settings"] | job.get("checkout_settings", {})}]
    turns = list(zip(jobs, versions, strict=True))
    runs = take_turns(lambda turn: run_cached_job(*turn), turns, rounds)
    (old, new), start_ups, memories = (
        [best(run[key] for run in each) for each in runs]
        for best, key in ((max, "speed"), (min, "start_up"), (min, "memory"))
    )
    cells = [f"{old:,.0f}", f"{new:,.0f}", f"{new / old:.2f}x", f"{least}x"]
    cells += ["{:.1f}, {:.1f}".format(*start_ups), memory_cell(*memories), runs[1][0]["backend"]]
    growth = (memories[1] - job.get("library_mib", 0)) / memories[0]
    return cells, new / old >= least and growth <= MOST_MEMORY


def process_row(name: str, versions: list[Environment], rounds: int) -> Row:
    command = [sys.executable, "-m", "rollick", *COMMANDS[name].split(), "--seed", "0"]
    # One round more, because the first may have to fill the kernel cache.
    runs = take_turns(lambda env: measure_process(command, env), versions, rounds + 1)
    (old, old_memory), (new, memory) = (map(min, zip(*each, strict=True)) for each in runs)
    cells = [f"{old:.1f}", f"{new:.1f}", f"{old / new:.2f}x", f"{LEAST_SPEED}x"]
    holds = old / new >= LEAST_SPEED and memory / old_memory <= MOST_MEMORY
    return [*cells, memory_cell(old_memory, memory)], holds


def memory_cell(old: float, new: float) -> str:
    return f"{old:.0f}, {new:.0f}: {new / old:.2f}x"


def compile_row(name: str, versions: list[Environment], rounds: int) -> Row:
    """Measured once. All of `COMPILED` must fit in the time that the release took for PPO alone."""
    with tempfile.TemporaryDirectory() as cache:
        old, new = (
            [run_job(job, env | {"NUMBA_CACHE_DIR": cache})["compile_seconds"] for job in COMPILED]
            for env in versions
        )
    ratio = sum(new) / old[0]
    cells = [" + ".join(f"{seconds:.1f}" for seconds in each) for each in (old, new)]
    return [*cells, f"{ratio:.2f}x", f"{MOST_COMPILATION}x"], ratio <= MOST_COMPILATION


MEMORY = f"Peak MiB: release, checkout (at most {MOST_MEMORY}x)"
# The names, what measures one, and the columns.
TABLES = [
    (
        list(CASES),
        speed_row,
        "Release, steps/s | Checkout, steps/s | Speed | At least | "
        f"Start-up, s: release, checkout | {MEMORY} | Backend",
    ),
    (list(COMMANDS), process_row, f"Release, s | Checkout, s | Speed | At least | {MEMORY}"),
    (
        ["compilation"],
        compile_row,
        "Release, s: PPO + then SAC | Checkout, s | Both, over the release's PPO | At most",
    ),
]


def print_tables(chosen: set[str], versions: list[Environment], rounds: int) -> bool:
    """Whether every row is within its bounds."""
    all_hold = True
    for names, measure, columns in TABLES:
        if names := [name for name in names if name in chosen]:
            print(f"\n| Case | Holds | {columns} |\n{'|---' * (columns.count('|') + 3)}|")
        for name in names:
            try:
                cells, holds = measure(name, versions, rounds)
            except ProcessError as error:
                print(error, file=sys.stderr)
                cells, holds = ["failed"], False
            print(f"| {name} | {'yes' if holds else 'NO'} | {' | '.join(cells)} |", flush=True)
            all_hold &= holds
    return all_hold


def main() -> None:
    names = [name for table in TABLES for name in table[0]]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"or patterns, as 'sac-*': {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--release",
        type=Path,
        help=f"a copy of {RELEASE}, whose kernels then stay cached. Default: a temporary one",
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.release and not (arguments.release / "src/rollick").is_dir():
        parser.error(f"{arguments.release} has no src/rollick")
    chosen = set()
    for pattern in arguments.cases or ["*"]:
        chosen.update(fnmatch.filter(names, pattern) or parser.error(f"no case matches {pattern}"))

    with tempfile.TemporaryDirectory() as folder:
        release = arguments.release or unpack_release(Path(folder))
        versions = [
            os.environ | {"PYTHONPATH": str(root.resolve() / "src")} for root in (release, CHECKOUT)
        ]
        sys.exit(0 if print_tables(chosen, versions, arguments.rounds) else 1)


if __name__ == "__main__":
    main()
