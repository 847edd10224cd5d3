"""From a replay to what a learner trains on. Hindsight and n-step returns combine here."""

from typing import NamedTuple

import numpy as np

from rollick.arrays import Array, Arrays
from rollick.data import hindsight
from rollick.data.normalizers import RewardScaler
from rollick.data.preprocessor import Preprocessor
from rollick.data.replay import Replay
from rollick.envs.goals import Goals
from rollick.kernels.returns import n_step_returns
from rollick.notices import warn
from rollick.settings.replay import ReplaySettings


class Sample(NamedTuple):
    """A target is `returns + discounts * value(next_inputs)`. Every array has the same rows."""

    inputs: Arrays
    actions: Array
    returns: Array
    discounts: Array
    next_inputs: Arrays
    slots: Array


class Sampler:
    """The replay holds raw values, so samples are normalised with the statistics of the moment."""

    def __init__(
        self,
        replay: Replay,
        settings: ReplaySettings,
        preprocessor: Preprocessor,
        reward_scaler: RewardScaler | None,
        goals: Goals | None,
    ) -> None:
        self._replay = replay
        self._settings = settings
        self._preprocessor = preprocessor
        self._reward_scaler = reward_scaler
        self._goals = goals
        self._has_checked_rewards = False

    def __call__(self, slots: Array, random: np.random.Generator) -> Sample:
        replay, settings, goals = self._replay, self._settings, self._goals
        paths, lengths = replay.paths(slots, settings.n_steps)
        rewards, terminated = replay.rewards[paths], replay.terminated[paths]
        if goals is not None and settings.her is not None:
            self._check_rewards(slots, goals)
            rows, desired = hindsight.choose_goals(replay, slots, goals, settings.her, random)
            rewards[rows], terminated[rows] = hindsight.relabel(
                replay, paths[rows], desired, goals, terminated[rows]
            )
        if self._reward_scaler is not None:
            rewards = self._reward_scaler.scale(rewards)
        returns, discounts, taken = n_step_returns(rewards, terminated, lengths, settings.gamma)

        frames, next_frames = replay.frames(slots), replay.frames(replay.shift(slots, taken))
        if goals is not None:
            hindsight.show_goals(frames, rows, desired, goals)
            hindsight.show_goals(next_frames, rows, desired, goals)
        inputs, next_inputs = map(self._preprocessor.inputs, (frames, next_frames))
        return Sample(inputs, replay.actions.take(slots, 0), returns, discounts, next_inputs, slots)

    def _check_rewards(self, slots: Array, goals: Goals) -> None:
        if not self._has_checked_rewards and not hindsight.rewards_agree(
            self._replay, slots, goals
        ):
            warn(
                "compute_reward does not give the rewards that step gave, so relabelled samples "
                "have another reward than the rest. Check for reward wrappers, or a use of info."
            )
        self._has_checked_rewards = True
