"""The one place that maps algorithm names to their settings and agents."""

import pkgutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from rollick.errors import InputError, suggestion

if TYPE_CHECKING:
    from rollick.agents.base import Agent
    from rollick.envs.spaces.actions import ActionLayout
    from rollick.settings.base import Settings


class Algorithm(NamedTuple):
    """Each is `module:Class`. They are names so that `--help` can list them and import nothing."""

    settings: str
    agent: str
    discrete_agent: str | None = None

    def settings_class(self) -> "type[Settings]":
        return pkgutil.resolve_name(f"rollick.settings.{self.settings}")

    def agent_class(self, actions: "ActionLayout") -> "type[Agent]":
        name = self.agent if actions.is_continuous else self.discrete_agent or self.agent
        return pkgutil.resolve_name(f"rollick.agents.{name}")


ALGORITHMS = {
    "ppo": Algorithm("policy_gradient:PPO", "on_policy.ppo:PPO"),
    "a2c": Algorithm("policy_gradient:A2C", "on_policy.a2c:A2C"),
    "maa2c": Algorithm("policy_gradient:MultiActorA2C", "on_policy.a2c:A2C"),
    "reinforce": Algorithm("policy_gradient:Reinforce", "on_policy.a2c:A2C"),
    "dqn": Algorithm("replay:DQN", "off_policy.dqn:DQN"),
    "sac": Algorithm("replay:SAC", "off_policy.sac:SAC", "off_policy.discrete_sac:DiscreteSAC"),
    "tqc": Algorithm("replay:TQC", "off_policy.tqc:TQC"),
    "td3": Algorithm("replay:TD3", "off_policy.td3:TD3"),
    "ddpg": Algorithm("replay:DDPG", "off_policy.td3:TD3"),
}
_NEAREST = {
    "ars": "reinforce, with net_arch:[] for a linear policy",
    "trpo": "ppo, with a target_kl",
    "crossq": "sac",
    "qrdqn": "dqn, with double_q:true",
}


def algorithm_name(name: Any) -> str:
    """The key of `ALGORITHMS` that `name` spells, in any case."""
    if isinstance(name, str) and name.lower() in ALGORITHMS:
        return name.lower()
    if nearest := _NEAREST.get(str(name).lower().replace("-", "").replace("_", "")):
        raise InputError(f"Rollick does not have {name}. The nearest is {nearest}.")
    raise InputError(
        f"unknown algorithm {name!r}.{suggestion(str(name), ALGORITHMS)} "
        f"The algorithms are {', '.join(ALGORITHMS)}."
    )


def require_own_settings(algo: str, keys: Iterable[str]) -> None:
    """Refuse a setting that only other algorithms have, and name them."""
    names = ALGORITHMS[algo].settings_class().names()
    for key in (key for key in keys if key not in names):
        if owners := [
            name for name, each in ALGORITHMS.items() if key in each.settings_class().names()
        ]:
            listing = ", ".join(owners)
            raise InputError(f"{key} has no meaning for {algo}. Leave it out, or use: {listing}.")
