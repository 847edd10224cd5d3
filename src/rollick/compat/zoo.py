"""RL Baselines3 Zoo's hyperparameter files and spellings, translated to settings.

Every key is translated, passed on to be checked as a setting, refused, or named in a notice.
"""

import re
from collections.abc import Mapping
from typing import Any

from rollick.algorithms import ALGORITHMS
from rollick.compat import zoo_classes
from rollick.errors import InputError, suggestion
from rollick.notices import notify
from rollick.settings.expressions import parse_expression
from rollick.settings.text import with_value

_RECURRENT_PPO: dict[str, Any] = {
    "memory": {"kind": "lstm", "dim": 256},
    "n_steps": 128,
    "batch_size": 128,
}
"""sb3-contrib's defaults."""
_EXPRESSIONS = ("policy_kwargs", "replay_buffer_kwargs", "monitor_kwargs", "env_kwargs")
_HINDSIGHT = ("n_sampled_goal", "goal_selection_strategy")
_WITHOUT_EFFECT = {
    "optimize_memory_usage": "the replay always stores each observation once",
    "online_sampling": "goals are always drawn when a batch is sampled",
    "max_episode_length": "hindsight replay needs no limit on episodes",
    "use_sde_at_warmup": "the warm-up's actions are always uniform",
    "copy_info_dict": "compute_reward always gets an empty info",
    "handle_timeout_termination": "a time limit never counts as termination",
    "monitor_kwargs": "episodes.csv always has the return, length and success",
    "stats_window_size": "recent means are always over 100 episodes",
    "share_features_extractor": "policy gradients always share their encoder, and the rest never",
    "normalize_images": "images are always scaled to run from 0 to 1",
}


def is_zoo_file(values: Mapping[str, Any]) -> bool:
    """Whether a file holds entries by environment, and not settings."""
    names = {name for each in ALGORITHMS.values() for name in each.settings_class().names()}
    names |= {*_EXPRESSIONS, "pretrain_params"}
    is_entry = [isinstance(each, Mapping) for each in values.values()]
    if values.keys() == {"atari"} and all(is_entry):
        return bool(values["atari"].keys() & {"policy", "n_timesteps"})
    keys = values.keys() - {"atari"}
    return any(is_entry) and (_has_entries(values) or (all(is_entry) and not keys & names))


def _has_entries(values: Mapping[str, Any]) -> bool:
    return any(re.search(r"^default$|-v\d+$", str(key)) for key in values)


def entry(values: Mapping[str, Any], env: Any, is_atari: bool, source: object) -> dict[str, Any]:
    """The exact id's entry, or else `atari` for a game, or else `default`."""
    for key, value in values.items():
        if not isinstance(value, Mapping):
            raise InputError(
                f"{source}: {key} is outside every entry. Indent settings under an id."
            )
    names = [env, env.rpartition(":")[2]] if isinstance(env, str) else []
    for name in (*names, *["atari"] * is_atari, "default"):
        if name in values:
            if name not in names:
                notify("%s has no entry for this environment, so its `%s` applies.", source, name)
            return dict(values[name])
    hint = suggestion(str(env), map(str, values))
    raise InputError(f"{source} has no entry for {env}, and no `default`.{hint}")


def algorithm(name: Any, *layers: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The algorithm that one of the Zoo's names stands for, and the settings that go with it."""
    if str(name).lower() == "ppo_lstm":
        return "ppo", _RECURRENT_PPO
    if str(name).lower() != "her":
        return name, {}
    if not (given := [each["model_class"] for each in layers if "model_class" in each]):
        raise InputError("--algo her needs a model_class. Or use --algo sac -params her:true.")
    return given[-1], {"her": {}}


def defaults(algo: str, from_file: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What goes under both sources. For a Zoo file, that is in place of the preset."""
    both = {**from_file, **given}
    values: dict[str, Any] = {}
    if "Lstm" in str(both.get("policy")):
        values["memory"] = _RECURRENT_PPO["memory"]
    if "policy" in from_file:
        values |= {"preset": "none", "frame_stack": 1}
        if algo in ("td3", "ddpg") and "noise_std" not in both:
            values["noise_type"] = None
    return values


def translate(layer: Mapping[str, Any], algo: str) -> dict[str, Any]:
    """One source of settings, without the Zoo's own keys. Any other source passes unchanged."""
    values = dict(layer)
    for name in (*_EXPRESSIONS, "normalize"):
        if isinstance(values.get(name), str):
            values[name] = parse_expression(values[name], name)
    for name in ("policy_kwargs", "replay_buffer_kwargs"):
        if not isinstance(inner := values.pop(name, None) or {}, Mapping):
            raise InputError(f"{name}: {inner!r:.60} is not a mapping, or dict(...).")
        for key in inner.keys() & values.keys():
            if inner[key] != values[key]:
                raise InputError(f"{key} is given both in {name} and beside it. Remove one.")
        values = {**inner, **values}
    for name in [name for name in values if name in _WITHOUT_EFFECT]:
        notify("%s has no effect: %s.", name, _WITHOUT_EFFECT[name])
        del values[name]
    if str(model := values.pop("model_class", algo)).lower() != algo:
        raise InputError(f"model_class is {model}, but the algorithm is {algo}. Use --algo her.")
    for part in (_memory, _hindsight, _network, zoo_classes.wrappers, zoo_classes.callbacks):
        for name, value in part(values).items():
            values |= with_value({name: value}, name, values.get(name, value))
    return values


def _memory(values: dict[str, Any]) -> dict[str, Any]:
    """Like the parts below, it takes its keys out of `values` and returns what they mean."""
    policy = values.pop("policy", "MlpPolicy")
    if not (match := re.fullmatch(r"(Mlp|Cnn|MultiInput)(Lstm)?Policy", str(policy))):
        raise InputError(
            f"policy: {policy!r:.60} is not one of Stable-Baselines3's. The network follows from "
            "the observation space; for an encoder of your own, set features_extractor_class."
        )
    names = {"lstm_hidden_size": "dim", "n_lstm_layers": "layers", "shared_lstm": "shared"}
    memory = {ours: values.pop(theirs) for theirs, ours in names.items() if theirs in values}
    if not values.pop("enable_critic_lstm", True) and not memory.get("shared"):
        notify("enable_critic_lstm is off, so the critic reads the actor's LSTM.")
        memory["shared"] = True
    return {"memory": {"kind": "lstm", **memory}} if match[2] or memory else {}


def _hindsight(values: dict[str, Any]) -> dict[str, Any]:
    buffer = values.pop("replay_buffer_class", None) or "ReplayBuffer"
    name = str(getattr(buffer, "__name__", buffer)).rpartition(".")[2]
    if not re.fullmatch(r"(Her|Dict|NStep|)ReplayBuffer", name):
        raise InputError(
            f"replay_buffer_class: there is one replay, and {name:.60} cannot replace it. "
            "See her, n_steps and prioritized_replay."
        )
    her = {key: values.pop(key) for key in _HINDSIGHT if key in values}
    return {"her": her} if her or name == "HerReplayBuffer" else {}


def _network(values: dict[str, Any]) -> dict[str, Any]:
    if str(values.get("optimizer_class")).endswith("RMSpropTFLike"):
        notify("RMSpropTFLike becomes torch's RMSprop, which has its epsilon outside the root.")
        values["optimizer_class"] = "rmsprop"
    match values.get("net_arch"):
        case [dict() as separate]:  # As Stable-Baselines3 1.x wrote it.
            values["net_arch"] = separate
    if isinstance(normalize := values.get("normalize"), Mapping) and "gamma" in normalize:
        notify("normalize's gamma has no effect: rewards are scaled with the run's own.")
        values["normalize"] = {key: each for key, each in normalize.items() if key != "gamma"}
    if "vec_env_wrapper" in values:
        raise InputError(
            f"vec_env_wrapper: {values['vec_env_wrapper']!r:.80} needs Stable-Baselines3's VecEnv. "
            "Use env_wrapper, frame_stack or normalize."
        )
    return {}
