"""Modules that stored runs may name by an earlier path. Importing that path gives the module."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "rollick.envs.atari": "rollick.envs.wrappers.atari",
    "rollick.envs.minigrid": "rollick.envs.wrappers.minigrid",
    "rollick.envs.task_wrappers": "rollick.envs.wrappers.tasks",
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
