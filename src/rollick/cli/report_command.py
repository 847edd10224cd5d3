"""`rollick report`, which does without torch."""

from argparse import Namespace

import rollick
from rollick.cli.requests import Result
from rollick.studies import tables


def report(arguments: Namespace) -> Result:
    made = rollick.report(arguments.folders, arguments.output)
    text = f"The report is {made.path}, with its figures and tables in {made.files}"
    places = {"report": str(made.path), "files": str(made.files)}
    facts = {name: getattr(made, name) for name in ("runs", "left_out", "warnings", "scores")}
    return Result(f"{tables.plain(made.scores)}\n{text}", places | facts)
