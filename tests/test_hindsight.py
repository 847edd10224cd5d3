"""Hindsight replay: where goals come from, and what is recomputed."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TransformReward

import rollick
from rollick.arrays import VECTOR
from rollick.data import replay
from rollick.data.infos import Infos
from rollick.envs.spaces.observations import ObservationLayout
from rollick.offline.datasets import read_dataset
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint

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


def relabelled(env, steps, draws=6000, **settings):
    """Rows of (place, goal, return, discount, next place), and the share that was relabelled."""
    with assembled("dqn", env, gamma=0.5, **{"her": True} | settings) as loop:
        gather(loop, steps)
        random = np.random.default_rng(0)
        before = loop.agent.replay.observations[VECTOR].copy()
        sample = loop.agent.sampler(loop.agent.replay.draw(random.random(draws)), random)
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
            "not a Dict with an achieved_goal.*ppo, a2c, maa2c, reinforce, dqn, qrdqn, sac",
        ),
        ("dqn", Shifted, "of one kind and shape"),
        ("dqn", NoReward, "has no compute_reward"),
        ("dqn", NeedsInfo, "fails on two goals and an empty info: it raised KeyError"),
        ("ppo", Walk, "her has no meaning for ppo.*dqn, qrdqn, sac, tqc, crossq, td3, ddpg"),
    ],
)
def test_it_is_refused_where_it_cannot_work(algo, env, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        train(algo, env, her=True)
    assert not list(tmp_path.iterdir())


WITH_INFO = {"copy_info_dict": True}


class Toll(WalkThatEnds):
    """Each step costs the place that it reaches, which only its info tells. It takes no batch."""

    def __init__(self):
        super().__init__()
        self.info = {}

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        # One dict for every step, and a key that comes late and only now and then.
        self.info.clear()
        self.info["toll"] = {"paid": observation["achieved_goal"].item()}
        if self.episode and self.count == 3:
            self.info["fine"] = 1000
        goals = observation["achieved_goal"], observation["desired_goal"]
        reward = self.compute_reward(*goals, self.info)
        return observation, reward, terminated, truncated, self.info

    def compute_reward(self, achieved_goal, desired_goal, info):
        prize = 0.5 * (achieved_goal == desired_goal).all()
        return prize - info["toll"]["paid"] - info.get("fine", 0)


class BatchedToll(Toll):
    def compute_reward(self, achieved_goal, desired_goal, info):
        if isinstance(info, dict):
            return super().compute_reward(achieved_goal, desired_goal, info)
        assert info.dtype == object
        return list(map(super().compute_reward, achieved_goal, desired_goal, info))


def toll(reached, goal):
    return 0.5 * (reached == goal) - reached - 1000 * (reached > 100 and reached % 100 == 3)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Toll, {}),
        (BatchedToll, {"buffer_size": 16, "prioritized_replay": True}),
        (Toll, {"n_steps": 3, "n_envs": 2, "frame_stack": 2, "buffer_size": 50}),
        slow(BatchedToll, {"n_envs": 2, "vec_env": "subproc"}),
        ("NextStep", {"n_envs": 2}),
        ("SameStep", {"n_envs": 2}),
        ("Disabled", {"n_envs": 2}),
    ],
)
def test_relabelled_rewards_read_the_info_of_their_own_step(env, settings, capsys):
    if isinstance(env, str):
        env = SyncVectorEnv([Toll] * 2, autoreset_mode=env)
    rows, share = relabelled(env, 30, 600, her=WITH_INFO, **settings)
    for place, goal, total, _, later in rows:
        reached = np.arange(place, later) + 1
        assert total == sum(0.5**index * toll(each, goal) for index, each in enumerate(reached))
    assert min(row[2] for row in rows) < -1000
    assert share > 0.7
    assert not capsys.readouterr().err


def test_windows_of_a_memory_read_the_infos_too():
    memory = {"kind": "gru", "dim": 4, "burn_in": 2, "chunk_length": 4}
    with assembled("dqn", Toll, her=WITH_INFO, memory=memory, buffer_size=24) as loop:
        gather(loop, 40)
        sample = loop.agent.sampler.draw(400, np.random.default_rng(0))
    places, goals = sample.inputs[VECTOR][sample.windows.rows].T
    assert (goals != UNREACHED).any()
    assert sample.returns.ravel().tolist() == list(map(toll, places + 1, goals))


@pytest.mark.parametrize(("env", "takes_batches"), [(Toll, False), (BatchedToll, True)])
def test_the_trial_for_batches_waits_for_real_infos_and_is_kept(env, takes_batches):
    run = train("dqn", env, 40, her=WITH_INFO)
    (state,) = checkpoint.read(find_checkpoint(run.path), "training")
    assert state["agent"]["goals"] == {"compute_reward": takes_batches, "compute_terminated": False}


def test_compute_terminated_reads_the_info_too():
    class Fined(Toll):
        def compute_terminated(self, achieved_goal, desired_goal, info):
            return "fine" in info

    rows, _ = relabelled(Fined, 22, 600, her=WITH_INFO)
    assert {place for place, _, _, discount, _ in rows if not discount} == {102}


def test_infos_resume_exactly():
    options = {"her": WITH_INFO, "n_steps": 2, "prioritized_replay": True, "buffer_size": 40}

    class Repeatable(BatchedToll):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.episode, self.length = int(self.np_random.integers(2)), 10
            return self.observe(), {}

    assert_resumes_exactly("dqn", lambda: Repeatable, 120, (2, 77), **options)


def test_every_kind_of_value_returns_as_it_was_given(tmp_path):
    given = [
        {"cost": 1, "hit": True, "at": [1.5, 2.5], 7: np.float32([[1, 2]]), "why": None},
        {"cost": 0.5, "hit": np.True_, "at": [3.0], "why": "crème", "more": {"a": {"b": 2**40}}},
        {"at": [], "why": "", "more": {}},
        {},
    ]
    layout = ObservationLayout(spaces.Box(0, 1))
    saved, loaded = (replay.Replay(layout, 1, 1, 8, keeps_infos=True) for _ in range(2))
    with assembled("dqn", lambda: Counter(10)) as loop:
        for step, info in zip(gather(loop, 4), given, strict=True):
            saved.add(step._replace(infos=[info]), step.actions)
    checkpoint.write(tmp_path / "file", {"replay": saved.state()})
    loaded.load_state(*checkpoint.read(tmp_path / "file", "replay"))
    for found, info in zip(loaded.infos.read(np.arange(4)), given, strict=True):
        assert {key: repr(each) for key, each in found.items()} == {
            key: repr(each) for key, each in info.items()
        }


def test_what_cannot_be_kept_is_named_once(capsys):
    infos = Infos(20, lambda *_: None)
    for slot in range(20):
        infos.write(slot, {"kept": slot, "body": object(), "path": [0] * slot, (1, 2): 3})
    assert infos.read(np.array([15, 16])).tolist() == [{"kept": 15, "path": [0] * 15}, {"kept": 16}]
    errors = capsys.readouterr().err
    assert errors.count("Warning") == 3
    assert all(f"cannot keep info[{key!r}]" in errors for key in ("body", "path", (1, 2)))


def test_infos_count_towards_the_replays_memory(monkeypatch):
    class Filmed(Walk):
        def step(self, action):
            return *super().step(action)[:4], {"frame": np.zeros(10**6, np.uint8)}

    monkeypatch.setattr(replay, "machine_memory", lambda: 10**9)
    with pytest.raises(rollick.InputError, match=r"1,000,036,000 bytes.*drop info\['frame'\]"):
        train("dqn", Filmed, her=WITH_INFO)


def test_steps_without_infos_keep_their_goals(capsys):
    run = train("dqn", Toll, 10, her=WITH_INFO)
    with assembled("dqn", Toll, her=WITH_INFO, buffer_size=30) as loop:
        gather(loop, 22)
        # This goes over slots that have infos.
        loop.agent.add_dataset(read_dataset(str(run.path), loop.collector.envs))
        sample = loop.agent.sampler.draw(2000, np.random.default_rng(0))
    places, goals = sample.inputs[VECTOR].T
    is_logged = (sample.slots >= 24) | (sample.slots < 4)
    assert set(places[is_logged]) == set(range(10))
    assert set(goals[is_logged]) == {UNREACHED} != set(goals)
    assert sample.returns.ravel().tolist() == list(map(toll, places + 1, goals))
    assert capsys.readouterr().err.count("holds no infos") == 1


def test_without_the_option_both_messages_name_it(capsys):
    class Lenient(Toll):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return super().compute_reward(
                achieved_goal, desired_goal, info or {"toll": {"paid": 0}}
            )

    with pytest.raises(rollick.InputError, match=r"empty info.*set her\.copy_info_dict"):
        train("dqn", Toll, her=True)
    train("dqn", Lenient, 40, her=True)
    assert "if it reads info, set her.copy_info_dict" in capsys.readouterr().err


def test_a_key_that_no_step_gave_fails_with_the_reason():
    with pytest.raises(rollick.TrainingError, match=r"KeyError.*only the keys that its step gave"):
        train("dqn", NeedsInfo, her=WITH_INFO)
