"""Playing a saved policy to watch it: in a window, or on film."""

from contextlib import closing
from typing import Any

import gymnasium

from rollick.envs.building import build_envs
from rollick.notices import notify
from rollick.randomness import own_globals
from rollick.training.collector import Collector, Episode
from rollick.training.evaluation import chooser
from rollick.training.policy import Policy, acting, require_fit


def play(
    policy: Policy,
    env: gymnasium.Env[Any, Any],
    seed: int,
    steps: int,
    episodes: int | None = None,
    deterministic: bool | None = None,
) -> tuple[int, list[Episode]]:
    """Until so many steps or episodes are done. Returns the steps, and the finished episodes."""
    finished: list[Episode] = []
    with closing(build_envs(env)) as envs, own_globals(seed), acting():
        require_fit(policy.preprocessor.layout, policy.action_layout, envs)
        collector, choose = (
            Collector(envs, policy.preprocessor, seed),
            chooser(policy, seed, deterministic),
        )
        while collector.timesteps < steps and len(finished) != episodes:
            for episode in collector.step(choose)[1]:
                finished.append(episode)
                notify("Episode %d: return %.2f in %d steps", len(finished), *episode[1:3])
    return collector.timesteps, finished
