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
        # No memory takes part in the warm-up, which would cost more than the run.
        warm_up = int(memory == "none")
        settings["curiosity"] = {"warm_up_rollouts": warm_up, "net_arch": [4], "embedding": 4}
    return settings


def rows():
    """`make test` takes the refusals, and trains every third row on one space, in turn."""
    for turn, (algo, memory) in enumerate(itertools.product(ALGORITHMS, MEMORIES)):
        taken = [each for each in ACTIONS.values() if not obstacle(algo, "torch", IMAGE, each)]
        pairs = [*zip(itertools.cycle([NESTED, VECTOR]), ACTIONS.values()), (IMAGE, taken[0])]
        trained = [pair for pair in pairs if pair[1] in taken]
        for pair in pairs:
            is_quick = turn % 3 == 0 and pair is trained[turn // 3 % len(trained)]
            is_extra = pair in trained and not is_quick
            name = "-".join([algo, memory, *(type(space).__name__ for space in pair)])
            yield pytest.param(algo, memory, pair, id=name, marks=[pytest.mark.slow] * is_extra)


@pytest.mark.parametrize(("algo", "memory", "pair"), [*rows()])
def test_each_cell_resumes_exactly_or_is_refused(algo, memory, pair):
    def make():
        return Noise(*pair, length=7)

    for curiosity, backend in itertools.product(CURIOSITIES, ("torch", "kernels")):
        settings = small(algo, memory, curiosity) | {"backend": backend}
        if reason := obstacle(algo, backend, *pair, memory=memory):
            with pytest.raises(rollick.InputError, match=re.escape(reason)):
                train(algo, make, 36, **settings)
            continue
        straight = train(algo, make, 36, **settings).path
        halted = train(algo, make, 36, callback=At(18), **settings).path
        assert rollick.resume(halted, env=make, callback=[]).backend == backend
        assert_same_run(straight, halted)
        assert rollick.load(halted).predict(pair[0].sample())[0] in pair[1]
