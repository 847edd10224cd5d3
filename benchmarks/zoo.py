"""Train every entry of RL Baselines3 Zoo's hyperparameter files for a few hundred steps."""

import argparse
import collections
import contextlib
import tempfile
from pathlib import Path

from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

import rollick
from rollick.envs.registry import find_spec
from rollick.runs.settings import new_settings
from rollick.settings.yaml_files import dump_yaml, read_file

STAND_INS = {"atari": "BreakoutNoFrameskip-v4", "default": "Pendulum-v1"}


def short(algo: str) -> dict:
    """Small enough for some updates within the budget. The networks stay as they are."""
    settings = {"n_timesteps": 240, "n_envs": 2, "eval_freq": -1, "verbose": 0, "num_threads": 1}
    if algo in ("a2c", "ppo", "ppo_lstm"):
        return settings | {"n_steps": 60} | ({} if algo == "a2c" else {"n_epochs": 1})
    replay = {"learning_starts": 200, "train_freq": 8, "gradient_steps": 1, "buffer_size": 2000}
    return settings | replay


def attempt(algo: str, env: str, entry: dict) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "entry.yml")
        file.write_text(dump_yaml({env: entry}))
        rollick.train(algo, env, conf_file=file, log_folder=folder, seed=0, **short(algo))


def current_version(env: str) -> str | None:
    """The id's latest version, or None if nothing that is installed registers the task."""
    with contextlib.suppress(rollick.InputError):
        find_spec(env)  # It imports the package that registers the task.
    namespace, name, _ = parse_env_id(env)
    version = find_highest_version(namespace, name)
    return None if version is None else get_env_id(namespace, name, version)


def outcome(algo: str, name: str, entry: dict) -> tuple[str, str]:
    is_discrete = algo.endswith("dqn") and name == "default"
    env = "CartPole-v1" if is_discrete else STAND_INS.get(name, name)
    newest = current_version(env)
    try:
        if newest is None:
            # Its task is out of reach, but its keys and wrappers must still be understood.
            new_settings(algo, "Pendulum-v1", entry, {})
            return "needs an outside package", ""
        try:
            attempt(algo, env, entry)
            return "trained", ""
        except rollick.InputError:
            if newest == env:
                raise
        attempt(algo, newest, entry)
    except rollick.InputError as error:
        return "refused", str(error)
    return "trained on the current version", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="the Zoo's hyperparams/*.yml")
    counts = collections.Counter()
    for file in parser.parse_args().files:
        for name, entry in read_file(file).items():
            kind, reason = outcome(file.stem, name, entry)
            counts[kind] += 1
            print(f"{file.stem} {name}: {kind} {reason}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
