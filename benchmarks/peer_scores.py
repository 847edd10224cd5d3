"""What QR-DQN and CrossQ learn beside sb3-contrib's, with the settings that `speed.py` times."""

import argparse
import json
import subprocess
from pathlib import Path

from jobs import CROSSQ, QRDQN

CASES = {"qrdqn": QRDQN | {"steps": 50_000}, "crossq": CROSSQ | {"steps": 5000}}


def peers_score(job: dict, seed: int, episodes: list[int]) -> float:
    """In the peers' interpreter, which has no Rollick."""
    import gymnasium
    import torch
    from contestant import build_peer

    torch.set_num_threads(1)
    model = build_peer(None, job, seed).learn(job["steps"])
    env, total = gymnasium.make(job["env"]), 0.0
    for episode in episodes:
        (observation, _), ended = env.reset(seed=episode), [False]
        while not any(ended):
            action, _ = model.predict(observation, deterministic=True)
            observation, reward, *ended, _ = env.step(action)
            total += float(reward)
    return total / len(episodes)


def compare(job: dict, peer_python: Path) -> None:
    from learning import EPISODES, EVALUATION_SEED, SEEDS, learn
    from offline import cell

    ours, theirs, episodes = [], [], [EVALUATION_SEED + each for each in range(EPISODES)]
    for seed in SEEDS:
        settings = job["settings"] | {"preset": "none", "n_timesteps": job["steps"]}
        ours.append(learn(job["algo"], job["env"], seed, **settings)[1].mean_return)
        command = [peer_python, __file__, "--job", json.dumps([job, seed, episodes])]
        theirs.append(float(subprocess.check_output(command).splitlines()[-1]))
    print(f"| {job['algo']} | {job['steps']:,} | {cell(ours)} | {cell(theirs)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--peer-python", type=Path, default=Path(".venv-peers/bin/python"))
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        print(peers_score(*arguments.job))
        return
    for name in arguments.cases:
        compare(CASES[name], arguments.peer_python)


if __name__ == "__main__":
    main()
