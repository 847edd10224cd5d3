"""Each command, as a translation of its flags into one call of the public interface."""

import pkgutil
from argparse import Namespace

import rollick
from rollick.cli import flags, requests
from rollick.cli.requests import Result
from rollick.compat.ppo_trxl import to_settings
from rollick.errors import InputError
from rollick.notices import notify
from rollick.settings.flag_values import parse_pairs
from rollick.settings.merging import merge
from rollick.settings.policy_gradient import PPO
from rollick.settings.yaml_files import read_file

_COMMANDS = {
    "eval": "policy_commands:evaluate",
    "report": "report_command:report",
    "ppo-trxl": "commands:ppo_trxl",
    "import": "commands:import_sb3",
    **{name: f"commands:{name}" for name in ("train", "resume", "robot")},
    **{name: f"policy_commands:{name}" for name in ("enjoy", "record", "export", "collect")},
    **{name: f"study_commands:{name}" for name in ("tune", "sweep")},
}
"""Names, so that each command imports only what it needs."""


def run(command: str, arguments: Namespace) -> Result:
    for flag in vars(arguments).pop("idle", ()):
        notify("%s has no effect: %s.", flag, flags.IDLE[flag])
    return pkgutil.resolve_name(f"rollick.cli.{_COMMANDS[command]}")(arguments)


def train(arguments: Namespace) -> Result:
    if arguments.optimize_hyperparameters:
        if arguments.trial_id is not None:
            raise InputError("--trial-id trains one trial, and -optimize searches. Give only one.")
        return run("tune", arguments)
    algo, env, given = requests.run_request(arguments)
    used = () if arguments.trial_id is None else ("storage", "study_name")
    requests.notify_unused(arguments, flags.add_tuning, "without -optimize", used)
    if arguments.trial_id is not None:
        from rollick.cli.study_commands import trial_settings

        given = trial_settings(arguments, algo, env, given)
    return _report(rollick.train(algo, env, conf_file=arguments.conf_file, **given))


def resume(arguments: Namespace) -> Result:
    changes = requests.settings(arguments)
    if arguments.algo is not None:
        changes["algo"] = arguments.algo
    if arguments.env is not None:
        changes["env"] = arguments.env
    if arguments.allow_env_calls:
        changes["allow_env_calls"] = arguments.allow_env_calls
    if "path" in changes:
        raise InputError("path is not a setting. Name the run as `rollick resume RUN`.")
    return _report(rollick.resume(arguments.run, **changes))


def import_sb3(arguments: Namespace) -> Result:
    flagged = {
        "env_kwargs": parse_pairs(arguments.env_kwargs),
        "gym_packages": arguments.gym_packages,
    }
    given = merge(
        parse_pairs(arguments.hyperparams, requests.TEXT_KEYS),
        {name: each for name, each in flagged.items() if each},
    )
    named = {
        name: getattr(arguments, name) for name in ("path", "env", "vec_normalize", "log_folder")
    }
    run = rollick.import_sb3(**named | given)
    return Result(f"Imported as {run.path}", {"run": str(run.path)})


def ppo_trxl(arguments: Namespace) -> Result:
    import torch

    requests.import_packages(arguments)
    given = PPO.translate(requests.settings(arguments))
    kind = given["memory"].get("kind") if isinstance(given.get("memory"), dict) else None
    settings = merge(PPO.translate(to_settings(arguments, kind)), given)
    if settings["device"] == "auto" and not torch.cuda.is_available():
        notify("There is no CUDA device, so this runs on the CPU.")
    return _report(rollick.train(**settings))


def robot(arguments: Namespace) -> Result:
    from rollick.compat.robot_config import Config
    from rollick.robot import commands, driving
    from rollick.runs.storage import as_path
    from rollick.studies import tables
    from rollick.training.evaluation import summary

    path = arguments.config_file and as_path(arguments.config_file, "--config-file")
    changes = parse_pairs(arguments.set, Config.text_keys())
    if arguments.action == "test":
        folder, evaluation, run = commands.test(path, changes, arguments.seed, best=arguments.best)
        text = f"Test: {evaluation}\nThe results are in {folder}"
        return Result(text, summary(evaluation) | {"folder": str(folder), "run": str(run)})
    values = read_file(path) if path else {}
    config = Config.of(
        merge(values, changes) | {"config_path": path and str(path)}, path or "--set"
    )
    if arguments.action == "train":
        return _report(commands.train(config, requests.settings(arguments)))
    if arguments.action == "sweep":
        folder, rows = commands.sweep(config, requests.settings(arguments))
        text = f"{tables.plain(rows)}\nThe table and its plot are in {folder}"
        return Result(
            text, {"folder": str(folder), "runs": rows}, int(any(row["error"] for row in rows))
        )
    options = arguments.n_timesteps, arguments.output, arguments.seed
    steps = driving.drive(config, *options, assists=arguments.assist)
    where = f", recorded in {arguments.output}" if steps and arguments.output else ""
    return Result(f"Drove {steps:,} steps{where}", {"timesteps": steps, "path": arguments.output})


def _report(run: "rollick.Run") -> Result:
    from rollick.runs.folder import RunFolder

    done = f"Trained for {run.timesteps:,} steps"
    if not run.timesteps and RunFolder(run.path).checkpoint("pretrained").exists():
        done = "Pretrained"
    text = f"{done} in {run.seconds:.1f} s. The run is in {run.path}"
    if run.evaluation is not None:
        text += f"\nFinal evaluation: {run.evaluation}"
    record = {
        "run": str(run.path),
        "timesteps": run.timesteps,
        "seconds": run.seconds,
        "backend": run.backend,
    }
    return Result(text, record)
