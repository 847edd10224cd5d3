"""What PPO's presets learn on tasks that need a bonus or a memory, and the same without that."""

import argparse
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from learning import EPISODES, SEEDS, play, train

EXPLORING = {"curiosity": {}, "vec_env": "envpool"}
NARROW = EXPLORING | {"minigrid": {"view_size": 3}, "memory": "mingru"}
ROOMS = {"minigrid": {"view_size": 5}, "vec_env": "dummy"}
CUE = {"minigrid": {"view_size": 3, "max_episode_steps": 96}, "vec_env": "envpool"}
TRANSFORMER = CUE | {"memory": {"kind": "gtrxl", "dim": 32}}
# minGRU is still at chance after 3M steps at the preset's rate, and GTrXL fails at this one.
MINGRU = CUE | EXPLORING | {"memory": "mingru", "learning_rate": "lin_4e-3_to_2e-4", "n_epochs": 3}
DISTANCE = {"indices": [0], "cell_size": 0.1, "int_coef": "lin_1"}
SPARSE = {"curiosity": DISTANCE, "env_kwargs": {"reward": "sparse"}}
# The preset gives a memory the previous action, and so the control is given it too.
RECURRENT = {"memory": "lstm", "previous_action": {"reward": False}}
POPGYM = [
    "RepeatFirstEasy",
    "PositionOnlyCartPoleEasy",
    "CountRecallEasy",
    "HigherLowerEasy",
    "MineSweeperEasy",
    "RepeatPreviousMedium",
]
CASES = {
    "MemoryS7": ("MiniGrid-MemoryS7-v0", TRANSFORMER | EXPLORING),
    "MemoryS7-plain": ("MiniGrid-MemoryS7-v0", TRANSFORMER),
    "MemoryS11": ("MiniGrid-MemoryS11-v0", TRANSFORMER | EXPLORING),
    "MemoryS11-plain": ("MiniGrid-MemoryS11-v0", TRANSFORMER),
    "MemoryS11-mingru": ("MiniGrid-MemoryS11-v0", MINGRU),
    "DoorKey": ("MiniGrid-DoorKey-16x16-v0", NARROW),
    "KeyCorridor": ("MiniGrid-KeyCorridorS3R3-v0", NARROW),
    "MultiRoom": ("MiniGrid-MultiRoom-N6-v0", NARROW | ROOMS),
    "Flat": ("rollick/TwoWheelFlat-v0", SPARSE),
    "Slope": ("rollick/TwoWheelSlope-v0", SPARSE),
    **{name: (f"popgym-{name}-v0", RECURRENT) for name in POPGYM},
}


def settings_for(case: str, kind: str, is_control: bool) -> dict:
    """A control weighs the bonus at 0, so that its preset is the same, or else has no memory."""
    settings = CASES[case][1]
    if "curiosity" in settings:
        weight = {"int_coef": 0} if is_control else {}
        return settings | {"curiosity": settings["curiosity"] | {"kind": kind} | weight}
    return settings | {"memory": "none"} if is_control else settings


def score(env: str, seed: int, settings: dict) -> tuple[int, float, float, float]:
    """The steps, the minutes, and the scores with the likeliest actions and with sampled ones.

    A score is the robot's success rate, or else the mean return.
    """
    start = time.perf_counter()
    steps, policy = train("ppo", env, seed, **settings)
    minutes = (time.perf_counter() - start) / 60
    episodes = 1000 if env.startswith("popgym") else EPISODES  # The luck of the cards is large.
    results = [play(policy, episodes, deterministic=each) for each in (True, False)]
    name = "success_rate" if env.startswith("rollick/") else "mean_return"
    return steps, minutes, *(getattr(result, name) for result in results)


def cell(scores: tuple[float, ...]) -> str:
    return f"{statistics.fmean(scores):.3f} ({', '.join(f'{each:.3f}' for each in scores)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--kind", default="episodic", help="of the bonus")
    parser.add_argument("--control", action="store_true", help="without the bonus or the memory")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = {}
        for case in arguments.cases:
            env, settings = CASES[case][0], settings_for(case, arguments.kind, arguments.control)
            jobs[case] = [pool.submit(score, env, seed, settings) for seed in arguments.seeds]
        for case, futures in jobs.items():
            steps, minutes, *scores = zip(*(future.result() for future in futures), strict=True)
            cells = [case, f"{steps[0]:,}", f"{max(minutes):.1f} min", *map(cell, scores)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
