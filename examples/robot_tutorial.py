"""Logged data, memory and curiosity on the two-wheel robot. docs/tutorial.md walks through it."""

import argparse
from pathlib import Path

import rollick
from rollick.robot import Controller

BRIDGE, BALANCE = "rollick/TwoWheelSlope-v0", "rollick/TwoWheelBalance-v0"


class Tutorial:
    def __init__(self, folder: Path, seed: int, scale: float) -> None:
        self.folder, self.seed, self.scale = folder, seed, scale

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def train(self, algo: str, env: str, steps: int, **settings) -> Path:
        quiet = {"seed": self.seed, "log_folder": self.folder, "eval_freq": -1, "num_threads": 1}
        return rollick.train(algo, env, n_timesteps=self.scaled(steps), **quiet, **settings).path

    def test(self, label: str, run: Path, which: str = "last", **env_kwargs) -> None:
        policy, episodes = rollick.load(run, which), self.scaled(50)
        result = rollick.evaluate(policy, None, episodes, 1_000_000, env_kwargs=env_kwargs)
        print(f"{label}: {result.success_rate:.0%} in {result.mean_length:.0f} steps", flush=True)

    def data(self) -> None:
        """Log the controller in calm air, pretrain on that, and fine-tune under pushes."""
        calm, pushed = {"action_mode": "continuous"}, {"push_force": 80}
        log = self.folder / f"controller-{self.seed}.npz"
        if not log.exists():
            steps = self.scaled(30_000)
            controller = Controller(**calm)
            rollick.collect(
                controller, BRIDGE, steps, log, seed=self.seed, noise=0.05, env_kwargs=calm
            )
        options = {"n_steps": self.scaled(1000), "n_eval_episodes": 0}
        # A longer horizon than the preset's makes a fall cost more than speed gains.
        task = {"env_kwargs": pushed, "gamma": 0.997}
        run = self.train("sac", BRIDGE, 30_000, **task, pretrain_buffer=log, pretrain=options)
        self.test("Pretrained, calm", run, "pretrained", push_force=0)
        self.test("Pretrained, pushed", run, "pretrained")
        self.test("Fine-tuned, pushed", run)
        self.test("From scratch, pushed", self.train("sac", BRIDGE, 30_000, **task))

    def memory(self) -> None:
        """No one reading of cheap sensors shows the lean. It has to be worked out over time."""
        noisy = {"sensors": "onboard", "sensor_noise": 0.3}
        for name, memory in (("none", None), ("gru", {"kind": "gru", "dim": 32, "shared": True})):
            run = self.train("ppo", BALANCE, 60_000, env_kwargs=noisy, n_epochs=4, memory=memory)
            self.test(f"Onboard sensors, memory {name}", run)

    def curiosity(self) -> None:
        """With the sparse reward, nothing but the goal itself says which way to go."""
        sparse = {"reward": "sparse"}
        distance = {"kind": "episodic", "indices": [0], "cell_size": 0.1, "int_coef": "lin_1"}
        for name, curiosity in (("none", None), ("episodic", distance)):
            run = self.train("ppo", BRIDGE, 200_000, env_kwargs=sparse, curiosity=curiosity)
            self.test(f"Sparse reward, curiosity {name}", run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["data", "memory", "curiosity"])
    parser.add_argument("--folder", type=Path, default=Path("logs/tutorial"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="a fraction of every budget")
    arguments = parser.parse_args()
    for part in arguments.parts:
        getattr(Tutorial(arguments.folder, arguments.seed, arguments.scale), part)()


if __name__ == "__main__":
    main()
