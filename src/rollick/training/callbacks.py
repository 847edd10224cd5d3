"""How users watch a run, and stop it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollick.errors import InputError, describe
from rollick.settings.references import Reference
from rollick.training.collector import Episode
from rollick.training.evaluation import Evaluation
from rollick.training.policy import Policy


class Training:
    """A run in progress, as callbacks see it. Its attributes are for reading."""

    path: Path

    def __init__(self, policy: Policy, n_timesteps: int) -> None:
        self.policy = policy
        """Acts with the current weights. Using it does not disturb the run."""
        self.n_timesteps = n_timesteps
        self.timesteps = 0
        self.updates = 0
        self.episodes = 0
        self.is_stopping = False

    def stop(self) -> None:
        """End the run after this step. It is saved as usual, and can be resumed."""
        self.is_stopping = True


class Callback:
    """Override any of these, and pass an instance or a list of them as `callback=`."""

    def on_start(self, training: Training) -> None:
        """Before the first step, of a resumed run too."""

    def on_step(self, training: Training) -> None:
        """After each step of the environments, and any update that it led to."""

    def on_episode(self, training: Training, episode: Episode) -> None:
        """After each training episode."""

    def on_update(self, training: Training, metrics: dict[str, float]) -> None:
        """After each update, with its losses and the values of the schedules."""

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        """After each evaluation."""

    def on_checkpoint(self, training: Training, path: Path) -> None:
        """After each checkpoint is written."""

    def on_end(self, training: Training) -> None:
        """Last of all, however the run ended."""


class _AfterUpdates(Callback):
    def __init__(self, function: Callable[[Training], Any]) -> None:
        self._function = function

    def on_update(self, training: Training, metrics: dict[str, float]) -> None:
        if self._function(training) is False:
            training.stop()


def build_callback(reference: Reference) -> Callback:
    """From a callback, its class or that class's name; or from a function of the `Training`."""
    target = reference.resolve("callback", Callback)
    if isinstance(target, type) and issubclass(target, Callback):
        try:
            return target(**reference.keywords)
        except Exception as error:
            raise InputError(f"callback: {target.__name__} raised {describe(error)}.") from error
    if isinstance(target, Callback):
        return target
    if callable(target) and not isinstance(target, type):
        return _AfterUpdates(target)
    raise InputError(f"callback: {target!r:.80} is neither a rollick.Callback nor a function.")
