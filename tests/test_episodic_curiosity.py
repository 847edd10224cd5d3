"""The bonuses that depend on an episode's past: `episodic`, `noveld` and `e3b`."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick.arrays import VECTOR
from rollick.curiosity import visits
from rollick.curiosity.bonuses import Steps
from rollick.envs.spaces.observations import ObservationLayout
from rollick.kernels.ellipsoids import elliptical_bonuses

from helpers import (
    At,
    assembled,
    assert_resumes_exactly,
    assert_same_run,
    gather,
    settings_for,
    slow,
    table,
    train,
)
from probes import Counter, Noise

KINDS = "episodic", "noveld", "e3b"


class Tour(Counter):
    """Each episode passes through the same places."""

    observation_space = spaces.Box(0, 9, (1,), np.int64)

    def __init__(self, places=(1, 4, 1, 4, 9)):
        super().__init__(len(places) - 1)
        self.places = places

    def observe(self):
        return np.array([self.places[self.count]])


def unscaled(loop, steps):
    gather(loop, steps)
    rewards, batch = loop.agent.context.rewards, loop.agent.rollout.take()
    bonuses = rewards.of_rollout(batch)[..., 1].ravel()[batch.learning_rows]
    return (bonuses / rewards.scaler.scale(np.ones(1))).tolist()


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(
    ("revisits", "wanted"), [(False, [1, 0, 0, 1]), (True, [1, 0.5**0.5, 0.5**0.5, 1])]
)
def test_visits_count_from_an_episodes_start_and_across_rollouts(mode, revisits, wanted):
    envs, curiosity = (
        SyncVectorEnv([Tour], autoreset_mode=mode),
        {"kind": "episodic", "revisits": revisits},
    )
    with assembled("ppo", envs, curiosity=curiosity, frame_stack=2, previous_action=True) as loop:
        assert (unscaled(loop, 2) + unscaled(loop, 7))[:8] == pytest.approx(wanted * 2)


def test_noveld_pays_for_first_visits_that_are_over_half_as_novel(monkeypatch):
    with assembled("ppo", lambda: Tour((2, 8, 3, 8, 5, 2, 9)), curiosity="noveld") as loop:
        distillation = loop.agent.context.rewards.bonus.distillation
        monkeypatch.setattr(distillation, "errors", lambda given: (given[VECTOR][:, 0] ** 2, None))
        monkeypatch.setattr(distillation, "fit", lambda *_: 0.0)
        assert unscaled(loop, 4) + unscaled(loop, 3) == pytest.approx([7, 0, 0, 1, 0, 8, 7])


def test_the_elliptical_bonus_is_that_of_the_inverted_covariance():
    random = np.random.default_rng(0)
    features, envs = random.standard_normal((60, 5), np.float32), np.arange(60) % 2
    is_start, wanted, sums = (random.random(60) < 0.1) | (np.arange(60) < 2), [], [None, None]
    for row, env, starts in zip(features.astype(float), envs, is_start, strict=True):
        covariance = 0.1 * np.eye(5) if starts else sums[env]
        wanted.append(row @ np.linalg.solve(covariance, row))
        sums[env] = covariance + np.outer(row, row)
    np.testing.assert_allclose(
        elliptical_bonuses(np.zeros((2, 5, 5)), features, envs, is_start), wanted, 1e-6
    )


@pytest.mark.parametrize("actions", [spaces.Discrete(2), spaces.Box(-1, 1, (1,))])
def test_e3bs_features_learn_which_action_was_taken(actions, backend):
    random, curiosity = (
        np.random.default_rng(0),
        {"kind": "e3b", "net_arch": [32], "learning_rate": 3e-3},
    )
    before, moves = random.standard_normal((512, 2), np.float32), random.integers(2, size=(512, 1))
    after = np.float32(before + (2 * moves - 1) * [1, 0])
    steps = Steps({VECTOR: before}, np.float32(moves), {VECTOR: after})
    env = Noise(spaces.Box(-9, 9, (2,)), actions)
    with assembled(
        "ppo", env, curiosity=curiosity, batch_size=128, n_steps=128, backend=backend
    ) as loop:
        bonus = loop.agent.context.rewards.bonus
        losses = [bonus.fit(steps, np.arange(512), epochs, random) for epochs in (1, 40, 5)]
    assert losses[0] > 0.15 and losses[2] < 0.05


def counted(space, observations, **settings):
    layout = ObservationLayout(space)
    counter = visits.Visits(settings_for(**{"curiosity": "episodic"} | settings), layout)
    packed, count = layout.pack_batch(observations, 6), 6
    counter.observe(packed)
    return counter.count(packed, np.zeros(count, int), np.zeros(count, bool)).tolist()


@pytest.mark.parametrize("scale", [2**-8, 1, 2**12])
def test_floats_count_by_cells_of_their_own_scale(scale):
    # The standard deviation is about 2, and so a cell is 1 wide.
    values = np.array([[0.1], [-0.2], [3.6], [0.9], [-3.1], [0.3]]) * scale
    assert counted(spaces.Box(-9e9, 9e9, (1,)), values) == [1, 2, 1, 1, 1, 3]


def test_images_and_whole_numbers_must_be_equal_unless_they_are_masked():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8, 1), np.uint8), n=spaces.Box(0, 999, (), int)
    )
    given = {"image": np.zeros((6, 8, 8, 1), np.uint8), "n": np.array([0, 1, 0, 0, 999, 0])}
    given["image"][[2, 5], 7, 7] = 1
    assert counted(space, given) == [1, 1, 1, 2, 1, 2]
    assert counted(space, given, masked_indices=[0]) == [1, 2, 1, 3, 4, 2]
    assert counted(space, given, curiosity={"kind": "noveld", "indices": 0}) == [1, 1, 2, 3, 1, 4]


def test_only_the_entries_in_indices_count():
    space, given = spaces.MultiDiscrete([2, 6, 2]), np.array([[0, n, n // 4] for n in range(6)])
    curiosity = {"kind": "episodic", "indices": "0,2"}
    assert counted(space, given, curiosity=curiosity) == [1, 2, 3, 4, 1, 2]
    with pytest.raises(rollick.InputError, match=r"indices: there is no entry 3\. .* has 3"):
        counted(space, given, curiosity=curiosity | {"indices": [3]})


def test_an_endless_episode_forgets(monkeypatch):
    monkeypatch.setattr(visits, "MOST_REMEMBERED", 3)
    assert counted(spaces.Discrete(9), np.array([0, 0, 1, 2, 0, 0])) == [1, 2, 1, 1, 1, 2]


def test_the_scale_is_that_of_an_episodes_discounted_sum_and_the_weight_follows_its_schedule():
    curiosity = {"kind": "episodic", "int_gamma": 0.5, "int_coef": "lin_8", "ext_coef": 0}
    with assembled("reinforce", Tour, curiosity=curiosity, baseline=False) as loop:
        gather(loop, 8)
        loop.agent.progress, batch = 0.75, loop.agent.rollout.take()
        advantages = loop.agent._targets(batch, batch.inputs, batch.bootstrap_inputs)["advantages"]
    wanted = 2 * np.array([1.125, 0.25, 0.5, 1] * 2) / np.std([1, 0.5, 0.25, 1.125])
    np.testing.assert_allclose(advantages, wanted, rtol=1e-3)


def test_an_episode_that_stays_for_the_next_update_keeps_its_bonuses():
    envs = SyncVectorEnv([Tour, lambda: Tour((1, 2, 2, 3))], autoreset_mode=AutoresetMode.SAME_STEP)
    with assembled("reinforce", envs, n_envs=2, curiosity="episodic") as loop:
        assert unscaled(loop, 4) == pytest.approx([1, 1, 0, 0, 0, 1, 1])
        # The second's open step, then both side by side, until its third episode.
        assert unscaled(loop, 4) == pytest.approx([1, 1, 0, 0, 1, 0, 1])


def test_a_replay_keeps_each_steps_bonus_and_weighs_it_when_it_is_drawn():
    curiosity = {"kind": "episodic", "int_coef": "lin_4", "ext_coef": 3}
    with assembled("dqn", Tour, curiosity=curiosity, buffer_size=22) as loop:
        gather(loop, 77)
        agent, rewards = loop.agent, loop.agent.context.rewards
        sample = agent.sampler.draw(64, agent.random, 0.5)
        is_new = np.isin(agent.replay.ages[sample.slots], [0, 3])
        np.testing.assert_allclose(sample.returns, 3 + 2 * rewards.scaler.scale(1.0 * is_new), 1e-6)
        agent.add_dataset(agent.replay.export())
        assert (agent.sampler.draw(64, agent.random).returns == 3).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("algo", "env"), [("ppo", "CartPole-v1"), ("sac", "Pendulum-v1")])
def test_spans_equal_single_steps_and_resume_within_an_episode(algo, env, kind):
    curiosity = {"kind": kind, "int_coef": "lin_1"} | (
        {} if kind == "episodic" else {"net_arch": [8]}
    )
    settings = {"curiosity": curiosity, "vec_env": "compiled", "n_envs": 2, "log_interval": 1}
    settings |= {"train_freq": 40, "gradient_steps": 2} if algo == "sac" else {}
    halted = train(algo, env, 300, callback=At(150), **settings)
    whole = train(algo, env, 300, **settings)
    assert_same_run(whole.path, rollick.resume(halted.path, callback=[]).path)
    row = table(whole.path, "metrics")[-1]
    assert math.isfinite(float(row["bonus"])) and ("predictor_loss" in row) == (kind != "episodic")


@pytest.mark.parametrize("vec_env", [slow("subproc"), "envpool"])
def test_it_resumes_on_minigrid_with_a_memory(vec_env):
    settings = {"curiosity": "episodic", "memory": {"kind": "mingru", "dim": 4}, "n_envs": 2}
    assert_resumes_exactly(
        "ppo", lambda: "MiniGrid-DoorKey-5x5-v0", 96, [50], vec_env=vec_env, **settings
    )


def test_a_rollout_of_resets_alone_leaves_no_bonus_behind():
    envs = SyncVectorEnv([lambda: Counter(3)] * 2, autoreset_mode=AutoresetMode.NEXT_STEP)
    run = train("a2c", envs, 24, n_steps=1, n_envs=2, curiosity="episodic", log_interval=1)
    assert len(table(run.path, "metrics")) == 12


def test_a_policy_loads_without_the_function_that_weighed_its_bonus():
    run = train("ppo", "CartPole-v1", 64, curiosity={"kind": "episodic", "int_coef": lambda x: x})
    assert rollick.load(run.path).predict(np.zeros(4))[0] in (0, 1)


def test_only_rnd_changes_ppos_defaults():
    plain, curious = settings_for(preset="none"), settings_for(preset="none", curiosity="noveld")
    assert (curious.n_steps, curious.clip_range) == (plain.n_steps, plain.clip_range)
    assert [stream.is_episodic for stream in curious.streams()] == [True, True]


class Corridor(Counter):
    """Only the far end pays, and each of the wrong actions takes a step back."""

    observation_space, action_space = spaces.Discrete(20), spaces.Discrete(4)

    def observe(self):
        return 0

    def reset(self, **arguments):
        self.place = 0
        return super().reset(**arguments)

    def step(self, action):
        self.count += 1
        self.place = self.place + 1 if action == self.place % 4 else max(self.place - 1, 0)
        return self.place, float(self.place == 19), self.place == 19, self.count == 30, {}


@pytest.mark.learning
@pytest.mark.parametrize("kind", [*KINDS, "none"])
def test_only_a_curious_policy_finds_the_corridors_end(kind):
    options = {"n_envs": 16, "n_steps": 32, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3}
    run = train("ppo", Corridor, 30_000, curiosity=kind, ent_coef=0.01, **options)
    assert rollick.evaluate(rollick.load(run.path), Corridor, episodes=1).mean_return == (
        kind != "none"
    )
