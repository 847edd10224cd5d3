"""Rewards for reaching what is new."""

from rollick.curiosity.bonuses import BONUSES
from rollick.curiosity.episodic import Episodic
from rollick.curiosity.rnd import RND
from rollick.data.rewards import Rewards
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.recording.backend import Backend
from rollick.settings.base import Settings


def build_rewards(
    settings: Settings, layout: ObservationLayout, actions: ActionLayout, backend: Backend
) -> Rewards:
    assert settings.curiosity is not None
    if (kind := settings.curiosity.kind) == "rnd":
        return RND(settings, layout, backend)
    return Episodic(settings, actions, BONUSES[kind](settings, layout, actions, backend))
