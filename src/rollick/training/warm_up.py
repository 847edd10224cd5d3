"""The random steps that an option such as curiosity needs before training."""

import copy

import numpy as np

from rollick.data.rewards import Rewards
from rollick.notices import notify
from rollick.randomness import derive_seed, own_globals
from rollick.recording.defaults import with_torch_defaults
from rollick.training.callbacks import Training
from rollick.training.collector import Collector


def warm_up(rewards: Rewards, main: Collector, training: Training) -> None:
    """They count nowhere else, and `main` then starts as it would have without them."""
    if not rewards.warm_up_steps or not training.n_timesteps:
        return
    envs, policy = main.envs, training.policy
    notify("Warming up with %s random steps.", f"{rewards.warm_up_steps * envs.size:,}")
    seed = derive_seed(policy.settings.seed, "warm-up")
    collector = Collector(envs, policy.preprocessor, seed)
    act = envs.action_layout.random_chooser(np.random.default_rng(seed))
    main.restart(policy.settings.seed)
    before = copy.deepcopy(rewards.state())
    try:
        with own_globals(seed):
            while rewards.warm_up_steps and not training.is_stopping:
                with_torch_defaults(rewards.warm_up)(collector.step(act)[0])
    finally:
        # Half a warm-up is dropped, so that a resumed run has just the one that it then does.
        if rewards.warm_up_steps:
            rewards.load_state(before)
