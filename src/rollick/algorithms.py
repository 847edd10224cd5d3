"""The one place that maps algorithms, built in or a user's, to their settings and agents.

`algorithm_name` takes what a user gave, and may import it. `stored_algorithm_name` takes what a run
holds, and never does. Either result is a key for `ALGORITHMS`.
"""

import inspect
import pkgutil
import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from rollick.errors import InputError, describe, suggestion
from rollick.settings.own_algorithm import OwnAlgorithm, find_imported, is_own

if TYPE_CHECKING:
    from rollick.agents.base import Agent
    from rollick.envs.spaces.actions import ActionLayout
    from rollick.settings.base import Settings


class Algorithm(NamedTuple):
    """A built-in's are `module:Class`, so that `--help` can list them and import nothing."""

    settings: "str | type[Settings]"
    agent: "str | type[Agent]"
    discrete_agent: str | None = None

    def settings_class(self) -> "type[Settings]":
        return _resolved("rollick.settings", self.settings)

    def agent_class(self, actions: "ActionLayout") -> "type[Agent]":
        return self.agent_classes()[0 if actions.is_continuous else -1]

    def unsupported_reason(self, actions: "ActionLayout") -> str | None:
        return self.agent_class(actions).Actor.unsupported_reason(actions)

    def agent_classes(self) -> "list[type[Agent]]":
        kinds = filter(None, [self.agent, self.discrete_agent])
        return [_resolved("rollick.agents", kind) for kind in kinds]


def _resolved(package: str, kind: str | type) -> Any:
    return pkgutil.resolve_name(f"{package}.{kind}") if isinstance(kind, str) else kind


class _Algorithms(dict[str, Algorithm]):
    """It lists the built-in algorithms, and also answers to the name of a user's."""

    def __missing__(self, name: str) -> Algorithm:
        own = name if isinstance(name, OwnAlgorithm) else stored_algorithm_name(name)
        if isinstance(own, OwnAlgorithm):
            return Algorithm(own.agent.Settings, own.agent)
        return self[own]


ALGORITHMS = _Algorithms()
ALGORITHMS |= {
    "ppo": Algorithm("policy_gradient:PPO", "on_policy.ppo:PPO"),
    "a2c": Algorithm("policy_gradient:A2C", "on_policy.a2c:A2C"),
    "maa2c": Algorithm("policy_gradient:MultiActorA2C", "on_policy.a2c:A2C"),
    "reinforce": Algorithm("policy_gradient:Reinforce", "on_policy.a2c:A2C"),
    "dqn": Algorithm("replay:DQN", "off_policy.dqn:DQN"),
    "qrdqn": Algorithm("replay:QRDQN", "off_policy.qrdqn:QRDQN"),
    "sac": Algorithm("replay:SAC", "off_policy.sac:SAC", "off_policy.discrete_sac:DiscreteSAC"),
    "tqc": Algorithm("replay:TQC", "off_policy.tqc:TQC"),
    "crossq": Algorithm("replay:CrossQ", "off_policy.crossq:CrossQ"),
    "td3": Algorithm("replay:TD3", "off_policy.td3:TD3"),
    "ddpg": Algorithm("replay:DDPG", "off_policy.td3:TD3"),
    "td7": Algorithm("replay:TD7", "off_policy.td7:TD7"),
    "iql": Algorithm("offline:IQL", "off_policy.iql:IQL", "off_policy.iql:DiscreteIQL"),
    "td3bc": Algorithm("offline:TD3BC", "off_policy.td3bc:TD3BC"),
}
_NEAREST = {
    "ars": "reinforce, with net_arch:[] for a linear policy",
    "trpo": "ppo, with a target_kl",
    "cql": "iql",
}


def is_auto(algo: Any) -> bool:
    """It is no algorithm of its own, but a choice among these."""
    return isinstance(algo, str) and algo.lower() == "auto"


def algorithm_name(algo: Any) -> str:
    """For a built-in's name in any case, an agent's class, or `module:Class`, which is imported."""
    if isinstance(algo, OwnAlgorithm):
        return algo
    if not is_own(algo):
        return _built_in(algo)
    agent: Any = algo if isinstance(algo, type) else _import_class(algo)
    _require_agent(agent, algo if isinstance(algo, str) else agent.__qualname__)
    for name, each in ALGORITHMS.items():
        if each.settings_class() is agent.Settings and agent in each.agent_classes():
            return name
    name = f"{agent.__module__}:{agent.__qualname__}"
    # A class that a function made can be found only by the name that it was assigned to.
    return _own(algo if isinstance(algo, str) and find_imported(name) is not agent else name, agent)


def stored_algorithm_name(name: Any, given: Any = None) -> str:
    """For a run's `algo`. A user's class must be imported already, or else be `given`.

    The run keeps its name, so the `given` class may have moved to another module.
    """
    from rollick.settings.stored import require_imported

    if given is not None:
        given = algorithm_name(given)
        if isinstance(given, OwnAlgorithm) and is_own(name):
            class_name = name.replace(":", ".").rpartition(".")[2]
            if class_name == given.agent.__name__ or find_imported(name) is given.agent:
                return OwnAlgorithm.of(name, given.agent, given.built_in)
        if given != name:
            flag = f"--algo {shlex.quote(str(name))}"
            raise InputError(f"the saved agent is of {name}, not {given}. Use {flag}.")
        return given
    if not is_own(name):
        return _built_in(name)
    require_imported([_importable_module(name)])
    if (agent := find_imported(name)) is None:
        raise InputError(
            f"the run's algorithm, {name}, is no longer in that module, or was defined in another "
            "script. Pass the class again: --algo module:Class, or algo= in Python."
        )
    _require_agent(agent, name)
    return _own(name, agent)


def _importable_module(name: str) -> str:
    from rollick.settings.references import DOTTED_NAME

    module, _, path = name.partition(":")
    if "<locals>" in path:
        raise InputError(
            f"the run's algorithm, {name}, was defined in a function, so a run folder cannot "
            "store it. Pass algo= again, in Python."
        )
    if not (DOTTED_NAME.fullmatch(module) and DOTTED_NAME.fullmatch(path)):
        raise InputError(
            f"algo: {name!r:.200} is not module:Class. Write one such as my_package.agents:MyPPO, "
            "or pass the class itself as algo= in Python."
        )
    return module


def _import_class(name: str) -> Any:
    from rollick.settings.references import import_module

    found = import_module(_importable_module(name))
    for part in name.partition(":")[2].split("."):
        if not hasattr(found, part):
            raise InputError(
                f"algo: there is no {name}.{suggestion(part, dir(found))} "
                "Correct the name, or pass the class itself as algo= in Python."
            )
        found = getattr(found, part)
    return found


def _require_agent(agent: Any, name: str) -> None:
    from rollick.agents.base import Agent
    from rollick.settings.base import Settings

    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        raise InputError(
            f"algo: {name} is not an algorithm. Name a subclass of rollick.OnPolicy, "
            "rollick.OffPolicy or a built-in algorithm."
        )
    if inspect.isabstract(agent):
        missing = ", ".join(sorted(agent.__abstractmethods__))
        raise InputError(f"algo: {name} is abstract. Define {missing}.")
    base = next(each for each in agent.__mro__ if each.__module__.startswith("rollick."))
    kind: Any = getattr(agent, "Settings", None)
    expected: type[Settings] = getattr(base, "Settings", Settings)
    if not (isinstance(kind, type) and issubclass(kind, expected)):
        problem = "it has none" if kind is None else f"it has {kind!r:.80}"
        raise InputError(
            f"algo: {name} needs a Settings class that derives from its base's, and {problem}. "
            f"Inside the class, write `class Settings({base.__name__}.Settings):`."
        )
    _require_defaults(kind, name)


def _require_defaults(kind: "type[Settings]", name: str) -> None:
    """The help, and the first look at a request, see the settings without the user's values."""
    required = [key for key, field in kind.model_fields.items() if field.is_required()]
    if own := [key for key in required if key not in ("algo", "env")]:
        raise InputError(f"algo: each setting of {name} needs a default. Give {own[0]} one.")
    try:
        kind(algo=name, env=None)
    except Exception as error:
        raise InputError(
            f"algo: the Settings of {name} do not work with their defaults: {describe(error)}."
        ) from error


def _own(name: str, agent: Any) -> OwnAlgorithm:
    names = {each.settings_class(): key for key, each in ALGORITHMS.items()}
    nearest = next((names[kind] for kind in agent.Settings.__mro__ if kind in names), "")
    return OwnAlgorithm.of(name, agent, nearest)


def _built_in(name: Any) -> str:
    plain = re.sub("[-_+]", "", str(name).lower())  # As in QR-DQN and TD3+BC.
    if isinstance(name, str) and plain in ALGORITHMS:
        return plain
    if is_auto(name):
        raise InputError(
            "auto is a search of its own, on all cores, and only `train` takes it. Name an "
            "algorithm, such as the one in the settings.yaml of its run."
        )
    if nearest := _NEAREST.get(plain):
        raise InputError(f"Rollick does not have {name}. The nearest is {nearest}.")
    raise InputError(
        f"unknown algorithm {name!r}.{suggestion(str(name), ALGORITHMS)} "
        f"The algorithms are {', '.join(ALGORITHMS)}, auto, and module:Class for your own."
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
