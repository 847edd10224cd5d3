"""The defaults and the rules of a run that has logged data, and no environment."""

from typing import Any

from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.base import ANY_UNITS, Settings


def defaults_without_env(kind: type[Settings], algo: str) -> dict[str, Any]:
    """Nobody has chosen the data's units for a network, and no episode will judge the policy."""
    if "normal" not in kind.strategies:
        raise InputError(
            f"{algo} is a policy gradient, which learns from its own episodes and leaves its "
            "actions' bounds to an environment. Name one, or use a replay learner such as iql."
        )
    return {
        "n_timesteps": 0,
        "action_space": {"kind": "auto"},
        "normalize": {"norm_obs": True, "norm_reward": True, "epsilon": ANY_UNITS},
        "pretrain": {"holdout": 0.1, "fqe_steps": 10_000, "data_share": 0.5},
    }


def check_without_env(settings: Settings) -> None:
    if settings.n_timesteps:
        raise InputError(
            f"n_timesteps is {settings.n_timesteps:,}, but this run has no environment to take "
            "steps in. To go online, give one: --env ID, or env= in Python. The length of "
            "pretraining is pretrain.n_iterations times pretrain.n_steps."
        )
    if settings.eval_env == "train":
        raise InputError("eval_env is train, but this run has no environment. Name another.")
    idle = {"env_kwargs": settings.env_kwargs, "n_episodes": settings.n_episodes}
    idle["vec_env"] = settings.vec_env != "dummy"
    for name in filter(idle.get, idle):
        notify("%s has no effect until the run has an environment.", name)
    if settings.eval_env is not None:
        return
    assert settings.pretrain is not None
    if settings.capture_video or settings.pretrain.add_to_buffer:
        name = "capture_video" if settings.capture_video else "pretrain.add_to_buffer"
        raise InputError(f"{name} needs episodes, and this run has no environment. Give eval_env.")
    for name in ("env_wrapper", "eval_env_kwargs", "info_keywords"):
        if getattr(settings, name):
            notify("%s has no effect until the run has an environment.", name)
