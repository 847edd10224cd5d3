"""Check and time a GPU and 1 to 16 cores, beside Stable-Baselines3 if it is installed. Run it idle.

It prints Markdown rows, and exits with 1 if a check fails. Times cover the whole call, as in
`speed.py`. A count of cores binds the process to so many, and sets its threads.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from pathlib import Path

import psutil
import torch

import rollick

from jobs import CARTPOLE, CHEETAH, PONG, TRXL, lstm, pendulum
from speed import race

MANY = {"n_envs": 1024, "n_steps": 32, "batch_size": 8192, "n_epochs": 4}
WORKERS = {"n_envs": 16, "n_steps": 128, "batch_size": 256, "n_epochs": 4}
TRANSFORMER = {"n_envs": 8, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "memory": TRXL}
# The job, Rollick's options on a CPU, and whether Stable-Baselines3 can run it.
CASES = {
    "ppo-many": (
        CARTPOLE | {"settings": MANY, "steps": 327_680, "warm_up_steps": 32_768},
        {"vec_env": "compiled"},
        True,
    ),
    "ppo-workers": (CHEETAH | {"settings": WORKERS, "steps": 61_440}, {"vec_env": "subproc"}, True),
    "sac-256": (pendulum("sac", 256, 256, 500), {}, True),
    "lstm-256": (lstm(256, 5120, n_envs=8, n_steps=128, batch_size=128, n_epochs=10), {}, True),
    "trxl-384": (CARTPOLE | {"settings": TRANSFORMER, "steps": 4096}, {}, False),
    "pong": (PONG, {}, True),
}
ON_POLICY = {"n_envs": 4, "n_steps": 64, "batch_size": 128, "n_epochs": 2}
REPLAY = {"learning_starts": 480, "batch_size": 128}
CHECKS = {
    "ppo": ("ppo", "CartPole-v1", ON_POLICY | {"net_arch": [256, 256]}),
    "ppo, compiled": ("ppo", "CartPole-v1", MANY | {"n_envs": 64, "n_steps": 4, "batch_size": 256}),
    "ppo, lstm": ("ppo", "CartPole-v1", ON_POLICY | {"memory": "lstm"}),
    "ppo, gtrxl": ("ppo", "CartPole-v1", ON_POLICY | {"memory": "gtrxl"}),
    "ppo, rnd": ("ppo", "CartPole-v1", ON_POLICY | {"curiosity": {"warm_up_rollouts": 1}}),
    "ppo, cnn": ("ppo", "PongNoFrameskip-v4", ON_POLICY | {"atari": True}),
    "dqn": ("dqn", "CartPole-v1", REPLAY),
    "sac": ("sac", "Pendulum-v1", REPLAY),
    "td3": ("td3", "Pendulum-v1", REPLAY),
}
STEPS = 512
# Adam takes a whole step on a gradient that is only rounding, so single weights can differ.
MOST_MEAN_DIFFERENCE = 1e-4


class StopEarly(rollick.Callback):
    def on_step(self, training):
        if training.timesteps >= STEPS * 0.95:
            training.stop()


def weights(name: str, resumes: bool = False, **options) -> torch.Tensor:
    """Of the policy after a short run, loaded on the CPU."""
    algo, env, settings = CHECKS[name]
    options |= {"preset": "none", "seed": 0, "eval_freq": -1, "verbose": 0, "n_timesteps": STEPS}
    options |= {"vec_env": "compiled"} if "compiled" in name else {}
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [StopEarly()] * resumes
        run = rollick.train(algo, env, log_folder=folder, callback=callbacks, **settings, **options)
        if resumes:
            rollick.resume(run.path, callback=[])
        return rollick.load(run.path, device="cpu").actor.parameters.values.clone()


def check(name: str, device: str | None, counts: list[int]) -> bool:
    alone = weights(name, device="cpu", num_threads=1)
    verdicts = {
        f"{count} threads give one's bits": alone.equal(
            weights(name, device="cpu", num_threads=count)
        )
        for count in counts
        if count > 1
    }
    if device:
        whole = weights(name, device=device, backend="torch")
        difference = float((whole - alone).abs().mean())
        resumed = weights(name, resumes=True, device=device, backend="torch")
        verdicts |= {
            f"{device} is {difference:.0e} from the kernels": difference < MOST_MEAN_DIFFERENCE,
            f"{device} resumes exactly": whole.equal(resumed),
        }
    for claim, holds in verdicts.items():
        print(f"| {name} | {claim} | {'passed' if holds else 'FAILED'} |", flush=True)
    return all(verdicts.values())


def time_case(name: str, device: str | None, counts: list[int], peer: str | None, rounds: int):
    case, options, has_peer = CASES[name]
    places = {f"{count} of the cores": {"cores": count, "threads": count} for count in counts}
    if device:
        places[f"torch on {device}"] = {"device": device, "threads": max(counts, default=1)}
    first = None
    for label, place in places.items():
        own = options | {"num_threads": place["threads"]}
        own |= {"backend": "torch"} if "device" in place else {}
        jobs = {"ours": (sys.executable, case | place | {"library": "rollick", "options": own})}
        if peer and has_peer:
            jobs["peer"] = peer, case | place | {"library": "SB3"}
        ours, *theirs = map(statistics.median, race(jobs, rounds).values())
        first = first or ours
        cells = [name, label, f"{ours:,.0f} steps/s", f"{ours / first:.2f}x the first"]
        print("|", " | ".join(cells + [f"{ours / x:.1f}x SB3" for x in theirs]), "|", flush=True)


def main() -> None:
    cores = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else psutil.cpu_count()
    peer = str(Path(".venv-peers/bin/python").absolute())
    if not Path(peer).exists():
        peer = sys.executable if importlib.util.find_spec("stable_baselines3") else None
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["checks", *CASES])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else None)
    parser.add_argument("--cores", type=int, nargs="*", default=[1, 2, 4, 8, 16])
    parser.add_argument("--peer-python", default=peer)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - {"checks", *CASES}:
        parser.error(f"no such case: {', '.join(unknown)}. There are checks, {', '.join(CASES)}")

    counts = sorted({min(count, cores) for count in arguments.cores})
    device, peer = arguments.device, arguments.peer_python
    print(f"Cores: {counts} of {cores}. Device: {device or 'none'}. Peer: {peer or 'none'}.")
    passed = [check(name, device, counts) for name in CHECKS if "checks" in arguments.cases]
    for name in CASES:
        if name in arguments.cases:
            time_case(name, device, counts, peer, arguments.rounds)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
