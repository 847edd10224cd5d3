"""The settings that a run starts, loads or resumes with."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollick.algorithms import ALGORITHMS, algorithm_name, require_own_settings
from rollick.arrays import State
from rollick.envs.building import Recipe, ready_made_size, recognize
from rollick.envs.registry import with_version
from rollick.errors import InputError
from rollick.notices import warn
from rollick.settings import stored
from rollick.settings.base import Settings
from rollick.settings.fields import Section
from rollick.settings.plain import Unsaved
from rollick.settings.references import import_module
from rollick.settings.resolve import changed, resolve, validate
from rollick.settings.text import parse_yaml
from rollick.training import checkpoint
from rollick.training.run_folder import RunFolder, read_settings

ENCODER = ("features_extractor_class", "features_extractor_kwargs")
EVALUATION_TASK = ("env", "env_kwargs", "env_wrapper", "eval_env", "eval_env_kwargs")
_BEFORE_FAMILY = {"env", "env_kwargs", "env_wrapper", "gym_packages", "atari", "seed"}
_CHANGEABLE = frozenset(
    (
        *ENCODER,
        *EVALUATION_TASK,
        *("n_timesteps", "gym_packages", "vec_env", "replay_on_resume"),
        *("backend", "device", "num_threads", "eval_freq", "eval_episodes", "n_eval_envs"),
        *("save_freq", "autosave_seconds", "tensorboard_log", "log_interval", "verbose"),
        *("callback", "torch_deterministic", "capture_video", "save_replay_buffer"),
        *("track", "wandb_project_name", "wandb_entity", "exp_name"),
    )
)
"""What a resumed run may have differently. The rest defines the run."""


def new_settings(algo: str, env: Any, from_file: dict[str, Any], given: dict[str, Any]) -> Settings:
    """A new run's, with the preset of the environment or its family, and with a definite seed."""
    algo, given = algorithm_name(algo), given | {"env": env}
    if size := ready_made_size(env):
        given.setdefault("n_envs", size)
    require_own_settings(algo, [*from_file, *given])
    kind = ALGORITHMS[algo].settings_class()
    # The rest can be checked only over the family's preset.
    layers = (
        {key: each[key] for key in each.keys() & _BEFORE_FAMILY} for each in (from_file, given)
    )
    settings = resolve(kind, algo, *layers)
    stored.require_saved(settings, ["env", "env_kwargs", "env_wrapper"])
    given["env"] = env = with_version(env, settings.gym_packages)
    given["seed"] = secrets.randbelow(2**31) if settings.seed < 0 else settings.seed
    family = recognize(env, Recipe.of(settings, settings.env_kwargs))
    return runnable(resolve(kind, algo, from_file, given, family=family))


def stored_settings(policy_state: State, source: Path) -> Settings:
    with checkpoint.reading(source):
        values = parse_yaml(policy_state["settings"], source)
        return validate(ALGORITHMS[algorithm_name(values["algo"])].settings_class(), values)


def resumed_settings(
    folder: RunFolder, original: Settings, changes: dict[str, Any]
) -> tuple[Settings, Settings]:
    """The folder's settings with `changes`, as long as they still describe the same run.

    Returns those to run with, and those to store: `verbose` is for this time only.
    """
    changes = original.translate(changes)
    if changes.get("env", "") is None:
        del changes["env"]
    values = read_settings(folder.settings)
    values.pop("preset", None)
    settings = changed(validate(type(original), values), changes)
    before, after = original.written(), settings.written()
    for name in before.keys() - _CHANGEABLE:
        if before[name] != after[name]:
            raise InputError(
                f"{name} was {before[name]} and cannot become {after[name]} within a run. "
                f"Set it back, or start a new run with -conf {folder.settings}."
            )
    if "gym_packages" in changes:
        for package in settings.gym_packages:
            import_module(package)
        packages = dict.fromkeys([*values.get("gym_packages", []), *settings.gym_packages])
        settings = changed(settings, {"gym_packages": list(packages)})
    # What the user has just passed needs no consent, but the rest of the same section does.
    passed = {
        name: _rest(getattr(settings, name), changes[name])
        for name in changes.keys() - {"gym_packages"}
    }
    stored.require_consent(settings.model_copy(update=passed), settings.names())
    lasting = changed(settings, {"verbose": values.get("verbose", original.verbose)})
    return runnable(settings), lasting


def _rest(value: Any, change: Any) -> dict[str, Any]:
    is_merged = isinstance(value, Section) and isinstance(change, Mapping)
    return {key: item for key, item in value if key not in change} if is_merged else {}


def runnable(settings: Settings) -> Settings:
    """The last checks before anything is built."""
    kept = [each for each in settings.callback if not isinstance(each.target, Unsaved)]
    if len(kept) < len(settings.callback):
        warn("the run had callbacks that could not be stored. Pass callback= to use them again.")
        settings = changed(settings, {"callback": kept})
    stored.require_saved(settings, settings.names())
    size = ready_made_size(settings.env)
    if size and size != settings.n_envs:
        raise InputError(
            f"n_envs is {settings.n_envs}, but the environment that was passed in has {size}. "
            "Make them agree, or pass an id or a function."
        )
    return settings
