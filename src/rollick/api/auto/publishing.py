"""Making a candidate's checkpoint the last one of an ordinary run, and the way back."""

import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

from rollick.api.auto.request import Request
from rollick.loggers.csv import TABLES, CSVLogger
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder
from rollick.runs.settings import stored_settings
from rollick.runs.storage import atomic_write, remove, writing
from rollick.settings.budget import ENDLESS, Pace, as_steps
from rollick.settings.yaml_files import dump_yaml
from rollick.training.loop import RESUMABLE_BEST

_OF_THE_WHOLE_RUN = "log_folder", "uuid", "verbose", "tensorboard_log"
_EVALUATIONS = 10
"""In a run that repeats one whose evaluations went by the clock."""


def publish(file: Path, folder: RunFolder, request: Request) -> dict[str, Any]:
    """The run then stands as it did at that checkpoint. Returns the facts for its status."""
    source = RunFolder(file.parent.parent)
    policy, state = checkpoint.read(file, "policy", "training")
    steps, asked = state["collector"]["timesteps"], request.settings
    changes = as_steps(asked, Pace.model_validate(state["pace"]), steps)
    changes |= {name: getattr(asked, name) for name in _OF_THE_WHOLE_RUN}
    settings = stored_settings(policy, file)
    if settings.eval_freq == ENDLESS:
        changes["eval_freq"] = max(steps // _EVALUATIONS, 1)
    settings = settings.model_copy(update=changes)

    def rewrite(name: str, sections: dict[str, Any]) -> None:
        sections["policy"] |= {"settings": dump_yaml(settings.written())}
        checkpoint.write(folder.checkpoints / name, sections)

    _copy_logs(source.path, folder.path)
    with closing(CSVLogger(folder.path, dict(state["rows"]), [], steps, 0)):
        pass  # Opening the tables drops their later rows.
    kept = {each.name: each for each in _other_checkpoints(source, steps)}
    for name, path in kept.items():
        rewrite(name, checkpoint.read_all(path))
    rewrite("last.safetensors", {"policy": policy, "training": state | {"time_budget": None}})
    for path in _other_checkpoints(folder, ENDLESS):
        if path.name not in kept:
            remove(path)
    folder.write_settings(settings)
    status = source.read_status()
    return {"timesteps": steps} | {name: status.get(name) for name in ("backend", "device")}


def reenter(folder: RunFolder, place: Path) -> None:
    """Copy a published run to a candidate's folder, with its last policy as the one to beat."""
    staged = RunFolder(place / "run" / ".new")
    _copy_logs(folder.path, staged.path)
    for path in (folder.checkpoint("last"), *_other_checkpoints(folder, ENDLESS)):
        _copy(path, staged.checkpoints / path.name)
    _copy(folder.checkpoint("last"), staged.checkpoint(RESUMABLE_BEST))
    _copy(folder.settings, staged.settings)
    with writing(place):
        staged.path.rename(staged.path.with_name("run"))


def _other_checkpoints(folder: RunFolder, steps: int) -> list[Path]:
    """The best one, and the numbered ones up to that step."""
    earlier = [path for step, path in folder.numbered_checkpoints().items() if step <= steps]
    return [*earlier, *filter(Path.exists, [folder.checkpoint("best")])]


def _copy_logs(source: Path, target: Path) -> None:
    for name in (*(f"{table}.csv" for table in TABLES), "warnings.json"):
        if (source / name).exists():
            _copy(source / name, target / name)
        else:
            remove(target / name)
    remove(target / "videos")
    for video in source.glob("videos/[!.]*"):
        _copy(video, target / "videos" / video.name)


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as temporary:
        shutil.copyfile(source, temporary)
