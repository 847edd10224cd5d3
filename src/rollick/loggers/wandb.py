"""Logging to Weights & Biases."""

import hashlib
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollick.errors import describe
from rollick.extras import import_extra
from rollick.loggers.tensorboard import tagged
from rollick.notices import warn
from rollick.randomness import own_globals
from rollick.settings.base import Settings
from rollick.settings.file_names import safe_name

OFFLINE_LOGS = "wandb/offline-run-*"
"""Within the log folder: what `wandb sync` uploads later."""


def id_from_path(settings: Settings, folder: Path) -> str:
    """The id of a run whose checkpoint has none, as in release 0.1."""
    identity = f"{socket.gethostname()} {folder.resolve()} {settings.seed}"
    return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]


class WandbLogger:
    """Mirrors the settings, metrics, evaluations and videos. If that fails, training goes on."""

    def __init__(self, settings: Settings, folder: Path, run_id: str) -> None:
        """`run_id` is the same at every start of a run, so a resumed one continues its charts."""
        self._run: Any = None
        with self._guarded(), own_globals(0):
            self._wandb = wandb = import_extra("wandb", "wandb")
            self._run = wandb.init(
                project=settings.wandb_project_name or "rollick",
                entity=settings.wandb_entity,
                group=settings.wandb_group or settings.exp_name,
                tags=settings.wandb_tags,
                name=f"{safe_name(settings.algo)}/{folder.name}",
                id=run_id,
                resume="allow",
                # A run that the user has open stays theirs. Else `wandb.log` goes to this one.
                reinit="default" if wandb.run is None else "create_new",
                dir=folder.resolve().parents[1],
                config=settings.written(),
                settings=wandb.Settings(console="off", quiet=True, silent=not settings.verbose),
            )
            self._run.define_metric("*", step_metric="timesteps")
            self._run.define_metric("pretrain/*", step_metric="gradient_steps")

    def add(self, table: str, row: Mapping[str, Any]) -> None:
        if self._run is not None and (values := tagged(table, row)):
            axis = next(iter(row))
            with self._guarded():
                self._run.log({axis: row[axis], **values})

    def add_video(self, path: Path, timesteps: int) -> None:
        if self._run is not None:
            with self._guarded(), own_globals(0):
                video = self._wandb.Video(str(path), format="mp4")
                self._run.log({"timesteps": timesteps, "eval/video": video})

    def flush(self) -> None:
        """The client sends in the background."""

    def close(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            with self._guarded():
                run.finish()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"logging to Weights & Biases is off: {describe(error)}. The CSV logs go on.")
            self.close()
