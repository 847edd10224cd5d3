"""`rollick.record`: a saved policy's episodes as a video."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.api.functions import load
from rollick.api.playing import watch
from rollick.api.video import LONGEST, VideoRecorder
from rollick.inference.environment import policy_task
from rollick.inference.policy import Policy
from rollick.notices import verbosity
from rollick.randomness import own_globals
from rollick.runs.paths import pinned_cwd
from rollick.runs.storage import PathLike, as_path
from rollick.settings.fields import amount, at_least, option
from rollick.training.evaluation import Evaluation

_MOST_BYTES_INLINE = 20_000_000


@dataclass(frozen=True)
class Video:
    """What `record` returns. A notebook plays it, if it is under 20 MB."""

    path: Path
    frames: int
    timesteps: int
    evaluation: Evaluation | None
    """Of the episodes that ended, if any did."""

    def _repr_html_(self) -> str | None:
        if self.path.stat().st_size > _MOST_BYTES_INLINE:
            return None
        content = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img alt="The policy" src="data:image/gif;base64,{content}">'
        return f'<video controls src="data:video/mp4;base64,{content}"></video>'


@pinned_cwd()
def record(
    policy: Policy | PathLike,
    output: PathLike = "video.mp4",
    env: Any = None,
    *,
    episodes: int | None = None,
    n_timesteps: int | None = None,
    seed: int = 0,
    deterministic: bool | None = None,
    env_kwargs: dict[str, Any] | None = None,
    env_wrapper: Any = None,
    every: int = 1,
    fps: float | None = None,
    num_threads: int = -1,
    verbose: int = 1,
    progress: bool = False,
) -> Video:
    """Film a policy as `.mp4` or `.gif`, with no display.

    `policy` is what `load` returns, or a run to load. `env` is as in `evaluate`, and must render
    to `rgb_array`: a function or class with a `render_mode` parameter is asked to.

    It stops at `episodes` or `n_timesteps`, or with neither after one episode of at most 3,000
    steps. One frame in `every` is kept, and without `fps` it plays in the environment's own time.
    """
    path, every = as_path(output, "output"), at_least(1, option("every"), every)
    fps = None if fps is None else amount(option("fps"), fps)
    with verbosity(at_least(0, option("verbose"), verbose)):
        policy = policy if isinstance(policy, Policy) else load(policy)
        task = policy_task(policy, env, env_kwargs, env_wrapper)
    if n_timesteps is None and episodes is None:
        n_timesteps, episodes = LONGEST, 1
    with (
        own_globals(at_least(0, option("seed"), seed)),
        VideoRecorder(*task) as recorder,
        recorder.recording(path, every, fps),
    ):
        steps, played = watch(
            policy,
            [recorder],
            n_timesteps,
            episodes,
            seed=seed,
            deterministic=deterministic,
            num_threads=num_threads,
            verbose=verbose,
            progress=progress,
        )
    return Video(path, recorder.frames, steps, played)
