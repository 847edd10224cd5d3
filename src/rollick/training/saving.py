"""Writing a run's checkpoints: when, and from which state."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rollick.agents.actor import Diverged
from rollick.arrays import State
from rollick.inference.policy import Policy
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder
from rollick.training.signals import Signals

Result = TypeVar("Result")

_SLOW_SECONDS = 1.0


class Saver:
    def __init__(
        self,
        policy: Policy,
        other_sections: Callable[[str | int], dict[str, State]],
        signals: Signals,
    ) -> None:
        """`other_sections` gives a checkpoint's sections besides the policy."""
        self._policy, self._other_sections, self._signals = policy, other_sections, signals
        self.next_autosave = math.inf
        """On `time.monotonic`'s clock."""
        self.save_seconds = 0.0
        self._update_seconds = math.inf
        self._before_update: dict[str, State] | None = None

    def schedule(self) -> None:
        """A large replay takes long to write, and must not take over the run."""
        wait = max(self._policy.settings.autosave_seconds, 10 * self.save_seconds)
        self.next_autosave = time.monotonic() + wait

    def undoable(self, update: Callable[[], Result]) -> Result:
        """Run an update. If a slow one is cut short, the state before it is what gets saved.

        Half an update could not be resumed exactly. The first counts as slow, since it compiles.
        """
        if self._update_seconds >= _SLOW_SECONDS:
            self._before_update = checkpoint.copied(self._sections("last"))
        start = time.monotonic()
        result = update()
        self._update_seconds, self._before_update = time.monotonic() - start, None
        return result

    def write(self, folder: RunFolder, which: str | int) -> Path:
        start, path = time.monotonic(), folder.checkpoint(which)
        sections = self._before_update or self._sections(which)
        with self._signals.shielded():
            checkpoint.write(path, sections)
        if which == "last":
            self.save_seconds = time.monotonic() - start
            self.schedule()
        return path

    def _sections(self, which: str | int) -> dict[str, State]:
        parameters = self._policy.actor.network.parameters()
        if not all(each.isfinite().all() for each in parameters if each.requires_grad):
            raise Diverged("a weight")
        return {"policy": self._policy.state()} | self._other_sections(which)
