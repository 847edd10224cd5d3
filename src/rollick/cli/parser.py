"""The command line's grammar and help."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from rollick import __version__
from rollick.algorithms import ALGORITHMS, algorithm_name
from rollick.compat import ppo_trxl
from rollick.errors import InputError, suggestion

# Flags that set the setting of the same name: their other spellings, placeholder and help.
_SETTING_FLAGS = {
    "n_timesteps": (["-n"], "STEPS", "total steps to train for"),
    "seed": ([], "S", "negative, the default: draw one and record it"),
    "log_folder": (["-f"], "FOLDER", "the run goes in FOLDER/ALGO/ENV_N (default: logs)"),
    "pretrain_buffer": (["-b"], "DATA", "learn from this first: a file, a Minari dataset or a run"),
    "preset": ([], "NAME", "auto, or none to skip the shipped settings for this environment"),
    "backend": ([], "NAME", "auto, kernels or torch"),
    "device": ([], "NAME", "auto, cpu, cuda, cuda:N or mps"),
    "num_threads": ([], "N", "threads for matrix work"),
    "vec_env": ([], "KIND", "dummy (in this process) or subproc"),
    "eval_env": ([], "ID", "evaluate on another id, or on the training environment: train"),
    "eval_freq": ([], "STEPS", "steps between evaluations; negative: never"),
    "eval_episodes": ([], "N", "episodes in each evaluation"),
    "n_eval_envs": ([], "N", "environments that evaluate side by side"),
    "save_freq": ([], "STEPS", "steps between numbered checkpoints"),
    "tensorboard_log": (["-tb"], "FOLDER", "also write TensorBoard events there"),
    "log_interval": ([], "UPDATES", "updates between rows of metrics"),
    "verbose": ([], "LEVEL", "0 warnings only, 1 progress, 2 metrics too"),
}
_ONLY_FOR_NEW_RUNS = ("seed", "log_folder", "preset", "pretrain_buffer")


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
        return f"algorithms: {', '.join(ALGORITHMS)}. Add --algo NAME to see its settings."
    kind = ALGORITHMS[algorithm_name(algo)].settings_class()
    lines = [f"settings of {algo}, for -params and -conf, with their defaults before any preset:"]
    for name, value in kind(algo=algo, env=None).written().items():
        if name not in ("algo", "env"):
            lines.append(f"  {name}: {'' if value in (None, [], {}) else value}".rstrip())
            lines.append(textwrap.indent(textwrap.fill(kind.description(name), 72), " " * 6))
    return "\n".join(lines)


def _add_pairs(parser: argparse.ArgumentParser, *flags: str, about: str) -> None:
    parser.add_argument(*flags, nargs="+", action="extend", default=[], metavar="K:V", help=about)


def _add_shared(parser: argparse.ArgumentParser) -> None:
    _add_pairs(parser, "--env-kwargs", about="arguments for the environment")
    parser.add_argument(
        "--gym-packages",
        nargs="+",
        action="extend",
        default=[],
        metavar="MODULE",
        help="modules to import: those that register environments, or that a saved run names",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--best", action="store_true", help="the best checkpoint, not the last")
    parser.add_argument("--env", metavar="ID", help="another environment than the run's")
    parser.add_argument(
        "--device", default="auto", metavar="NAME", help=_SETTING_FLAGS["device"][2]
    )
    _add_shared(parser)


def _add_settings(parser: argparse.ArgumentParser, skipped: Sequence[str] = ()) -> None:
    for name, (spellings, placeholder, about) in _SETTING_FLAGS.items():
        if name not in skipped:
            parser.add_argument(
                *spellings, "--" + name.replace("_", "-"), metavar=placeholder, help=about
            )
    parser.set_defaults(setting_flags=[name for name in _SETTING_FLAGS if name not in skipped])
    _add_pairs(parser, "-params", "--hyperparams", about="any settings, as n_steps:128 gamma:0.98")
    _add_pairs(parser, "--eval-env-kwargs", about="arguments for the evaluation environment")
    _add_shared(parser)


def setting_flags(arguments: argparse.Namespace) -> dict[str, str]:
    """The settings that were given as flags of their own, still as text."""
    return {
        name: text
        for name in arguments.setting_flags
        if (text := getattr(arguments, name)) is not None
    }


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
    train.add_argument("--algo", metavar="NAME", help="the algorithm")
    train.add_argument("--env", metavar="ID", help="a Gymnasium id, such as CartPole-v1")
    train.add_argument("-conf", "--conf-file", metavar="FILE", help="settings, as YAML")
    _add_settings(train)
    _add_pairs(train, "--pretrain-params", about="how to pretrain, as strategy:binary n_steps:500")

    resume = commands.add_parser("resume", help="go on with a run, or extend it with -n")
    resume.add_argument("run", metavar="RUN", help="a run folder")
    _add_settings(resume, _ONLY_FOR_NEW_RUNS)
    for command in (train, resume):
        command.add_argument(
            "--save-replay-buffer",
            nargs="?",
            const=True,
            metavar="FILE",
            help="write the replay as a dataset: in the run folder, to FILE, or under a Minari id",
        )

    evaluate = commands.add_parser("eval", help="measure a saved policy")
    evaluate.add_argument("run", metavar="RUN", help="a run folder or a checkpoint file")
    evaluate.add_argument("--episodes", default=10, metavar="N", help="default: 10")
    evaluate.add_argument(
        "--seed", default=0, metavar="S", help="episode k starts from S + k (default: 0)"
    )
    actions = evaluate.add_mutually_exclusive_group()
    for flag, about in (
        ("--stochastic", "sample actions, as is usual on Atari"),
        ("--deterministic", "take the most likely actions, as is usual elsewhere"),
    ):
        is_on = flag == "--deterministic"
        actions.add_argument(
            flag, dest="deterministic", action="store_const", const=is_on, help=about
        )
    _add_policy(evaluate)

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
        help="a spread, where actions run from -1 to 1; or a random choice's chance",
    )
    collect.add_argument("--stochastic", action="store_true", help="sample the policy's actions")
    collect.add_argument("--seed", default=0, metavar="S", help="default: 0")
    _add_policy(collect)

    transformer = commands.add_parser("ppo-trxl", help="PPO with Transformer-XL, from flags")
    ppo_trxl.add_flags(transformer)
    _add_settings(transformer, [name for name in _SETTING_FLAGS if name != "log_folder"])

    arguments = parser.parse_args(words)
    if getattr(arguments, "help", False):
        train.epilog = _train_epilog(arguments.algo)
        train.print_help()
        train.exit()
    return arguments
