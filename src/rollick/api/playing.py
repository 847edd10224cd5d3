"""Playing a saved policy to watch it: in a window, or as a video."""

import json
import time
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import gymnasium

from rollick.envs.vector.hosts import LocalHosts
from rollick.envs.vector.separate import SeparateEnvs
from rollick.inference import runtime
from rollick.inference.policy import Policy, reporting_divergence
from rollick.inference.sizes import MAX_THREADS
from rollick.loggers.console import RECENT_EPISODES, SECONDS_BETWEEN_REFRESHES, ConsoleLogger
from rollick.loggers.csv import back_up
from rollick.notices import notify, verbosity
from rollick.randomness import own_globals
from rollick.runs.storage import write_text, writing
from rollick.settings.fields import at_least, option, within
from rollick.training.collector import Collector
from rollick.training.episodes import Episode, InfoReader
from rollick.training.evaluation import Evaluation, means, policy_fn, summarize


class MonitorFiles:
    """Each environment's episodes in `N.monitor.csv`, as Stable-Baselines3's Monitor has them."""

    def __init__(self, folder: Path, count: int, env_id: str) -> None:
        self._start = time.time()
        self._paths = [folder / f"{index}.monitor.csv" for index in range(count)]
        header = json.dumps({"t_start": self._start, "env_id": env_id})
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            # Those of more environments than now would be read as part of this log.
            for old in sorted(folder.glob("*.monitor.csv")):
                if old.name.partition(".")[0].isdecimal():
                    notify("The earlier %s is now %s.", old, back_up(old))
                    old.unlink()
        for path in self._paths:
            write_text(path, f"#{header}\nr,l,t\n")

    def add(self, episode: Episode) -> None:
        path, seconds = self._paths[episode.env_index], time.time() - self._start
        with writing(path), path.open("a", encoding="utf-8") as file:
            file.write(f"{episode.total_reward},{episode.length},{seconds:.6f}\n")


def watch(
    policy: Policy,
    envs: list[Any],
    n_timesteps: Any,
    episodes: Any,
    *,
    seed: Any,
    deterministic: bool | None,
    num_threads: Any,
    verbose: Any,
    progress: bool,
    monitor: MonitorFiles | None = None,
) -> tuple[int, Evaluation | None]:
    """`play` with a user's options, which it checks. Either limit may be None."""
    steps = at_least(1, option("n_timesteps"), 2**62 if n_timesteps is None else n_timesteps)
    episodes = None if episodes is None else at_least(1, option("episodes"), episodes)
    limits = at_least(0, option("seed"), seed), steps, episodes, deterministic
    is_verbose = at_least(0, option("verbose"), verbose) > 0
    threads = within(-1, MAX_THREADS, option("num_threads"), num_threads)
    limited = runtime.threads(policy.backend, threads) if threads > 0 else nullcontext()
    with verbosity(is_verbose or progress), limited:
        steps, finished = play(
            policy,
            envs,
            *limits,
            monitor=monitor,
            shows_progress=progress,
            shows_episodes=is_verbose,
        )
    return steps, summarize(finished, policy.settings.info_keywords) if finished else None


def play(
    policy: Policy,
    env: gymnasium.Env[Any, Any] | list[gymnasium.Env[Any, Any]],
    seed: int,
    steps: int,
    episodes: int | None = None,
    deterministic: bool | None = None,
    *,
    monitor: MonitorFiles | None = None,
    shows_progress: bool = False,
    shows_episodes: bool = True,
) -> tuple[int, list[Episode]]:
    """Until each environment has taken so many steps, or so many episodes are done in all.

    Returns the steps, summed over the environments, and the finished episodes.
    """
    envs = env if isinstance(env, list) else [env]
    group = SeparateEnvs(LocalHosts(iter(envs).__next__, len(envs), owned=False))
    policy.fit_to(group)
    collector = Collector(group, policy.preprocessor, seed)
    act = policy_fn(policy, seed, deterministic)
    info = InfoReader(policy.settings.info_keywords)
    finished: list[Episode] = []
    total, next_refresh, is_done = steps * len(envs), 0.0, False
    display = ConsoleLogger(
        shows_progress, 0, episodes or total, "episodes" if episodes else "steps"
    )
    with closing(display), own_globals(seed), reporting_divergence():
        while not is_done:
            step, ended = collector.step(act)
            for episode in ended[: episodes and episodes - len(finished)]:
                info.read(episode, step.infos[episode.env_index])
                finished.append(episode)
                if shows_episodes:
                    notify("Episode %d: return %.2f in %d steps", len(finished), *episode[1:3])
                if monitor:
                    monitor.add(episode)
            is_done = collector.timesteps >= total or len(finished) == episodes
            if shows_progress and (is_done or time.monotonic() >= next_refresh):
                next_refresh = time.monotonic() + SECONDS_BETWEEN_REFRESHES
                done = len(finished) if episodes else collector.timesteps
                display.show(done, means(finished[-RECENT_EPISODES:]), final=is_done)
    return collector.timesteps, finished
