"""Recording a policy's episodes, to MP4 or GIF."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rollick.api.playing import play
from rollick.envs.building import Recipe, ready_made_size
from rollick.envs.rendering import make_rendering, steps_per_second
from rollick.envs.spaces.values import to_array
from rollick.errors import InputError, TrainingError, describe
from rollick.extras import import_extra
from rollick.loggers.wandb import WandbLogger
from rollick.notices import notify, verbosity, warn
from rollick.randomness import derive_seed
from rollick.runs.storage import atomic_write
from rollick.settings.base import Settings
from rollick.training.callbacks import Callback, Training
from rollick.training.evaluation import Evaluation

LONGEST = 3000
"""Steps, in a video that nobody gave a length. A policy that stands still may never finish."""
_FASTEST_GIF = 50
"""Frames a second. Browsers show a frame of less than 20 ms for 100 ms."""
_PALETTE = "split[a][b];[a]palettegen=64[p];[b][p]paletteuse=dither=none"
_FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"macro_block_size": 2, "output_params": ["-f", "mp4"]},
    ".gif": {
        **{"codec": "gif", "pix_fmt_out": "pal8", "quality": None, "macro_block_size": 1},
        "output_params": ["-vf", _PALETTE, "-f", "gif"],
    },
}


class VideoRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A new copy of an environment, whose frames are kept inside `recording`."""

    def __init__(self, env: Any, recipe: Recipe) -> None:
        self._ffmpeg = import_extra("imageio_ffmpeg", "video")
        super().__init__(make_rendering(env, recipe, "rgb_array"))
        self._rate = steps_per_second(self.env)
        self._writer: Any = None
        self.frames = 0

    @contextmanager
    def recording(self, path: Path, every: int = 1, fps: float | None = None) -> Iterator[None]:
        """Keep one frame in `every`. Without `fps`, it runs in the environment's own time."""
        if path.suffix.lower() not in _FORMATS:
            raise InputError(f"{path} must end in .mp4 or .gif.")
        rate = fps or self._rate / every
        if path.suffix.lower() == ".gif" and (stride := math.ceil(rate / _FASTEST_GIF)) > 1:
            every, rate = every * stride, rate / stride
            notify(
                "A GIF plays %d frames a second at most, so it gets 1 in %d.", _FASTEST_GIF, every
            )
        self._options = _FORMATS[path.suffix.lower()] | {"fps": rate, "ffmpeg_log_level": "error"}
        self._every, self._seen, self.frames = every, 0, 0
        with atomic_write(path) as self._file:
            self._file.touch()
            try:
                yield
            finally:
                writer, self._writer = self._writer, None
                if writer is not None:
                    writer.close()
            if not self._file.stat().st_size:
                raise TrainingError(f"ffmpeg could not write {path}.")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self._capture_frame()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._capture_frame()
        return result

    def _capture_frame(self) -> None:
        self._seen += 1
        if (self._seen - 1) % self._every:
            return
        frame = np.ascontiguousarray(to_array(self.env.render()), np.uint8)
        if self._writer is None:
            size = frame.shape[1::-1]
            self._writer = self._ffmpeg.write_frames(self._file.resolve(), size, **self._options)
            self._writer.send(None)
        self._writer.send(frame)
        self.frames += 1


def require_own_folder(folder: Path) -> None:
    """Writing through a link would fill another run's folder, or replace what is there."""
    if folder.is_symlink():
        warn("%s was a link to %s. New files go in the run itself.", folder, folder.readlink())
        folder.unlink()


def video_path(training: Training) -> Path:
    return training.path / "videos" / f"step_{training.timesteps}.mp4"


class VideoCallback(Callback):
    """Records one episode after each evaluation, in a copy of the environment of its own."""

    def __init__(self, settings: Settings) -> None:
        source = settings.env if settings.eval_env is None else settings.eval_env
        if settings.eval_freq < 1 or source == "train" or ready_made_size(source):
            raise InputError(
                "capture_video films a new copy of the environment at each evaluation. "
                "Set eval_freq, and give the environment as an id or a function."
            )
        self._seed = derive_seed(settings.seed, "video")
        try:
            self._recorder = VideoRecorder(
                source, Recipe.of(settings, settings.evaluation_keywords(source))
            )
        except InputError as error:
            raise InputError(f"capture_video: {error}") from error

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        try:
            require_own_folder(video_path(training).parent)
            with self._recorder.recording(video_path(training)), verbosity(0):
                play(training.policy, self._recorder, self._seed, LONGEST, 1)
        except Exception as error:
            warn(
                f"{video_path(training)} could not be filmed: {describe(error)}. Training goes on."
            )

    def close(self) -> None:
        self._recorder.close()


class VideoUploadCallback(Callback):
    """Sends each evaluation's video, if it has one, to Weights & Biases."""

    def __init__(self, wandb_logger: WandbLogger) -> None:
        self._logger = wandb_logger

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        if (path := video_path(training)).exists():
            self._logger.add_video(path, training.timesteps)
