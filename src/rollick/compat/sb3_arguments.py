"""The arguments of Stable-Baselines3's algorithms, policies and buffers, as settings.

Each function in `PARTS` takes its keys out of `values`, and returns the settings that they mean.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.expressions import parse_expression
from rollick.settings.fields import at_least, choice

NESTED = ("policy_kwargs", "replay_buffer_kwargs", "rollout_buffer_kwargs")
EXPRESSIONS = (*NESTED, "monitor_kwargs", "env_kwargs")
HER_KEYS = ("n_sampled_goal", "goal_selection_strategy", "copy_info_dict")
_POLICY = re.compile(
    r"(Mlp|Cnn|MultiInput)(Lstm)?Policy|(Recurrent)?(MultiInput)?ActorCritic(Cnn)?Policy"
    r"|(DQN|QRDQN|SAC|TD3|TQC|CrossQ)Policy"
)
_PACKAGE = re.compile(r"^(stable_baselines3|sb3_contrib)(\.\w+)*\.")
_ENCODERS = ("NatureCNN", "CombinedExtractor", "FlattenExtractor")
_WITHOUT_EFFECT = {
    "optimize_memory_usage": "the replay always stores each observation once",
    "online_sampling": "goals are always drawn when a batch is sampled",
    "max_episode_length": "hindsight replay needs no limit on episodes",
    "use_sde_at_warmup": "only SAC, TQC and CrossQ have both gSDE and a warm-up",
    "squash_output": "the actions of a replay learner are always within their bounds",
    "sde_net_arch": "gSDE reads the actor's last hidden layer",
    "lstm_kwargs": "the LSTM has only a size and a number of layers",
    "handle_timeout_termination": "a time limit never counts as termination",
    "stats_window_size": "recent means are always over 100 episodes",
    "create_eval_env": "eval_freq decides whether there is one",
    "share_features_extractor": "policy gradients always share their encoder, and the rest never",
}
_WITHOUT_EFFECT_INSIDE = {
    "normalize": {
        "gamma": "rewards are scaled with the run's own",
        "training": "the statistics move in training, and never in evaluation",
    },
    "optimizer_kwargs": dict.fromkeys(
        ("foreach", "fused", "capturable"), "all parameters are one vector"
    ),
}
_OFF_BY_DEFAULT = ("amsgrad", "centered", "momentum", "maximize")
"""Options of torch's optimisers that Rollick's lacks."""


def flattened(layer: Mapping[str, Any]) -> dict[str, Any]:
    """`layer` with its expressions read, and the arguments in `NESTED` beside the others."""
    values = dict(layer)
    for name in (*EXPRESSIONS, "normalize"):
        if isinstance(values.get(name), str):
            values[name] = parse_expression(values[name], name)
    for name in NESTED:
        if not isinstance(inner := values.pop(name, None) or {}, Mapping):
            raise InputError(f"{name}: {inner!r:.60} is not a mapping, or dict(...).")
        for key in inner.keys() & values.keys():
            if inner[key] != values[key]:
                raise InputError(f"{key} is given both in {name} and beside it. Remove one.")
        values = {**inner, **values}
    return values


def drop_idle(values: dict[str, Any], settings: Collection[str]) -> None:
    """Take out what can have no effect on an algorithm with these `settings`, and say so."""
    for name in [name for name in values if name in _WITHOUT_EFFECT and name not in settings]:
        notify("%s has no effect: %s.", name, _WITHOUT_EFFECT[name])
        del values[name]
    for name, reasons in _WITHOUT_EFFECT_INSIDE.items():
        if isinstance(inner := values.get(name), Mapping):
            for key in sorted(reasons.keys() & inner.keys()):
                notify("%s's %s has no effect: %s.", name, key, reasons[key])
            values[name] = {key: each for key, each in inner.items() if key not in reasons}
    # These only say that something is off, as it always is here.
    for name in ("action_noise", "use_sde"):
        if name not in settings and name in values and values[name] in (None, False):
            del values[name]


def has_torchs_epsilon(values: Mapping[str, Any], algo: str) -> bool:
    """Whether Stable-Baselines3 leaves a policy gradient's optimiser at torch's 1e-8.

    It sets 1e-5 only for A2C's own RMSprop, and for Adam without any `optimizer_kwargs`.
    """
    if algo == "a2c" and "optimizer_class" not in values and values.get("use_rms_prop", True):
        return False
    name = str(choice(values.get("optimizer_class", "adam")))
    if name.endswith("rmsproptflike"):  # Its 1e-10 is under the root.
        return False
    return name != "adam" or values.get("optimizer_kwargs") is not None


def _class_name(given: Any) -> str:
    """Without the module, if that is one of Stable-Baselines3's."""
    name = f"{given.__module__}.{given.__name__}" if isinstance(given, type) else str(given)
    return _PACKAGE.sub("", name)


def _memory(values: dict[str, Any]) -> dict[str, Any]:
    policy = values.pop("policy", "MlpPolicy")
    if not (match := _POLICY.fullmatch(_class_name(policy))):
        raise InputError(
            f"policy: {policy!r:.60} is not one of Stable-Baselines3's. The network follows from "
            "the observation space; for an encoder of your own, set features_extractor_class."
        )
    names = {"lstm_hidden_size": "dim", "n_lstm_layers": "layers", "shared_lstm": "shared"}
    memory = {ours: values.pop(theirs) for theirs, ours in names.items() if theirs in values}
    if not values.pop("enable_critic_lstm", True) and not memory.get("shared"):
        notify("enable_critic_lstm is off, so the critic reads the actor's LSTM.")
        memory["shared"] = True
    return {"memory": {"kind": "lstm", **memory}} if match[2] or match[3] or memory else {}


def _buffers(values: dict[str, Any]) -> dict[str, Any]:
    rollout = _class_name(values.pop("rollout_buffer_class", None) or "RolloutBuffer")
    if not re.fullmatch(r"(Dict)?RolloutBuffer", rollout):
        raise InputError(
            f"rollout_buffer_class: there is one rollout, and {rollout:.60} cannot replace it. "
            "See gae and gae_lambda."
        )
    buffer = values.pop("replay_buffer_class", None) or "ReplayBuffer"
    name = str(getattr(buffer, "__name__", buffer)).rpartition(".")[2]
    if not re.fullmatch(r"(Her|Dict|NStep|)ReplayBuffer", name):
        raise InputError(
            f"replay_buffer_class: there is one replay, and {name:.60} cannot replace it. "
            "See her, n_steps and prioritized_replay."
        )
    her = {key: values.pop(key) for key in HER_KEYS if key in values}
    if "GoalSelectionStrategy." in (strategy := str(her.get("goal_selection_strategy"))):
        her["goal_selection_strategy"] = strategy.rpartition(".")[2]
    return {"her": her} if her or name == "HerReplayBuffer" else {}


def _monitor(values: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(options := values.pop("monitor_kwargs", None) or {}, Mapping):
        raise InputError(f"monitor_kwargs: {options!r:.60} is not a mapping, or dict(...).")
    for key in (key for key in options if key != "info_keywords"):
        notify("monitor_kwargs's %s has no effect: only info_keywords adds to episodes.csv.", key)
    return {key: options[key] for key in options.keys() & {"info_keywords"}}


def _updates_by_episode(values: dict[str, Any]) -> dict[str, Any]:
    """Before 1.0, episodes had an argument of their own, and -1 turned either one off."""
    episodes = at_least(-1, "n_episodes_rollout", values.pop("n_episodes_rollout", -1))
    if episodes < 1:
        return {}
    if values.pop("train_freq", -1) not in (-1, 0):
        notify("train_freq has no effect beside n_episodes_rollout: updates follow episodes.")
    return {"train_freq": [episodes, "episode"]}


def _network(values: dict[str, Any]) -> dict[str, Any]:
    encoder = values.get("features_extractor_class")
    if isinstance(encoder, str) and _class_name(encoder) in _ENCODERS:
        notify("%s becomes the standard encoder, with a CNN for each image.", _class_name(encoder))
        values["features_extractor_class"] = None
    match values.get("net_arch"):
        case [*shared, dict() as separate]:  # As Stable-Baselines3 1.x wrote it.
            values["net_arch"] = separate
            if shared and all(isinstance(each, list | tuple) for each in separate.values()):
                notify("The actor and the critic each get a copy of net_arch's shared layers.")
                own = {"pi": [], "vf": [], **separate}
                values["net_arch"] = {key: [*shared, *each] for key, each in own.items()}
    return {}


def _optimizer(values: dict[str, Any]) -> dict[str, Any]:
    if _class_name(values.get("optimizer_class")).endswith("RMSpropTFLike"):
        notify("RMSpropTFLike becomes torch's RMSprop, which has its epsilon outside the root.")
        values["optimizer_class"] = "rmsprop"
    options = values.get("optimizer_kwargs", {})
    if options is None:
        del values["optimizer_kwargs"]
    elif options and isinstance(options, Mapping):
        values["optimizer_kwargs"] = {
            key: each for key, each in options.items() if key not in _OFF_BY_DEFAULT or each
        }
    return {}


PARTS = (_memory, _buffers, _monitor, _updates_by_episode, _network, _optimizer)
