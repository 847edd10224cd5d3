"""What PPO learns from pixels on one thread: Pong, and a memory task with `rollick ppo-trxl`."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rollick

from learning import play

CUE = """ppo-trxl --gym-id MiniGrid-MemoryS7-v0 --total-timesteps 2.5e6
    --num-envs 32 --num-steps 64 --num-minibatches 8 --gamma 0.995 --gae-lambda 0.8
    --clip-coef 0.2 --clip-vloss false --learning-rate 1e-3 --final-lr 2e-4 --ent-coef 0.02
    --gating --trxl-num-layers 1 --trxl-dim 64 --trxl-memory-length 32
    --trxl-positional-encoding relative -params minigrid.tile_size:12 center_filters:true"""
# The command, and the episodes to play.
CASES = {
    "Pong": ("train --algo ppo --env PongNoFrameskip-v4 -params", 20),
    "MemoryS7": (f"{CUE} curiosity:episodic", 100),
    "MemoryS7-control": (CUE, 100),
}


def row(case: str, seed: int, folder: Path) -> str:
    """The minutes, and the returns with the likeliest actions and with sampled ones."""
    command, episodes = CASES[case]
    options = ["num_threads:1", "eval_freq:-1", "verbose:0", "--seed", str(seed), "-f", str(folder)]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "rollick", *command.split(), *options], check=True)
    minutes = (time.perf_counter() - start) / 60
    policy = rollick.load(max(folder.glob("ppo/*"), key=lambda run: run.stat().st_mtime))
    returns = [play(policy, episodes, deterministic=each).mean_return for each in (True, False)]
    return f"| {case} | {minutes:.0f} min | {returns[0]:.2f} | {returns[1]:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the runs there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for case in arguments.cases:
            print(row(case, arguments.seed, arguments.folder or Path(folder)), flush=True)


if __name__ == "__main__":
    main()
