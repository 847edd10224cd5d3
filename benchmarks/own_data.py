"""What an offline method, at its defaults, makes of a dataset that you name."""

import argparse
import tempfile
from pathlib import Path

from learning import SEEDS
from offline import cell, pretrained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("data", type=Path)
    parser.add_argument("--method", default="iql", help="an algorithm, and perhaps a strategy")
    arguments = parser.parse_args()
    job = arguments.method, arguments.env, arguments.data
    with tempfile.TemporaryDirectory() as folder:
        print(f"| {cell([pretrained(*job, seed, Path(folder))[1] for seed in SEEDS])} |")


if __name__ == "__main__":
    main()
