"""From defaults, a preset, a file and arguments to one checked `Settings`."""

import copy
import functools
import re
import reprlib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rollick.errors import InputError, suggestion
from rollick.settings.base import Settings
from rollick.settings.families import robot_action_mode
from rollick.settings.fields import Section, choice
from rollick.settings.own_algorithm import built_in_name, is_own
from rollick.settings.yaml_files import parse_yaml

# What people guess for a setting when spelling alone would not lead them to it.
_OTHER_NAMES = {
    "activation": "activation_fn",
    "double": "double_q",
    "encoder": "features_extractor_class",
    "episodes": "eval_episodes",
    "lr": "learning_rate",
    "optimizer": "optimizer_class",
    "time": "time_budget",
    "time_limit": "time_budget",
    "total_timesteps": "n_timesteps",
    "weight_decay": "optimizer_kwargs.weight_decay",
    "wrappers": "env_wrapper",
}
_REASONS = {
    "action_noise": "set noise_type and noise_std instead",
}


def resolve(
    kind: type[Settings], algo: str, *layers: Mapping[str, Any], family: str | None = None
) -> Settings:
    """Lay `layers` over each other in order, and the result over the environment's preset."""
    given = functools.reduce(kind.overlay, layers, {"algo": algo}) | {"algo": algo}
    base = preset(kind, given.get("env"), family, given.pop("preset", "auto"))
    additions = {key: base.pop(key) for key in list(base) if key.startswith("with_")}
    parts = [_preparation(family, given), base]
    parts += [additions.get(f"with_{option}", {}) for option in _options(given)]
    # A subclass inherits presets, which may give settings that it does without.
    parts = [{key: part[key] for key in part if key not in kind.fixed} for part in parts]
    return validate(kind, kind.for_new_run(functools.reduce(kind.overlay, [{}, *parts, given])))


def _preparation(family: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a family needs with or without a preset."""
    keywords = given.get("env_kwargs")
    keywords = keywords if isinstance(keywords, Mapping) else {}
    if family == "robot":
        follows = "Follow" in given["env"] or str(keywords.get("goal_type")).lower() == "command"
        mode = robot_action_mode(built_in_name(given["algo"]), must_steer=follows)
        return {"env_kwargs": {"action_mode": mode}}
    if family != "atari":
        return {}
    skip = keywords.get("frameskip")
    return {"atari": {"frame_skip": skip} if isinstance(skip, int) and skip > 1 else {}}


def _options(given: Mapping[str, Any]) -> list[str]:
    """The options that are on, for which a preset may have additions: `with_memory`, `with_gru`."""
    on = [name for name in ("memory", "curiosity") if isinstance(given.get(name), Mapping)]
    # Only curiosity's kind can be left out.
    return [word for name in on for word in (name, choice(given[name].get("kind", "rnd")))]


def preset(
    kind: type[Settings], env: Any, family: str | None = None, wanted: Any = "auto"
) -> dict[str, Any]:
    name = preset_name(kind, env, family, wanted)
    return copy.deepcopy(shipped_presets(kind.presets)[name]) if name else {}


def preset_name(
    kind: type[Settings], env: Any, family: str | None = None, wanted: Any = "auto"
) -> str | None:
    """Of the shipped settings for an id, whatever its version, or else for its family."""
    if wanted not in ("auto", "fast", "none", None):
        raise InputError(f"preset: {reprlib.repr(wanted)} is not auto, fast or none.")
    names = [re.sub(r"^.*:|-v\d+$", "", env), f"any {family}"] if isinstance(env, str) else []
    presets = shipped_presets(kind.presets)
    if wanted == "fast":
        if "fast" not in presets:
            raise InputError("preset: this algorithm has no fast one. Use sac, or leave it out.")
        return next((f"fast {name}" for name in names if f"fast {name}" in presets), "fast")
    return next((name for name in names if wanted == "auto" and presets.get(name)), None)


@functools.cache
def shipped_presets(name: str | None) -> dict[str, Any]:
    if name is None:
        return {}
    file = resources.files("rollick.settings") / "presets" / name
    return parse_yaml(file.read_text(encoding="utf-8"), file)


def validate(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    names = kind.names()
    problems = [_unknown(kind, str(key), values.get("algo")) for key in values if key not in names]
    try:
        settings = kind.model_validate({key: values[key] for key in names if key in values})
    except ValidationError as error:
        problems += [explain(kind, details) for details in error.errors()]
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    return settings


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """`settings` with `changes` laid over them, checked again."""
    values = {name: getattr(settings, name) for name in settings.names()}
    values |= {
        name: dict(values[name]) for name in changes if isinstance(values.get(name), Section)
    }
    return validate(type(settings), settings.overlay(values, changes))


def _unknown(kind: type[Settings], key: str, algo: Any) -> str:
    if key in kind.fixed:
        return f"{key} has no meaning for {algo}. Leave it out, or choose another algorithm."
    if key in _REASONS:
        return f"{key}: {_REASONS[key]}."
    hint = suggestion(key, [*kind.names(), "preset"])
    if key in _OTHER_NAMES:
        hint = f" Did you mean {_OTHER_NAMES[key]}?"
    listing = f" `rollick train --algo {algo} --help` lists them."
    if is_own(algo):
        listing = " Leave it out, or add it to the class's Settings."
    return f"{key} is not a setting of {algo}.{hint or listing}"


def explain(kind: type[Section], details: ErrorDetails) -> str:
    """One of pydantic's complaints about a `kind`, as a sentence that starts with the key."""
    location = details["loc"]
    key = ".".join(part for part in location if isinstance(part, str))
    value = reprlib.repr(details["input"])
    match details["type"]:
        case "value_error":
            problem = str(details["ctx"]["error"])
        case "missing":
            problem = "it is required; give it a value"
        case "extra_forbidden":
            owner: type[Section] | None = kind
            for part in location[:-1]:
                owner = owner and owner.section(str(part))
            names = list(owner.model_fields if owner else ())
            hint = suggestion(str(location[-1]), names) or f" The keys are {', '.join(names)}."
            return f"{key} is not a setting.{hint}"
        case "model_type":
            description = kind.description(str(location[0]))
            return f"{key}: {value} cannot be used. {description}"
        case _:
            problem = f"{value} cannot be used; it {details['msg'].partition(' ')[2]}"
    return f"{key}: {problem}." if key else f"{problem}."
