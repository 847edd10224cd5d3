"""From the raw observations and masks that users give a policy to its arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.arrays import MASK, VECTOR, Array, Arrays
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.masks import MaskLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.spaces.values import to_array
from rollick.envs.wrappers.atari import from_screens
from rollick.errors import InputError
from rollick.settings.base import Settings


class Reading(NamedTuple):
    observations: Arrays
    """Without masks."""
    masks: Array | None
    is_batch: bool
    is_whole: bool
    """It has the `critic_only` keys too. Otherwise zeros stand in for them."""


class Reader:
    def __init__(
        self, settings: Settings, preprocessor: Preprocessor, actions: ActionLayout
    ) -> None:
        self._settings, self._preprocessor, self._actions = settings, preprocessor, actions
        self._layout = layout = preprocessor.layout
        self._actor_layout = ObservationLayout(layout.space, absent=settings.critic_only)
        self.masks = None if actions.is_continuous else MaskLayout(layout, actions)

    def __call__(self, given: Any, action_mask: Any) -> Reading:
        is_whole = self._has_critic_keys(given)
        try:
            if self._settings.atari:
                given = from_screens(to_array(given), self._settings.atari.screen_size)
            packed, is_batch = (self._layout if is_whole else self._actor_layout).read(given)
            if invalid := self._preprocessor.find_invalid(packed):
                raise ValueError(invalid[1])
        except ValueError as error:
            raise InputError(f"{error}. Pass one observation from the space, or a batch.") from None
        packed.pop(MASK, None)
        return Reading(packed, self._read_masks(packed, action_mask, is_batch), is_batch, is_whole)

    def _has_critic_keys(self, given: Any) -> bool:
        members = given if isinstance(given, list) else [given]
        keys = self._settings.critic_only
        return all(isinstance(each, Mapping) and key in each for key in keys for each in members)

    def _read_masks(self, packed: Arrays, given: Any, is_batch: bool) -> Array | None:
        if given is None and not self._settings.action_mask:
            return None
        if self.masks is None:
            raise InputError(f"action_mask is for discrete actions, not {self._actions.space}.")
        if given is None and self.masks.columns is None:
            raise InputError(
                "this policy has learned only among legal actions. Pass the environment's mask, as "
                "in predict(obs, state, action_mask=env.unwrapped.action_masks())."
            )
        count = len(packed[VECTOR])
        packed = packed | {MASK: np.empty((count, self.masks.size), np.float32)}
        try:
            for row, mask in enumerate(self.masks.rows(given, count) if is_batch else [given]):
                self.masks.write(packed, row, mask)
        except ValueError as error:
            raise InputError(f"action_mask: {error}.") from None
        return packed[MASK]
