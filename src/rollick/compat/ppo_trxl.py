"""The flags and defaults of `ppo_trxl.py` in SafeRL-Lab/BenchNetRL, as settings of PPO."""

import argparse
import math
from collections.abc import Callable
from typing import Any

from rollick.errors import InputError

_RECALL_IDS = ("poc", "PocMemoryEnv-v0")
_BY_FAMILY: dict[str | None, dict[str, Any]] = {
    "atari": {"env_kwargs": {"repeat_action_probability": 0.0}},
    "minigrid": {"minigrid": "pixels"},
    "mujoco": {"normalize": True},
}
_YES, _NO = ("true", "t", "yes", "y", "on", "1"), ("false", "f", "no", "n", "off", "0")
_CHUNKS = range(8, 129)
_CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"


def boolean(text: str) -> bool:
    """The words that `distutils.util.strtobool` took."""
    if text.lower() not in (*_YES, *_NO):
        raise argparse.ArgumentTypeError(f"{text!r} is not true, false, 1 or 0")
    return text.lower() in _YES


def integer(text: str) -> int:
    """Also from `1e6`."""
    if not (math.isfinite(value := float(text)) and value.is_integer()):
        raise ValueError(text)
    return int(value)


def count(text: str) -> int:
    if (value := integer(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is too small; use 1 or more")
    return value


# Each group's flags: the type, the default and the help.
_FLAGS: dict[str, dict[str, tuple[Callable[[str], Any], Any, str]]] = {
    "run": {
        "--gym-id": (str, "ALE/Breakout-v5", "the environment; poc is rollick/Recall-v0"),
        "--exp-name": (str, None, "a label, kept in the settings and used by --track"),
        "--seed": (integer, 1, "seeds everything"),
        "--total-timesteps": (integer, 10_000_000, "steps to train for"),
        "--cuda": (boolean, True, "use a GPU if there is one"),
        "--torch-deterministic": (boolean, True, "on CUDA, use only repeatable algorithms"),
        "--capture-video": (boolean, False, "record a video at each evaluation"),
        "--save_model --save-model": (boolean, False, "keep numbered checkpoints too"),
        "--save-interval": (count, 100, "updates between them"),
        "--track": (boolean, False, "log to Weights & Biases"),
        "--wandb-project-name": (str, None, "the project there"),
        "--wandb-entity": (str, None, "the team there"),
    },
    "PPO": {
        "--num-envs": (count, 8, "environments side by side"),
        "--num-steps": (count, 128, "steps of each between updates"),
        "--num-minibatches": (count, 4, "minibatches in a rollout"),
        "--update-epochs": (count, 4, "passes over a rollout"),
        "--gamma": (float, 0.99, "discount"),
        "--gae": (boolean, True, "false: plain discounted returns"),
        "--gae-lambda": (float, 0.95, "lambda of the advantages"),
        "--norm-adv": (boolean, True, "standardise the advantages"),
        "--clip-coef": (float, 0.1, "how far the probability ratio may move"),
        "--clip-vloss": (boolean, True, "limit the values' moves by as much"),
        "--vf-coef": (float, 0.5, "weight of the value loss"),
        "--max-grad-norm": (float, 0.5, "longest gradient"),
        "--target-kl": (float, None, "end an update once the policy has moved this far"),
    },
    "schedules": {
        "--learning-rate": (float, 2.5e-4, "AdamW's first rate"),
        "--final-lr": (float, 1e-5, "its last"),
        "--anneal-lr": (boolean, True, "false: keep the first"),
        "--init-ent-coef": (float, 1e-4, "the entropy's first weight"),
        "--final-ent-coef": (float, 1e-6, "its last"),
        "--ent-coef": (float, None, "a constant weight in their place"),
    },
    "transformer": {
        "--trxl-num-layers": (count, 3, "layers"),
        "--trxl-num-heads": (count, 4, "attention heads"),
        "--trxl-dim": (count, 384, "width"),
        "--trxl-memory-length": (count, 119, "steps that a step can see, with itself"),
        "--trxl-positional-encoding": (str, "absolute", "absolute, learned, relative or empty"),
        "--gating": (boolean, False, "GTrXL's gates"),
        "--reconstruction-coef": (float, 0.0, "weight of the image reconstruction loss"),
    },
    "masking": {
        "--masked-indices": (str, None, "observation entries to zero (CartPole's default: 1,3)"),
    },
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for title, flags in _FLAGS.items():
        group = parser.add_argument_group(title)
        for spellings, (kind, default, about) in flags.items():
            bare: dict[str, Any] = {"nargs": "?", "const": True} if kind is boolean else {}
            group.add_argument(
                *spellings.split(),
                type=kind,
                default=default,
                metavar={boolean: "BOOL", str: "TEXT", float: "X"}.get(kind, "N"),
                help=about if default is None else f"{about} (default: {default})",
                **bare,
            )


def to_settings(flags: argparse.Namespace, memory: Any = None) -> dict[str, Any]:
    """The arguments for `rollick.train`. `memory` is a kind that `-params` asks for instead."""
    rollout = flags.num_envs * flags.num_steps
    if flags.num_minibatches > rollout:
        raise InputError(f"--num-minibatches is more than the {rollout} steps of a rollout.")
    batch_size = rollout // flags.num_minibatches
    common = math.gcd(batch_size, flags.num_steps)
    # Only chunks that divide both leave every minibatch at its full size.
    chunk = max((steps for steps in _CHUNKS if common % steps == 0), default=None)
    heads = {"heads": flags.trxl_num_heads}
    window = {"length": flags.trxl_memory_length, "positions": flags.trxl_positional_encoding}
    for_other_kinds = {"lstm": {}, "gru": {}, "mingru": {}, "mamba2": heads}
    rate = f"lin_{flags.learning_rate}_to_{flags.final_lr}"
    entropy = f"lin_{flags.init_ent_coef}_to_{flags.final_ent_coef}"
    return {
        **_environment(flags),
        "algo": "ppo",
        "preset": "none",
        "exp_name": flags.exp_name,
        "seed": flags.seed,
        "n_timesteps": flags.total_timesteps,
        "device": "auto" if flags.cuda else "cpu",
        "torch_deterministic": flags.torch_deterministic,
        "capture_video": flags.capture_video,
        "save_freq": flags.save_interval * rollout if flags.save_model else -1,
        "track": flags.track,
        "wandb_project_name": flags.wandb_project_name,
        "wandb_entity": flags.wandb_entity,
        "log_resources": True,
        "n_envs": flags.num_envs,
        "n_steps": flags.num_steps,
        "batch_size": batch_size,
        "n_epochs": flags.update_epochs,
        "gamma": flags.gamma,
        "gae": flags.gae,
        "gae_lambda": flags.gae_lambda,
        "normalize_advantage": flags.norm_adv,
        "clip_range": flags.clip_coef,
        "clip_range_vf": flags.clip_coef if flags.clip_vloss else None,
        "vf_coef": flags.vf_coef,
        "max_grad_norm": flags.max_grad_norm,
        # The setting stops at 1.5 times its value, and the flag at its own.
        "target_kl": flags.target_kl and flags.target_kl / 1.5,
        "learning_rate": rate if flags.anneal_lr else flags.learning_rate,
        "ent_coef": entropy if flags.ent_coef is None else flags.ent_coef,
        "optimizer_class": "adamw",
        "optimizer_kwargs": {"eps": 1e-5},
        "net_arch": [flags.trxl_dim],
        "activation_fn": "relu",
        "memory": {
            "kind": "gtrxl" if flags.gating else "trxl",
            "layers": flags.trxl_num_layers,
            "dim": flags.trxl_dim,
            "chunk_length": chunk,
            **for_other_kinds.get(str(memory).lower(), heads | window),
            "reconstruction_coef": flags.reconstruction_coef,
            "shared": True,
        },
    }


def _environment(flags: argparse.Namespace) -> dict[str, Any]:
    # `--help` reads this module, and need not wait for the settings' classes.
    from rollick.envs.registry import family, find_spec

    settings: dict[str, Any] = {"env": flags.gym_id}
    if flags.gym_id in _RECALL_IDS:
        settings = {"env": "rollick/Recall-v0", "env_kwargs": {"freeze": False}}
    spec = find_spec(settings["env"])
    usual_mask = "1,3" if spec.entry_point == _CARTPOLE else ""
    settings["masked_indices"] = (
        usual_mask if flags.masked_indices is None else flags.masked_indices
    )
    return settings | _BY_FAMILY.get(family(spec), {})
