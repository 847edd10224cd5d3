"""The one place that maps algorithm names to their settings and agents."""

import pkgutil
from typing import TYPE_CHECKING, Any, NamedTuple

from rollick.errors import InputError, suggestion
from rollick.settings import policy_gradient
from rollick.settings.base import Settings

if TYPE_CHECKING:
    from rollick.agents.base import Agent


class Algorithm(NamedTuple):
    settings: type[Settings]
    agent: str
    """`module:Class` inside `rollick.agents`; a name, so that reading this table loads no torch."""

    def agent_class(self) -> "type[Agent]":
        return pkgutil.resolve_name(f"rollick.agents.{self.agent}")


ALGORITHMS = {
    "ppo": Algorithm(policy_gradient.PPO, "policy_gradient:PolicyGradient"),
    "a2c": Algorithm(policy_gradient.A2C, "policy_gradient:PolicyGradient"),
    "maa2c": Algorithm(policy_gradient.MultiActorA2C, "policy_gradient:PolicyGradient"),
    "reinforce": Algorithm(policy_gradient.Reinforce, "policy_gradient:PolicyGradient"),
}


def algorithm_name(name: Any) -> str:
    """The key of `ALGORITHMS` that `name` spells, in any case."""
    if isinstance(name, str) and name.lower() in ALGORITHMS:
        return name.lower()
    raise InputError(
        f"unknown algorithm {name!r}.{suggestion(str(name), ALGORITHMS)} "
        f"The algorithms are {', '.join(ALGORITHMS)}."
    )
