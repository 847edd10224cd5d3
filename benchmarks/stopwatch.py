"""The time and the memory of a whole process."""

import subprocess
import sys
import tempfile

# A child's peak memory starts at its parent's, so a small process stands in between.
STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
if subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode:
    sys.exit(1)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ProcessError(Exception):
    """The message is the process's standard error."""


def measure_process(command: list[str], env: dict[str, str] | None = None) -> tuple[float, float]:
    """Wall seconds and peak resident mebibytes."""
    command = [sys.executable, "-c", STOPWATCH, *command]
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if result.returncode:
        raise ProcessError(result.stderr)
    seconds, peak = map(float, result.stdout.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)
