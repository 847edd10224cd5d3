"""Rollick: deep reinforcement learning that is fast on a CPU, resumes exactly and loads safely.

The names in `__all__` are the public interface. Everything in the submodules is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rollick.envs.tasks import register_tasks
from rollick.errors import InputError, Interrupted, RollickError, TrainingError

if TYPE_CHECKING:
    from rollick.envs.compiled.interface import CompiledEnv
    from rollick.training.api import Run, evaluate, load, resume, train
    from rollick.training.callbacks import Callback, Training
    from rollick.training.collecting import Collection, collect
    from rollick.training.collector import Episode
    from rollick.training.evaluation import Evaluation
    from rollick.training.policy import Policy

__version__ = "0.1.0"

__all__ = [
    "Callback",
    "Collection",
    "CompiledEnv",
    "Episode",
    "Evaluation",
    "InputError",
    "Interrupted",
    "Policy",
    "RollickError",
    "Run",
    "Training",
    "TrainingError",
    "collect",
    "evaluate",
    "load",
    "resume",
    "train",
]

register_tasks()


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `--help` and the environment workers should not pay.
    if name == "CompiledEnv":
        return importlib.import_module("rollick.envs.compiled.interface").CompiledEnv
    if name in __all__:
        for module in ("api", "callbacks", "collecting", "collector", "evaluation", "policy"):
            if found := vars(importlib.import_module(f"rollick.training.{module}")).get(name):
                return found
    raise AttributeError(f"module 'rollick' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
