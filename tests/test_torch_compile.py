"""`compile=true` learns what eager torch does."""

import shutil

import numpy as np
import pytest

import rollick

from helpers import train, weights


@pytest.mark.skipif(not shutil.which("g++"), reason="it needs a C++ compiler")
def test_it_takes_the_same_steps_under_schedules():
    settings = {"backend": "torch", "net_arch": [], "clip_range": "lin_0.2", "ent_coef": "lin_0.1"}
    eager, compiled = (train("ppo", "CartPole-v1", compile=on, **settings) for on in (False, True))
    np.testing.assert_allclose(weights(compiled.path), weights(eager.path), atol=1e-5)


def test_without_a_compiler_it_is_refused_and_the_kernels_need_none(monkeypatch):
    monkeypatch.setenv("CXX", "absent++")
    with pytest.raises(rollick.InputError, match=r"install absent\+\+"):
        train("ppo", "CartPole-v1", backend="torch", compile=True)
    assert train("ppo", "CartPole-v1", compile=True).backend == "kernels"
