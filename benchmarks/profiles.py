"""Where the time of each speed case goes, from samples of the main thread's stack."""

import argparse
import collections
import signal
import time

from contestant import train_rollick

from speed import CASES, LONGER, OPTIONS

# A sample goes to the innermost function that is named here. Any other is start-up, logs or saving.
PARTS = {
    "environment": ("Env.step", "Env.reset", "TimeLimit.step", "TimeLimit.reset"),
    "acting": ("Agent.explore", "Kernels.act", "CompiledEnvs.run"),
    "collecting": ("Collector.step", "Collector.span", ".store"),
    "gradient steps": ("Kernels.learn", "Torch.learn", "._fit_in_kernels"),
    "batches": ("._update",),
}
INTERVAL = 0.001


def part_of(frame) -> str:
    while frame is not None:
        for part, endings in PARTS.items():
            if frame.f_code.co_qualname.endswith(endings):
                return part
        frame = frame.f_back
    return "other"


def profile(job: dict) -> collections.Counter:
    """Seconds in each part. A signal waits for a kernel, so a sample counts all since the last."""
    seconds = collections.Counter()

    def sample(_, frame) -> None:
        nonlocal latest
        now = time.perf_counter()
        seconds[part_of(frame)] += now - latest
        latest = time.perf_counter()

    train_rollick(job, job["warm_up_steps"], seed=0)
    signal.signal(signal.SIGALRM, sample)
    latest = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    train_rollick(job, job["steps"], seed=0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[name for name in CASES if name != "rnd"])
    print("| case | backend |", " | ".join(parts := [*PARTS, "other"]), "|")
    for name in parser.parse_args().cases:
        case, backends, _ = CASES[name]
        for backend in backends:
            job = case | {"options": OPTIONS.get(backend, {"backend": backend})}
            seconds = profile(job | (LONGER if backend.startswith("compiled") else {}))
            shares = " | ".join(f"{seconds[part] / seconds.total():.0%}" for part in parts)
            print(f"| {name} | {backend} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
