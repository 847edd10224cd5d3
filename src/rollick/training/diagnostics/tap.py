"""Passing the collector's transitions to the checks, for only as long as they ask."""

from collections.abc import Callable

from rollick.data.transition import Transition

Reader = Callable[[Transition], bool]
"""Returns whether it wants the next one too."""


class Tap:
    def __init__(self) -> None:
        self.readers: list[Reader] = []

    def observe(self, transition: Transition) -> None:
        if self.readers:
            self.readers = [read for read in self.readers if read(transition)]
