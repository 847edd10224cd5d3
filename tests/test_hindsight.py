"""Hindsight replay: where goals come from, and what is recomputed."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformReward

import rollick
from rollick.arrays import VECTOR

from bit_flipping import BitFlipping
from helpers import assembled, assert_resumes_exactly, assert_same_run, gather, slow, table, train
from probes import Counter

UNREACHED = -1


class Walk(Counter):
    """Achieves 100 x episode + step, and never its real goal. Episodes last 10 and 12 steps."""

    observation_space = spaces.Dict(
        {key: spaces.Box(-1, np.inf, (1,)) for key in ("achieved_goal", "desired_goal")}
    )

    def __init__(self):
        super().__init__(terminates=False, truncates=True)
        self.episodes = itertools.count()

    def reset(self, **options):
        self.episode = next(self.episodes)
        self.length = 12 if self.episode % 2 else 10
        return super().reset(**options)

    def observe(self):
        place = np.float32([100 * self.episode + self.count])
        return {"achieved_goal": place, "desired_goal": np.float32([UNREACHED])}

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -1.0, *rest

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) - 1.0


class WalkThatEnds(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        # Like gymnasium-robotics' mazes, this gives one wrong answer for a batch.
        return bool((achieved_goal == desired_goal).all())


def relabelled(env, steps, **settings):
    """Rows of (place, goal, return, discount, next place), and the share that was relabelled."""
    with assembled("dqn", env, gamma=0.5, **{"her": True} | settings) as loop:
        gather(loop, steps)
        random = np.random.default_rng(0)
        before = loop.agent.replay.observations[VECTOR].copy()
        sample = loop.agent.sampler(loop.agent.replay.draw(random.random(6000)), random)
        np.testing.assert_array_equal(loop.agent.replay.observations[VECTOR], before)
    inputs, later = sample.inputs[VECTOR], sample.next_inputs[VECTOR]
    assert (np.hstack([inputs[:, 1::2], later[:, 1::2]]) == inputs[:, 1:2]).all()
    rows = np.column_stack([inputs[:, -2:], sample.returns, sample.discounts, later[:, -2]])
    chosen = rows[:, 1] != UNREACHED
    return set(map(tuple, rows[chosen].tolist())), chosen.mean()


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
@pytest.mark.parametrize(
    ("steps", "spans"),
    [(22, [(8, 10), (100, 112)]), (27, [(103, 112), (200, 205)]), (32, [(108, 112), (200, 210)])],
)
def test_goals_come_from_the_same_episode_across_wrap_around(strategy, steps, spans):
    rows, share = relabelled(Walk, steps, buffer_size=16, her=strategy)
    expected = set()
    for oldest, last in spans:
        for place in range(oldest, last):
            first = {"future": place + 1, "final": last, "episode": oldest + 1}[strategy]
            expected |= {(place, goal) for goal in range(first, last + 1)}
    assert {row[:2] for row in rows} == expected
    assert share == pytest.approx(0.8, abs=0.02)


def test_termination_is_recomputed_and_truncation_never_becomes_it():
    rows, _ = relabelled(WalkThatEnds, 10, her="episode")
    assert rows == {
        (place, goal, 0, 0, place + 1) if goal == place + 1 else (place, goal, -1, 0.5, place + 1)
        for place in range(10)
        for goal in range(1, 11)
    }


def test_without_compute_terminated_only_the_reward_changes():
    rows, _ = relabelled(Walk, 10)
    assert {(goal == later, reward, discount) for _, goal, reward, discount, later in rows} == {
        (True, 0, 0.5),
        (False, -1, 0.5),
    }


def test_a_termination_that_no_goal_caused_is_kept():
    def crashing():
        env = WalkThatEnds()
        env.terminates = True
        return env

    rows, _ = relabelled(crashing, 10, her="episode")
    assert {(goal, discount) for place, goal, _, discount, _ in rows if place == 9} == {
        (goal, 0) for goal in range(1, 11)
    }


def test_a_compute_terminated_that_is_not_implemented_counts_as_absent():
    class Unfinished(Walk):
        def compute_terminated(self, achieved_goal, desired_goal, info):
            raise NotImplementedError

    assert relabelled(Unfinished, 10) == relabelled(Walk, 10)


def test_a_fixed_real_goal_does_not_flatten_the_normalised_ones():
    policy = rollick.load(train("dqn", Walk, 10, her=True, normalize=True).path)
    inputs = policy.preprocessor.inputs({VECTOR: np.float32([[3, 3], [7, 7]])})[VECTOR]
    pooled = np.array([*range(11), *[UNREACHED] * 11])
    expected = (np.array([[3, 3], [7, 7]]) - pooled.mean()) / pooled.std()
    np.testing.assert_allclose(inputs, expected, atol=1e-3)


def test_rewards_that_compute_reward_does_not_give_get_one_warning(capsys):
    train("dqn", Walk, 40, her=True)
    assert "compute_reward" not in capsys.readouterr().err
    train("dqn", Walk, 40, her=True, env_wrapper=lambda env: TransformReward(env, abs))
    assert capsys.readouterr().err.count("compute_reward does not give") == 1


def test_the_real_goals_termination_is_undone_for_another_goal():
    with assembled("dqn", lambda: BitFlipping(2), her="episode", gamma=0.5) as loop:
        gather(loop, 200)
        random = np.random.default_rng(0)
        sample = loop.agent.sampler(loop.agent.replay.draw(random.random(2000)), random)
    achieved, desired = np.split(sample.next_inputs[VECTOR], 2, axis=1)
    np.testing.assert_array_equal(sample.discounts == 0, (achieved == desired).all(1))


@pytest.mark.parametrize("vec_env", ["dummy", slow("subproc")])
def test_it_combines_with_n_steps_frames_and_several_environments(vec_env):
    rows, _ = relabelled(WalkThatEnds, 10, n_steps=3, frame_stack=2, n_envs=2, vec_env=vec_env)
    # The sum ends where the new goal is reached.
    by_distance = {1: (0, 0, 1), 2: (-1, 0, 2), 3: (-1.5, 0, 3)}
    found = {(goal - place, *rest[:2], rest[2] - place) for place, goal, *rest in rows}
    assert found == {(far, *by_distance.get(far, (-1.75, 0.125, 3))) for far in range(1, 11)}


def test_a_vector_env_gives_the_same_run_as_its_environments():
    envs = SyncVectorEnv([BitFlipping] * 2, autoreset_mode="SameStep")
    runs = [train("dqn", env, n_envs=2, her=True) for env in (envs, BitFlipping)]
    assert_same_run(runs[0].path, runs[1].path)


def test_every_option_at_once_resumes_exactly(backend):
    options = {"double_q": True, "dueling": True, "prioritized_replay": True, "normalize": True}
    options |= {"her": True, "n_steps": 3, "n_envs": 2, "frame_stack": 2, "buffer_size": 100}
    assert_resumes_exactly("dqn", lambda: BitFlipping, 300, (77, 211), backend=backend, **options)


@pytest.mark.learning
@pytest.mark.parametrize("her", [True, slow(False)])
def test_it_solves_bit_flipping_where_plain_dqn_does_not(her):
    options = {"net_arch": [128], "batch_size": 64, "learning_rate": "lin_5e-3", "gamma": 0.9}
    options |= {"n_envs": 8, "train_freq": 4, "gradient_steps": 32, "target_update_interval": 200}
    options |= {"env_kwargs": {"bits": 10}, "her": her, "buffer_size": 20_000}
    run = train("dqn", BitFlipping, 10_000, **options)
    rate = rollick.evaluate(rollick.load(run.path), BitFlipping, 50).success_rate
    assert rate > 0.8 if her else rate < 0.3


@pytest.mark.parametrize("algo", ["sac", "tqc", "td3", "ddpg"])
def test_it_trains_on_point_maze(algo):
    keywords = {"continuing_task": False, "max_episode_steps": 30}
    run = train(algo, "gymnasium_robotics:PointMaze_UMaze-v3", 130, her=True, env_kwargs=keywords)
    assert 0 < float(table(run.path, "metrics")[-1]["critic_loss"]) < np.inf


class NoReward(Counter):
    observation_space = Walk.observation_space


class Shifted(Walk):
    observation_space = spaces.Dict(
        achieved_goal=spaces.Discrete(10), desired_goal=spaces.Discrete(5, start=5)
    )


class NeedsInfo(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["crashed"]


@pytest.mark.parametrize(
    ("algo", "env", "message"),
    [
        (
            "dqn",
            "CartPole-v1",
            "not a Dict with an achieved_goal.*ppo, a2c, maa2c, reinforce, dqn, sac",
        ),
        ("dqn", Shifted, "of one kind and shape"),
        ("dqn", NoReward, "has no compute_reward"),
        ("dqn", NeedsInfo, "fails on two goals and an empty info: it raised KeyError"),
        ("ppo", Walk, "her has no meaning for ppo.*dqn, sac, tqc, td3, ddpg"),
    ],
)
def test_it_is_refused_where_it_cannot_work(algo, env, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        train(algo, env, her=True)
    assert not list(tmp_path.iterdir())
