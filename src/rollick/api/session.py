"""Everything around the loop: claiming its folder, opening its files, and reporting its end."""

import shlex
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick import clock
from rollick.agents.actor import Diverged
from rollick.agents.off_policy.base import OffPolicy
from rollick.api.assembly import assemble, require_reset
from rollick.api.inheritance import inherit
from rollick.api.logged import add_data, fitted_to_rewards, inspect_data, source_of
from rollick.api.video import VideoUploadCallback
from rollick.arrays import Arrays
from rollick.envs.vector.group import warn_of_unused_masks
from rollick.errors import InputError, Interrupted, RollickError
from rollick.inference import runtime
from rollick.inference.policy import Policy
from rollick.loggers.console import ConsoleLogger
from rollick.loggers.csv import TABLES, CSVLogger, Logger
from rollick.loggers.csv_reader import read_numbers
from rollick.loggers.tensorboard import TensorBoardLogger, unused_name
from rollick.loggers.wandb import WandbLogger, id_from_path
from rollick.notices import headline, notify, warn
from rollick.offline.columns import to_columns
from rollick.offline.datasets import Destination, Source, replay_dataset, write_file
from rollick.recording.defaults import with_torch_defaults
from rollick.runs.folder import RunFolder
from rollick.runs.storage import as_path
from rollick.settings.base import Settings
from rollick.settings.file_names import safe_name
from rollick.settings.plain import from_plain
from rollick.settings.resolve import validate
from rollick.settings.stored import named_modules, unsaved_settings
from rollick.training.callbacks import Callback
from rollick.training.evaluation import Evaluation
from rollick.training.loop import Loop
from rollick.training.signals import ShutdownTimeout


@dataclass(frozen=True)
class Run:
    """What `train` and `resume` return."""

    path: Path
    timesteps: int
    seconds: float
    """Spent training, evaluating and saving, over all of the run's starts."""
    backend: str
    """`kernels` or `torch`."""
    evaluation: Evaluation | None
    """Of the final policy, if this call evaluated it."""

    def __fspath__(self) -> str:
        """A run stands for its folder, as in `rollick.resume(run)`."""
        return str(self.path)

    @property
    def policy(self) -> Policy:
        """The last one, as `rollick.load` gives it. Each use loads it anew."""
        from rollick.api.functions import load

        return load(self.path)

    def table(self, name: str = "episodes") -> Arrays:
        """`episodes`, `metrics`, `evaluations` or `pretraining` by column, as pandas takes it."""
        if name not in TABLES:
            raise InputError(f"a run's tables are {', '.join(TABLES)}, and not {name!r:.40}.")
        file = self.path / f"{name}.csv"
        return read_numbers(file) if file.exists() else {}


def train(
    settings: Settings,
    places: dict[str, str] | None = None,
    preset: str | None = None,
    callbacks: Sequence[Callback] = (),
) -> Run:
    """Build a new run, and `start` it. `callbacks` are no part of its settings."""
    began_at = clock.now()
    settings, layouts, source = inspect_data(settings, places)
    with assemble(settings, layouts, began_at) as loop:
        loop.callbacks += callbacks
        return start(loop, places, preset, source)


def start(
    loop: Loop,
    places: dict[str, str] | None = None,
    preset: str | None = None,
    source: Source | None = None,
) -> Run:
    """Train in a new run folder.

    On another machine, `places` say where the paths in the settings really are, by setting.
    `source` is the run's dataset, if that has been opened.
    """
    here, export = loop.settings.model_copy(update=places), replay_export(loop)
    prepare(loop, here, source)
    loop.signals.request_stop = loop.training.stop
    folder = _new_folder(loop, here.log_folder)
    with folder.locked():
        return run(loop, folder, export, preset)


def store(loop: Loop) -> Run:
    """Write a `prepare`d run as it stands, in a new folder."""
    folder = _new_folder(loop, loop.settings.log_folder)
    _write_status(loop, folder, "finished")
    return Run(folder.name, 0, 0.0, loop.policy.backend.name, None)


def _new_folder(loop: Loop, log_folder: Any) -> RunFolder:
    def fill(folder: RunFolder) -> None:
        folder.write_settings(loop.settings)
        loop.saver.write(folder, "last")

    parent = as_path(log_folder, "log_folder") / safe_name(loop.settings.algo)
    return RunFolder.create(parent, loop.collector.envs.name, fill, loop.settings.uuid)


def prepare(loop: Loop, settings: Settings, source: Source | None = None) -> None:
    """Read what a new run starts from, and reset its environments. Nothing is written."""
    if settings.trained_agent is not None:
        with_torch_defaults(inherit)(loop, settings.trained_agent)
    if (source := source or source_of(settings)) is not None:
        fitted_to_rewards(settings, source)  # For its error, if the data lacks rewards.
        with_torch_defaults(add_data)(loop, source)
    if settings.env is not None:
        require_reset(loop.collector)
        warn_of_unused_masks(loop.collector.envs)


def replay_export(loop: Loop, earlier: Any = None) -> Callable[[RunFolder], None]:
    """What writes the replay at the end. Its destination is checked now.

    The run itself may have filled the `earlier` one.
    """
    target = getattr(loop.settings, "save_replay_buffer", False)
    destination = (
        Destination(target, may_exist=target == earlier) if isinstance(target, str) else None
    )
    if destination is not None and destination.exists:
        notify("%s is never overwritten, so the replay goes to the run folder.", target)
        destination = None
    layouts = loop.policy.preprocessor.layout, loop.policy.action_layout

    def export(folder: RunFolder) -> None:
        if not (target and isinstance(agent := loop.agent, OffPolicy)):
            return
        logged = [agent.mixed.logged.replay] if agent.mixed else []
        if replays := [each for each in (*logged, agent.replay) if len(each)]:
            data = replay_dataset(replays, layouts[1])
            if destination is None:
                write_file(folder.path / "replay_buffer.safetensors", to_columns(data, *layouts))
            else:
                destination.write(data, *layouts)

    return export


def tensorboard_folder(loop: Loop, folder: RunFolder) -> Path:
    root = as_path(loop.settings.tensorboard_log, "tensorboard_log").absolute()
    root /= safe_name(loop.settings.algo)
    loop.history.tensorboard_name = loop.history.tensorboard_name or unused_name(
        root, folder.path.resolve().name
    )
    return root / loop.history.tensorboard_name


def _open_logs(loop: Loop, folder: RunFolder, last_step: float) -> CSVLogger:
    loggers: list[Logger] = []
    if loop.settings.track:
        loop.history.run_id = loop.history.run_id or id_from_path(loop.settings, folder.path)
        loggers.append(
            wandb_logger := WandbLogger(loop.settings, folder.path.absolute(), loop.history.run_id)
        )
        loop.callbacks.append(VideoUploadCallback(wandb_logger))
    if loop.settings.tensorboard_log is not None:
        place = tensorboard_folder(loop, folder)
        loggers.append(
            TensorBoardLogger(place, ["metrics", "evaluations"], loop.training.timesteps)
        )
        if loop.pretraining is not None and not loop.pretraining.is_finished:
            loggers.append(
                TensorBoardLogger(place / "pretrain", ["pretraining"], loop.pretraining.steps)
            )
    done = loop.training.timesteps, loop.pretraining.steps if loop.pretraining else 0
    return CSVLogger(folder.path.absolute(), loop.history.rows, loggers, *done, last_step)


def run(
    loop: Loop, folder: RunFolder, export: Callable[[RunFolder], None], preset: str | None
) -> Run:
    """Train in a folder that the caller has locked, and report how that ended."""
    settings, training, signals = loop.settings, loop.training, loop.signals
    signals.saved_in, is_resumed = folder.name, training.timesteps > 0
    _announce(loop, folder, preset)
    last_step = folder.last_step()
    try:
        _write_status(loop, folder, "running")
        with (
            suppress(ShutdownTimeout),
            closing(_open_logs(loop, folder, last_step)) as logs,
            closing(
                ConsoleLogger(settings.verbose, training.timesteps, settings.n_timesteps)
            ) as display,
        ):
            loop.run(folder, logs, display)
    except BaseException as error:
        status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
        with suppress(RollickError):
            _write_status(loop, folder, status, error=traceback.format_exc())
        if not isinstance(error.__cause__, Diverged):
            advice = how_to_resume(settings, folder)
        elif is_resumed:
            advice = "Resuming would diverge again, so start a new run."
        else:
            words = ["rollick", "train", "-conf", str(folder.name / folder.settings.name)]
            again = shlex.join([*words, "-params", "learning_rate:X"])
            advice = f"Resuming would diverge again. To start anew: {again}"
        note = f"The last good checkpoint, from step {loop.saved_at:,}, is kept. {advice}"
        error.add_note(note)
        if isinstance(error, SystemExit):  # Python shows nothing of it.
            warn("sys.exit() was called before the run's end. %s", note)
        raise

    if signals.number is not None:
        _write_status(loop, folder, "interrupted")
        advice = how_to_resume(settings, folder)
        warn("interrupted, and saved at %s steps. %s", f"{loop.saved_at:,}", advice)
        raise Interrupted(signals.number, folder.name)
    _write_status(loop, folder, "finished" if loop.is_finished else "stopped")
    with signals.shielded():
        export(folder)
    has_learned = training.updates or loop.pretraining is not None
    if loop.is_finished and not (has_learned or loop.evaluator.is_solved):
        budget = "n_timesteps" if training.timesteps >= settings.n_timesteps else "n_episodes"
        if settings.time_budget and training.timesteps < settings.n_timesteps:
            budget = "n_episodes" if training.timesteps < training.n_timesteps else "time_budget"
        state = "as it was" if settings.trained_agent else "untrained"
        warn(
            f"{budget}={getattr(settings, budget):.12g} is too small for any update, so the policy "
            f"is {state}: {loop.agent.first_update()}. Raise it, or resume with a larger one."
        )
    backend = loop.policy.backend.name
    return Run(
        folder.name, training.timesteps, loop.history.seconds, backend, loop.evaluator.current
    )


def _announce(loop: Loop, folder: RunFolder, preset: str | None) -> None:
    settings, backend, done = loop.settings, loop.policy.backend, loop.training.timesteps
    action = f"Resuming at {done:,} steps:" if done else "Training"
    task = f"{settings.algo} on {loop.collector.envs.name}" + (f" with {preset}" if preset else "")
    unsupported = runtime.reason_for_torch(settings, backend.device)
    reason = f", because {unsupported}" if unsupported and settings.backend == "auto" else ""
    headline(
        f"{action} {task}, seed {settings.seed}, in {folder.name}",
        f"Backend: {backend.name} on {backend.device}{reason}",
    )
    if settings.compile and backend.name == "kernels":
        notify("compile is for the torch backend, and has no effect on the kernels.")


def _write_status(loop: Loop, folder: RunFolder, status: str, **facts: Any) -> None:
    folder.write_status(
        status,
        timesteps=loop.training.timesteps,
        seconds=round(loop.history.seconds, 3),
        backend=loop.policy.backend.name,
        device=str(loop.policy.backend.device),
        **facts,
    )


def how_to_resume(settings: Settings, folder: RunFolder) -> str:
    objects = [name for name in unsaved_settings(settings) if name != "callback"]
    values = from_plain(settings.written()) | {"algo": settings.algo}
    modules = named_modules(validate(type(settings), values), settings.names())
    if objects or "__main__" in modules:
        arguments = "".join(f", {name}=..." for name in objects)
        return f"To go on: rollick.resume({str(folder.name)!r}{arguments})"
    path = f"./{folder.name}" if str(folder.name).startswith("-") else str(folder.name)
    consent = ["--gym-packages", *modules] if modules else []
    return f"To go on: {shlex.join(['rollick', 'resume', path, *consent])}"
