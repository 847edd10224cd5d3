"""What the commands share: flags as settings or as a policy, and the form of a result."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from rollick.cli.flags import setting_flags
from rollick.errors import InputError
from rollick.notices import notify, verbosity, warn
from rollick.runs.folder import read_settings
from rollick.runs.storage import as_path
from rollick.settings.fields import as_list
from rollick.settings.flag_values import parse_pairs
from rollick.settings.merging import merge, with_value
from rollick.settings.pretrain import Pretrain
from rollick.settings.references import import_module
from rollick.settings.replay import ReplaySettings

DEFAULTS = {"algo": "ppo", "env": "CartPole-v1"}
"""The Zoo's."""
_WITHOUT_ENV = {"algo": "iql"}
_LATER_ALGORITHMS = ("qrdqn", "crossq", "td7", "iql", "td3bc")
TEXT_KEYS = ReplaySettings.text_keys()


class Result(NamedTuple):
    text: str
    record: dict[str, Any]
    """What `--json` prints."""
    status: int = 0


def settings(arguments: Namespace) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "env_kwargs": parse_pairs(arguments.env_kwargs),
        "eval_env_kwargs": parse_pairs(arguments.eval_env_kwargs),
    }
    for name in (
        "gym_packages",
        "save_replay_buffer",
        "uuid",
        "track",
        "wandb_tags",
        "capture_video",
    ):
        flags[name] = getattr(arguments, name, None)
    given = {name: value for name, value in flags.items() if value} | setting_flags(arguments)
    if getattr(arguments, "progress", False) and given.get("verbose") == "0":
        given["verbose"] = 1
    values = parse_pairs(arguments.hyperparams, TEXT_KEYS)
    pretrain = parse_pairs(getattr(arguments, "pretrain_params", []), Pretrain.text_keys())
    for key, value in pretrain.items():
        values = with_value(values, f"pretrain.{key}", value)
    return merge(values, given)


def run_request(arguments: Namespace) -> tuple[Any, Any, dict[str, Any]]:
    """The algorithm and the environment, and the other settings.

    Each of the two is None if the file gives it, and the environment also if there is none.
    """
    given = settings(arguments)
    if "conf_file" in given:
        raise InputError("conf_file is not a setting. Name the file as -conf FILE.")
    from_file = read_settings(as_path(arguments.conf_file, "-conf")) if arguments.conf_file else {}
    named = {}
    for name in DEFAULTS:
        in_params = given.pop(name, None)
        named[name] = getattr(arguments, name) or in_params
    defaults: dict[str, Any] = DEFAULTS
    if named["env"] in ("none", ["none"]):
        named["env"], defaults = None, _WITHOUT_ENV
        if from_file.get("env") is not None:
            raise InputError(f"--env is none, but {arguments.conf_file} names one. Remove it.")
    elif not (named["env"] or from_file.get("env")):
        from rollick.runs.settings import dataset_among

        dataset = dataset_among(from_file, given)
        algo = named["algo"] or from_file.get("algo")
        if dataset is not None and not _ran_on_cartpole(algo, dataset, merge(from_file, given)):
            defaults = _WITHOUT_ENV
    for name, default in defaults.items():
        if not (named[name] or name in from_file):
            notify("There is no --%s, so it is %s.", name, default)
            named[name] = default
    return named["algo"], named["env"], given


def _ran_on_cartpole(algo: Any, dataset: Any, given: dict[str, Any]) -> bool:
    """Whether release 0.1.0, whose default that always was, could train on this command."""
    is_new = any(str(each).lower() in _LATER_ALGORITHMS for each in as_list(algo))
    has_columns = isinstance(given.get("pretrain"), dict) and "columns" in given["pretrain"]
    if is_new or has_columns or given.keys() & {"action_space", "observation_space"}:
        return False
    if Path(str(dataset)).suffix.lower() in (".csv", ".parquet", ".h5", ".hdf5"):
        return False
    from rollick.envs.building import build_envs
    from rollick.offline.datasets import read_dataset

    with suppress(InputError), verbosity(0), closing(build_envs(DEFAULTS["env"])) as envs:
        read_dataset(str(dataset), envs)
        warn("the dataset fits CartPole-v1, the default. For no environment, give --env none.")
        return True
    return False


def values_of(arguments: Namespace, add: Callable[[ArgumentParser], None]) -> dict[str, Any]:
    """Of the flags that `add` defines, by the names that the Python interface shares."""
    return {name: getattr(arguments, name) for name in _defaults(add)}


def _defaults(add: Callable[[ArgumentParser], None]) -> dict[str, Any]:
    add(parser := ArgumentParser())
    return vars(parser.parse_args([]))


def notify_unused(
    arguments: Namespace,
    add: Callable[[ArgumentParser], None],
    why: str,
    used: Collection[str] = (),
) -> None:
    """Name each flag that `add` defines and that was given, but for the `used` ones."""
    for name, default in _defaults(add).items():
        if name not in used and getattr(arguments, name) != default:
            notify("--%s has no effect %s.", name.replace("_", "-"), why)


def import_packages(arguments: Namespace) -> None:
    for package in arguments.gym_packages:
        import_module(package)
