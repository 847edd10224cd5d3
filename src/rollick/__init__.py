"""Rollick: deep reinforcement learning that is fast on a CPU, resumes exactly and loads safely.

The names in `__all__` are the public interface, with those in `agents.__all__` and `robot.__all__`.
Everything else in the submodules is internal.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from rollick.envs.moved import MovedModules
from rollick.envs.tasks import register_tasks
from rollick.errors import InputError, Interrupted, RollickError, TrainingError
from rollick.version import __version__ as __version__

if TYPE_CHECKING:
    from rollick.agents.off_policy.base import OffPolicy
    from rollick.agents.on_policy.base import OnPolicy
    from rollick.api.filming import Video, record
    from rollick.api.functions import Run, evaluate, export, load, resume, train
    from rollick.api.importing import import_sb3
    from rollick.envs.compiled.interface import CompiledEnv
    from rollick.inference.inspection import Inspection
    from rollick.inference.policy import Policy
    from rollick.offline.collecting import Collection, collect
    from rollick.studies.functions import Sweep, Tuning, sweep, tune
    from rollick.studies.report.function import Report, report
    from rollick.training.callbacks import Callback, Training
    from rollick.training.episodes import Episode
    from rollick.training.evaluation import Evaluation

__all__ = [
    "Callback",
    "Collection",
    "CompiledEnv",
    "Episode",
    "Evaluation",
    "InputError",
    "Inspection",
    "Interrupted",
    "OffPolicy",
    "OnPolicy",
    "Policy",
    "Report",
    "RollickError",
    "Run",
    "Sweep",
    "Training",
    "TrainingError",
    "Tuning",
    "Video",
    "collect",
    "evaluate",
    "export",
    "import_sb3",
    "load",
    "record",
    "report",
    "resume",
    "sweep",
    "train",
    "tune",
]

_MODULES = {
    "agents.off_policy.base": ("OffPolicy",),
    "agents.on_policy.base": ("OnPolicy",),
    "api.filming": ("Video", "record"),
    "api.functions": ("Run", "evaluate", "export", "load", "resume", "train"),
    "api.importing": ("import_sb3",),
    "envs.compiled.interface": ("CompiledEnv",),
    "inference.inspection": ("Inspection",),
    "inference.policy": ("Policy",),
    "offline.collecting": ("Collection", "collect"),
    "studies.functions": ("Sweep", "Tuning", "sweep", "tune"),
    "studies.report.function": ("Report", "report"),
    "training.callbacks": ("Callback", "Training"),
    "training.episodes": ("Episode",),
    "training.evaluation": ("Evaluation",),
}

sys.meta_path.append(MovedModules())
register_tasks()


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `--help` and the environment workers should not pay.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"rollick.{module}"), name)
    raise AttributeError(f"module 'rollick' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
