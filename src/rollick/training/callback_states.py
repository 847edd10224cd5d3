"""What callbacks keep in the checkpoint."""

import collections
from collections.abc import Iterator
from typing import Any

from rollick.errors import InputError
from rollick.notices import warn
from rollick.storable import STORABLE, pack, unpack
from rollick.training.callbacks import Callback, Hooks, Training


class CallbackStates:
    """A state belongs to the callback with the same class name, and the same place among those.

    It stays in the checkpoint until that callback gives a newer one.
    """

    def __init__(self, callbacks: list[Callback], hooks: Hooks) -> None:
        self._callbacks, self._hooks = callbacks, hooks
        self._packed: dict[str, Any] = {}
        self._started: dict[str, Callback] = {}

    def start(self, training: Training) -> None:
        """Give the callbacks their states, and start them."""
        keepers = dict(self._keepers())
        if unclaimed := sorted(self._packed.keys() - keepers.keys()):
            warn(
                f"the checkpoint has a state for these callbacks, which the run now lacks: "
                f"{', '.join(unclaimed)}. Pass callback= to use them again."
            )
        for name in [name for name in keepers if name in self._packed]:
            self._hooks.call(self._hand_over, name, keepers[name])
        # One that has not got its state must not replace it, nor act without it.
        if self._hooks.error is None:
            training.curriculum.is_resuming = training.timesteps > 0
            self._hooks.emit("on_start")
            training.curriculum.is_resuming = False
            self._started = keepers
            self.state()  # What cannot be stored shows now, and not an hour into the run.

    def state(self) -> list[tuple[str, Any]]:
        for name, callback in self._started.items():
            self._hooks.call(self._renew, name, callback)
        return list(self._packed.items())

    def load_state(self, state: list[list[Any]]) -> None:
        self._packed = {str(name): pack(unpack(packed)) for name, packed in state}

    def _hand_over(self, training: Training, name: str, callback: Callback) -> None:
        callback.load_saved_state(unpack(self._packed[name]))

    def _renew(self, training: Training, name: str, callback: Callback) -> None:
        state = callback.state_to_save()
        try:
            self._packed[name] = pack(state)
        except ValueError as error:
            raise InputError(
                f"{name}.state_to_save returned {error}, which a checkpoint cannot hold. "
                f"Return only {STORABLE}."
            ) from None

    def _keepers(self) -> Iterator[tuple[str, Callback]]:
        counts = collections.Counter[str]()
        for callback in self._callbacks:
            if (kind := type(callback)).state_to_save is not Callback.state_to_save:
                counts[name := kind.__name__] += 1
                yield name if counts[name] == 1 else f"{name} {counts[name]}", callback
