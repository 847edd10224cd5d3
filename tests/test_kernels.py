"""The kernels for returns, and what all kernels promise about memory and compiling."""

import gc

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

from rollick.kernels.returns import generalized_advantages

from helpers import finish, launch, train


def advantages(rewards, values, next_values, discounts, traces):
    columns = rewards, values, next_values, discounts, traces
    return generalized_advantages(*(np.array(each, np.float32)[:, None] for each in columns))[:, 0]


def test_generalized_advantages_by_hand():
    # The errors are 1, 2 and 3; each step back adds 0.5 * 0.5 of the later advantage.
    result = advantages([1, 2, 1], [1, 2, 4], [2, 4, 12], [0.5] * 3, [0.5] * 3)
    assert result.tolist() == [1.6875, 2.75, 3.0]


def test_termination_drops_the_next_value_and_truncation_keeps_it():
    # Step 0 terminates, step 1 is truncated, and steps 2 and 3 are one episode.
    result = advantages([1] * 4, [0] * 4, [8, 8, 0, 8], [0, 0.5, 0.5, 0.5], [0, 0, 1, 1])
    assert result.tolist() == [1.0, 5.0, 3.5, 5.0]


@pytest.mark.parametrize(
    ("algo", "env", "options"),
    [
        ("ppo", "CartPole-v1", {"n_steps": 32, "vec_env": "compiled", "normalize": True}),
        ("ppo", "Pendulum-v1", {"n_steps": 32, "curiosity": {"warm_up_rollouts": 1}}),
        ("dqn", "CartPole-v1", {"prioritized_replay": True}),
        ("sac", "Pendulum-v1", {"n_steps": 3}),
    ],
)
def test_kernels_free_all_that_they_allocate(algo, env, options):
    """A `no_alloc` helper that got an array from a call would keep it for ever."""
    _nrt_python.memsys_enable_stats()
    held = []
    for _ in range(2):
        train(algo, env, 200, net_arch=[64, 64], **options)
        gc.collect()
        counts = rtsys.get_allocation_stats()
        held.append(counts.mi_alloc - counts.mi_free)
    _nrt_python.memsys_disable_stats()
    assert counts.mi_alloc > 200
    assert held[1] == held[0]


def test_kernels_compile_once_with_a_notice(tmp_path):
    script = (
        "import numpy as np; from rollick.kernels import statistics;"
        "print(statistics.first_invalid(np.array([[0, np.nan]], 'f4'), np.zeros(2, 'i8')))"
    )
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (finish(launch("-c", script, env=cache)) for _ in range(2))
    assert first[:2] == second[:2] == (0, "1\n")
    assert first[2].count("Compiling the kernels") == 1
    assert second[2] == ""
    assert list(tmp_path.glob("cache/rollick/kernels-*/*/*.nbi"))
