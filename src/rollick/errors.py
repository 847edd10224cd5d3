"""The exceptions that Rollick raises on purpose, and helpers that word them."""

import difflib
import signal
import traceback
from collections.abc import Iterable
from pathlib import Path


class RollickError(Exception):
    """Base of every error whose message names the cause and the remedy."""


class InputError(RollickError):
    """A setting, file, environment or argument cannot be used. The command exits with status 2."""


class TrainingError(RollickError):
    """Something failed after the work had started. The command exits with status 1."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, and the run at `path` was saved first.

    Like `KeyboardInterrupt`, it passes through `except Exception`.
    """

    def __init__(self, signal_number: int, path: Path) -> None:
        super().__init__(signal_number, path)
        self.signal_number = signal_number
        self.path = path

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.signal_number).name}; saved in {self.path}"

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. Where the signal came tells the user nothing."""
        return [f"Interrupted: {self}"]


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or nothing if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def describe(error: BaseException) -> str:
    """One line for an exception from the user's code: its type, its text and where it arose."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"
