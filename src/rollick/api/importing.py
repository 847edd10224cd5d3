"""An agent that Stable-Baselines3 has saved, as an ordinary run."""

import re
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from rollick.agents.off_policy.base import OffPolicy
from rollick.agents.off_policy.sac import SAC
from rollick.algorithms import ALGORITHMS
from rollick.api import session
from rollick.api.assembly import assemble
from rollick.api.session import Run
from rollick.arrays import Arrays
from rollick.compat import zoo
from rollick.compat.sb3 import settings as their_settings
from rollick.compat.sb3 import spaces as their_spaces
from rollick.compat.sb3.archive import Archive, read_normalizer, reading
from rollick.compat.sb3.weights import Converter
from rollick.envs.building import Recipe, build_envs, make_env, ready_made_size
from rollick.errors import InputError
from rollick.nets.parameters import load_arrays, to_arrays
from rollick.notices import notify, verbosity, warn
from rollick.runs.folder import read_settings
from rollick.runs.paths import pinned_cwd
from rollick.runs.settings import new_settings
from rollick.runs.storage import PathLike, as_path
from rollick.settings import stored
from rollick.settings.base import Settings
from rollick.settings.references import import_packages
from rollick.settings.resolve import resolve
from rollick.training.loop import Loop

_OF_THE_TASK = "env_wrapper", "env_kwargs", "atari"
_EARLY = *_OF_THE_TASK, "gym_packages", "minigrid"
_MOST_ENVS, _LATER_VERSIONS = 64, 6


@pinned_cwd()
def import_sb3(
    path: PathLike,
    env: Any = None,
    vec_normalize: PathLike | None = None,
    log_folder: PathLike = "logs",
    **settings: Any,
) -> Run:
    """Make a run of an agent that Stable-Baselines3 or sb3-contrib has saved.

    `path` is its `.zip`, or a folder of RL Baselines3 Zoo's. That also gives the `env`, its
    wrappers and the `vec_normalize` file. `settings` are those of `train`, such as `env_kwargs`.
    Nothing in the files is executed, and Stable-Baselines3 need not be installed.
    """
    with verbosity(settings.get("verbose")):
        import_packages(settings.get("gym_packages"))
        file, extras = _find(as_path(path, "path"))
        agent, config = Archive.read(file), _zoo_config(extras)
        statistics = _normalizer_file(file, extras, config, vec_normalize)
        normalizer = read_normalizer(statistics) if statistics else {}
        with reading(file):
            given = settings | {"log_folder": log_folder}
            chosen = _settings(agent, env, config, normalizer, given)
        with assemble(chosen) as loop:
            session.prepare(loop, chosen)
            with reading(file):
                _load_weights(loop, agent)
            with reading(statistics):
                _load_statistics(loop, normalizer)
            return session.store(loop)


def _find(path: Path) -> tuple[Path, Path | None]:
    """The archive, and the folder in which the Zoo keeps its config and its normaliser."""
    folder = path if path.is_dir() else path.parent
    configs = [each.parent for each in folder.glob("*/config.yml")]
    if path.is_dir():
        own = [each for each in path.glob("*.zip") if path / each.stem in configs]
        if len(files := own or sorted(path.glob("*.zip"))) != 1:
            raise InputError(f"{path} has {len(files)} .zip files. Name the one to import.")
        path = files[0]
    elif not path.exists() and (zipped := path.with_name(f"{path.name}.zip")).exists():
        path = zipped  # As Stable-Baselines3's own `save` and `load` have it.
    is_the_zoos = re.fullmatch(r"best_model|rl_model_\d+_steps", path.stem)
    return path, next((x for x in configs if x.name == path.stem or is_the_zoos), None)


def _zoo_config(folder: Path | None) -> dict[str, Any]:
    if folder is None:
        return {}
    config, flags = read_settings(folder / "config.yml"), folder / "args.yml"
    given = read_settings(flags) if flags.exists() else {}
    return config | {name: given[name] for name in ("env", "env_kwargs") if given.get(name)}


def _normalizer_file(
    file: Path, extras: Path | None, config: dict[str, Any], given: PathLike | None
) -> Path | None:
    if given is not None:
        return as_path(given, "vec_normalize")
    if extras and (own := extras / "vecnormalize.pkl").exists():
        return own
    if config.get("normalize"):
        raise InputError(f"{file} learned with a normaliser, which is missing. Give vec_normalize.")
    for other in file.parent.glob("*[Nn]orm*.pkl"):
        warn("%s is not used. If the agent learned with it, give it as vec_normalize.", other)
    return None


def _settings(
    agent: Archive, env: Any, config: dict[str, Any], normalizer: dict[str, Any], given: Any
) -> Settings:
    algo = their_settings.algorithm(agent)
    kind = ALGORITHMS[algo].settings_class()
    named = {name: config[name] for name in (*_OF_THE_TASK, "vec_env_wrapper") if name in config}
    task = {k: x for k, x in zoo.translate(named, algo).items() if k in _OF_THE_TASK}
    # An environment that the user has made already has its wrappers.
    replaced = given.keys() - {"env_kwargs"}
    task = {k: x for k, x in task.items() if k not in replaced and isinstance(env, str | None)}
    of_the_file = resolve(kind, algo, task, {"env": config.get("env") if env is None else None})
    stored.require_consent(of_the_file, ["env", "env_wrapper"])
    env = _current(of_the_file) if env is None else env

    own = task | {"preset": "none", "n_timesteps": 0, "frame_stack": 1}
    with verbosity(0):
        plain = new_settings(algo, env, own, {k: x for k, x in given.items() if k in _EARLY})
    with closing(build_envs(plain.env, 1, Recipe.of(plain, plain.env_kwargs))) as envs:
        their_spaces.require_same_actions(agent.field("action_space"), envs.action_layout.space)
        _, frames = their_spaces.matched(agent.field("observation_space"), envs.observation_layout)
        own |= their_settings.for_acting(agent, algo, envs.action_layout.choices)
    if frames > 1 and config and not config.keys() & {"frame_stack", "vec_env_wrapper"}:
        raise ValueError(
            f"it observes {frames} times as much as the environment gives, and its config stacks "
            "no frames. Use the environment that it was trained with"
        )
    if frames > 1:
        notify("It stacks %d frames.", frames)
        own["frame_padding"] = "zeros"
    own |= {"frame_stack": frames} | their_settings.for_learning(agent, algo, config)
    if normalizer:
        own["normalize"] = their_spaces.normalize_setting(normalizer)
    if not ready_made_size(env):
        own["n_envs"] = min(agent.data.get("n_envs", 1), _MOST_ENVS)
    return new_settings(algo, env, own, given)


def _current(settings: Settings) -> str:
    """The id of a Zoo folder or, if that has been retired, the next version that can be made."""
    if not isinstance(name := settings.env, str):
        raise InputError("the archive does not name its environment. Give --env ID, or env=.")
    task, _, version = name.rpartition("-v")
    later = range(int(version) + 1, int(version) + _LATER_VERSIONS) if version.isdecimal() else ()
    for each in (name, *(f"{task}-v{number}" for number in later)):
        with suppress(InputError), verbosity(0):
            make_env(each, Recipe(keywords=settings.env_kwargs)).close()
            if each != name:
                warn("%s is retired, so the run has %s, where the agent may do worse.", name, each)
            return each
    return name


def _load_weights(loop: Loop, archive: Archive) -> None:
    policy, agent, view = loop.policy, loop.agent, loop.policy.preprocessor
    leaves, _ = their_spaces.matched(archive.field("observation_space"), view.layout)
    converter = Converter(archive.weights, view, leaves, policy.action_layout)
    if not isinstance(agent, OffPolicy):
        _load(policy.actor.network, converter.actor_critic())
        return
    for name, learner in agent.train_states.items():
        convert = converter.critics if name == "critics" else converter.actor
        for network, suffix in zip(learner.networks, ("", "_target"), strict=False):
            _load(network, convert(suffix))
    if isinstance(agent, SAC) and "log_ent_coef" in archive.variables:
        agent.temperature.inherit({"log_temperature": archive.variables["log_ent_coef"]})
    agent.wait_for_replay()


def _load(network: nn.Module, arrays: Arrays) -> None:
    tensors = network.state_dict()
    for name, own in to_arrays(tensors).items():
        if name.endswith("log_std") and name in arrays and arrays[name].shape != own.shape:
            notify("Its exploration had a network of its own, and so starts anew.")
            arrays[name] = own
    load_arrays(tensors, {name: np.ascontiguousarray(each) for name, each in arrays.items()})


def _load_statistics(loop: Loop, normalizer: dict[str, Any]) -> None:
    view, scaler = loop.policy.preprocessor, loop.collector.reward_scaler
    if normalizer.get("norm_obs"):
        their_spaces.load_moments(view.state()["moments"], normalizer["obs_rms"], view.layout)
    if normalizer and scaler is not None:
        scaler.load_moments(their_spaces.moments_of(normalizer["ret_rms"]))
