"""Everything around the loop: claiming its folder, opening its files, and reporting its end."""

import shlex
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.agents.base import Diverged
from rollick.agents.replay_agent import ReplayAgent
from rollick.arrays import State
from rollick.data.dataset import to_columns
from rollick.errors import Interrupted, TrainingError
from rollick.notices import notify, warn
from rollick.settings.base import Settings
from rollick.settings.plain import from_plain
from rollick.settings.resolve import validate
from rollick.settings.stored import named_modules, unsaved_settings
from rollick.training import checkpoint, runtime, signals
from rollick.training.assembly import require_reset
from rollick.training.board import Board, unused_name
from rollick.training.datasets import Destination, read_dataset, replay_dataset, write_file
from rollick.training.display import Display
from rollick.training.evaluation import Evaluation
from rollick.training.inheritance import inherit
from rollick.training.logs import Logs, Mirror
from rollick.training.loop import Loop
from rollick.training.run_folder import RunFolder, read_settings
from rollick.training.run_settings import EVALUATION_TASK
from rollick.training.storage import as_path
from rollick.training.tracking import Tracker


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


def start(loop: Loop, places: dict[str, str] | None = None) -> Run:
    """Train in a new run folder.

    On another machine, `places` say where the paths in the settings really are, by setting.
    """
    settings, here = loop.settings, loop.settings.model_copy(update=places)
    export = _replay_export(loop)
    prepare(loop, here)

    def fill(folder: RunFolder) -> None:
        folder.write_settings(settings)
        loop.write_checkpoint(folder, "last")

    parent = as_path(here.log_folder, "log_folder") / settings.algo
    with signals.catching(loop.interrupt):
        folder = RunFolder.create(parent, loop.collector.envs.name, fill, settings.uuid)
        with folder.locked():
            return _run(loop, folder, export)


def prepare(loop: Loop, settings: Settings) -> None:
    """Read what a new run starts from, and reset its environments. Nothing is written."""
    if settings.trained_agent is not None:
        inherit(loop, settings.trained_agent)
    if loop.pretraining is not None and settings.pretrain_buffer is not None:
        envs, scaler = loop.collector.envs, loop.collector.reward_scaler
        loop.pretraining.absorb(read_dataset(settings.pretrain_buffer, envs), scaler)
    require_reset(loop.collector)


def go_on(loop: Loop, folder: RunFolder, original: Settings, lasting: Settings) -> Run:
    """Train further in a folder that the caller has locked, with a loop that it has restored."""
    export = _replay_export(loop, read_settings(folder.settings).get("save_replay_buffer"))
    with signals.catching(loop.interrupt):
        loop.best = _best_so_far(folder, original, loop.settings)
        folder.write_settings(lasting)
        return _run(loop, folder, export)


def _best_so_far(folder: RunFolder, before: Settings, after: Settings) -> State | None:
    """The score to beat. The best checkpoint holds it, since after a crash it can be the newer."""
    best = folder.checkpoint("best")
    if not best.exists():
        return None
    (figures,) = checkpoint.read(best, "evaluation")
    old, new = before.written(), after.written()
    if all(old[name] == new[name] for name in EVALUATION_TASK):
        return figures
    kept = best.replace(folder.checkpoint(int(figures["timesteps"])))
    notify("The environment has changed, so earlier scores no longer count. The best was %s.", kept)
    return None


def _replay_export(loop: Loop, earlier: Any = None) -> Callable[[RunFolder], None]:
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
        if target and isinstance(loop.agent, ReplayAgent) and len(loop.agent.replay):
            data = replay_dataset(loop.agent.replay, layouts[1])
            if destination is None:
                write_file(folder.path / "replay_buffer.safetensors", to_columns(data, *layouts))
            else:
                destination.write(data, *layouts)

    return export


def _run(loop: Loop, folder: RunFolder, export: Callable[[RunFolder], None]) -> Run:
    settings, training = loop.settings, loop.training
    _announce(loop, folder)
    mirrors: list[Mirror] = []
    if settings.track:
        mirrors.append(tracker := Tracker(settings, folder.path))
        loop.callbacks.append(tracker)
    if settings.tensorboard_log is not None:
        root = as_path(settings.tensorboard_log, "tensorboard_log")
        name = loop.board_name or unused_name(root / settings.algo, folder.path.resolve().name)
        place = root / settings.algo / name
        mirrors.append(Board(place, ["metrics", "evaluations"], training.timesteps))
        if loop.pretraining is not None and not loop.pretraining.is_finished:
            mirrors.append(Board(place / "pretrain", ["pretraining"], loop.pretraining.steps))
        loop.board_name = name
    try:
        _write_status(loop, folder, "running")
        with (
            closing(Logs(folder.path, loop.rows, mirrors)) as logs,
            closing(Display(settings.verbose, training.timesteps, settings.n_timesteps)) as display,
        ):
            loop.run(folder, logs, display)
    except BaseException as error:
        status = "failed" if isinstance(error, Exception) else "interrupted"
        with suppress(TrainingError):
            _write_status(loop, folder, status, error=traceback.format_exc())
        if isinstance(error.__cause__, Diverged):
            again = [
                "rollick",
                "train",
                "-conf",
                str(folder.settings),
                "-params",
                "learning_rate:X",
            ]
            advice = f"Resuming would diverge again. To start anew: {shlex.join(again)}"
        else:
            advice = _how_to_resume(settings, folder)
        error.add_note(f"The last good checkpoint, from step {loop.saved_at:,}, is kept. {advice}")
        raise

    if loop.signal is not None:
        _write_status(loop, folder, "interrupted")
        warn(
            "interrupted, and saved at %s steps. %s",
            f"{training.timesteps:,}",
            _how_to_resume(settings, folder),
        )
        raise Interrupted(loop.signal, folder.path)
    _write_status(loop, folder, "finished" if loop.is_finished else "stopped")
    export(folder)
    if loop.is_finished and not training.updates and loop.pretraining is None:
        budget = "n_timesteps" if training.timesteps >= settings.n_timesteps else "n_episodes"
        warn(
            f"{budget}={getattr(settings, budget)} is too small for any update, so the policy is "
            f"untrained: {loop.agent.first_update()}. Raise it, or resume with a larger one."
        )
    backend = loop.policy.backend.name
    return Run(folder.path, training.timesteps, loop.seconds, backend, loop.current_evaluation())


def _announce(loop: Loop, folder: RunFolder) -> None:
    settings, backend, done = loop.settings, loop.policy.backend, loop.training.timesteps
    action = f"Resuming at {done:,} steps:" if done else "Training"
    name = loop.collector.envs.name
    notify("%s %s on %s, seed %d, in %s", action, settings.algo, name, settings.seed, folder.path)
    obstacle = runtime.obstacle_to_kernels(settings, loop.policy.preprocessor.layout)
    reason = f", because {obstacle}" if obstacle and settings.backend == "auto" else ""
    notify("Backend: %s on %s%s", backend.name, backend.device, reason)
    if settings.compile and backend.name == "kernels":
        notify("compile is for the torch backend, and has no effect on the kernels.")


def _write_status(loop: Loop, folder: RunFolder, status: str, **facts: Any) -> None:
    folder.write_status(
        status,
        timesteps=loop.training.timesteps,
        seconds=round(loop.seconds, 3),
        backend=loop.policy.backend.name,
        device=str(loop.policy.backend.device),
        **facts,
    )


def _how_to_resume(settings: Settings, folder: RunFolder) -> str:
    objects = [name for name in unsaved_settings(settings) if name != "callback"]
    modules = named_modules(
        validate(type(settings), from_plain(settings.written())), settings.names()
    )
    if objects or "__main__" in modules:
        arguments = "".join(f", {name}=..." for name in objects)
        return f"To go on: rollick.resume({str(folder.path)!r}{arguments})"
    path = f"./{folder.path}" if str(folder.path).startswith("-") else str(folder.path)
    consent = ["--gym-packages", *modules] if modules else []
    return f"To go on: {shlex.join(['rollick', 'resume', path, *consent])}"
