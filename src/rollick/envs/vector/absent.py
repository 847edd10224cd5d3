"""What stands in the environments' place in a run that only has logged data."""

from typing import NoReturn

from rollick.arrays import Array, State
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.envs.vector.group import EnvFailure, EnvGroup

_REASON = "this run has no environment"


class AbsentEnvs(EnvGroup):
    """It has spaces and a name, and never starts. So real ones can later start in its place."""

    def __init__(
        self, name: str, size: int, observations: ObservationLayout, actions: ActionLayout
    ) -> None:
        self.name, self.size = name, size
        self.observation_layout = ObservationLayout(observations.space)
        self.action_layout = actions

    def start(self, seed: int) -> NoReturn:
        raise EnvFailure(None, _REASON)

    def reset(self, indices: list[int]) -> NoReturn:
        raise EnvFailure(None, _REASON)

    def step(self, actions: Array) -> NoReturn:
        raise EnvFailure(None, _REASON)

    def unsupported_reason(self, name: str, is_call: bool) -> str:
        return f"{_REASON}, so there is no {name} to reach."

    def snapshot(self) -> State:
        return {}

    def restore(self, snapshot: State) -> None:
        return None

    def close(self) -> None:
        """Nothing was opened."""

    def _start_reading_masks(self) -> None:
        """They are in the data."""
