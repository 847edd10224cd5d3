"""The environment that a saved policy plays in."""

from typing import Any

from gymnasium.vector import VectorEnv

from rollick.envs.building import Recipe, ready_made_size
from rollick.envs.registry import with_version
from rollick.errors import InputError
from rollick.inference.policy import Policy
from rollick.notices import notify
from rollick.settings import stored
from rollick.settings.plain import Unsaved
from rollick.settings.resolve import changed


def policy_task(
    policy: Policy, env: Any, env_kwargs: dict[str, Any] | None, env_wrapper: Any
) -> tuple[Any, Recipe]:
    """The environment for a policy to play in, and how to make it. See `rollick.evaluate`."""
    settings, from_run = policy.settings, []
    if env is None:
        from_run.append("env" if settings.eval_env in (None, "train") else "eval_env")
        env = getattr(settings, from_run[0])
        if env is None:
            raise InputError(
                "the run learned from logged data, and has no environment to play in. "
                "Name one: --env ID, or env= in Python."
            )
        if isinstance(env, Unsaved):
            raise InputError(
                f"the run's environment was a Python object ({env.description}), which a run "
                "folder cannot store. Name one: --env ID, or env= in Python."
            )
        from_run.append("gym_packages")
    else:
        env = with_version(env, [])
    is_ready = ready_made_size(env) is not None
    keywords = {} if is_ready else settings.evaluation_keywords(env)
    if settings.env_kwargs and not (keywords or env_kwargs or is_ready or from_run):
        notify("This is not the run's own environment, so it does not get the run's env_kwargs.")
    if env_wrapper is not None or isinstance(env, VectorEnv):
        settings = changed(settings, {"env_wrapper": env_wrapper})
    else:
        from_run.append("env_wrapper")
    settings = settings.model_copy(update={"env_kwargs": keywords})
    settings = changed(settings, {"env_kwargs": env_kwargs or {}})
    stored.require_saved(settings, ["env_kwargs", "env_wrapper"])
    stored.require_consent(settings, from_run)

    if isinstance(env, VectorEnv):
        return env, Recipe(keywords=settings.env_kwargs, wrappers=settings.env_wrapper)
    return env, Recipe.of(settings, settings.env_kwargs)._replace(packages=())
