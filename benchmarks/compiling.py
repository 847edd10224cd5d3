"""What `compile=true` gains on the torch backend, and what it costs to start. One thread each."""

import argparse
import os
import statistics
import tempfile
import time

import rollick

from jobs import CARTPOLE, lstm, pendulum

CASES = {
    "ppo": CARTPOLE | {"steps": 15_360},
    "ppo-lstm": lstm(64, 5120, n_envs=8, n_steps=32, batch_size=256, n_epochs=20, net_arch=[64]),
    "sac-64": pendulum("sac", 64, 100, 500),
}


def seconds(case: dict, steps: int, is_compiled: bool, folder: str) -> tuple[float, float]:
    """Until the third update, and for each step from there on."""
    marks = []

    def mark(training):
        marks.append((time.perf_counter(), training.timesteps))

    options = {"preset": "none", "eval_freq": -1, "verbose": 0, "num_threads": 1, "seed": 0}
    options |= {"backend": "torch", "compile": is_compiled, "log_folder": folder, "callback": mark}
    start = time.perf_counter()
    rollick.train(case["algo"], case["env"], n_timesteps=steps, **options, **case["settings"])
    (warm, first), (end, last) = marks[2], marks[-1]
    return warm - start, (end - warm) / (last - first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{folder}/cache"
        for name in parser.parse_args().cases:
            case, gains, starts = CASES[name], [], []
            for _ in range(3):
                plain, compiled = (seconds(case, case["steps"], on, folder) for on in (False, True))
                gains.append(plain[1] / compiled[1])
                starts.append(compiled[0])
            start_up = f"{starts[0]:.0f} s, then {starts[-1]:.0f} s"
            print(f"| {name} | {statistics.median(gains):.2f}x | {start_up} |", flush=True)


if __name__ == "__main__":
    main()
