"""What each offline method makes of the steps of a half-trained agent, as in D4RL's medium sets."""

import argparse
import tempfile
from pathlib import Path

import rollick

from learning import SEEDS
from offline import QUIET, cell, pretrained

# D4RL's medium data has about these returns: Fu et al., arXiv 2004.07219.
HALF_TRAINED = {"Hopper-v5": 1400, "HalfCheetah-v5": 4800}
METHODS = {name: {} for name in ("iql bc", "sac exp", "iql", "td3bc")}
METHODS["iql, tuned"] = {"n_steps": 5, "beta": 1, "net_arch": [128, 128]}  # On seeds 11 and 12.
TRANSITIONS = 200_000


class Until(rollick.Callback):
    """Stops once the policy's sampled actions, which are what the data will hold, earn about that.

    A Hopper's likeliest actions can earn half or twice as much.
    """

    def __init__(self, env: str):
        self.env, self.wanted, self.latest = env, HALF_TRAINED[env], 0.0

    def on_episode(self, training, episode):
        self.latest = episode.total_reward

    def on_step(self, training):
        if training.timesteps % 1000 == 0 and self.latest > 0.7 * self.wanted:
            played = rollick.evaluate(training.policy, self.env, 10, deterministic=False)
            if 0.9 <= played.mean_return / self.wanted <= 1.2:
                training.stop()


def medium_data(env: str, folder: Path) -> Path:
    """The sampled actions of a SAC agent that has only just come near that return."""
    if not (path := folder / f"{env}.npz").exists():
        options = QUIET | {"callback": Until(env), "log_folder": folder}
        run = rollick.train("sac", env, preset="fast", seed=100, **options)
        made = rollick.collect(rollick.load(run.path), env, TRANSITIONS, path, deterministic=False)
        print(f"| {env} | the data, after {run.timesteps:,} steps | {made.mean_return:,.1f} | |")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(HALF_TRAINED))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--folder", type=Path, help="keep the data there, and use it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for env in arguments.envs:
            data = medium_data(env, arguments.folder or Path(folder))
            for method in arguments.methods:
                job, settings = (method.partition(",")[0], env, data), METHODS[method]
                runs = [pretrained(*job, x, Path(folder), **settings) for x in arguments.seeds]
                print(f"| {env} | {method} | {cell([score for _, score in runs])} |", flush=True)


if __name__ == "__main__":
    main()
