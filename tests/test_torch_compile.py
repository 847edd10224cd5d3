"""`compile=true` learns what eager torch does."""

import shutil

import numpy as np
import pytest

import rollick

from helpers import train, weights


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "sac"])
@pytest.mark.skipif(not shutil.which("g++"), reason="it needs a C++ compiler")
def test_it_takes_the_same_steps_under_schedules(algo):
    settings = {"backend": "torch", "memory": {"kind": "gru", "dim": 4}}
    settings |= {"clip_range": "lin_0.2", "ent_coef": "lin_0.1"} if algo == "ppo" else {}
    eager, compiled = (
        train(algo, "Pendulum-v1", 160, compile=on, **settings) for on in (False, True)
    )
    np.testing.assert_allclose(weights(compiled.path), weights(eager.path), atol=1e-4)


def test_without_a_compiler_it_is_refused_and_the_kernels_need_none(monkeypatch):
    monkeypatch.setenv("CXX", "absent++")
    with pytest.raises(rollick.InputError, match=r"install absent\+\+"):
        train("ppo", "CartPole-v1", backend="torch", compile=True)
    assert train("ppo", "CartPole-v1", compile=True).backend == "kernels"
