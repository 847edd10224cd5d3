"""What pretraining makes of data that is one fifth expert, and what it costs."""

import csv
import statistics
import time
from pathlib import Path

import numpy as np

import rollick

from learning import SEEDS, play
from parts import run_parts

TRANSITIONS, GOOD_ENOUGH = 50_000, -200
QUIET = {"verbose": 0, "eval_freq": -1, "num_threads": 1}
WATCHED = {"eval_freq": 500, "eval_episodes": 20}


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


def lean(observation):
    """A constant torque, with which the pendulum seldom spins."""
    return [0.5]


def mixed_data(env: str, seed: int, folder: Path, poor=never_brake) -> Path:
    """`poor` is Pendulum's poor controller."""
    random, folder = np.random.default_rng(seed), folder / poor.__name__
    if env == "Pendulum-v1":
        parts = [(swing_up, 0.1, 1), (poor, 0.5, 4)]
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


def pretrained(
    method: str, env: str, data: Path, seed: int, folder: Path, pretrain=(), **settings
) -> tuple[Path, float]:
    """The run and its score. `method` is an algorithm, and may go on with a strategy."""
    algo, _, strategy = method.partition(" ")
    pretrain = dict(pretrain, n_eval_episodes=0) | ({"strategy": strategy} if strategy else {})
    settings |= QUIET | {"pretrain_buffer": data, "pretrain": pretrain, "log_folder": folder}
    run = rollick.train(algo, env, n_timesteps=0, seed=seed, **settings)
    return run.path, play(rollick.load(run.path)).mean_return


def cell(scores) -> str:
    return f"{statistics.fmean(scores):,.1f} | {', '.join(f'{each:,.1f}' for each in scores)}"


class UntilGood(rollick.Callback):
    """Stops at the first evaluation that is good enough, but not before `least` steps."""

    def __init__(self, least: int = 0):
        self.least, self.has_been_good = least, False

    def on_evaluation(self, training, evaluation):
        self.has_been_good |= evaluation.mean_return >= GOOD_ENOUGH
        if self.has_been_good and training.timesteps >= self.least:
            training.stop()


def evaluations(path: Path) -> dict[int, float]:
    rows = csv.DictReader((path / "evaluations.csv").read_text().splitlines())
    return {int(row["timesteps"]): float(row["mean_return"]) for row in rows}


def online(path: Path) -> tuple[int, float]:
    """The steps until a run was good enough, and its worst evaluation."""
    returns = evaluations(path)
    good = [steps for steps, mean in returns.items() if mean >= GOOD_ENOUGH]
    return min(good, default=-1), min(returns.values())


def fine_tuning(runs: list[Path], folder: Path) -> None:
    watched = WATCHED | {"n_timesteps": 20_000}
    for seed, path in zip(SEEDS, runs, strict=True):
        rollick.resume(path, callback=UntilGood(3000), **watched)
        options = QUIET | watched | {"callback": UntilGood(), "log_folder": folder}
        scratch = rollick.train("sac", "Pendulum-v1", seed=seed, **options)
        (steps, worst), (slower, _) = online(path), online(scratch.path)
        print(f"seed {seed}: {steps} steps, at worst {worst:.0f}; from scratch {slower} steps")


def compare(env: str, methods: list[str], folder: Path) -> dict[str, list[Path]]:
    """Print each method's row, and return its runs."""
    data, runs = [mixed_data(env, seed, folder) for seed in SEEDS], {}
    for method in methods:
        results = [pretrained(method, env, data[seed], seed, folder) for seed in SEEDS]
        runs[method] = [path for path, _ in results]
        print(f"| {env} | {method} | {cell([score for _, score in results])} |", flush=True)
    return runs


def learning(folder: Path) -> None:
    methods = ["sac exp", "sac binary", "sac bc", "sac normal"]
    fine_tuning(compare("Pendulum-v1", methods, folder)["sac exp"], folder)
    compare("CartPole-v1", methods, folder)


def offline_learners(folder: Path) -> None:
    compare("Pendulum-v1", ["iql", "td3bc"], folder)


def offline_choices(folder: Path) -> None:
    compare("CartPole-v1", ["iql"], folder)


class SameEpisodes(rollick.Callback):
    """Scores the policy from the same starts each time, so that a dip is the policy's own."""

    def __init__(self):
        self.returns = []

    def on_start(self, training):
        self.returns.append(play(training.policy, 30).mean_return)

    def on_step(self, training):
        if training.timesteps % 250 == 0:
            self.on_start(training)


def going_online(folder: Path) -> None:
    """From data that leaves fast spins out: the score before, at its worst, and at the end."""
    shared, normed = {"data_share": 0.5}, {"layer_norm": "critics"}
    cases = {
        "sac exp": {},
        "sac exp, data_share, layer_norm": {"pretrain": shared} | normed,
        "sac exp, no layer_norm": {"pretrain": shared},
        "sac exp, no critic_warmup": {"pretrain": shared | {"critic_warmup": 0}} | normed,
        "iql": {"net_arch": [64, 64]},
    }
    data = {seed: mixed_data("Pendulum-v1", seed, folder, lean) for seed in SEEDS}
    for name, options in cases.items():
        scores, method = [], name.partition(",")[0]
        for seed in SEEDS:
            path, _ = pretrained(method, "Pendulum-v1", data[seed], seed, folder, **options)
            rollick.resume(path, 5000, callback=(watch := SameEpisodes()))
            scores.append((watch.returns[0], min(watch.returns), watch.returns[-1]))
        print(f"| {name} | {' | '.join(map(cell, zip(*scores, strict=True)))} |", flush=True)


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
    run_parts(__doc__, learning, offline_learners, offline_choices, going_online, cost)
