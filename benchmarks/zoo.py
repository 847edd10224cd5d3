"""Train every entry of RL Baselines3 Zoo's hyperparameter files for a few hundred steps."""

import argparse
import collections
import re
import tempfile
from pathlib import Path

import gymnasium

import rollick
from rollick.settings.text import dump_yaml, read_file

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


def outcome(algo: str, name: str, entry: dict) -> tuple[str, str]:
    env = "CartPole-v1" if (algo, name) == ("dqn", "default") else STAND_INS.get(name, name)
    try:
        attempt(algo, env, entry)
    except rollick.InputError as error:
        stem = re.sub(r"-v\d+$", "", env)
        version = gymnasium.envs.registration.find_highest_version(None, stem)
        if version is None or (newest := f"{stem}-v{version}") == env:
            return "refused", str(error)
        kind, reason = outcome(algo, newest, entry)
        return "trained on the current version" if kind == "trained" else kind, reason
    return "trained", ""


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
