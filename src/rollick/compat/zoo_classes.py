"""The wrappers and callbacks that Zoo files name, as Rollick's own.

Each function in `PARTS` rewrites its key in `values`, and returns the settings that some of it
becomes.
"""

import re
from collections.abc import Iterator
from typing import Any

import gymnasium

from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.references import Reference, one_or_many

EPISODES_FOR_EACH_ENV = "$episodes_for_each_env"
"""It becomes `n_episodes` once `n_envs` is known."""
_PACKAGES = ("stable_baselines3", "sb3_contrib", "rl_zoo3")
_OLD_MODULE = "utils.wrappers"
"""Where the Zoo had its wrappers before it was a package."""
_WRAPPERS = {
    "TimeFeatureWrapper": "wrappers.TimeFeature",
    "HistoryWrapper": "wrappers.History",
    "HistoryWrapperObsDict": "wrappers.History",
    "FrameSkip": "wrappers.FrameSkip",
    "YAMLCompatResizeObservation": "wrappers.Resize",
    "ActionNoiseWrapper": "task_wrappers.ActionNoise",
    "ActionSmoothingWrapper": "task_wrappers.ActionSmoothing",
    "DelayedRewardWrapper": "task_wrappers.DelayedReward",
    "TruncatedOnSuccessWrapper": "task_wrappers.EndOnSuccess",
    "DoneOnSuccessWrapper": "task_wrappers.EndOnSuccess",
    "MaskVelocityWrapper": "task_wrappers.MaskVelocity",
}
"""As released runs store them, so that a sweep knows the runs that it has made."""
_LEFT_OUT = {
    "Monitor": "every run logs its episodes",
    "VecMonitor": "every run logs its episodes",
    "RawStatisticsCallback": "every run logs its episodes",
    "VecCheckNan": "every observation and reward is checked",
    "VecTransposeImage": "images may have their channels first or last",
    "ProgressBarCallback": "every run shows its progress",
    "PlotActionWrapper": "training opens no window",
}
_RENAMED_BY_GYMNASIUM = {
    "GrayScaleObservation": "GrayscaleObservation",
    "FrameStack": "FrameStackObservation",
}


def _wrappers(values: dict[str, Any]) -> dict[str, Any]:
    kept: list[Any] = []
    settings: dict[str, Any] = {}
    for given, name, keywords in _references(values, "env_wrapper"):
        if name is None:
            kept.append(_in_gymnasium(given))
        elif name == "AtariWrapper":
            if "action_repeat_probability" in keywords:
                sticky = keywords.pop("action_repeat_probability")
                settings["env_kwargs"] = {"repeat_action_probability": sticky}
            settings["atari"] = keywords
        elif name in _WRAPPERS:
            if name == "DoneOnSuccessWrapper":
                keywords = {"terminates": True, "reward_offset": 1.0, **keywords}
            kept.append({f"rollick.envs.{_WRAPPERS[name]}": keywords})
        else:
            raise InputError(
                f"env_wrapper: Rollick has no counterpart of {name}. It has these: AtariWrapper, "
                f"{', '.join(_WRAPPERS)}. Name a subclass of it in a module of your own instead."
            )
    if "env_wrapper" in values:
        values["env_wrapper"] = kept
    return settings


def _in_gymnasium(given: Any) -> Any:
    """A wrapper of the old `gym`, or of Gymnasium before 1.0, by its present name and arguments."""
    reference = Reference.parse(given)
    target, keywords = reference.target, dict(reference.keywords)
    if not isinstance(target, str):
        return given
    if target.startswith("gym_minigrid."):
        return {target.removeprefix("gym_"): keywords}
    if not (match := re.fullmatch(r"gym(?:nasium)?\.wrappers\.(?:(?!vector)\w+\.)?(\w+)", target)):
        return given
    name = _RENAMED_BY_GYMNASIUM.get(match[1], match[1])
    if name == "ResizeObservation" and isinstance(shape := keywords.get("shape"), int | list):
        keywords["shape"] = [shape, shape] if isinstance(shape, int) else shape
        return {"rollick.envs.wrappers.Resize": keywords}
    if name == "FrameStackObservation" and "num_stack" in keywords:
        keywords["stack_size"] = keywords.pop("num_stack")
    is_known = name in gymnasium.wrappers.__all__
    return {f"gymnasium.wrappers.{name}": keywords} if is_known else given


def _vector_wrappers(values: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for given, name, keywords in _references(values, "vec_env_wrapper"):
        if name == "VecNormalize" and "normalize" not in values:
            settings["normalize"] = keywords or True
        elif name == "VecFrameStack" and "frame_stack" not in values and "n_stack" in keywords:
            settings["frame_stack"] = keywords["n_stack"]
        else:
            raise InputError(
                f"vec_env_wrapper: {given!r:.80} needs Stable-Baselines3's VecEnv. "
                "Use env_wrapper, frame_stack or normalize."
            )
    values.pop("vec_env_wrapper", None)
    return settings


def _callbacks(values: dict[str, Any]) -> dict[str, Any]:
    kept, settings = [], {}
    for given, name, keywords in _references(values, "callback"):
        if name is None:
            kept.append(given)
        elif name == "StopTrainingOnMaxEpisodes":
            if not isinstance(count := keywords.get("max_episodes"), int):
                raise InputError(f"callback: {name} needs max_episodes, a whole number.")
            settings[EPISODES_FOR_EACH_ENV] = count
        elif name == "StopTrainingOnRewardThreshold":
            if keywords.get("reward_threshold") is None:
                raise InputError(f"callback: {name} needs reward_threshold, a number.")
            settings["stop_at_return"] = keywords["reward_threshold"]
        else:
            raise InputError(
                f"callback: {name} needs a Stable-Baselines3 model. Leave it out, or write it as a "
                "rollick.Callback."
            )
    if "callback" in values:
        values["callback"] = kept
    return settings


def _references(
    values: dict[str, Any], key: str
) -> Iterator[tuple[Any, str | None, dict[str, Any]]]:
    """Each item that is needed, with its class's name and arguments if that is to be replaced."""
    for given in one_or_many(values.get(key)):
        try:
            reference = Reference.parse(given)
        except ValueError as error:
            raise InputError(f"{key}: {error}.") from None
        name, keywords = str(reference.target).rpartition(".")[2], dict(reference.keywords)
        if _is_the_old_zoos(reference, name):
            if name == "HistoryWrapper" and "horizon" not in keywords:
                notify("%s gets a horizon of 5, its default until April 2022.", reference.target)
                keywords["horizon"] = 5
        elif reference.module.partition(".")[0] not in _PACKAGES:
            yield given, None, keywords
            continue
        if name in _LEFT_OUT:
            if name.endswith("Monitor") and "info_keywords" in keywords:
                values.setdefault("info_keywords", keywords["info_keywords"])
            notify("%s: %s is left out: %s.", key, name, _LEFT_OUT[name])
        else:
            yield given, name, keywords


def _is_the_old_zoos(reference: Reference, name: str) -> bool:
    """`utils` is a common name, and a user's own wrapper in it comes first."""
    if reference.module != _OLD_MODULE or name not in _WRAPPERS | _LEFT_OUT:
        return False
    try:
        reference.resolve("env_wrapper", gymnasium.Wrapper)
    except InputError:
        notify("%s does not import as a wrapper, so it is taken to be the Zoo's.", reference.target)
        return True
    return False


PARTS = (_wrappers, _vector_wrappers, _callbacks)
