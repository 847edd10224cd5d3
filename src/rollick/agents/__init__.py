"""The algorithms. An agent never sees an environment, a logger or a file.

The names in `__all__` are public: classes to derive an algorithm from, and what their losses see.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollick.agents.off_policy.batch import ReplayBatch
    from rollick.agents.off_policy.crossq import CrossQ
    from rollick.agents.off_policy.discrete_sac import DiscreteSAC
    from rollick.agents.off_policy.dqn import DQN
    from rollick.agents.off_policy.iql import IQL, DiscreteIQL
    from rollick.agents.off_policy.qrdqn import QRDQN
    from rollick.agents.off_policy.sac import SAC
    from rollick.agents.off_policy.td3 import TD3
    from rollick.agents.off_policy.td3bc import TD3BC
    from rollick.agents.off_policy.td7 import TD7
    from rollick.agents.off_policy.tqc import TQC
    from rollick.agents.on_policy.a2c import A2C
    from rollick.agents.on_policy.batch import Prediction, RolloutBatch
    from rollick.agents.on_policy.ppo import PPO
    from rollick.nets.choices import mask_actions

__all__ = [
    "A2C",
    "DQN",
    "IQL",
    "PPO",
    "QRDQN",
    "SAC",
    "TD3",
    "TD3BC",
    "TD7",
    "TQC",
    "CrossQ",
    "DiscreteIQL",
    "DiscreteSAC",
    "Prediction",
    "ReplayBatch",
    "RolloutBatch",
    "mask_actions",
]

_MODULES = {
    **{name: f"on_policy.{name.lower()}" for name in ("A2C", "PPO")},
    **{name: f"off_policy.{name.lower()}" for name in ("DQN", "QRDQN", "SAC", "TQC", "CrossQ")},
    **{name: f"off_policy.{name.lower()}" for name in ("TD3", "TD7", "IQL", "TD3BC")},
    "DiscreteIQL": "off_policy.iql",
    **dict.fromkeys(["Prediction", "RolloutBatch"], "on_policy.batch"),
    "DiscreteSAC": "off_policy.discrete_sac",
    "ReplayBatch": "off_policy.batch",
    "mask_actions": ".nets.choices",
}


def __getattr__(name: str) -> Any:
    # A run imports only its own algorithm.
    if name in _MODULES:
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
