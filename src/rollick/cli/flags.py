"""Groups of flags that several commands take."""

import argparse
from collections.abc import Collection
from typing import Any

# Flags that set the setting of the same name: their other spellings, placeholder and help.
SETTING_FLAGS = {
    "n_timesteps": (["-n"], "STEPS", "total steps to train for"),
    "time_budget": (["--time"], "TIME", "train for this long instead: seconds, or 5m, 1h30m"),
    "seed": ([], "S", "negative, the default: draw one and record it"),
    "log_folder": (["-f"], "FOLDER", "the run goes in FOLDER/ALGO/ENV_N (default: logs)"),
    "pretrain_buffer": (["-b"], "DATA", "learn from this first: a file, a Minari dataset or a run"),
    "trained_agent": (["-i"], "RUN", "start from its weights, normaliser and replay"),
    "preset": ([], "NAME", "auto, fast (for the score in a fixed time) or none"),
    "backend": ([], "NAME", "auto, kernels or torch"),
    "device": ([], "NAME", "auto, cpu, cuda, cuda:N or mps"),
    "num_threads": ([], "N", "threads for matrix work"),
    "vec_env": ([], "KIND", "dummy (in this process), subproc, ray, compiled or envpool"),
    "eval_env": ([], "ID", "evaluate on another id, or on the training environment: train"),
    "eval_freq": ([], "STEPS", "steps between evaluations; negative: never"),
    "eval_episodes": ([], "N", "episodes in each evaluation"),
    "n_eval_envs": ([], "N", "parallel evaluation environments"),
    "save_freq": ([], "STEPS", "steps between numbered checkpoints"),
    "tensorboard_log": (["-tb"], "FOLDER", "also write TensorBoard events there"),
    "wandb_project_name": ([], "NAME", "for --track"),
    "wandb_entity": ([], "NAME", "for --track"),
    "wandb_group": ([], "NAME", "for --track"),
    "log_interval": (
        [],
        "N",
        "updates (with a replay, episodes) between metrics; -2: none",
    ),
    "verbose": ([], "LEVEL", "0 warnings only, 1 progress, 2 metrics too"),
}
ONLY_FOR_NEW_RUNS = ("seed", "log_folder", "preset", "pretrain_buffer", "trained_agent")
_OWN_CLASS = "where the run's own algorithm is, if it has moved or was in a script"
_LEFT_TO_THE_SETTINGS = {
    ("n_timesteps", "-1"),
    ("log_interval", "-1"),
    ("tensorboard_log", ""),
    ("trained_agent", ""),
}
"""How the Zoo's scripts spell "not given"."""
IDLE = {
    "--truncate-last-trajectory": "an inherited replay's open episodes always end as truncated",
    "--no-optim-plots": "tuning opens no window",
    "--norm-reward": "returns are always in the environment's own rewards",
    "--custom-objects": "a checkpoint holds no Python objects to replace",
}
"""The Zoo's flags that can have no effect, and why."""


def add_idle(parser: argparse.ArgumentParser, *flags: str) -> None:
    for flag in flags:
        parser.add_argument(
            flag,
            dest="idle",
            action=_NoteFlag,
            default=[],
            nargs="?" if flag == "--truncate-last-trajectory" else 0,
            metavar="BOOL",
            help=f"has no effect: {IDLE[flag]}",
        )


class _NoteFlag(argparse.Action):
    """Adds the flag itself to a list, and drops any value."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest), option_string])


def add_pairs(parser: argparse.ArgumentParser, *flags: str, about: str) -> None:
    parser.add_argument(*flags, nargs="+", action="extend", default=[], metavar="K:V", help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def add_shared(parser: argparse.ArgumentParser) -> None:
    add_pairs(parser, "--env-kwargs", about="arguments for the environment")
    parser.add_argument(
        "--gym-packages",
        nargs="+",
        action="extend",
        default=[],
        metavar="MODULE",
        help="modules to import: those that register environments, or that a saved run names",
    )
    add_json(parser)


def add_policy(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group().add_argument
    which("--best", "--load-best", action="store_true", help="the best checkpoint, not the last")
    which("--load-checkpoint", metavar="STEPS", help="a numbered checkpoint, or pretrained")
    which("--load-last-checkpoint", action="store_true", help="the highest numbered checkpoint")
    parser.add_argument("--env", metavar="ID", help="another environment than the run's")
    parser.add_argument("--device", default="auto", metavar="NAME", help=SETTING_FLAGS["device"][2])
    add_shared(parser)


def add_saved_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="a run folder or a checkpoint file")
    add_run_name(parser)
    add_policy(parser)


def add_run_name(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("in place of RUN, with --env").add_argument
    add("--algo", default="ppo", metavar="NAME", help=f"default: ppo. Beside RUN: {_OWN_CLASS}")
    add("-f", "--folder", default="logs", metavar="FOLDER", help="default: logs")
    add(
        "--exp-id",
        default=0,
        metavar="N",
        help="its number; 0, the default: the latest; -1: none",
    )


def add_own_class(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--algo", metavar="MODULE:CLASS", help=_OWN_CLASS)


def add_playing(parser: argparse.ArgumentParser) -> None:
    add_saved_run(parser)
    parser.add_argument("-n", "--n-timesteps", metavar="STEPS", help="stop after so many")
    parser.add_argument("--episodes", metavar="N", help="stop after so many")
    parser.add_argument("--seed", default=0, metavar="S", help="default: 0")
    add_sampling(parser)
    parser.add_argument("--num-threads", default=-1, metavar="N", help="threads for matrix work")
    parser.add_argument("--verbose", default=1, metavar="LEVEL", help="0 leaves out each episode")
    parser.add_argument("-P", "--progress", action="store_true", help="show how far it is")


def add_sampling(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_mutually_exclusive_group()
    for flag, about in (
        ("--stochastic", "sample actions, as is usual on Atari"),
        ("--deterministic", "take the most likely actions, as is usual elsewhere"),
    ):
        is_on = flag == "--deterministic"
        actions.add_argument(
            flag, dest="deterministic", action="store_const", const=is_on, help=about
        )


def add_settings(parser: argparse.ArgumentParser, skipped: Collection[str] = ()) -> None:
    for name, (spellings, placeholder, about) in SETTING_FLAGS.items():
        if name not in skipped:
            flag = "--" + name.replace("_", "-")
            parser.add_argument(*spellings, flag, dest=name, metavar=placeholder, help=about)
    parser.set_defaults(setting_flags=[name for name in SETTING_FLAGS if name not in skipped])
    if "wandb_group" not in skipped:
        parser.add_argument("--track", action="store_true", help="also log to Weights & Biases")
        parser.add_argument("--capture-video", action="store_true", help="after each evaluation")
        parser.add_argument("-tags", "--wandb-tags", nargs="+", metavar="TAG", help="for --track")
    add_pairs(parser, "-params", "--hyperparams", about="any settings, as n_steps:128 gamma:0.98")
    add_pairs(parser, "--eval-env-kwargs", about="arguments for the evaluation environment")
    add_shared(parser)


def setting_flags(arguments: argparse.Namespace) -> dict[str, str]:
    """The settings that were given as flags of their own, still as text."""
    given = ((name, getattr(arguments, name)) for name in arguments.setting_flags)
    return dict(each for each in given if each[1] is not None and each not in _LEFT_TO_THE_SETTINGS)


def add_replay_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--save-replay-buffer",
        nargs="?",
        const=True,
        metavar="FILE",
        help="write the replay as a dataset: in the run folder, to FILE, or under a Minari id",
    )


def add_new_run(parser: argparse.ArgumentParser, count: str | None = None) -> None:
    """`count` is argparse's `nargs` for algorithms and environments."""
    about = "or auto, or module:Class; iql where there is no environment (default: ppo)"
    parser.add_argument("--algo", nargs=count, metavar="NAME", help=about)
    about = "or none, which -b implies unless its data is CartPole's (default: CartPole-v1)"
    parser.add_argument("--env", nargs=count, metavar="ID", help=about)
    parser.add_argument(
        "-conf", "--conf-file", "--conf", metavar="FILE", help="settings as YAML, or the Zoo's"
    )
    add_settings(parser)
    add_pairs(parser, "--pretrain-params", about="how to pretrain, as strategy:binary n_steps:500")
    add_replay_export(parser)
    parser.add_argument("-uuid", "--uuid", action="store_true", help="add one to the folder's name")
    parser.add_argument("-P", "--progress", action="store_true", help="even with --verbose 0")
    add_idle(parser, "--truncate-last-trajectory", "--no-optim-plots")


def add_workers(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("workers").add_argument
    add("--n-jobs", metavar="N", help="runs at once (default: as many as there is room for)")
    add("--ray", metavar="ADDRESS", help="run them on this Ray cluster")
    add("--cpus-per-job", default=1, metavar="X", help="on Ray (default: 1)")
    add("--gpus-per-job", default=0, metavar="X", help="on Ray (default: 0)")


def add_tuning(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tuning").add_argument
    add("--n-trials", metavar="N", help="for this command (default: 500)")
    add("--max-total-trials", metavar="N", help="for the study, however many commands share it")
    add(
        "--sampler",
        default="tpe",
        choices=("tpe", "random", "skopt", "auto"),
        help="skopt: a Gaussian process; auto: that or tpe, by the search space",
    )
    add("--pruner", default="median", choices=("median", "halving", "none"))
    add("--n-startup-trials", default=10, metavar="N", help="random and unpruned (default: 10)")
    add("--n-evaluations", default=20, metavar="N", help="in each trial (default: 20)")
    add("--search-space", metavar="FILE", help="YAML to lay over the shipped space")
    add("--finalists", default=3, metavar="N", help="the best trials, to run again (default: 3)")
    add("--finalist-seeds", default=3, metavar="N", help="fresh seeds for each (default: 3)")
    add("--storage", metavar="URL", help="a database, or a journal file (default: in the folder)")
    add("--study-name", metavar="NAME", help="default: ALGO-ENV")
    add("--optimization-log-path", metavar="FOLDER", help="keep the trials' runs there")
    add_workers(parser)
