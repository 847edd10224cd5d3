"""`rollick.report`, which does without torch."""

import html
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.errors import InputError
from rollick.notices import warn
from rollick.runs.storage import PathLike, as_path
from rollick.studies.report.page import write_report
from rollick.studies.report.runs import read_runs


@dataclass(frozen=True)
class Report:
    """What `report` returns. A notebook shows its page."""

    path: Path
    files: Path
    """The folder with its figures as PNG, and its tables as CSV."""
    runs: int
    scores: list[dict[str, Any]]
    """A row for each environment and method, as `pandas.DataFrame` takes them."""
    left_out: list[str]
    """Why each run that could not be read was not."""
    warnings: list[str]

    def _repr_html_(self) -> str:
        # In a frame, so that its style and the notebook's keep apart.
        page = html.escape(self.path.read_text(encoding="utf-8"))
        style = "width: 100%; height: 45em; border: 0"
        return f'<iframe sandbox title="Rollick report" style="{style}" srcdoc="{page}"></iframe>'


def report(
    folders: PathLike | Iterable[PathLike] = "logs", output: PathLike = "report.html"
) -> Report:
    """Compare the runs in or under `folders`, Rollick's or RL Zoo's, on one HTML page."""
    page = as_path(output, "output")
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is a page, so name it like report.html, and not {page}.")
    is_many = isinstance(folders, Iterable) and not isinstance(folders, str)
    given: Any = folders if is_many else [folders]
    runs, problems = read_runs([as_path(each, "folders") for each in given])
    for problem in problems:
        warn("left out: %s", problem)
    files, rows = write_report(runs, problems, page)
    notices = [notice for run in runs for notice in run.notices]
    for notice in notices:
        warn("%s", notice)
    return Report(page, files, len(runs), rows, problems, notices)
