"""`previous_action`: what the networks see of the last step, wherever they run."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick.arrays import PREVIOUS
from rollick.data.previous_step import PreviousStep
from rollick.envs.spaces.actions import ActionLayout
from rollick.offline.datasets import read_dataset

from bit_flipping import BitFlipping
from helpers import assembled, assert_resumes_exactly, gather, train
from probes import Constant, Counter, Noise

BOX = spaces.Box(-1, 1, (2,))


def test_a_row_by_hand():
    layout = ActionLayout(spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(0, 10, (2,))]))
    actions, rewards = np.float32([[2.5, 99, 2], [5, 0, 0]]), np.array([1 - math.e, 0])
    rows = [[-0.5, 1, 0, 0, 1, -1, -1], [0, -1, 1, 0, 0, 0, 0]]
    np.testing.assert_allclose(PreviousStep(layout, True, False)(actions, rewards), rows)
    assert PreviousStep(layout, True, True)(actions, rewards)[0, -1] == pytest.approx(-math.log(2))
    assert PreviousStep(layout, False, False)(actions, rewards).shape == (2, 5)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_episode_starts_from_zeros_and_a_stack_has_only_the_newest(mode):
    envs = SyncVectorEnv([Counter], autoreset_mode=mode)
    with assembled("ppo", envs, previous_action=True, frame_stack=2) as loop:
        steps = [step for step in gather(loop, 8) if step.valid[0]][:6]
    rows = [[*np.eye(2)[int(step.actions[0, 0])], 1, math.log(2)] for step in steps]
    np.testing.assert_allclose([step.next_inputs[PREVIOUS][0] for step in steps], rows)
    wanted = [[0] * 4, *rows[:2], [0] * 4, *rows[3:5]]
    np.testing.assert_allclose([step.inputs[PREVIOUS][0] for step in steps], wanted)


def test_a_replay_and_its_steps_as_logged_data_show_what_acting_saw():
    def make():
        return Noise(BOX, spaces.Box(0, 4, (2,)), length=5)

    with assembled("sac", make, previous_action=True) as loop:
        steps = gather(loop, 12)
        replay, seen = loop.agent.replay, np.concatenate([x.inputs[PREVIOUS] for x in steps])
        np.testing.assert_array_equal(replay.export().observations[PREVIOUS], seen)
    run = train("sac", make, 12, previous_action=True)
    with assembled("sac", make, previous_action=True) as loop:
        loop.agent.add_dataset(read_dataset(str(run.path), loop.collector.envs))
        logged = loop.agent.replay.export().observations[PREVIOUS]
    np.testing.assert_allclose(logged, seen, atol=1e-6)


class Encoder(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 3)


@pytest.mark.parametrize("settings", [{"memory": "gru"}, {"features_extractor_class": Encoder}])
def test_predict_plays_as_evaluation_does(settings, capsys):
    class Priced(Noise):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 100 * float(action[0]), *rest

    env = Priced(BOX, BOX)
    policy = rollick.load(train("ppo", env, 32, previous_action=True, **settings).path)

    def play(tells):
        observation, state, rewards = env.reset(seed=3)[0], None, [None]
        for _ in range(env.length):
            action, state = policy.predict(
                observation, state, reward=rewards[-1] if tells else None
            )
            observation, reward, *_ = env.step(action)
            rewards.append(reward)
        return sum(rewards[1:])

    wanted = pytest.approx(rollick.evaluate(policy, env, episodes=1, seed=3).mean_return, rel=1e-4)
    assert play(True) == wanted and "reward" not in capsys.readouterr().err
    assert play(False) != wanted and capsys.readouterr().err.count("now gets 0") == 1


@pytest.mark.parametrize("reward", [math.nan, [1, 2], "high"])
def test_a_bad_reward_is_refused(reward):
    policy = rollick.load(train("dqn", Counter, 0, previous_action=True).path)
    _, state = policy.predict([0])
    with pytest.raises(rollick.InputError, match="reward"):
        policy.predict([1], state, reward=reward)


def test_hindsight_takes_the_action_but_not_the_reward():
    with pytest.raises(rollick.InputError, match=r"previous_action\.reward to false"):
        train("dqn", BitFlipping, her=True, previous_action=True)
    assert (
        train("dqn", BitFlipping, 60, her=True, previous_action={"reward": False}).timesteps == 60
    )


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_it_pretrains_and_resumes_on_a_compiled_environment(algo):
    data = rollick.collect(None, "CartPole-v1", 50).path
    pretrain = {"n_iterations": 1, "n_steps": 2, "batch_size": 8, "n_eval_episodes": 0}
    options = {"previous_action": True, "pretrain_buffer": data, "pretrain": pretrain}
    run, _ = assert_resumes_exactly(
        algo, lambda: "CartPole-v1", 90, [45], vec_env="compiled", **options
    )
    assert rollick.collect(rollick.load(run), None, 20, "own.npz").timesteps == 20


class Bandit(Constant):
    """One of two arms pays throughout an episode, and only the rewards tell which."""

    def __init__(self):
        super().__init__(length=10)

    def reset(self, **arguments):
        result = super().reset(**arguments)
        self.good = self.np_random.integers(2)
        return result

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action == self.good), *rest


def test_a_policy_learns_to_stay_after_a_win_and_shift_after_a_loss():
    options = {"n_envs": 8, "batch_size": 64, "gamma": 0.5, "learning_rate": 3e-3}
    run = train("ppo", Bandit, 12_000, previous_action=True, activation_fn="relu", **options)
    assert min(rollick.evaluate(rollick.load(run.path), Bandit, episodes=20).returns) == 9
