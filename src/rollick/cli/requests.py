"""What the commands share: flags as settings or as a policy, and the form of a result."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from rollick.cli.flags import setting_flags
from rollick.errors import InputError
from rollick.notices import notify
from rollick.runs.folder import read_settings
from rollick.runs.storage import as_path
from rollick.settings.fields import number
from rollick.settings.flag_values import parse_pairs
from rollick.settings.merging import merge, with_value
from rollick.settings.references import import_module
from rollick.settings.replay import ReplaySettings

DEFAULTS = {"algo": "ppo", "env": "CartPole-v1"}
"""The Zoo's."""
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
    for key, value in parse_pairs(getattr(arguments, "pretrain_params", [])).items():
        values = with_value(values, f"pretrain.{key}", value)
    return merge(values, given)


def run_request(arguments: Namespace) -> tuple[Any, Any, dict[str, Any]]:
    """The algorithm and the environment, each None if the file gives it, and the other settings."""
    given, named = settings(arguments), []
    if "conf_file" in given:
        raise InputError("conf_file is not a setting. Name the file as -conf FILE.")
    from_file = read_settings(as_path(arguments.conf_file, "-conf")) if arguments.conf_file else {}
    for name, default in DEFAULTS.items():
        in_params = given.pop(name, None)
        named.append(getattr(arguments, name) or in_params)
        if not (named[-1] or name in from_file):
            notify("There is no --%s, so it is %s.", name, default)
            named[-1] = default
    return named[0], named[1], given


def notify_unused(
    arguments: Namespace,
    add: Callable[[ArgumentParser], None],
    why: str,
    used: Collection[str] = (),
) -> None:
    """Name each flag that `add` defines and that was given, but for the `used` ones."""
    add(parser := ArgumentParser())
    for name, default in vars(parser.parse_args([])).items():
        if name not in used and getattr(arguments, name) != default:
            notify("--%s has no effect %s.", name.replace("_", "-"), why)


def amount(flag: str, text: Any, *, may_be_zero: bool = False) -> float:
    try:
        if (value := number(text)) < 0 or not (value or may_be_zero):
            raise ValueError(f"{value:g} is too small")
    except ValueError as error:
        raise InputError(f"{flag}: {error}.") from None
    return value


def import_packages(arguments: Namespace) -> None:
    for package in arguments.gym_packages:
        import_module(package)
