"""`rollick report`, which does without torch."""

from argparse import Namespace

from rollick.cli.requests import Result
from rollick.errors import InputError
from rollick.notices import warn
from rollick.runs.storage import as_path
from rollick.studies import tables
from rollick.studies.report.page import write_report
from rollick.studies.report.runs import read_runs


def report(arguments: Namespace) -> Result:
    page = as_path(arguments.output, "-o")
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is a page, so name it like report.html, and not {page}.")
    runs, problems = read_runs([as_path(each, "FOLDER") for each in arguments.folders])
    for problem in problems:
        warn("left out: %s", problem)
    folder, rows = write_report(runs, problems, page)
    notices = [notice for run in runs for notice in run.notices]
    for notice in notices:
        warn("%s", notice)
    record = {"report": str(page), "files": str(folder), "runs": len(runs), "left_out": problems}
    text = f"{tables.plain(rows)}\nThe report is {page}, with its figures and tables in {folder}"
    return Result(text, record | {"warnings": notices, "scores": rows})
