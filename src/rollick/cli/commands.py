"""Each command, as a translation of its flags into one call of the public interface."""

import dataclasses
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

    evaluation = rollick.evaluate(
        _policy(arguments),
        arguments.env,
        arguments.episodes,
        arguments.seed,
        deterministic=arguments.deterministic,
        env_kwargs=parse_pairs(arguments.env_kwargs),
    )
    return Result(f"Evaluation: {evaluation}", summary(evaluation))


def collect(arguments: Namespace) -> Result:
    _import_packages(arguments)
    if arguments.run is None and arguments.env is None:
        raise InputError("name a run whose policy to record, or an --env to act in at random.")
    policy = arguments.run and _policy(arguments)
    made = rollick.collect(
        policy,
        arguments.env,
        arguments.n_timesteps,
        arguments.output,
        seed=arguments.seed,
        noise=arguments.noise,
        deterministic=not arguments.stochastic,
        at_random=arguments.random,
        env_kwargs=parse_pairs(arguments.env_kwargs),
    )
    score = "" if made.mean_return is None else f", with a mean return of {made.mean_return:.2f},"
    text = f"Recorded {made.timesteps:,} steps{score} in {made.path}"
    return Result(text, dataclasses.asdict(made) | {"path": str(made.path)})


def ppo_trxl(arguments: Namespace) -> Result:
    import torch

    _import_packages(arguments)
    given = PPO.translate(_settings(arguments))
    kind = given["memory"].get("kind") if isinstance(given.get("memory"), dict) else None
    settings = merge(PPO.translate(to_settings(arguments, kind)), given)
    if settings["device"] == "auto" and not torch.cuda.is_available():
        notify("There is no CUDA device, so this runs on the CPU.")
    return _report(rollick.train(**settings))


COMMANDS = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "collect": collect,
    "ppo-trxl": ppo_trxl,
}


def _import_packages(arguments: Namespace) -> None:
    for package in arguments.gym_packages:
        import_module(package)


def _policy(arguments: Namespace) -> "rollick.Policy":
    _import_packages(arguments)
    which = "best" if arguments.best else "last"
    return rollick.load(arguments.run, which, device=arguments.device)


def _settings(arguments: Namespace) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "env_kwargs": parse_pairs(arguments.env_kwargs),
        "eval_env_kwargs": parse_pairs(arguments.eval_env_kwargs),
        "gym_packages": arguments.gym_packages,
        "pretrain": parse_pairs(getattr(arguments, "pretrain_params", [])),
        "save_replay_buffer": getattr(arguments, "save_replay_buffer", None),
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
