"""Each command, as a translation of its flags into one call of the public interface."""

from argparse import Namespace
from typing import Any, NamedTuple

import rollick
from rollick.cli.parser import setting_flags
from rollick.compat.ppo_trxl import to_settings
from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.policy_gradient import PPO
from rollick.settings.references import import_module
from rollick.settings.text import merge, parse_pairs


class Result(NamedTuple):
    text: str
    record: dict[str, Any]
    """What `--json` prints."""


def train(arguments: Namespace) -> Result:
    settings = _settings(arguments)
    for name in ("algo", "env", "conf_file"):
        if (value := getattr(arguments, name)) is not None:
            settings[name] = value
    return _report(rollick.train(**settings))


def resume(arguments: Namespace) -> Result:
    changes = _settings(arguments)
    if "path" in changes:
        raise InputError("path is not a setting. Name the run as `rollick resume RUN`.")
    return _report(rollick.resume(arguments.run, **changes))


def evaluate(arguments: Namespace) -> Result:
    from rollick.training.evaluation import summary

    for package in arguments.gym_packages:
        import_module(package)
    policy = rollick.load(
        arguments.run, "best" if arguments.best else "last", device=arguments.device
    )
    evaluation = rollick.evaluate(
        policy,
        arguments.env,
        arguments.episodes,
        arguments.seed,
        deterministic=arguments.deterministic,
        env_kwargs=parse_pairs(arguments.env_kwargs),
    )
    return Result(f"Evaluation: {evaluation}", summary(evaluation))


def ppo_trxl(arguments: Namespace) -> Result:
    import torch

    for package in arguments.gym_packages:
        import_module(package)
    given = PPO.translate(_settings(arguments))
    kind = given["memory"].get("kind") if isinstance(given.get("memory"), dict) else None
    settings = merge(PPO.translate(to_settings(arguments, kind)), given)
    if settings["device"] == "auto" and not torch.cuda.is_available():
        notify("There is no CUDA device, so this runs on the CPU.")
    return _report(rollick.train(**settings))


COMMANDS = {"train": train, "resume": resume, "eval": evaluate, "ppo-trxl": ppo_trxl}


def _settings(arguments: Namespace) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "env_kwargs": parse_pairs(arguments.env_kwargs),
        "eval_env_kwargs": parse_pairs(arguments.eval_env_kwargs),
        "gym_packages": arguments.gym_packages,
    }
    given = {name: value for name, value in flags.items() if value} | setting_flags(arguments)
    return merge(parse_pairs(arguments.hyperparams), given)


def _report(run: "rollick.Run") -> Result:
    text = f"Trained for {run.timesteps:,} steps in {run.seconds:.1f} s. The run is in {run.path}"
    if run.evaluation is not None:
        text += f"\nFinal evaluation: {run.evaluation}"
    record = {
        "run": str(run.path),
        "timesteps": run.timesteps,
        "seconds": run.seconds,
        "backend": run.backend,
    }
    return Result(text, record)
