"""The command line's grammar and help."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from rollick import __version__
from rollick.algorithms import ALGORITHMS, algorithm_name, is_auto
from rollick.cli import flags
from rollick.compat import ppo_trxl
from rollick.errors import InputError, suggestion


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break as soon as a similar flag is added.
        super().__init__(
            allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            hint = suggestion(unknown[0].partition("=")[0], self._option_string_actions)
            if "--hyperparams" in self._option_string_actions:
                hint += " Settings without a flag go after -params, as n_steps:128."
            raise InputError(f"`{self.prog}` does not take {unknown[0]}.{hint}")
        return parsed, unknown


def _train_epilog(algo: str | None) -> str:
    if algo is None:
        names = ", ".join(ALGORITHMS)
        return f"algorithms: auto, {names}, or module:Class.\nAdd --algo NAME to see its settings."
    if is_auto(algo):
        from rollick.api.auto.request import SETTINGS

        about = "auto chooses an algorithm and its settings within --time. Any of these that you "
        about += f"give, with -params or -conf, holds for every candidate: {', '.join(SETTINGS)}."
        return textwrap.fill(about, 78)
    algo = {"ppo_lstm": "ppo", "ppo_mask": "ppo", "her": "sac"}.get(algo.lower(), algo)
    kind = ALGORITHMS[algorithm_name(algo)].settings_class()
    lines = [f"settings of {algo}, for -params and -conf, with their defaults before any preset:"]
    for name, value in kind(algo=algo, env=None).written().items():
        if name not in ("algo", "env"):
            lines.append(f"  {name}: {'' if value in (None, [], {}) else value}".rstrip())
            lines += [" " * 6 + line for line in textwrap.wrap(kind.description(name), 72)]
    return "\n".join(lines)


def _add_robot(robot: argparse.ArgumentParser) -> None:
    actions = robot.add_subparsers(dest="action", required=True, metavar="ACTION")
    train = actions.add_parser("train", help="train, and plot each episode")
    test = actions.add_parser("test", help="measure a trained robot, with plots and video")
    sweep = actions.add_parser("sweep", help="train and test with each value in value_list")
    drive = actions.add_parser("drive", help="steer with the keyboard")
    for action in (train, test, sweep, drive):
        about = "a run folder, or its config" if action is test else "the robot's YAML"
        action.add_argument(
            "--config-file", required=action is not drive, metavar="FILE", help=about
        )
        flags.add_pairs(action, "--set", about="keys in place of the file's, as model.name:DQN")
    for action in (train, sweep):
        flags.add_settings(action)
    test.add_argument("--best", action="store_true", help="the best checkpoint, not the last")
    test.add_argument("--seed", default=1_000_000, metavar="S", help="episode k starts from S + k")
    drive.add_argument("--seed", default=0, metavar="S", help="default: 0")
    drive.add_argument(
        "-n", "--n-timesteps", default=72_000, metavar="STEPS", help="default: an hour's"
    )
    drive.add_argument("-o", "--output", metavar="FILE", help="record a dataset, as collect does")
    drive.add_argument("--assist", action="store_true", help="the controller keeps the balance")
    for action in (test, drive):
        flags.add_json(action)


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="rollick",
        description="Deep reinforcement learning that is fast on a CPU and resumes exactly.",
        epilog="Start with: rollick train --algo ppo --env CartPole-v1",
    )
    parser.add_argument("--version", action="version", version=f"rollick {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train in a new run folder", add_help=False)
    train.add_argument(
        "-h", "--help", action="store_true", help="show this; with --algo, its settings too"
    )
    flags.add_new_run(train)
    train.add_argument(
        "-optimize",
        "--optimize-hyperparameters",
        "--optimize",
        action="store_true",
        help="as `tune` does",
    )
    train.add_argument("--trial-id", metavar="N", help="use that trial's values, from the study")
    flags.add_tuning(train)

    tune = commands.add_parser("tune", help="search for better settings, with Optuna")
    flags.add_new_run(tune)
    flags.add_tuning(tune)

    sweep = commands.add_parser("sweep", help="train every combination, side by side")
    flags.add_new_run(sweep, "+")
    sweep.add_argument("--seeds", nargs="+", metavar="S", help="default: 0")
    flags.add_pairs(sweep, "--vary", about="settings and their values, as gamma:0.9,0.99")
    flags.add_workers(sweep)

    resume = commands.add_parser("resume", help="resume a run, or extend it with -n or --time")
    resume.add_argument("run", metavar="RUN", help="a run folder")
    resume.add_argument("--env", metavar="ID", help="go online there, if the run had none")
    flags.add_settings(resume, flags.ONLY_FOR_NEW_RUNS)
    flags.add_replay_export(resume)
    flags.add_own_class(resume)
    resume.add_argument(
        "--allow-env-calls",
        nargs="+",
        metavar="METHOD",
        help="methods of the environment that the checkpoint may call again",
    )

    evaluate = commands.add_parser("eval", help="measure a saved policy")
    evaluate.add_argument("run", metavar="RUN", help="a run folder or a checkpoint file")
    evaluate.add_argument("--episodes", default=10, metavar="N", help="default: 10")
    evaluate.add_argument(
        "--seed", default=0, metavar="S", help="episode k starts from S + k (default: 0)"
    )
    evaluate.add_argument(
        "--info-keywords", nargs="+", metavar="KEY", help="of the last info, in place of the run's"
    )
    evaluate.add_argument(
        "--action-mask", action="store_true", help="take only legal actions, as a masked run does"
    )
    flags.add_sampling(evaluate)
    flags.add_policy(evaluate)
    flags.add_own_class(evaluate)

    enjoy = commands.add_parser("enjoy", help="watch a saved policy in a window")
    flags.add_playing(enjoy)
    enjoy.add_argument("--no-render", action="store_true", help="play without the window")
    enjoy.add_argument(
        "--n-envs", default=1, metavar="N", help="each takes -n steps; the window shows the first"
    )
    enjoy.add_argument("--reward-log", metavar="FOLDER", help="write N.monitor.csv for each there")
    flags.add_idle(enjoy, "--norm-reward", "--custom-objects")

    record = commands.add_parser("record", help="record a video of a saved policy, with no display")
    flags.add_playing(record)
    record.add_argument("-o", "--output", default="video.mp4", metavar="FILE", help=".mp4 or .gif")
    record.add_argument("--every", default=1, metavar="N", help="keep one frame in N")
    record.add_argument("--fps", metavar="N", help="default: the environment's own time")

    export = commands.add_parser("export", help="write a saved policy as ONNX or C")
    flags.add_saved_run(export)
    export.add_argument("-o", "--output", default="policy.onnx", metavar="FILE", help=".onnx or .c")

    saved = commands.add_parser("import", help="make a run of a Stable-Baselines3 agent")
    saved.add_argument("path", metavar="FILE", help="its .zip, or a folder of the Zoo's")
    saved.add_argument("--env", metavar="ID", help="default: that of the Zoo's folder")
    saved.add_argument("--vec-normalize", metavar="FILE", help="what VecNormalize.save wrote")
    saved.add_argument("-f", "--log-folder", default="logs", metavar="FOLDER", help="default: logs")
    flags.add_pairs(saved, "-params", "--hyperparams", about="settings, such as env_wrapper")
    flags.add_shared(saved)

    report = commands.add_parser("report", help="compare runs, on one HTML page")
    report.add_argument("folders", nargs="+", metavar="FOLDER", help="runs, or folders with some")
    report.add_argument("-o", "--output", default="report.html", metavar="FILE")
    flags.add_json(report)

    collect = commands.add_parser("collect", help="record a dataset")
    collect.add_argument(
        "run", nargs="?", metavar="RUN", help="the policy; without one, act at random in --env"
    )
    collect.add_argument("-n", "--n-timesteps", required=True, metavar="STEPS")
    collect.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="an .npz or .safetensors file, or a Minari id",
    )
    collect.add_argument("--random", action="store_true", help="act at random, even in a run's env")
    collect.add_argument(
        "--noise",
        default=0,
        metavar="X",
        help="a standard deviation, where actions run from -1 to 1; or a random action's "
        "probability",
    )
    collect.add_argument(
        "--action-mask", action="store_true", help="take only legal actions, and record the masks"
    )
    collect.add_argument("--stochastic", action="store_true", help="sample the policy's actions")
    collect.add_argument("--seed", default=0, metavar="S", help="default: 0")
    flags.add_policy(collect)
    flags.add_own_class(collect)

    transformer = commands.add_parser("ppo-trxl", help="PPO with Transformer-XL, from flags")
    ppo_trxl.add_flags(transformer)
    flags.add_settings(transformer, flags.SETTING_FLAGS.keys() - {"log_folder", "tensorboard_log"})

    _add_robot(commands.add_parser("robot", help="the two-wheel robot, from a config file"))

    arguments = parser.parse_args(words)
    if getattr(arguments, "help", False):
        train.epilog = _train_epilog(arguments.algo)
        train.print_help()
        train.exit()
    return arguments
