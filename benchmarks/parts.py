"""The command line of a benchmark that has several parts."""

import argparse
import tempfile
from pathlib import Path


def run_parts(about: str, *functions) -> None:
    """Call those that are named, or else all, each with a scratch folder."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
