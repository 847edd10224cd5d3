"""What pretraining makes of data that is one fifth expert, and what it costs."""

import csv
import statistics
import time
from pathlib import Path

import numpy as np

import rollick

from learning import EPISODES, EVALUATION_SEED, SEEDS
from parts import run_parts

TRANSITIONS, GOOD_ENOUGH = 50_000, -200
QUIET = {"verbose": 0, "eval_freq": -1, "num_threads": 1}


def swing_up(observation):
    """Pumps energy in until the pendulum is near the top, and then holds it."""
    cosine, sine, speed = observation
    if cosine > 0.85:
        return np.clip([-10 * np.arctan2(sine, cosine) - 2 * speed], -2, 2)
    steps_needed = 15 * (1 - cosine) - speed**2 / 2
    return np.clip([steps_needed * np.sign(speed or 1)], -2, 2)


def never_brake(observation):
    """Pushes along the motion, and more to one side, so that the pendulum ends up spinning."""
    return [0.5 + 0.8 * np.sign(observation[2])]


def balance(observation):
    return int(observation @ [0.1, 0.5, 10, 2] > 0)


def mixed_data(env: str, seed: int, folder: Path) -> Path:
    random = np.random.default_rng(seed)
    if env == "Pendulum-v1":
        parts = [(swing_up, 0.1, 1), (never_brake, 0.5, 4)]
    else:
        parts = [(balance, 0.1, 1), (lambda _: int(random.random() < 0.7), 0, 4)]
    files = []
    for number, (controller, noise, fifths) in enumerate(parts):
        steps, path = fifths * TRANSITIONS // 5, folder / f"{env}-{seed}-{number}.npz"
        made = rollick.collect(controller, env, steps, path, seed=2 * seed + number, noise=noise)
        print(f"{env}, seed {seed}: {steps:,} steps with a mean return of {made.mean_return:.0f}")
        files.append(np.load(path))
    path = folder / f"{env}-{seed}.npz"
    np.savez(path, **{name: np.concatenate([each[name] for each in files]) for name in files[0]})
    return path


def pretrained(env: str, data: Path, strategy: str, seed: int) -> tuple[Path, float]:
    options = {"pretrain": {"strategy": strategy, "n_eval_episodes": 0}, "log_folder": data.parent}
    run = rollick.train(
        "sac", env, n_timesteps=0, seed=seed, pretrain_buffer=data, **options, **QUIET
    )
    result = rollick.evaluate(rollick.load(run.path), episodes=EPISODES, seed=EVALUATION_SEED)
    return run.path, result.mean_return


class UntilGood(rollick.Callback):
    """Stops at the first evaluation that is good enough, but not before `least` steps."""

    def __init__(self, least: int = 0):
        self.least, self.has_been_good = least, False

    def on_evaluation(self, training, evaluation):
        self.has_been_good |= evaluation.mean_return >= GOOD_ENOUGH
        if self.has_been_good and training.timesteps >= self.least:
            training.stop()


def online(path: Path) -> tuple[int, float]:
    """The steps until a run was good enough, and its worst evaluation."""
    rows = list(csv.DictReader((path / "evaluations.csv").read_text().splitlines()))
    good = [int(row["timesteps"]) for row in rows if float(row["mean_return"]) >= GOOD_ENOUGH]
    return min(good, default=-1), min(float(row["mean_return"]) for row in rows)


def fine_tuning(runs: list[Path], folder: Path) -> None:
    watched = {"n_timesteps": 20_000, "eval_freq": 500, "eval_episodes": 20}
    for seed, path in zip(SEEDS, runs, strict=True):
        rollick.resume(path, callback=UntilGood(3000), **watched)
        options = QUIET | watched | {"callback": UntilGood(), "log_folder": folder}
        scratch = rollick.train("sac", "Pendulum-v1", seed=seed, **options)
        (steps, worst), (slower, _) = online(path), online(scratch.path)
        print(f"seed {seed}: {steps} steps, at worst {worst:.0f}; from scratch {slower} steps")


def learning(folder: Path) -> None:
    for env in ("Pendulum-v1", "CartPole-v1"):
        data = [mixed_data(env, seed, folder) for seed in SEEDS]
        for strategy in ("exp", "binary", "bc", "normal"):
            runs, scores = zip(
                *(pretrained(env, data[seed], strategy, seed) for seed in SEEDS), strict=True
            )
            each = ", ".join(f"{score:,.1f}" for score in scores)
            print(f"| {env} | {strategy} | {statistics.fmean(scores):,.1f} | {each} |", flush=True)
            if (env, strategy) == ("Pendulum-v1", "exp"):
                fine_tuning(runs, folder)


def cost(folder: Path) -> None:
    """Pretraining with `normal` takes SAC's own steps, on the same data and minibatch size."""
    data = rollick.collect(None, "Pendulum-v1", 5000, folder / "random.npz").path
    for width, steps in ((64, 1000), (256, 150)):
        times = {"exp": [], "normal": []}
        for strategy in [*times] * 6:
            options = {
                "strategy": strategy,
                "n_iterations": 1,
                "n_steps": steps,
                "n_eval_episodes": 0,
            }
            settings = {"net_arch": [width] * 2, "pretrain": options, "log_folder": folder} | QUIET
            start = time.perf_counter()
            rollick.train("sac", "Pendulum-v1", n_timesteps=0, pretrain_buffer=data, **settings)
            times[strategy].append(1000 * (time.perf_counter() - start) / steps)
        crr, sac = (statistics.median(each[1:]) for each in times.values())
        print(f"{width}-{width}: CRR {crr:.2f} ms, SAC {sac:.2f} ms, {crr / sac:.2f}x")


if __name__ == "__main__":
    run_parts(__doc__, learning, cost)
