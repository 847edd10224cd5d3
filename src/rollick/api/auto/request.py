"""What the user has asked of `auto`: a task, a time, and any settings that every candidate gets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rollick.algorithms import ALGORITHMS
from rollick.errors import InputError, suggestion
from rollick.notices import notify, verbosity
from rollick.runs.settings import new_settings, runnable
from rollick.settings import stored
from rollick.settings.base import Settings
from rollick.settings.budget import duration
from rollick.settings.plain import from_plain, to_plain
from rollick.settings.references import import_packages
from rollick.settings.resolve import changed, resolve
from rollick.settings.traits import Trait

USUAL_SECONDS = 120
_FROM_DATA = "it learns from the environment alone. For logged data, name a learner such as iql"
_REFUSED = {
    **dict.fromkeys(["pretrain_buffer", "pretrain"], _FROM_DATA),
    **dict.fromkeys(["action_space", "observation_space"], _FROM_DATA),
    "trained_agent": "each candidate has a network of its own. To go on with a run, resume it",
    "pace": "it belongs to one candidate. To train that again, leave the algorithm to its file",
    "allow_env_calls": "pass the callback that makes those calls again",
    "preset": "it never goes by an environment's name. Leave it out",
}
SETTINGS = [name for name in Settings.names() if name not in ("algo", *_REFUSED)]
_ALWAYS = "env", "seed", "time_budget", "env_kwargs", "atari"
"""An id's family may have filled in the last two, and they must be the same for all."""


class Request(NamedTuple):
    settings: Settings
    """As PPO would have them, which checks them and fills in the rest."""
    given: dict[str, Any]

    @classmethod
    def new(cls, env: Any, from_file: Mapping[str, Any], given: Mapping[str, Any]) -> "Request":
        values = Settings.overlay(Settings.translate(from_file), given)
        values = {key: each for key, each in values.items() if key != "algo"}
        env = values.pop("env", None) if env is None else env
        _require_known(values)
        if env is None:
            raise InputError("auto needs an environment. Name one: --env ID, or env= in Python.")
        if values.get("time_budget") is None:
            notify("There is no time_budget (--time), so it is %s.", duration(USUAL_SECONDS))
            values["time_budget"] = USUAL_SECONDS
        values.pop("env", None)
        with verbosity(0):
            settings = new_settings("ppo", env, {}, values | {"preset": "none"})
        return cls._of(settings, values)

    @classmethod
    def stored(cls, written: Mapping[str, Any], changes: Mapping[str, Any]) -> "Request":
        """A run's, which may be a stranger's, with the `changes` that `resume` was given."""
        values, changes = from_plain(dict(written)), Settings.translate(changes)
        _require_known([*values, *changes])
        import_packages(changes.get("gym_packages"))
        before = resolve(ALGORITHMS["ppo"].settings_class(), "ppo", values, {"preset": "none"})
        free = {*Settings.names_with(Trait.CHANGEABLE), *stored.unsaved_settings(before)}
        for name in sorted(changes.keys() - free):
            raise InputError(f"{name} cannot change within a run. Leave it out, or start anew.")
        stored.require_consent(before, values.keys() - (changes.keys() - {"gym_packages"}))
        return cls._of(runnable(changed(before, changes)), Settings.overlay(values, changes))

    @classmethod
    def _of(cls, settings: Settings, values: Mapping[str, Any]) -> "Request":
        # Of a section, only the keys that were given may override a candidate's.
        parts = {name: each for name, each in values.items() if Settings.section(name)}
        whole = {name: getattr(settings, name) for name in (*values, *_ALWAYS)}
        return cls(settings, whole | {name: parts[name] for name in parts.keys() - {"atari"}})

    @property
    def seconds(self) -> float:
        assert self.settings.time_budget is not None
        return self.settings.time_budget

    def written(self) -> dict[str, Any]:
        whole = self.settings.written()
        return {
            name: to_plain(each)
            if isinstance(each, dict) and Settings.section(name)
            else whole[name]
            for name, each in self.given.items()
        }


def _require_known(names: Any) -> None:
    for name in (name for name in names if name not in SETTINGS):
        if name in _REFUSED:
            raise InputError(f"{name} has no meaning for auto: {_REFUSED[name]}.")
        if any(name in each.settings_class().names() for each in ALGORITHMS.values()):
            raise InputError(
                f"{name} has no meaning for auto, which takes only the settings that every "
                "algorithm has. Leave it out, or name an algorithm."
            )
        raise InputError(f"{name} is not a setting of auto.{suggestion(str(name), SETTINGS)}")
