"""Train every config in a folder of ngzhili/Two-Wheel-Robot-DeepRL's, up to its first updates."""

import argparse
import collections
import tempfile
from pathlib import Path

import rollick
from rollick.compat.robot_config import Config
from rollick.robot import commands

UPDATES = 5


def outcome(file: Path) -> tuple[str, str]:
    """Only where the run goes and when it stops are changed."""
    with tempfile.TemporaryDirectory() as folder:
        changes = {"log_folder": folder, "verbose": 0, "seed": 0}
        changes["callback"] = lambda training: training.updates < UPDATES
        try:
            commands.train(Config.read(file), changes)
        except rollick.RollickError as error:
            return "refused" if isinstance(error, rollick.InputError) else "failed", str(error)
    return "trained", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a clone of that project")
    folder, counts = parser.parse_args().folder, collections.Counter()
    for file in sorted(folder.rglob("*.yaml")):
        kind, reason = outcome(file)
        counts[kind] += 1
        print(f"{file.relative_to(folder)}: {kind} {reason}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
