"""The random steps that an option such as curiosity needs before training."""

import copy
from collections.abc import Callable

import numpy as np

from rollick.data.rewards import Rewards
from rollick.notices import notify
from rollick.randomness import derive_seed, own_globals
from rollick.recording.defaults import with_torch_defaults
from rollick.training.callbacks import Training
from rollick.training.collector import Collector


def warm_up(
    rewards: Rewards, main: Collector, training: Training, has_time: Callable[[], bool]
) -> None:
    """They count nowhere else, and `main` then starts as it would have without them.

    Once it no longer `has_time`, it ends with the rollout that is under way.
    """
    if not rewards.warm_up_steps or not training.n_timesteps:
        return
    envs, policy = main.envs, training.policy
    notify("Warming up with %s random steps.", f"{rewards.warm_up_steps * envs.size:,}")
    seed = derive_seed(policy.settings.seed, "warm-up")
    collector = Collector(envs, policy.preprocessor, seed)
    act = envs.action_layout.random_policy(np.random.default_rng(seed))
    main.restart(policy.settings.seed)
    before, total = copy.deepcopy(rewards.state()), rewards.warm_up_steps
    try:
        with own_globals(seed):
            while rewards.warm_up_steps and not training.is_stopping:
                with_torch_defaults(rewards.warm_up)(collector.step(act)[0])
                done = total - rewards.warm_up_steps
                is_between_rollouts = done % policy.settings.rollout_length() == 0
                if is_between_rollouts and (done == training.warm_up_steps or not has_time()):
                    training.warm_up_steps, rewards.warm_up_steps = done, 0
    finally:
        # Half a warm-up is dropped, so that a resumed run has just the one that it then does.
        if rewards.warm_up_steps:
            rewards.load_state(before)
