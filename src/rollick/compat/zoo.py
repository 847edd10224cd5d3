"""RL Baselines3 Zoo's hyperparameter files and spellings, translated to settings.

Every key is translated, passed on to be checked as a setting, refused, or named in a notice.
"""

import re
from collections.abc import Mapping
from typing import Any

from rollick.algorithms import ALGORITHMS
from rollick.compat import sb3_arguments, zoo_classes
from rollick.errors import InputError, suggestion
from rollick.notices import notify
from rollick.settings.merging import with_value
from rollick.settings.own_algorithm import OwnAlgorithm, built_in_name, is_own

_LSTM = {"kind": "lstm", "dim": 256}
_RECURRENT_PPO = {"n_steps": 128, "batch_size": 128}
"""With `_LSTM`, sb3-contrib's defaults."""
_VERSION = re.compile(r"-v\d+$")


def is_zoo_file(values: Mapping[str, Any], algo: Any = None) -> bool:
    """Whether a file holds entries by environment, and not settings."""
    algos = [*ALGORITHMS, *[algo] * isinstance(algo, OwnAlgorithm)]
    names = {name for each in algos for name in ALGORITHMS[each].settings_class().names()}
    names |= {*sb3_arguments.EXPRESSIONS, "pretrain_params"}
    is_entry = [isinstance(each, Mapping) for each in values.values()]
    if values.keys() == {"atari"} and all(is_entry):
        return bool(values["atari"].keys() & {"policy", "n_timesteps"})
    keys = values.keys() - {"atari"}
    return any(is_entry) and (_has_entries(values) or (all(is_entry) and not keys & names))


def _has_entries(values: Mapping[str, Any]) -> bool:
    return any(re.search(r"^default$|-v\d+$", str(key)) for key in values)


def entry(values: Mapping[str, Any], env: Any, is_atari: bool, source: object) -> dict[str, Any]:
    """The exact id's entry, or else `atari` for a game, or else `default`, or else that of the
    latest other version of the id.
    """
    for key, value in values.items():
        if not isinstance(value, Mapping):
            raise InputError(
                f"{source}: {key} is outside every entry. Indent settings under an id."
            )
    names = [env, env.rpartition(":")[2]] if isinstance(env, str) else []
    tasks = {_VERSION.sub("", name) for name in names}
    versions = [str(key) for key in values if _VERSION.sub("", str(key)) in tasks]
    versions.sort(key=lambda name: (len(name), name), reverse=True)
    for name in (*names, *["atari"] * is_atari, "default", *versions):
        if name in values:
            if name not in names:
                notify("%s has no entry for this environment, so its `%s` applies.", source, name)
            return dict(values[name])
    hint = suggestion(str(env), map(str, values))
    raise InputError(f"{source} has no entry for {env}, and no `default`.{hint}")


def algorithm(name: Any, *layers: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The algorithm that one of the Zoo's names stands for, and the settings that go with it."""
    if str(name).lower() == "ppo_lstm":
        # Gradients pass through a minibatch's whole sequences, which `batch_size` limits too.
        steps = [each["n_steps"] for each in (_RECURRENT_PPO, *layers) if "n_steps" in each][-1]
        return "ppo", _RECURRENT_PPO | {"memory": _LSTM | {"chunk_length": steps}}
    if str(name).lower() == "ppo_mask":
        return "ppo", {"action_mask": True}
    if str(name).lower() != "her":
        return name, {}
    if not (given := [each["model_class"] for each in layers if "model_class" in each]):
        raise InputError("--algo her needs a model_class. Or use --algo sac -params her:true.")
    if is_own(given[-1]):
        raise InputError("model_class is for built-ins. Use --algo module:Class -params her:true.")
    return given[-1], {"her": {}}


def defaults(algo: str, from_file: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What goes under both sources. For a Zoo file, that is in place of the preset."""
    both = sb3_arguments.flattened(from_file) | sb3_arguments.flattened(given)
    values: dict[str, Any] = {}
    algo = built_in_name(algo)
    if re.search("Lstm|Recurrent", str(both.get("policy"))):
        values["memory"] = _LSTM
    if "policy" in from_file:
        values |= {"preset": "none", "frame_stack": 1}
        if algo in ("td3", "ddpg") and "noise_std" not in both:
            values["noise_type"] = None
        if algo in ("ppo", "a2c") and sb3_arguments.has_torchs_epsilon(both, algo):
            values["optimizer_kwargs"] = {"eps": 1e-8}
    return values


def translate(layer: Mapping[str, Any], algo: str) -> dict[str, Any]:
    """One source of settings, without the Zoo's own keys. Any other source passes unchanged."""
    values = sb3_arguments.flattened(layer)
    if str(model := values.pop("model_class", built_in_name(algo))).lower() != built_in_name(algo):
        raise InputError(f"model_class is {model}, but the algorithm is {algo}. Use --algo her.")
    for part in (*sb3_arguments.PARTS, *zoo_classes.PARTS):
        for name, value in part(values).items():
            values |= with_value({name: value}, name, values.get(name, value))
    sb3_arguments.drop_idle(values, ALGORITHMS[algo].settings_class().names())
    return values
