"""Each combination of algorithm, options, spaces and backend works whole, or says why not."""

import itertools
import re

import pytest
from gymnasium import spaces

import rollick
from rollick.algorithms import ALGORITHMS

from generate import ACTIONS, CURIOSITIES, IMAGE, MEMORIES, NESTED, VECTOR, unsupported_reason
from helpers import At, assert_same_run, train
from probes import Guarded, Noise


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
        settings["curiosity"] = {"kind": curiosity, "warm_up_rollouts": int(memory == "none")}
        if curiosity != "episodic":
            settings["curiosity"] |= {"net_arch": [4], "embedding": 4}
    return settings


def rows():
    """The cells take the ways to sample in turn and, with a memory, the curiosities too.

    `make test` takes the refusals, and trains every sixth algorithm and memory on one space.
    """
    turns = itertools.cycle(CURIOSITIES)
    for turn, (algo, memory) in enumerate(itertools.product(ALGORITHMS, MEMORIES)):
        taken = [each for each in ACTIONS.values() if not unsupported_reason(algo, each)]
        pairs = [*zip(itertools.cycle([NESTED, VECTOR]), ACTIONS.values()), (IMAGE, taken[0])]
        has_replay = not unsupported_reason(algo, taken[0], prioritized_replay=True)
        samplings = itertools.cycle(["uniform", "prioritized"][: 1 + has_replay])
        samplings = itertools.islice(samplings, turn % 2, None)
        cells = [
            (pair, curiosity, next(samplings))
            for pair in pairs
            if pair[1] in taken
            for curiosity in (CURIOSITIES if memory == "none" else [next(turns)])
        ]
        quick = cells[turn // 6 * 3 % len(cells)] if turn % 6 == 0 else None
        cells += [(pair, "none", "uniform") for pair in pairs if pair[1] not in taken]
        for cell in cells:
            pair, curiosity, sampling = cell
            is_extra = pair[1] in taken and cell is not quick
            settings = small(algo, memory, curiosity)
            settings |= {"prioritized_replay": True} if sampling == "prioritized" else {}
            kind = next(key for key, each in ACTIONS.items() if each is pair[1]).replace(" ", "_")
            name = "-".join([algo, memory, curiosity, sampling, type(pair[0]).__name__, kind])
            yield pytest.param(algo, settings, pair, id=name, marks=[pytest.mark.slow] * is_extra)


@pytest.mark.parametrize(("algo", "settings", "pair"), [*rows()])
def test_each_cell_resumes_exactly_or_is_refused(algo, settings, pair):
    def make():
        return Noise(*pair, length=7)

    memory = {"memory": settings["memory"]} if "memory" in settings else {}
    if reason := unsupported_reason(algo, pair[1], pair[0], **memory):
        with pytest.raises(rollick.InputError, match=re.escape(reason)):
            train(algo, make, 36, **settings)
        return
    assert_resumes_and_acts(algo, make, settings)


def assert_resumes_and_acts(algo, make, settings):
    for backend in ("torch", "kernels"):
        straight = train(algo, make, 36, backend=backend, **settings).path
        halted = train(algo, make, 36, backend=backend, callback=At(18), **settings).path
        assert rollick.resume(halted, env=make, callback=[]).backend == backend
        assert_same_run(straight, halted)
        env, policy = make(), rollick.load(halted)
        observation, info = env.reset(seed=0)
        assert (
            policy.predict(observation, action_mask=info.get("action_mask"))[0] in env.action_space
        )
        assert any(
            each is not None
            for each in vars(
                policy.inspect(observation, action_mask=info.get("action_mask"))
            ).values()
        )


OWN_TASK = spaces.Dict(camera=IMAGE, grid=spaces.MultiBinary((4, 4, 2)), secret=NESTED, seen=VECTOR)


def own_task_rows():
    for turn, (algo, memory) in enumerate(itertools.product(ALGORITHMS, MEMORIES)):
        curiosity, marks = (
            CURIOSITIES[turn % len(CURIOSITIES)],
            [pytest.mark.slow] * (turn % 15 != 1),
        )
        if algo != "td7" or memory == "none":
            yield pytest.param(algo, memory, curiosity, marks=marks)


@pytest.mark.parametrize(("algo", "memory", "curiosity"), [*own_task_rows()])
def test_masks_privileged_critics_grids_and_rescaling_combine(algo, memory, curiosity):
    """Each algorithm with its richest action space, and all of these that it takes."""
    actions = [each for each in ACTIONS.values() if not unsupported_reason(algo, each)][-1]
    wanted = {"action_mask": True, "critic_only": ["camera", "secret"], "rescale_actions": True}
    wanted |= {"grid_cnn": True, "frame_stack": 2, "normalize": True, "prioritized_replay": True}
    observations = OWN_TASK
    if algo == "td7":
        observations = spaces.Dict(secret=NESTED, seen=VECTOR)
        wanted["critic_only"] = ["secret"]
    wanted |= {"previous_action": True, "center_filters": True, "layer_norm": True}
    options = {k: x for k, x in wanted.items() if not unsupported_reason(algo, actions, **{k: x})}
    options |= {"n_steps": 3} if "prioritized_replay" in options else {}

    def make():
        if "action_mask" in options:
            return Guarded(observations, actions, "info")
        return Noise(observations, actions, length=7)

    widths = {"features_extractor_kwargs": {"features_dim": 4}}
    assert_resumes_and_acts(algo, make, small(algo, memory, curiosity) | options | widths)


def test_prioritized_replay_is_refused_without_a_replay(algo):
    with pytest.raises(rollick.InputError, match="use: dqn, qrdqn, sac, tqc, crossq, td3,"):
        train(algo, "CartPole-v1", prioritized_replay=True)
