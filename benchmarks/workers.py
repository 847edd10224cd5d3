"""What workers gain: on a simulator that computes, and on simulators that wait. Run it idle.

Speeds are in the steady state, from the second update on, so they leave out starting the workers.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from contextlib import contextmanager, nullcontext

import gymnasium
import psutil

import rollick

WAIT_SECONDS, COPIES = 0.01, 16


class Stopwatch(rollick.Callback):
    def __init__(self):
        self.marks = []

    def on_update(self, training, metrics):
        self.marks.append((time.perf_counter(), training.timesteps))


class Memory(rollick.Callback):
    def on_end(self, training):
        self.bytes = sum(each.memory_info().rss for each in psutil.Process().children())


def train(env, steps, callback, **settings):
    with tempfile.TemporaryDirectory() as folder:
        options = {"preset": "none", "eval_freq": -1, "verbose": 0, "log_folder": folder, "seed": 0}
        rollick.train("ppo", env, n_timesteps=steps, callback=callback, **options, **settings)
    return callback


def speed(env, steps, **settings) -> float:
    (start, first), *_, (end, last) = train(env, steps, Stopwatch(), **settings).marks
    return (last - first) / (end - start)


class Waiting(gymnasium.Env):
    """A simulator that only waits, as for a server's answer."""

    observation_space, action_space = (
        gymnasium.spaces.Box(-1, 1, (4,)),
        gymnasium.spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observations = list(self.np_random.uniform(-1, 1, (201, 4)).astype("float32"))
        return self.observations.pop(), {}

    def step(self, action):
        time.sleep(WAIT_SECONDS)
        return self.observations.pop(), float(action), False, not self.observations, {}


def waiting_cartpole():
    """It computes too, and its short episodes need a reset before most steps."""

    def wait(action):
        time.sleep(WAIT_SECONDS)
        return action

    cartpole = gymnasium.make("CartPole-v1", disable_env_checker=True)
    return gymnasium.wrappers.TransformAction(cartpole, wait, None)


@contextmanager
def two_nodes():
    # The second keeps Ray on loopback.
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    os.environ |= {"RAY_AUTH_MODE": "disabled"}
    import ray
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(cluster.address, logging_level="error")
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


def step_freely(_) -> float:
    """The seconds that a process takes to step half the copies, with no trainer to wait for."""
    envs = gymnasium.make_vec("HalfCheetah-v5", COPIES // 2, vectorization_mode="sync")
    envs.reset(seed=0)
    actions, start = [envs.action_space.sample() for _ in range(1000)], time.perf_counter()
    for each in actions:
        envs.step(each)
    return time.perf_counter() - start


def cheetah(rounds: int) -> None:
    """Shared cores slow each other down, so it also measures what two can gain at all."""
    settings = {"n_envs": COPIES, "n_steps": 128, "batch_size": 256, "n_epochs": 4}
    speeds, gains = {"dummy": [], "subproc": []}, []
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        for _ in range(rounds):
            for kind, values in speeds.items():
                values.append(speed("HalfCheetah-v5", 61_440, vec_env=kind, **settings))
            gains.append(2 * pool.apply(step_freely, [0]) / max(pool.map(step_freely, [0, 1])))
    dummy, subproc = map(statistics.median, speeds.values())
    print(f"| cheetah | dummy {dummy:,.0f} | subproc {subproc:,.0f} | {subproc / dummy:.2f}x |")
    print(f"| cheetah | two free processes over one | {statistics.median(gains):.2f}x |")


def waiting(kind: str, rounds: int) -> None:
    settings = {"n_envs": COPIES, "n_workers": "each", "n_steps": 128, "batch_size": 256}
    with two_nodes() if kind == "ray" else nullcontext():
        for env in (Waiting, waiting_cartpole):
            median = statistics.median(
                speed(env, 6144, vec_env=kind, n_epochs=4, **settings) for _ in range(rounds)
            )
            share = median * WAIT_SECONDS / COPIES
            print(
                f"| {env.__name__}, {kind} | {median:,.0f} | {share:.0%} of the most |", flush=True
            )


def memory(rounds: int) -> None:
    for copies in (16, 256, 1024):
        settings = {"n_envs": copies, "n_steps": 8, "vec_env": "subproc"}
        used = train("CartPole-v1", 8 * copies, Memory(), **settings).bytes
        print(f"| memory | {copies:,} copies | {used / 2**20:.0f} MiB in the workers |")


CASES = {
    "cheetah": cheetah,
    "waiting": lambda rounds: waiting("subproc", rounds),
    "waiting-ray": lambda rounds: waiting("ray", rounds),
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.cases:
        CASES[name](arguments.rounds)


if __name__ == "__main__":
    main()
