"""Logging to Weights & Biases."""

import hashlib
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollick.errors import describe
from rollick.extras import import_extra
from rollick.notices import warn
from rollick.randomness import own_globals
from rollick.settings.base import Settings
from rollick.training.board import tagged
from rollick.training.callbacks import Callback, Training
from rollick.training.evaluation import Evaluation
from rollick.training.video import video_path


class Tracker(Callback):
    """Mirrors the settings, metrics, evaluations and videos. If that fails, training goes on."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._run: Any = None
        # The same for every start of a run, so that a resumed one goes on with its charts.
        identity = f"{socket.gethostname()} {folder.resolve()} {settings.seed}"
        with self._guarded(), own_globals(0):
            self._wandb = wandb = import_extra("wandb", "wandb")
            self._run = wandb.init(
                project=settings.wandb_project_name or "rollick",
                entity=settings.wandb_entity,
                group=settings.wandb_group or settings.exp_name,
                tags=settings.wandb_tags,
                name=f"{settings.algo}/{folder.name}",
                id=hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16],
                resume="allow",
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

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        if self._run is not None and (path := video_path(training)).exists():
            with self._guarded(), own_globals(0):
                video = self._wandb.Video(str(path), format="mp4")
                self._run.log({"timesteps": training.timesteps, "eval/video": video})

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
