"""The wrappers and callbacks that Zoo files name, as Rollick's own."""

from typing import Any

from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.references import Reference, one_or_many

EPISODES_FOR_EACH_ENV = "$episodes_for_each_env"
"""It becomes `n_episodes` once `n_envs` is known."""
_PACKAGES = ("stable_baselines3", "sb3_contrib", "rl_zoo3")
_WRAPPERS = {
    "TimeFeatureWrapper": "rollick.envs.wrappers.TimeFeature",
    "HistoryWrapper": "rollick.envs.wrappers.History",
    "HistoryWrapperObsDict": "rollick.envs.wrappers.History",
    "FrameSkip": "rollick.envs.wrappers.FrameSkip",
    "YAMLCompatResizeObservation": "rollick.envs.wrappers.Resize",
}
_MOVED = {"gymnasium.wrappers.time_limit.TimeLimit": "gymnasium.wrappers.TimeLimit"}


def wrappers(values: dict[str, Any]) -> dict[str, Any]:
    """Rewrites `env_wrapper` in `values`, and returns the settings that some of it becomes."""
    kept: list[Any] = []
    settings: dict[str, Any] = {}
    for given, name, keywords in _references(values, "env_wrapper"):
        if name is None:
            kept.append(given)
        elif name == "AtariWrapper":
            if "action_repeat_probability" in keywords:
                sticky = keywords.pop("action_repeat_probability")
                settings["env_kwargs"] = {"repeat_action_probability": sticky}
            settings["atari"] = keywords
        elif name == "Monitor":
            notify("The Monitor wrapper is left out: every run logs its episodes.")
        elif target := _WRAPPERS.get(name, _MOVED.get(name)):
            kept.append({target: keywords})
        else:
            raise InputError(
                f"env_wrapper: Rollick has no counterpart of {name}. It has these: AtariWrapper, "
                f"{', '.join(_WRAPPERS)}. Name a subclass of it in a module of your own instead."
            )
    if "env_wrapper" in values:
        values["env_wrapper"] = kept
    return settings


def callbacks(values: dict[str, Any]) -> dict[str, Any]:
    """Like `wrappers`, for `callback`."""
    kept, settings = [], {}
    for given, name, keywords in _references(values, "callback"):
        if name is None:
            kept.append(given)
        elif name == "StopTrainingOnMaxEpisodes":
            if not isinstance(count := keywords.get("max_episodes"), int):
                raise InputError(f"callback: {name} needs max_episodes, a whole number.")
            settings[EPISODES_FOR_EACH_ENV] = count
        else:
            raise InputError(
                f"callback: {name} needs a Stable-Baselines3 model. Leave it out, or write it as a "
                "rollick.Callback."
            )
    if "callback" in values:
        values["callback"] = kept
    return settings


def _references(values: dict[str, Any], key: str) -> list[tuple[Any, str | None, dict[str, Any]]]:
    """Each item, with its class's name and arguments if that is one to be replaced."""
    found = []
    for given in one_or_many(values.get(key)):
        try:
            reference = Reference.parse(given)
        except ValueError as error:
            raise InputError(f"{key}: {error}.") from None
        target = reference.target if isinstance(reference.target, str) else ""
        name = target if target in _MOVED else None
        if target.partition(".")[0] in _PACKAGES:
            name = target.rpartition(".")[2]
        found.append((given, name, dict(reference.keywords)))
    return found
