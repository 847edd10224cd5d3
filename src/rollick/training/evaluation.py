"""Measuring a policy without changing it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import Arrays
from rollick.data.preprocessor import Preprocessor
from rollick.data.recorder import Recorder
from rollick.envs.vector.group import EnvGroup
from rollick.inference.policy import Policy
from rollick.notices import printable, warn
from rollick.randomness import derive_seed, own_globals
from rollick.training.collector import Collector, PolicyFn
from rollick.training.episodes import Episode, InfoReader, InfoValues, info_means

STEP_LIMIT = 30_000
"""Ends episodes in environments that state no limit, where a fixed policy can circle for ever."""


@dataclass(frozen=True)
class Evaluation:
    """Results in the environment's own rewards."""

    mean_return: float
    std_return: float
    mean_length: float
    success_rate: float | None
    """None where the environment never reports success."""
    episodes: int
    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    info: InfoValues = field(default_factory=dict, kw_only=True, hash=False)
    """The mean of each of `info_keywords`, or None where no episode had a number for it."""

    def __str__(self) -> str:
        success = "" if self.success_rate is None else f", success {self.success_rate:.0%}"
        info = "".join(f"{key} {x:.4g}, " for key, x in self.info.items() if x is not None)
        return (
            f"mean return {self.mean_return:.2f} +/- {self.std_return:.2f}{success}, "
            f"mean length {self.mean_length:.1f}, {printable(info)}over {self.episodes} "
            f"episode{'s' * (self.episodes != 1)}"
        )


def means(episodes: Sequence[Episode]) -> dict[str, Any]:
    """Each is None where there is nothing to tell it from."""
    names, count = ("mean_return", "mean_length", "success_rate"), len(episodes)
    if not count:
        return dict.fromkeys(names)
    _, returns, lengths, successes = zip(*episodes, strict=True)
    # Some environments set the flag only when it is true.
    rate = None if successes.count(None) == count else successes.count(True) / count
    return dict(zip(names, (math.fsum(returns) / count, sum(lengths) / count, rate), strict=True))


def summarize(episodes: Sequence[Episode], info_keywords: Sequence[str] = ()) -> Evaluation:
    _, returns, lengths, _ = zip(*episodes, strict=True)
    return Evaluation(
        **means(episodes),
        std_return=float(np.std(returns)),
        episodes=len(episodes),
        returns=returns,
        lengths=lengths,
        info=info_means(episodes, info_keywords),
    )


def summary(evaluation: Evaluation) -> dict[str, Any]:
    """The figures that tables, checkpoints and `--json` give."""
    names = ("mean_return", "std_return", "mean_length", "success_rate", "episodes")
    return {name: getattr(evaluation, name) for name in names}


def rank(stats: dict[str, Any]) -> tuple[float, float]:
    """Orders summaries: by success rate, then by return."""
    return stats["success_rate"] or 0.0, stats["mean_return"]


def policy_fn(policy: Policy, seed: int, deterministic: bool | None) -> PolicyFn:
    if deterministic is None:
        # A fixed policy can stand still in an Atari game until its time limit.
        deterministic = policy.settings.atari is None
    random = None if deterministic else np.random.default_rng(derive_seed(seed, "actions"))
    return functools.partial(policy.act, random=random)


def hit_step_limit(evaluation: Evaluation, envs: EnvGroup) -> bool:
    return envs.step_limit is None and max(evaluation.lengths) >= STEP_LIMIT


class FunctionPolicy(NamedTuple):
    """What plays in place of a `Policy`."""

    act: PolicyFn
    preprocessor: Preprocessor


def run_episodes(
    policy: Policy | FunctionPolicy,
    envs: EnvGroup,
    count: int,
    seed: int,
    *,
    deterministic: bool | None = None,
    check: Callable[[], None] = lambda: None,
    recorder: Recorder | None = None,
    at_end: Callable[[Arrays], None] = lambda observations: None,
    stop_if_stuck: bool = True,
    info: InfoReader | None = None,
    has_time: Callable[[], bool] = lambda: True,
) -> Evaluation:
    """Episode k starts from `seed + k`. `check` is called before each step, and may raise.

    Environments that finish early wait for the rest, or short episodes would be over-represented.
    It starts no more episodes once `has_time()` is false or, with `stop_if_stuck`, once
    `STEP_LIMIT` has cut one off.
    Without a reader of `info`, the policy's own `info_keywords` are read.
    """
    info = info or InfoReader(policy.settings.info_keywords if isinstance(policy, Policy) else ())
    act = policy_fn(policy, seed, deterministic) if isinstance(policy, Policy) else policy.act
    collector = Collector(envs, policy.preprocessor, seed, role="evaluation env")
    limit = envs.step_limit or STEP_LIMIT
    episodes: dict[int, Episode] = {}
    cut = 0
    with own_globals(seed):
        for offset in range(0, count, envs.size):
            collector.restart(seed + offset)
            playing = set(range(min(envs.size, count - offset)))
            for _ in range(limit):
                check()
                step, finished = collector.step(act)
                if recorder is not None:
                    recorder.add(step)
                for episode in finished:
                    if episode.env_index in playing:
                        playing.remove(episode.env_index)
                        info.read(episode, step.infos[episode.env_index])
                        episodes[offset + episode.env_index] = episode
                if not playing:
                    break
            episodes |= {offset + index: collector.open_episode(index) for index in playing}
            cut += len(playing)
            if recorder is not None:
                recorder.truncate()
            if (cut and stop_if_stuck and envs.step_limit is None) or not has_time():
                break
    at_end(collector.observations)
    if cut:
        warn(
            f"{cut} of {len(episodes)} evaluation episodes were cut off after {limit:,} steps. Set "
            "a limit of your own: wrap the environment in gymnasium.wrappers.TimeLimit."
        )
    return summarize([episodes[number] for number in range(len(episodes))], info.keywords)
