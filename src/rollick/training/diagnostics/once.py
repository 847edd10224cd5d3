"""Giving each warning once in a run, however often it is resumed."""

import json
from contextlib import suppress

from rollick.errors import RollickError
from rollick.notices import warn
from rollick.runs.storage import write_text
from rollick.training.callbacks import Training


def warn_once(training: Training, name: str, message: str) -> None:
    """They are listed in a file, since a killed run goes back to an earlier checkpoint."""
    path, given = training.path / "warnings.json", {}
    with suppress(OSError, ValueError, TypeError, RecursionError):
        given = dict(json.loads(path.read_bytes()))
    if name in given:
        return
    warn("%s", message)
    given[name] = {"timesteps": training.timesteps, "message": message}
    # A full disk is reported by the next checkpoint, where the run can stop safely.
    with suppress(RollickError):
        write_text(path, json.dumps(given, indent=2) + "\n")
