"""A saved agent's algorithm and settings. The networks' sizes come from its weights."""

import re
from contextlib import suppress
from typing import Any

from rollick.algorithms import ALGORITHMS
from rollick.compat import zoo
from rollick.compat.sb3.archive import Archive
from rollick.compat.sb3.pickles import Record
from rollick.compat.sb3.weights import actor_layers, critic_layers, value_layers
from rollick.compat.sb3_arguments import HER_KEYS
from rollick.errors import InputError
from rollick.notices import notify, verbosity
from rollick.settings.resolve import resolve

_FAMILIES = {
    **dict.fromkeys(["common", "common.maskable", "common.recurrent"], "ppo"),
    **{name: name for name in ("dqn", "qrdqn", "sac", "tqc", "td3")},
}
_FOR_ACTING = "squash_output", "clip_mean", "use_expln", "full_std", "normalize_images"
_OF_THE_POLICY = "log_std_init", "optimizer_class", "optimizer_kwargs"
_FOR_LEARNING = """gamma gae_lambda ent_coef vf_coef max_grad_norm n_steps batch_size n_epochs
target_kl normalize_advantage tau buffer_size learning_starts gradient_steps policy_delay
target_update_interval target_policy_noise target_noise_clip top_quantiles_to_drop_per_net
sde_sample_freq use_sde_at_warmup target_entropy exploration_final_eps"""
SCHEDULES = "learning_rate", "clip_range", "clip_range_vf"


def algorithm(agent: Archive) -> str:
    name, data = agent.field("policy_class"), agent.data
    found = re.fullmatch(r"(?:stable_baselines3|sb3_contrib)\.([\w.]+)\.policies\.\w+", str(name))
    family = found and _FAMILIES.get(found[1])
    if not family or "cg_max_steps" in data:
        what = "TRPO's" if family else f"one with the policy {name}"
        raise ValueError(
            f"it is {what}, and only PPO, MaskablePPO, RecurrentPPO, A2C, DQN, QR-DQN, SAC, TQC, "
            "TD3 and DDPG import"
        )
    if family == "ppo" and "clip_range" not in data:
        return "a2c"
    has_one_critic = family == "td3" and len(critic_layers(agent.weights)) == 1
    return "ddpg" if has_one_critic and data.get("policy_delay", 1) == 1 else family


def for_acting(agent: Archive, algo: str, choices: int) -> dict[str, Any]:
    """What its actions depend on. `choices` is the number of a discrete action's."""
    weights, given = agent.weights, agent.field("policy_kwargs") or {}
    known = ALGORITHMS[algo].settings_class().names()
    values = {name: given[name] for name in _FOR_ACTING if name in given and name in known}
    if "activation_fn" in given:
        values["activation_fn"] = str(given["activation_fn"]).rpartition(".")[2].lower()
    if agent.data.get("use_sde"):
        values["use_sde"] = True
    if "maskable" in agent.field("policy_class"):
        values["action_mask"] = True
    if cnns := [len(x) for name, x in weights.items() if name.endswith(".linear.0.bias")]:
        values["features_extractor_kwargs"] = {"features_dim": cnns[0]}

    *hidden, outputs = (len(bias) for _, bias in actor_layers(weights))
    if algo in ("ppo", "a2c"):
        *others, _ = (len(bias) for _, bias in value_layers(weights))
        values |= {"net_arch": {"pi": hidden, "vf": others}, **_memory(agent)}
    elif "dqn" in algo:
        values["net_arch"] = hidden
        values |= {"n_quantiles": outputs // choices} if algo == "qrdqn" else {}
    else:
        critics = critic_layers(weights)
        *others, quantiles = (len(bias) for _, bias in critics[0])
        values |= {"net_arch": {"pi": hidden, "qf": others}, "n_critics": len(critics)}
        values |= {"n_quantiles": quantiles} if algo == "tqc" else {}
    return values


def for_learning(agent: Archive, algo: str, schedules: dict[str, Any]) -> dict[str, Any]:
    """What only further training needs, so that none of it stops an import.

    `schedules` are those of a Zoo's config, where the archive has only their code.
    """
    data, kind = agent.data, ALGORITHMS[algo].settings_class()
    policy = agent.field("policy_kwargs") or {}
    values = {name: policy[name] for name in _OF_THE_POLICY if name in policy}
    if algo == "a2c":  # It stores its RMSprop, and not the Adam of use_rms_prop=False.
        values.setdefault("optimizer_class", "Adam")
    if "optimizer_class" in values:
        values["optimizer_class"] = str(values["optimizer_class"]).rpartition(".")[2]
    if "exploration_final_eps" in data:
        values["exploration_initial_eps"] = data["exploration_final_eps"]
    lost = []
    for name in (name for name in _FOR_LEARNING.split() if data.get(name) is not None):
        with suppress(InputError):
            values[name] = agent.field(name)
        lost += [name] * (name not in values)
    for name in (name for name in SCHEDULES if data.get(name) is not None):
        if (value := schedules.get(name, agent.schedule(name))) is None:
            lost.append(name)
        else:
            values[name] = value
    for name, read in _OBJECTS.items():
        try:
            values |= read(agent) if name in data else {}
        except (InputError, LookupError, TypeError, AttributeError):
            lost.append(name)

    kept = {}
    for name in (name for name in values if name in kind.names()):
        try:
            with verbosity(0):
                resolve(kind, algo, zoo.translate({name: values[name]}, algo), {"env": None})
            kept[name] = values[name]
        except InputError:
            lost.append(name)
    if lost:
        notify("These cannot be carried over, and get their defaults: %s.", ", ".join(lost))
    return kept


def _memory(agent: Archive) -> dict[str, Any]:
    layers = [x for name, x in agent.weights.items() if name.startswith("lstm_actor.weight_hh")]
    if not layers:
        return {}
    is_shared = "lstm_critic.weight_hh_l0" not in agent.weights
    sizes = {"dim": layers[0].shape[1], "layers": len(layers)}
    return {"memory": {"kind": "lstm", "shared": is_shared, **sizes}}


def _train_freq(agent: Archive) -> dict[str, Any]:
    if (episodes := agent.data.get("n_episodes_rollout", -1)) > 0:
        return {"train_freq": [episodes, "episode"]}
    if not isinstance(value := agent.field("train_freq"), Record):
        return {"train_freq": value}
    count, unit = value.arguments
    return {"train_freq": [count, unit.arguments[0]]}


def _noise(agent: Archive) -> dict[str, Any]:
    if (noise := agent.field("action_noise")) is None:
        return {"noise_type": None}
    noise = noise.state.get("_base_noise", noise)
    kind = {"NormalActionNoise": "normal", "OrnsteinUhlenbeckActionNoise": "ornstein-uhlenbeck"}
    return {"noise_type": kind[noise.kind], "noise_std": float(noise.state["_sigma"].mean())}


def _hindsight(agent: Archive) -> dict[str, Any]:
    if "HerReplayBuffer" not in str(agent.field("replay_buffer_class")):
        return {}
    given = agent.field("replay_buffer_kwargs")
    return {"her": {key: given[key] for key in HER_KEYS if key in given}}


_OBJECTS = {"train_freq": _train_freq, "action_noise": _noise, "replay_buffer_class": _hindsight}
