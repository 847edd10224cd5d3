"""What the replay stores, and what its samples hold."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick.arrays import VECTOR
from rollick.data import replay
from rollick.data.priorities import Priorities
from rollick.envs.spaces.observations import ObservationLayout
from rollick.runs import checkpoint

from helpers import assembled, gather, train
from probes import Counter, Sampler

EVERYWHERE = (np.arange(4000) + 0.5) / 4000


def outcomes(loop):
    """Every different (input, return, discount, next input) that can be sampled."""
    agent = loop.agent
    sample = agent.sampler(agent.replay.draw(EVERYWHERE), np.random.default_rng(0))
    columns = sample.inputs[VECTOR], sample.returns, sample.discounts, sample.next_inputs[VECTOR]
    return set(map(tuple, np.column_stack(columns).tolist()))


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_stored_step_goes_from_k_to_k_plus_one(mode):
    envs = SyncVectorEnv([lambda: Counter(3), lambda: Counter(5)], autoreset_mode=mode)
    with assembled("dqn", envs, n_envs=2, gamma=0.5, buffer_size=26) as loop:
        gather(loop, 41)
        expected = {(k, 1, 0.5, k + 1) for k in range(4)} | {(2, 1, 0, 3), (4, 1, 0, 5)}
        assert outcomes(loop) == expected
        assert loop.agent.state()["counts"][0] == loop.collector.timesteps


def test_three_step_returns_stop_at_episode_ends_and_the_write_head():
    options = {"gamma": 0.5, "n_steps": 3, "buffer_size": 8}
    with assembled("dqn", lambda: Counter(3, False, True), **options) as loop:
        gather(loop, 14)
        whole_episode = {(0, 1.75, 0.125, 3), (1, 1.5, 0.25, 3), (2, 1, 0.5, 3)}
        open_episode = {(0, 1.5, 0.25, 2), (1, 1, 0.5, 2)}
        assert outcomes(loop) == whole_episode | open_episode
    with assembled("dqn", lambda: Counter(3, True, True), **options) as loop:
        gather(loop, 15)
        assert outcomes(loop) == {(0, 1.75, 0, 3), (1, 1.5, 0, 3), (2, 1, 0, 3)}


class Tagged(Counter):
    """Every observation and reward is unique, and episodes end at random in either way."""

    observation_space = spaces.Box(0, 1, (1,))

    def observe(self):
        return self.np_random.random(1, np.float32)

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < 0.12
        return self.observe(), self.np_random.integers(100), terminated, truncated, {}


@pytest.mark.parametrize("seed", range(25))
def test_samples_equal_a_plain_list_of_what_the_policy_saw(seed):
    random = np.random.default_rng(seed)
    envs, frames, steps = random.integers(1, 4, 3).tolist()
    length = frames + int(random.integers(2, 20))
    vector_env = SyncVectorEnv([Tagged] * envs, autoreset_mode=list(AutoresetMode)[seed % 3])
    options = {
        "n_envs": envs,
        "frame_stack": frames,
        "frame_padding": ["first", "zeros"][seed % 2],
        "n_steps": steps,
        "buffer_size": length * envs,
    }
    with assembled("dqn", vector_env, gamma=0.5, seed=seed, **options) as loop:
        history = []
        for _ in range(6):
            history += gather(loop, int(random.integers(1, 15)))
            expected, newest = set(), set()
            for env in range(envs):
                own = [step for step in history if step.valid[env]]
                for start in range(len(own)):
                    total, discount = 0, 1
                    for step in own[start : start + steps]:
                        total += discount * step.rewards[env]
                        discount *= 0 if step.terminated[env] else 0.5
                        if step.ended[env]:
                            break
                    inputs, later = own[start].inputs[VECTOR][env], step.next_inputs[VECTOR][env]
                    expected.add(outcome := (*inputs.tolist(), total, discount, *later.tolist()))
                    if start >= len(own) - (length - frames + 1) // 2:
                        newest.add(outcome)
            assert newest <= outcomes(loop) <= expected


def test_all_steps_are_equally_likely_though_environments_hold_different_numbers():
    envs = SyncVectorEnv([lambda: Counter(1), lambda: Counter(99)])
    with assembled("dqn", envs, n_envs=2) as loop:
        gather(loop, 20)
        _, counts = np.unique(loop.agent.replay.draw(EVERYWHERE), return_counts=True)
        assert len(counts) == len(loop.agent.replay) == 30
        assert counts.max() - counts.min() <= 1


def test_a_truncated_open_episode_is_not_joined_to_the_next():
    with assembled("dqn", lambda: Counter(99), gamma=0.5, n_steps=3) as loop:
        for _ in range(2):
            gather(loop, 2)
            loop.agent.truncate()
            loop.collector.restart(0)
        assert outcomes(loop) == {(0, 1.5, 0.25, 2), (1, 1, 0.5, 2)}


def test_samples_are_normalised_with_the_statistics_of_the_moment():
    with assembled("dqn", lambda: Counter(99), normalize=True, gamma=0.0) as loop:
        gather(loop, 50)
        inputs, returns, *_ = zip(*outcomes(loop), strict=True)
        assert loop.agent.replay.rewards[:50].tolist() == [1] * 50
    counts = np.arange(51)
    np.testing.assert_allclose(sorted(inputs), ((counts - 25) / counts.std())[:50], atol=1e-3)
    assert set(returns) == {10}


def test_priorities_decide_the_chances_and_the_weights():
    priorities = Priorities(5)
    for slot in range(4):
        priorities.add(slot)
    priorities.update(np.arange(4), np.array([1, -4, 9, 100]), alpha=0.5)
    priorities.remove(3)
    slots, weights = priorities.draw(np.random.default_rng(0).random(600), beta=0.5)
    np.testing.assert_allclose(np.bincount(slots), [100, 200, 300], atol=1)
    np.testing.assert_allclose(np.unique(weights), [3**-0.5, 2**-0.5, 1], rtol=1e-5)
    priorities.add(4)
    assert priorities.state(5)["leaves"][4] == pytest.approx(10)


def test_prioritised_samples_are_only_steps_that_are_still_stored():
    with assembled("dqn", Counter, buffer_size=11, frame_stack=2, prioritized_replay=True) as loop:
        for _ in range(30):
            gather(loop, 1)
            stored = loop.agent.replay
            assert set(stored.priorities.draw(EVERYWHERE, 1.0)[0]) == set(stored.draw(EVERYWHERE))


def atari():
    return Sampler(spaces.Box(0, 255, (84, 84, 1), np.uint8), length=30)


def test_a_million_stacked_atari_frames_fit_in_eight_gigabytes(monkeypatch):
    layout = ObservationLayout(atari().observation_space)
    monkeypatch.setattr(replay, "machine_memory", lambda: 10**9)
    with pytest.raises(rollick.InputError, match=r"needs 7,082,000,000 bytes.*Lower buffer_size"):
        replay.Replay(layout, 1, 8, 1_000_000, frame_stack=4)
    small = replay.Replay(layout, 1, 8, 1000, frame_stack=4)
    assert small.observations["image0"].dtype == np.uint8
    assert sum(array.nbytes for array in small._arrays().values()) == 7_082_000


def test_a_replay_that_cannot_fit_is_refused_up_front(tmp_path):
    with pytest.raises(rollick.InputError, match=r"buffer_size: .* needs 7,082,000,000,000 bytes"):
        train("dqn", atari, buffer_size=10**9, frame_stack=4)
    assert not list(tmp_path.iterdir())


def test_only_the_last_checkpoint_holds_the_replay_and_only_its_filled_part(monkeypatch):
    monkeypatch.setattr(replay, "_CHUNK_BYTES", 100_000)
    options = {"frame_stack": 4, "buffer_size": 50_000, "learning_starts": 1000, "save_freq": 60}
    run = train("dqn", atari, 60, features_extractor_class=Brightness, **options)
    last = run.path / "checkpoints/last.safetensors"
    (state,) = checkpoint.read(last, "training")
    pieces = state["agent"]["replay"]["arrays"]["observations.image0"]
    assert [len(piece) for piece in pieces] == [14, 14, 14, 14, 6]
    assert last.with_stem("step_60").stat().st_size < 20_000

    # Loading to act does not notice that the replay is damaged, because it never reads it.
    frame = pieces[1][0].tobytes()
    last.write_bytes(last.read_bytes().replace(frame, bytes(len(frame))))
    assert rollick.load(run.path).predict(atari().observation_space.sample())[0] in (0, 1)
    with pytest.raises(rollick.InputError, match="checksum"):
        rollick.resume(run.path, env=atari)


class Brightness(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, images):
        return images.mean((2, 3))
