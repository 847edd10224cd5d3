"""Transformer-XL's update, acting and memory at the size of `ppo-trxl`. Use an idle machine."""

import statistics
import sys
import time

import torch

from rollick.nets.memory import build_memory
from rollick.nets.parameters import to_arrays
from rollick.recording.backend import Backend, Recorded
from rollick.settings.memory import MemorySettings

from jobs import TRXL
from stopwatch import measure_process
from windowed import windowed

FEATURES, STEPS, CHUNKS, ENVS = 512, 128, 2, 8
ROUNDS, BACKENDS = 7, ("kernels", "torch")


def milliseconds(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - start)


def runner(function, backend: str) -> Recorded:
    cpu, threads = torch.device("cpu"), torch.get_num_threads()
    return Recorded(function, Backend(backend, cpu, threads, is_required=True), "the memory")


def updates(memory) -> None:
    """Forward and backward over a minibatch of 256 steps, every one with a full window."""
    features, first = torch.randn(STEPS, CHUNKS, FEATURES), torch.zeros(STEPS, CHUNKS).bool()
    _, carry = memory(features, memory.blank(torch.zeros(CHUNKS)), first)

    def norm(outputs):
        gradients = torch.autograd.grad(outputs.square().mean(), list(memory.parameters()))
        return {"norm": sum(each.square().sum() for each in gradients).sqrt()[None]}

    def banded(given):
        return norm(memory(features, carry, given["first"])[0])

    def copied(given):
        return norm(windowed(memory, features, carry, given["first"], detach=True))

    ways = {f"banded on {backend}": runner(banded, backend) for backend in BACKENDS}
    ways["windows on torch"] = runner(copied, "torch")
    inputs = {"first": first.numpy()}
    rounds = [[milliseconds(way, inputs) for way in ways.values()] for _ in range(1 + ROUNDS)][1:]
    times = [*map(statistics.median, zip(*rounds, strict=True))]
    for name, each in zip(ways, times, strict=True):
        print(f"update, {name}: {each:.0f} ms, {times[-1] / each:.1f}x")


def acting(memory, backend: str) -> None:
    """States of several ages take turns, so that the machine's drift hits them alike."""

    @torch.no_grad()
    def step(given, state):
        return {"outputs": memory.step(given["features"], state, given["first"])}

    inputs = {"features": torch.randn(ENVS, FEATURES), "first": torch.zeros(ENVS).bool()}
    inputs, act = to_arrays(inputs), runner(step, backend)
    states = {age: memory.start({}, ENVS) for age in (0, 1000, 10_000)}
    for age, state in states.items():
        for _ in range(age):
            act(inputs, state)
    rounds = [[milliseconds(act, inputs, state) for state in states.values()] for _ in range(100)]
    for age, each in zip(states, zip(*rounds, strict=True), strict=True):
        print(f"acting on {backend} from step {age:,}: {statistics.median(each):.2f} ms")


def main() -> None:
    flags = ["--gym-id", "MortarMayhem-Grid-v0", "--total-timesteps", "30720", "--cuda", "false"]
    # First, because a child's peak starts out at that of its parent.
    seconds, mebibytes = measure_process([sys.executable, "-m", "rollick", "ppo-trxl", *flags])
    print(f"ppo-trxl: {seconds:.0f} s, peak {mebibytes * 2**20 / 1e9:.2f} GB")
    memory = build_memory(FEATURES, MemorySettings(**TRXL))
    updates(memory)
    for backend in BACKENDS:
        acting(memory, backend)


if __name__ == "__main__":
    main()
