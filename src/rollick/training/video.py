"""Filming a policy as it trains."""

from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rollick.envs.building import Recipe, build_envs, make_env, ready_made_size
from rollick.errors import InputError, describe
from rollick.extras import import_extra
from rollick.notices import warn
from rollick.randomness import derive_seed
from rollick.settings.base import Settings
from rollick.training.callbacks import Callback, Training
from rollick.training.evaluation import Evaluation, run_episodes


class Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sends each frame to an MP4 file, from `start` until `finish`."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._ffmpeg = import_extra("imageio_ffmpeg", "video")
        self._writer: Any = None

    def start(self, path: Path) -> None:
        self._path = path

    def finish(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, options=options)
        self._shoot()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._shoot()
        return result

    def _shoot(self) -> None:
        frame = np.ascontiguousarray(self.env.render(), np.uint8)
        if self._writer is None:
            rate = self.metadata.get("render_fps") or 30
            self._writer = self._ffmpeg.write_frames(
                self._path.resolve(),
                frame.shape[1::-1],
                fps=rate,
                macro_block_size=2,
                ffmpeg_log_level="error",
            )
            self._writer.send(None)
        self._writer.send(frame)


class Videos(Callback):
    """Films one episode after each evaluation, in a copy of the environment of its own."""

    def __init__(self, settings: Settings) -> None:
        source = settings.env if settings.eval_env is None else settings.eval_env
        if settings.eval_freq < 1 or source == "train" or ready_made_size(source):
            raise InputError(
                "capture_video films a new copy of the environment at each evaluation. "
                "Set eval_freq, and give the environment as an id or a function."
            )
        keywords = settings.evaluation_keywords(source)
        if isinstance(source, str):
            keywords = keywords | {"render_mode": "rgb_array"}
        self._seed = derive_seed(settings.seed, "video")
        self._camera = Camera(make_env(source, Recipe.of(settings, keywords)))
        modes = self._camera.metadata.get("render_modes", ())
        if self._camera.render_mode != "rgb_array" or "rgb_array" not in modes:
            self.close()
            raise InputError(
                "capture_video needs an environment that renders in render_mode rgb_array. "
                "Make yours with that, or leave capture_video out."
            )

    def on_evaluation(self, training: Training, evaluation: Evaluation) -> None:
        path = training.path / "videos" / f"step_{training.timesteps}.mp4"
        try:
            path.parent.mkdir(exist_ok=True)
            self._camera.start(path)
            with closing(build_envs(self._camera)) as envs:
                run_episodes(training.policy, envs, 1, self._seed)
        except Exception as error:
            warn(f"{path} could not be filmed: {describe(error)}. Training goes on.")
        finally:
            self._camera.finish()

    def close(self) -> None:
        self._camera.close()
