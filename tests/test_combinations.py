"""Every algorithm x memory x curiosity x space x backend works whole, or says why not."""

import itertools
import re

import pytest

import rollick
from rollick.algorithms import ALGORITHMS

from generate import ACTIONS, CURIOSITIES, IMAGE, MEMORIES, NESTED, VECTOR, obstacle
from helpers import At, assert_same_run, train
from probes import Noise


def small(algo, memory, curiosity):
    settings = {"net_arch": [4], "n_envs": 2}
    if algo == "ppo":
        settings |= {"n_steps": 8, "n_epochs": 1}
    elif "train_freq" in ALGORITHMS[algo].settings_class().names():
        settings |= {"learning_starts": 10, "train_freq": 6, "batch_size": 8, "buffer_size": 40}
    if memory != "none":
        own = {"length": 4, "heads": 2} if memory.endswith("trxl") else {}
        settings["memory"] = {"kind": memory, "dim": 4, "layers": 1, "chunk_length": 4, **own}
    if curiosity != "none":
        settings["curiosity"] = {"warm_up_rollouts": 1, "net_arch": [4], "embedding": 4}
    return settings


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_each_cell_resumes_exactly_or_is_refused(algo, memory):
    taken = next(each for each in ACTIONS.values() if not obstacle(algo, "torch", IMAGE, each))
    pairs = [*zip(itertools.cycle([NESTED, VECTOR]), ACTIONS.values()), (IMAGE, taken)]
    for pair, curiosity, backend in itertools.product(pairs, CURIOSITIES, ("torch", "kernels")):
        settings = small(algo, memory, curiosity) | {"backend": backend}

        def make(pair=pair):
            return Noise(*pair, length=7)

        if reason := obstacle(algo, backend, *pair, memory=memory):
            with pytest.raises(rollick.InputError, match=re.escape(reason)):
                train(algo, make, 36, **settings)
            continue
        straight = train(algo, make, 36, **settings).path
        halted = train(algo, make, 36, callback=At(18), **settings).path
        assert rollick.resume(halted, env=make, callback=[]).backend == backend
        assert_same_run(straight, halted)
        assert rollick.load(halted).predict(pair[0].sample())[0] in pair[1]
