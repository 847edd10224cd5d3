"""What `previous_action` shows a network of the step that led to an observation."""

import numpy as np

from rollick.arrays import PREVIOUS, Array
from rollick.data.dataset import Dataset
from rollick.envs.spaces.actions import ActionLayout


class PreviousStep:
    """A row has the continuous components from -1 to 1, and then each choice one-hot.

    With the reward r follow sign(r), which shows the tiniest, and sign(r) log(1 + |r|), which tames
    the largest. At an episode's start it is all zeros.
    """

    def __init__(self, actions: ActionLayout, has_reward: bool, clips_reward: bool) -> None:
        self.actions, self.has_reward, self.clips_reward = actions, has_reward, clips_reward
        self.size = actions.continuous + actions.choices + 2 * has_reward
        self.offsets = actions.continuous + actions.sizes.cumsum() - actions.sizes
        """Where each discrete component's choices begin."""

    def blank(self, count: int) -> Array:
        return np.zeros((count, self.size), np.float32)

    def __call__(self, actions: Array, rewards: Array) -> Array:
        """From a policy's `actions` [batch, components], as the environment then got them."""
        layout, rows = self.actions, self.blank(len(actions))
        if split := layout.continuous:
            middle, half_range = layout.middle_and_half_range
            taken = layout.from_parts(layout.parts(actions))
            rows[:, :split] = ((taken - middle) / np.where(half_range, half_range, 1))[:, :split]
        rows[np.arange(len(rows))[:, None], self.offsets + actions[:, split:].astype(np.int64)] = 1
        if self.has_reward:
            rows[:, -2] = signs = np.sign(rewards)
            rows[:, -1] = signs * np.log1p(np.abs(signs if self.clips_reward else rewards))
        return rows

    def add_to(self, data: Dataset) -> Dataset:
        following = self(data.actions, data.rewards)
        preceding = np.roll(following * ~data.ended[:, None], 1, 0)
        return data._replace(
            observations=data.observations | {PREVIOUS: preceding},
            next_observations=data.next_observations | {PREVIOUS: following},
        )
