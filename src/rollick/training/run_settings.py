"""The settings that a run starts, loads or resumes with."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollick.algorithms import ALGORITHMS, algorithm_name, require_own_settings
from rollick.arrays import State
from rollick.compat import zoo
from rollick.compat.zoo_classes import EPISODES_FOR_EACH_ENV
from rollick.envs.building import Recipe, ready_made_size, recognize
from rollick.envs.registry import family, find_spec, with_version
from rollick.errors import InputError
from rollick.notices import notify, warn
from rollick.settings import stored
from rollick.settings.base import Settings
from rollick.settings.fields import Section, as_list
from rollick.settings.plain import Unsaved
from rollick.settings.references import Reference, import_module
from rollick.settings.replay import ReplaySettings
from rollick.settings.resolve import changed, resolve, validate
from rollick.settings.text import parse_yaml
from rollick.training import checkpoint
from rollick.training.run_folder import RunFolder, find_checkpoint, read_settings
from rollick.training.storage import as_path

ENCODER = ("features_extractor_class", "features_extractor_kwargs")
EVALUATION_TASK = ("env", "env_kwargs", "env_wrapper", "eval_env", "eval_env_kwargs")
ARCHITECTURE = (
    *ENCODER,
    *("net_arch", "activation_fn", "memory", "frame_stack", "masked_indices", "minigrid", "atari"),
    *("use_sde", "baseline", "dueling", "n_critics", "n_quantiles"),
    *("full_std", "use_expln", "squash_output", "clip_mean", "normalize_images"),
)
_BEFORE_FAMILY = {"env", "env_kwargs", "env_wrapper", "gym_packages", "atari", "seed"}
_CHANGEABLE = frozenset(
    (
        *ENCODER,
        *EVALUATION_TASK,
        *("n_timesteps", "n_episodes", "gym_packages", "vec_env", "replay_on_resume"),
        *("backend", "device", "num_threads", "eval_freq", "eval_episodes", "n_eval_envs"),
        *("save_freq", "autosave_seconds", "tensorboard_log", "log_interval", "verbose"),
        *("callback", "torch_deterministic", "compile", "capture_video", "save_replay_buffer"),
        *("track", "wandb_project_name", "wandb_entity", "wandb_group", "wandb_tags", "exp_name"),
    )
)
"""What a resumed run may have differently. The rest defines the run."""


def requested_settings(algo: Any, env: Any, conf_file: Any, given: dict[str, Any]) -> Settings:
    """A new run's, from the arguments of `train`."""
    values = {} if conf_file is None else read_settings(as_path(conf_file, "conf_file"))
    algo = values.get("algo") if algo is None else algo
    env = values.get("env") if env is None else env
    if algo is None or env is None:
        raise InputError("name an algorithm and an environment, as --algo ppo --env CartPole-v1.")
    if zoo.is_zoo_file(values):
        env = with_version(env, as_list(given.get("gym_packages")))
        is_atari = isinstance(env, str) and family(find_spec(env)) == "atari"
        # This key marks the values as the Zoo's, as it does in the `config.yml` of its runs.
        values = {"policy": "MlpPolicy"} | zoo.entry(values, env, is_atari, conf_file)
    return new_settings(algo, env, values, given)


def new_settings(algo: str, env: Any, from_file: dict[str, Any], given: dict[str, Any]) -> Settings:
    """A new run's, with the preset of the environment or its family, and with a definite seed."""
    algo, implied = zoo.algorithm(algo, from_file, given)
    algo = algorithm_name(algo)
    implied = zoo.defaults(algo, from_file, given) | implied
    kind = ALGORITHMS[algo].settings_class()
    from_file = kind.overlay(kind.translate(implied), zoo.translate(from_file, algo))
    given = zoo.translate(given, algo) | {"env": env}
    episodes = given.pop(EPISODES_FOR_EACH_ENV, from_file.pop(EPISODES_FOR_EACH_ENV, None))
    if size := ready_made_size(env):
        given.setdefault("n_envs", size)
    require_own_settings(algo, [*from_file, *given])
    # The rest can be checked only over the family's preset.
    layers = (
        {key: each[key] for key in each.keys() & _BEFORE_FAMILY} for each in (from_file, given)
    )
    settings = resolve(kind, algo, *layers)
    stored.require_saved(settings, ["env", "env_kwargs", "env_wrapper"])
    given["env"] = env = with_version(env, settings.gym_packages)
    given["seed"] = secrets.randbelow(2**31) if settings.seed < 0 else settings.seed
    relatives = recognize(env, Recipe.of(settings, settings.env_kwargs))
    settings = resolve(kind, algo, from_file, given, family=relatives)
    if episodes is not None and settings.n_episodes is None:
        settings = changed(settings, {"n_episodes": episodes * settings.n_envs})
    if settings.trained_agent is not None:
        settings = _with_saved_architecture(settings, settings.trained_agent)
    return runnable(settings)


def _with_saved_architecture(settings: Settings, source: str) -> Settings:
    file = find_checkpoint(source)
    saved = stored_settings(checkpoint.read(file, "policy")[0], file)
    if saved.algo != settings.algo:
        raise InputError(f"trained_agent: {source} is of {saved.algo}. Use --algo {saved.algo}.")
    kept = {name: getattr(saved, name) for name in ARCHITECTURE if name in saved.names()}
    kept["normalize"] = saved.normalize  # The weights have learned these scales.
    if not (saved.curiosity and settings.curiosity) and not isinstance(saved, ReplaySettings):
        kept["curiosity"] = saved.curiosity  # Its critic has an output for each stream.
    if isinstance(saved.features_extractor_class, Reference) and settings.features_extractor_class:
        kept = {name: value for name, value in kept.items() if name not in ENCODER}
    result = validate(
        type(settings), {name: getattr(settings, name) for name in settings.names()} | kept
    )
    stored.require_consent(result, kept)
    before, after = settings.written(), result.written()
    if differing := [name for name in kept if before[name] != after[name]]:
        notify("These stay as the saved agent has them: %s.", ", ".join(differing))
    return result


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
    has_own_arguments = settings.eval_env_kwargs is not None and "eval_env_kwargs" not in changes
    if has_own_arguments and "env_kwargs" in changes:
        warn("evaluation keeps its own arguments. To change those too, give --eval-env-kwargs.")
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
