"""How many agents of DLR-RM/rl-trained-agents import, and what they then score."""

import argparse
import collections
import tempfile
from pathlib import Path

import rollick

from learning import play


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--episodes", type=int, default=10, help="0 only imports")
    arguments, counts = parser.parse_args(), collections.Counter()
    for path in sorted(arguments.clone.glob("*/*/*-v*.zip")):
        with tempfile.TemporaryDirectory() as folder:
            try:
                policy = rollick.load(rollick.import_sb3(path, log_folder=folder, verbose=0).path)
            except rollick.InputError as error:
                outcome, result = "are refused", str(error).replace(str(path), "it")
            else:
                outcome, result = "import", policy.settings.env
                if arguments.episodes:
                    result += f" | {play(policy, arguments.episodes).mean_return:,.1f}"
        counts[outcome] += 1
        print(f"| {path.parents[1].name} | {path.stem} | {result} |", flush=True)
    print(", and ".join(f"{count} {outcome}" for outcome, count in counts.items()))


if __name__ == "__main__":
    main()
