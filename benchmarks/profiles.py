"""Where the time of each speed case goes, from samples of the main thread's stack."""

import argparse
import collections
import signal
import time

from contestant import train_rollick

from speed import CASES, OPTIONS, lengthened

# A sample goes to the innermost function that is named here. Any other is start-up, logs or saving.
PARTS = {
    "environment": ("Env.step", "Env.reset", "TimeLimit.step", "TimeLimit.reset"),
    "acting": ("Policy.explore", "CompiledEnvs.run"),
    "collecting": ("Collector.step", "Collector.span", ".store"),
    "gradient steps": ("Agent._take_steps", "DirectSteps.take"),
    "recording": ("Recorded._record", "Program.__init__"),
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
    """Ticks in each part. Signals wait for a kernel and merge, so the clock counts them."""
    ticks = collections.Counter()

    def sample(_, frame) -> None:
        ticks[part_of(frame)] += int((time.perf_counter() - start) / INTERVAL) - ticks.total()

    train_rollick(job, job["warm_up_steps"], seed=0)
    signal.signal(signal.SIGALRM, sample)
    start = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    train_rollick(job, job["steps"], seed=0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return ticks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[name for name in CASES if name != "rnd"])
    print("| case | backend |", " | ".join(parts := [*PARTS, "other"]), "|")
    for name in parser.parse_args().cases:
        case, backends, _ = CASES[name]
        for backend in backends:
            job = case | {"options": OPTIONS.get(backend, {"backend": backend})}
            ticks = profile(lengthened(job, backend))
            shares = " | ".join(f"{ticks[part] / ticks.total():.0%}" for part in parts)
            print(f"| {name} | {backend} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
