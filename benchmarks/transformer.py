"""Transformer-XL's update, acting and memory at the size of `ppo-trxl`. Use an idle machine."""

import statistics
import sys
import time

import numpy as np
import torch

from rollick.nets.memory import build_memory
from rollick.settings.memory import MemorySettings

from speed import measure_process
from windowed import windowed

SIZE = {"kind": "trxl", "layers": 3, "heads": 4, "dim": 384, "length": 119, "positions": "absolute"}
FEATURES, STEPS, CHUNKS, ENVS = 512, 128, 2, 8
ROUNDS = 7


def milliseconds(function) -> float:
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


def updates(memory) -> None:
    """Forward and backward over a minibatch of 256 steps, every one with a full window."""
    features, first = torch.randn(STEPS, CHUNKS, FEATURES), np.zeros((STEPS, CHUNKS), bool)
    _, carry = memory(features, memory.blank(np.zeros(CHUNKS)), first)
    ways = (
        lambda: memory(features, carry, first)[0].square().mean().backward(),
        lambda: windowed(memory, features, carry, first, detach=True).square().mean().backward(),
    )
    rounds = [[milliseconds(way) for way in ways] for _ in range(1 + ROUNDS)][1:]
    banded, reference = map(statistics.median, zip(*rounds, strict=True))
    print(f"update: banded {banded:.0f} ms, windows {reference:.0f} ms, {reference / banded:.1f}x")


@torch.inference_mode()
def acting(memory) -> None:
    """Carries of several ages take turns, so that the machine's drift hits them alike."""
    features, first = torch.randn(ENVS, FEATURES), np.zeros(ENVS, bool)
    carries = {}
    for age in (0, 1000, 10_000):
        carries[age] = {}
        for _ in range(age):
            _, carries[age] = memory.step(features, carries[age], first)
    times = {age: [] for age in carries}
    for _ in range(100):
        for age, carry in carries.items():
            start = time.perf_counter()
            _, carries[age] = memory.step(features, carry, first)
            times[age].append(1000 * (time.perf_counter() - start))
    for age, each in times.items():
        print(f"acting from step {age:,}: {statistics.median(each):.2f} ms")


def main() -> None:
    flags = ["--gym-id", "MortarMayhem-Grid-v0", "--total-timesteps", "30720", "--cuda", "false"]
    # First, because a child's peak starts out at that of its parent.
    seconds, mebibytes = measure_process([sys.executable, "-m", "rollick", "ppo-trxl", *flags])
    print(f"ppo-trxl: {seconds:.0f} s, peak {mebibytes * 2**20 / 1e9:.2f} GB")
    memory = build_memory(FEATURES, MemorySettings(**SIZE))
    updates(memory)
    acting(memory)


if __name__ == "__main__":
    main()
