"""How users watch a run, and stop it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rollick.errors import InputError, describe
from rollick.inference.policy import Policy
from rollick.notices import warn
from rollick.runs.folder import RunFolder
from rollick.settings.budget import Leg, Pace, progress_on
from rollick.settings.fields import scalar
from rollick.settings.references import Reference
from rollick.training.curriculum import Curriculum
from rollick.training.episodes import Episode
from rollick.training.evaluation import Evaluation
from rollick.training.signals import Abort, ShutdownTimeout


class Training:
    """A run in progress, as callbacks see it. Its attributes are for reading, but for `notes`."""

    folder: RunFolder
    curriculum: Curriculum

    def __init__(self, policy: Policy, n_timesteps: int) -> None:
        self.policy = policy
        """Acts with the current weights. Using it does not disturb the run."""
        self.n_timesteps = n_timesteps
        """With a `time_budget`: those that it is likely to come to, once the speed is known."""
        pace = policy.settings.pace or Pace()
        self.legs: list[Leg] = pace.legs if pace.n_timesteps == n_timesteps else []
        """Internal: progress as a piecewise linear function of the step. Empty: a plain ratio."""
        self.warm_up_steps = pace.warm_up_steps
        """Internal: those after which a time budget has cut the warm-up short."""
        self.timesteps = 0
        self.updates = 0
        self.episodes = 0
        self.info: Any = {}
        """The last `info` of the episode that ended most recently."""
        self.notes: dict[str, str] = {}
        """What a callback puts here is shown beside the progress, by name."""
        self.is_stopping = False
        self.wants_evaluation = False
        """Internal: one is due, whatever the step."""
        self.keeps_resumable_best = False
        """Internal: each best evaluation also leaves a checkpoint that the run can go back to."""
        self.recorded: dict[str, dict[str, float]] = {
            table: {} for table in ("episodes", "metrics", "evaluations")
        }
        """Internal: by table, what `record` has for its next row."""

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def progress(self) -> float:
        """The fraction of the budget that is spent, in steps, time or episodes."""
        steps, episodes = self.progress_at(self.timesteps), self.policy.settings.n_episodes
        return max(steps, self.episodes / episodes) if episodes else steps

    @property
    def is_spent(self) -> bool:
        """Internal. On the legs of a `pace`, progress can be 1 before the end, or less at it."""
        episodes = self.policy.settings.n_episodes
        return self.timesteps >= self.n_timesteps or 0 < (episodes or 0) <= self.episodes

    def progress_at(self, timesteps: int) -> float:
        """Internal."""
        if self.legs:
            return progress_on(self.legs, timesteps)
        return timesteps / self.n_timesteps if self.n_timesteps else 1.0

    def stop(self) -> None:
        """End the run after this step. It is saved as usual, and can be resumed."""
        self.is_stopping = True

    def record(self, name: str, value: float) -> None:
        """Log a number in the next row of the metrics, and in that of the evaluations.

        In `on_episode`, it is also in that episode's row. Each row has a name's latest value.
        """
        if not (isinstance(name, str) and name.strip()):
            raise InputError(f"record: the name is {name!r:.60}; give one such as 'level'.")
        if (number := scalar(value)) is None:
            raise InputError(
                f"record: {name!r:.60} is {value!r:.60}, but it must be one number. "
                "Record an array's mean, or show text with training.notes."
            )
        for values in self.recorded.values():
            values[name] = number

    def get_env_attr(self, name: str) -> list[Any]:
        """Each training environment's value of an attribute, or that of a wrapper around it."""
        return self.curriculum.get(name)

    def set_env_attr(self, name: str, value: Any) -> None:
        """Set an attribute that each training environment, or a wrapper around it, has already."""
        self.curriculum.set(name, value)

    def call_env(self, name: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of each training environment, and return the results."""
        return self.curriculum.call(name, arguments, keywords)


class Callback:
    """Override any of these, and pass an instance or a list of them as `callback=`."""

    allows_spans = False
    """Internal: compiled environments can take many steps, and updates, in one call: a span. This
    callback accepts hearing of them only at its end."""

    def on_start(self, training: Training) -> None:
        """Before the first step, of a resumed run too."""

    def on_step(self, training: Training) -> bool | None:
        """After each step of the environments, and any update. Returning False stops the run."""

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

    def state_to_save(self) -> Any:
        """What to keep in the checkpoint: JSON's values, tuples and NumPy arrays, nested freely.

        It is asked for at any time after `on_start`, and must change nothing.
        """

    def load_saved_state(self, state: Any) -> None:
        """Before a resumed run's `on_start`, with what `state_to_save` returned last."""


class Hooks:
    """Calls callbacks so that none can keep a step from its end, where the run can be saved."""

    def __init__(self, callbacks: list[Callback], training: Training) -> None:
        self._callbacks, self._training = callbacks, training
        self.error: BaseException | None = None
        """The first that one of them raised. It has stopped the run."""
        self._is_overdue = False

    def need_each(self, event: str) -> bool:
        """Whether any callback has to hear of it when it happens."""
        return any(not callback.allows_spans for callback, _ in self.listeners(event))

    def listeners(self, event: str) -> list[tuple[Callback, Callable[..., Any]]]:
        """Each callback that has its own method for it, with that method."""
        pairs = ((each, getattr(each, event)) for each in self._callbacks)
        default = getattr(Callback, event)
        return [pair for pair in pairs if getattr(pair[1], "__func__", None) is not default]

    def emit(self, event: str, *details: Any) -> None:
        if event == "on_end":
            self._is_overdue = False
        for callback in self._callbacks:
            self.call(getattr(callback, event), *details)

    def after_step(self, hooks: list[Callable[..., Any]]) -> None:
        for hook in hooks:
            if asks_to_stop(self.call(hook)):
                self._training.stop()

    def call(self, hook: Callable[..., Any], *details: Any) -> Any:
        try:
            return None if self._is_overdue else hook(self._training, *details)
        except Abort:
            raise
        except ShutdownTimeout:
            warn("a callback had not returned in time, and was cut short.")
            self._is_overdue = True
        except BaseException as error:
            self.error = self.error or error
            self._training.stop()
        return None


def asks_to_stop(result: Any) -> bool:
    """False does, as in Stable-Baselines3, and so does NumPy's False."""
    return isinstance(result, bool | np.bool_) and not result


class _AfterUpdates(Callback):
    def __init__(self, function: Callable[[Training], Any]) -> None:
        self._function = function

    def on_update(self, training: Training, metrics: dict[str, float]) -> None:
        if asks_to_stop(self._function(training)):
            training.stop()


def build_callback(reference: Reference) -> Callback:
    """From a callback, its class or that class's name; or from a function of the `Training`."""
    callback = _built(reference.resolve("callback", Callback), reference.keywords)
    kind = type(callback)
    saves = kind.state_to_save is not Callback.state_to_save
    if saves != (kind.load_saved_state is not Callback.load_saved_state):
        raise InputError(
            f"callback: {kind.__name__} has only one of state_to_save and load_saved_state. "
            "Give it both."
        )
    return callback


def _built(target: Any, keywords: dict[str, Any]) -> Callback:
    if isinstance(target, type) and issubclass(target, Callback):
        try:
            return target(**keywords)
        except Exception as error:
            raise InputError(f"callback: {target.__name__} raised {describe(error)}.") from error
    if isinstance(target, Callback):
        return target
    if callable(target) and not isinstance(target, type) and _takes_one_argument(target):
        return _AfterUpdates(target)
    raise InputError(
        f"callback: {target!r:.80} is neither a rollick.Callback nor a function of one argument."
    )


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # Some built-in functions have no signature to check.
    return True
