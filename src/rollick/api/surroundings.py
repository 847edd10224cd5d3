"""What a user's function may rely on in its own process, to be set up again in a worker."""

import contextlib
import pickle
import sys
import warnings
from typing import NamedTuple

import cloudpickle
import gymnasium

from rollick.envs.building import portable_spec


class Surroundings(NamedTuple):
    arguments: list[str]
    specs: list[bytes]
    """Gymnasium's registry. One that cannot be sent must not keep the others back."""

    @classmethod
    def here(cls) -> "Surroundings":
        specs = []
        for spec in gymnasium.registry.values():
            with contextlib.suppress(Exception):
                specs.append(cloudpickle.dumps(portable_spec(spec)))
        return cls(sys.argv, specs)

    def adopt(self) -> None:
        sys.argv = self.arguments
        # Making one imports its package, which registers it again.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for each in self.specs:
            with contextlib.suppress(Exception):
                spec = pickle.loads(each)  # noqa: S301
                gymnasium.registry[spec.id] = spec
