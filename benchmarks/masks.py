"""Scores on Taxi with equal settings: PPO with and without masks, and sb3-contrib's MaskablePPO.

`speed.py taxi` has their speeds.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import gymnasium
from contestant import build_peer

from jobs import TAXI

STEPS, SEEDS, EPISODES = 400_000, (0, 1, 2), 500


def trained_policy(name: str, seed: int):
    """A function from an observation and its mask to an action."""
    if name == "MaskablePPO":
        import stable_baselines3
        import torch

        torch.set_num_threads(1)
        model = build_peer(stable_baselines3, TAXI, seed).learn(STEPS)
        return lambda seen, mask: int(model.predict(seen, action_masks=mask, deterministic=True)[0])

    import rollick

    is_masked = name == "masked"
    with tempfile.TemporaryDirectory() as folder:
        options = {"verbose": 0, "eval_freq": -1, "num_threads": 1, "log_folder": folder}
        options |= {"preset": "none", "action_mask": is_masked, **TAXI["settings"]}
        policy = rollick.load(
            rollick.train("ppo", TAXI["env"], n_timesteps=STEPS, seed=seed, **options).path
        )
    return lambda seen, mask: policy.predict(seen, action_mask=mask if is_masked else None)[0]


def mean_return(policy) -> float:
    env, total = gymnasium.make(TAXI["env"]), 0.0
    for episode in range(EPISODES):
        (seen, info), is_over = env.reset(seed=1_000_000 + episode), False
        while not is_over:
            seen, reward, terminated, truncated, info = env.step(policy(seen, info["action_mask"]))
            total, is_over = total + reward, terminated or truncated
    return total / EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["masked", "unmasked", "MaskablePPO"])
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, help="score the first name on this seed, and no more")
    arguments = parser.parse_args()
    if arguments.seed is not None:
        print(mean_return(trained_policy(arguments.names[0], arguments.seed)))
        return

    def score(name: str, seed: int) -> float:
        python = arguments.peer_python if name == "MaskablePPO" else sys.executable
        return float(subprocess.check_output([python, __file__, name, "--seed", str(seed)]))

    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = {
            name: [pool.submit(score, name, seed) for seed in SEEDS] for name in arguments.names
        }
        for name, futures in jobs.items():
            scores = [future.result() for future in futures]
            each = ", ".join(f"{score:.2f}" for score in scores)
            print(f"| {name} | {statistics.fmean(scores):.2f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
