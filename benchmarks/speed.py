"""Rollick's speed beside Stable-Baselines3, SBX, Rejax, RLtools and RL Zoo. Run it idle.

The contestants take turns, round after round, so that a slow minute on a shared machine hits them
alike. Each figure is the median of the rounds; the peer's is that of its best thread count.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from jobs import CARTPOLE, CHEETAH, CROSSQ, DOOR_KEY, DQN, PONG, QRDQN, TAXI, lstm, pendulum
from limits import limit
from stopwatch import measure_process

# The job, Rollick's backends, and the peers.
CASES = {
    "ppo-cartpole": (CARTPOLE, ["kernels", "torch"], ["SB3"]),
    "ppo-compiled": (CARTPOLE, ["compiled", "compiled, 1 thread"], ["SB3", "Rejax"]),
    "ppo-cheetah": (CHEETAH, ["kernels"], ["SB3"]),
    "sac-64": (pendulum("sac", 64, 100, 1500), ["kernels"], ["SB3", "SBX"]),
    "sac-one-thread": (
        pendulum("sac", 64, 100, 10_000, starts=100) | {"threads": 1},
        ["1 thread", "compiled, 1 thread"],
        ["RLtools"],
    ),
    "sac-256": (pendulum("sac", 256, 256, 500), ["kernels"], ["SB3", "SBX"]),
    "td3-256": (pendulum("td3", 256, 256, 600), ["kernels"], ["SB3", "SBX"]),
    "dqn": (DQN, ["kernels"], ["SB3", "SBX"]),
    "qrdqn": (QRDQN, ["kernels"], ["SB3"]),
    "qrdqn-200": (
        QRDQN | {"settings": {"learning_starts": 0}, "steps": 4000},
        ["kernels"],
        ["SB3"],
    ),
    "crossq": (CROSSQ, ["kernels"], ["SB3"]),
    "crossq-1024": (CROSSQ | {"settings": {}, "steps": 160}, ["kernels"], ["SB3"]),
    "lstm-64": (
        lstm(64, 10_240, n_envs=8, n_steps=32, batch_size=256, n_epochs=20, net_arch=[64]),
        ["kernels"],
        ["SB3"],
    ),
    "lstm-256": (
        lstm(256, 5120, n_envs=8, n_steps=128, batch_size=128, n_epochs=10),
        ["kernels"],
        ["SB3"],
    ),
    "rnd": (CARTPOLE, ["kernels", "rnd"], []),
    "episodic": (CARTPOLE, ["kernels", "episodic"], []),
    "episodic-minigrid": (DOOR_KEY, ["kernels", "episodic"], []),
    "taxi": (TAXI, ["unmasked", "masked"], ["SB3"]),
    "pong": (PONG, ["auto"], ["SB3"]),
}
# Rollick's contestants that are more than a backend. RND's time includes its warm-up.
OPTIONS = {
    "rnd": {"backend": "kernels", "curiosity": "rnd", "activation_fn": "tanh"},
    "episodic": {"backend": "kernels", "curiosity": "episodic"},
    "masked": {"action_mask": True},
    "unmasked": {},
    "1 thread": {"num_threads": 1},
    "compiled": {"vec_env": "compiled"},
    "compiled, 1 thread": {"vec_env": "compiled", "num_threads": 1},
}
THREAD_COUNTS = sorted({1, 2, min(os.cpu_count() or 1, 8)})


def lengthened(case: dict, label: str) -> dict:
    """PPO on a compiled environment would be done in a moment, so it takes ten times the steps."""
    is_brief = case["algo"] == "ppo" and label.startswith(("compiled", "Rejax"))
    return case | dict.fromkeys(["steps", "warm_up_steps"] * is_brief, 10 * case["steps"])


def race(jobs: dict[str, tuple[str, dict]], rounds: int) -> dict[str, list[float]]:
    """Each contestant's steps a second in each round, from its interpreter and its job."""
    speeds = {label: [] for label in jobs}
    with ExitStack() as stack:
        processes = {}
        for label, (python, job) in jobs.items():
            command = [python, Path(__file__).with_name("contestant.py"), json.dumps(job)]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            processes[label] = stack.enter_context(process)
            if process.stdout.readline().strip() != "ready":
                sys.exit(f"{label} did not start")
        for seed in range(rounds):
            for label, process in processes.items():
                print(seed, file=process.stdin, flush=True)
                speeds[label].append(float(process.stdout.readline()))
    return speeds


def warm_case(name: str, peer_python: str, rounds: int) -> None:
    case, backends, peers = CASES[name]
    jobs = {
        backend: (
            sys.executable,
            {"library": "rollick", "options": OPTIONS.get(backend, {"backend": backend})},
        )
        for backend in backends
    }
    counts = [case["threads"]] if "threads" in case else THREAD_COUNTS
    for peer, threads in itertools.product(peers, counts):
        jobs[f"{peer}, {threads} threads"] = (peer_python, {"library": peer, "threads": threads})
    jobs = {label: (python, lengthened(case, label) | job) for label, (python, job) in jobs.items()}

    speeds = race(jobs, rounds)
    medians = {label: statistics.median(values) for label, values in speeds.items()}
    best = {peer: max(medians[f"{peer}, {count} threads"] for count in counts) for peer in peers}
    best |= {backends[0]: medians[backends[0]]} if len(backends) > 1 else {}
    most, parts = limit(case, is_compiled="compiled" in backends)
    print(f"| {name} | the limit | {most:,.0f} steps/s | {parts} |")
    for label, values in speeds.items():
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        ratios = ", ".join(f"{medians[label] / speed:.2f}x {peer}" for peer, speed in best.items())
        print(
            f"| {name} | {label} | {medians[label]:,.0f} steps/s | {spread} | {ratios} | "
            f"{medians[label] / most:.0%} of the limit |",
            flush=True,
        )


def whole_process(peer_python: str, rounds: int) -> None:
    """Both commands as a user types them: start-up, preset, evaluations and saving included."""
    flags = ["--algo", "ppo", "--env", "CartPole-v1"]
    commands = {"rollick": [sys.executable, "-m", "rollick", "train", *flags]}
    for threads in THREAD_COUNTS:
        zoo = [peer_python, "-m", "rl_zoo3.train", *flags, "--num-threads", str(threads)]
        commands[f"RL Zoo, {threads} threads"] = zoo
    for command in commands.values():
        measure_process([*command, "-n", "512"])  # Fills the kernel and file caches.

    results = {label: [] for label in commands}
    for seed in range(rounds):
        for label, command in commands.items():
            results[label].append(measure_process([*command, "--seed", str(seed)]))
    medians = {
        label: list(map(statistics.median, zip(*runs, strict=True)))
        for label, runs in results.items()
    }
    peer_seconds, peer_memory = min(value for label, value in medians.items() if label != "rollick")
    for label, (seconds, memory) in medians.items():
        ratios = f"{peer_seconds / seconds:.2f}x as fast, {memory / peer_memory:.2f}x the memory"
        print(f"| process | {label} | {seconds:.1f} s | {memory:.0f} MiB | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "process"])
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    peer_python = str(Path(arguments.peer_python).absolute())
    for name in arguments.cases:
        if name == "process":
            whole_process(peer_python, arguments.rounds)
        else:
            warm_case(name, peer_python, arguments.rounds)


if __name__ == "__main__":
    main()
