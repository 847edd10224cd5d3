"""What a learner is paid. An option such as curiosity changes this, and leaves the agents alone."""

from rollick.arrays import Array, State
from rollick.data.dataset import Dataset
from rollick.data.replay import Replay
from rollick.data.rollout import Batch
from rollick.data.transition import Transition


class Rewards:
    """The environment's own, and nothing more."""

    warm_up_steps = 0
    """Steps of random actions in each environment that it still needs before training."""
    stores_bonuses = False
    """A replay needs room for them."""

    def warm_up(self, transition: Transition) -> None:
        """See one of those steps, and count it off."""

    def add_dataset(self, data: Dataset) -> None:
        """See logged data, which takes the place of any warm-up."""

    def of_rollout(self, batch: Batch) -> Array:
        """float32 [time, envs, streams], in the order of `Settings.streams`."""
        return batch.rewards[..., None]

    def observe(self, transition: Transition) -> None:
        """See a step or a span on its way into a rollout."""

    def observe_stored(self, transition: Transition, replay: Replay, slots: Array) -> None:
        """See one that a replay has just put in those `slots`."""

    def of_samples(self, rewards: Array, replay: Replay, paths: Array, progress: float) -> Array:
        """In place of `rewards`, those of the replay's steps at the slots `paths` [rows, steps]."""
        return rewards

    def take_metrics(self) -> dict[str, float]:
        """Of the latest update."""
        return {}

    def state(self) -> State:
        return {}

    def load_state(self, state: State) -> None:
        pass
