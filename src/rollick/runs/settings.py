"""The settings that a new run starts with."""

import functools
import secrets
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rollick.algorithms import (
    ALGORITHMS,
    algorithm_name,
    require_own_settings,
    stored_algorithm_name,
)
from rollick.arrays import State
from rollick.compat import zoo
from rollick.compat.zoo_classes import EPISODES_FOR_EACH_ENV
from rollick.envs.building import Recipe, ready_made_size, recognize
from rollick.envs.registry import family, find_spec, with_version
from rollick.errors import InputError
from rollick.notices import notify, warn
from rollick.runs import checkpoint
from rollick.runs.folder import RunFolder, find_checkpoint, read_settings
from rollick.runs.storage import as_path
from rollick.settings import stored
from rollick.settings.base import Settings
from rollick.settings.fields import as_list
from rollick.settings.no_environment import check_without_env, defaults_without_env
from rollick.settings.own_algorithm import is_own
from rollick.settings.plain import Unsaved, from_plain
from rollick.settings.references import Reference
from rollick.settings.replay import ReplaySettings
from rollick.settings.resolve import changed, preset_name, resolve, validate
from rollick.settings.traits import Trait
from rollick.settings.yaml_files import parse_yaml, require_storable

ENCODER = ("features_extractor_class", "features_extractor_kwargs")


class Request(NamedTuple):
    settings: Settings
    preset: str
    """In words, for the run's first line."""
    preset_name: str | None
    layers: tuple[dict[str, Any], ...]
    """What was laid over the preset."""


def requested_settings(algo: Any, env: Any, conf_file: Any, given: dict[str, Any]) -> Settings:
    return request(algo, env, conf_file, given).settings


def request(algo: Any, env: Any, conf_file: Any, given: dict[str, Any]) -> Request:
    """A new run's settings, from the arguments of `train`."""
    path = None if conf_file is None else as_path(conf_file, "conf_file")
    values = {} if path is None else read_settings(path)
    if env is not None:
        values.pop("env", None)
    if algo is None and is_own(algo := values.get("algo")):
        _announce_modules([str(algo).partition(":")[0]], path)
    env = values.get("env") if env is None else env
    if algo is None or (env is None and dataset_among(values, given) is None):
        raise InputError(
            "name an algorithm and an environment, as --algo ppo --env CartPole-v1, or logged "
            "data, as --algo iql -b log.csv."
        )
    algo = algorithm_name(algo) if is_own(algo) else algo
    if zoo.is_zoo_file(values, algo):
        env = with_version(env, as_list(given.get("gym_packages")))
        is_atari = isinstance(env, str) and family(find_spec(env)) == "atari"
        # This key marks the values as the Zoo's, as it does in the `config.yml` of its runs.
        values = {"policy": "MlpPolicy"} | zoo.entry(values, env, is_atari, conf_file)
    return _request(algo, env, values, given, path)


def dataset_among(*layers: Mapping[str, Any]) -> Any:
    """The `pretrain_buffer` that these sources of settings give, or None."""
    names = "pretrain_buffer", "pretrain", "pretrain_params"
    parts = ({name: each[name] for name in names if name in each} for each in layers)
    return functools.reduce(Settings.overlay, [{}, *parts]).get("pretrain_buffer")


def new_settings(algo: str, env: Any, from_file: dict[str, Any], given: dict[str, Any]) -> Settings:
    """A new run's, with the preset of the environment or its family, and with a definite seed."""
    return _request(algo, env, from_file, given, None).settings


def _request(
    algo: str, env: Any, from_file: dict[str, Any], given: dict[str, Any], path: Path | None
) -> Request:
    algo, implied = zoo.algorithm(algo, from_file, given)
    algo = algorithm_name(algo)
    implied = zoo.defaults(algo, from_file, given) | implied
    kind = ALGORITHMS[algo].settings_class()
    if env is None:
        implied = kind.overlay(kind.translate(defaults_without_env(kind, algo)), implied)
    from_file = kind.overlay(kind.translate(implied), zoo.translate(from_file, algo))
    given = zoo.translate(given, algo)
    only_in_file = from_file.keys() - given.keys()
    given["env"] = env
    episodes = given.pop(EPISODES_FOR_EACH_ENV, from_file.pop(EPISODES_FOR_EACH_ENV, None))
    if size := ready_made_size(env):
        given.setdefault("n_envs", size)
    require_own_settings(algo, [*from_file, *given])
    # The rest can be checked only over the family's preset.
    early = set(kind.names_with(Trait.BEFORE_PRESET))
    layers = ({key: each[key] for key in each.keys() & early} for each in (from_file, given))
    settings = resolve(kind, algo, *layers)
    stored.require_saved(settings, ["env", "env_kwargs", "env_wrapper"])
    _announce_imports(settings, only_in_file & early, path)
    given["env"] = env = with_version(env, settings.gym_packages)
    given["seed"] = secrets.randbelow(2**31) if settings.seed < 0 else settings.seed
    env_family = recognize(env, Recipe.of(settings, settings.env_kwargs))
    settings = resolve(kind, algo, from_file, given, family=env_family)
    _announce_imports(settings, only_in_file - early, path)
    for option in ("memory", "curiosity"):
        if getattr(settings, option) is not None:
            with suppress(InputError):
                plain = resolve(kind, algo, from_file, given, {option: None}, family=env_family)
                _announce_defaults(option, settings, plain)
    if episodes is not None and settings.n_episodes is None:
        settings = changed(settings, {"n_episodes": episodes * settings.n_envs})
    if settings.trained_agent is not None:
        settings = _with_saved_architecture(settings, settings.trained_agent)

    preset, wanted = "no preset", (from_file | given).get("preset", "auto")
    if name := preset_name(kind, env, env_family, wanted):
        preset = "the fast preset" if wanted == "fast" else f"the preset for {name}"
    elif wanted == "auto" and not isinstance(env, str | None):
        preset += " (only an id has one)"
    settings = runnable(settings)
    if is_own(algo):
        _require_readable(settings)
    return Request(settings, preset, None if wanted == "fast" else name, (from_file, given))


def _require_readable(settings: Settings) -> None:
    """A user's setting may be of a type that YAML lacks, and then the run would never load."""
    try:
        validate(type(settings), from_plain(settings.written()))
    except InputError as error:
        names = ", ".join(line.partition(":")[0] for line in str(error).splitlines())
        raise InputError(
            f"a run could not read back these settings of {settings.algo}: {names}. "
            "Give them types that hold only numbers, text, booleans, lists and mappings."
        ) from error


def _announce_imports(settings: Settings, names: set[str], path: Path | None) -> None:
    _announce_modules(stored.named_modules(settings, sorted(names & {*settings.names()})), path)


def _announce_modules(modules: Iterable[str], path: Path | None) -> None:
    """Naming a file is the consent to import what it names, but a run's may be a stranger's."""
    if path is not None and (new := [each for each in modules if each not in sys.modules]):
        log = warn if path.name == RunFolder(path.parent).settings.name else notify
        log("%s names code that is imported, and so run: %s.", path, ", ".join(new))


def _announce_defaults(option: str, settings: Settings, plain: Settings) -> None:
    if changes := differences(plain, settings, set(settings.names()) - {option}):
        listing = ", ".join(f"{name} to {after}" for name, (_, after) in changes.items())
        notify("Turning on %s changes these defaults: %s.", option, listing)


def differences(
    before: Settings, after: Settings, names: Collection[str]
) -> dict[str, tuple[str, str]]:
    """For each of those settings that differs, its two values as text."""
    old, new = before.written(), after.written()
    return {
        name: (f"{old[name]!s:.200}", f"{new[name]!s:.200}")
        for name in old
        # NaN is not equal to itself.
        if name in names and old[name] != new[name] and repr(old[name]) != repr(new[name])
    }


def _with_saved_architecture(settings: Settings, source: str) -> Settings:
    file = find_checkpoint(source)
    saved = stored_settings(checkpoint.read(file, "policy")[0], file, settings.algo)
    kept = {name: getattr(saved, name) for name in saved.names_with(Trait.ARCHITECTURE)}
    kept["normalize"] = saved.normalize  # The weights have learned these scales.
    kept["action_mask"] |= settings.action_mask  # Masks can be turned on, as they need no weights.
    if not (saved.curiosity and settings.curiosity) and not isinstance(saved, ReplaySettings):
        kept["curiosity"] = saved.curiosity  # Its critic has an output for each stream.
    if isinstance(saved.features_extractor_class, Reference) and settings.features_extractor_class:
        kept = {name: value for name, value in kept.items() if name not in ENCODER}
    result = validate(
        type(settings), {name: getattr(settings, name) for name in settings.names()} | kept
    )
    stored.require_consent(result, kept)
    if differing := differences(settings, result, kept):
        notify("These stay as the saved agent has them: %s.", ", ".join(differing))
    return result


def stored_values(policy_state: State, source: Path) -> dict[str, Any]:
    """A checkpoint's settings, unchecked. Unlike `stored_settings`, it needs no user's class."""
    with checkpoint.reading(source):
        return {**parse_yaml(policy_state["settings"], source, is_stored=True)}


def stored_settings(policy_state: State, source: Path, algo: Any = None) -> Settings:
    """`algo` is the algorithm that the user says it is of, if they do."""
    values = stored_values(policy_state, source)
    with checkpoint.reading(source):
        values["algo"] = stored_algorithm_name(values["algo"], algo)
        return validate(ALGORITHMS[values["algo"]].settings_class(), values)


def runnable(settings: Settings) -> Settings:
    """The last checks before anything is built."""
    kept = [each for each in settings.callback if not isinstance(each.target, Unsaved)]
    if len(kept) < len(settings.callback):
        warn("the run had callbacks that could not be stored. Pass callback= to use them again.")
        settings = changed(settings, {"callback": kept})
    stored.require_saved(settings, stored.needed_to_resume(settings))
    if settings.env is None:
        check_without_env(settings)
    require_storable(settings.written())
    size = ready_made_size(settings.env)
    if size and size != settings.n_envs:
        raise InputError(
            f"n_envs is {settings.n_envs}, but the environment that was passed in has {size}. "
            "Make them agree, or pass an id or a function."
        )
    return settings
