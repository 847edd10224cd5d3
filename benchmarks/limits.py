"""The speed that a case would have if nothing but the environment and matrix products took time."""

import os
import tempfile
import time
import timeit

import gymnasium
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import rollick
from rollick.envs.building import build_envs
from rollick.envs.registry import find_spec
from rollick.recording.backend import Backend, Recorded


def product_rate() -> float:
    """Operations a second in a large float32 product on all cores, by the fastest of three ways."""
    tensor, result = torch.ones(1024, 1024), torch.empty(1024, 1024)
    matrix, backend = tensor.numpy(), Backend("kernels", tensor.device, os.cpu_count())

    def product(_):
        return {"corner": result.copy_(tensor @ tensor)[:1, :1]}

    recorded = Recorded(product, backend, "the product")
    ways = lambda: recorded({}), lambda: matrix @ matrix, lambda: tensor @ tensor
    return 2 * 1024**3 / min(min(timeit.repeat(way, number=1, repeat=20)) for way in ways)


def operations(case: dict) -> float:
    """In the matrix products and convolutions that torch does for each step of the case."""
    settings = {"preset": "none", "backend": "torch", "eval_freq": -1, "verbose": 0}
    steps = case["warm_up_steps"]
    # The counter cannot see into oneDNN's LSTM.
    with (
        tempfile.TemporaryDirectory() as folder,
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        settings |= case["settings"] | {"log_folder": folder, "n_timesteps": steps}
        rollick.train(case["algo"], case["env"], **settings)
    return counter.get_total_flops() / steps


def env_seconds(case: dict, is_compiled: bool) -> float:
    """For a step. On Atari that is four frames, of games that share out the cores."""
    if is_compiled:
        envs, actions = build_envs(case["env"], 10_000, kind="compiled"), np.zeros((10_000, 1))
        envs.start(0)
        return min(timeit.repeat(lambda: envs.step(actions), number=1, repeat=5)) / envs.size
    is_atari = case["settings"].get("atari")
    keywords = {"obs_type": "ram"} if is_atari else {}
    with gymnasium.make(find_spec(case["env"]), disable_env_checker=True, **keywords) as env:
        actions, _ = [env.action_space.sample() for _ in range(5000)], env.reset(seed=0)
        start = time.perf_counter()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
    seconds = (time.perf_counter() - start) / len(actions)
    return 4 * seconds / os.cpu_count() if is_atari else seconds


def limit(case: dict, is_compiled: bool) -> tuple[float, str]:
    """Steps a second, and what that is made of."""
    rate = product_rate()
    stepping, multiplying = env_seconds(case, is_compiled), operations(case) / rate
    parts = f"env {1e6 * stepping:.2f} us, products {1e6 * multiplying:.1f} us"
    return 1 / (stepping + multiplying), f"{parts} at {rate / 1e9:.0f} GFLOPS"
