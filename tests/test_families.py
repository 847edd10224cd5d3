"""Atari, MiniGrid, Memory Gym, MuJoCo and the tasks without velocities, all for real."""

import sys
from contextlib import closing

import ale_py
import gymnasium
import minigrid
import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick.arrays import VECTOR
from rollick.envs.building import Recipe, build_envs, make_env
from rollick.envs.vector import atari as atari_group
from rollick.runs.settings import new_settings
from rollick.settings.families import Atari, MiniGrid
from rollick.settings.resolve import validate

from helpers import assembled, assert_resumes_exactly, finish, gather, launch, table, train

# Some tests make these themselves, before any run has imported their package.
gymnasium.register_envs(ale_py)
gymnasium.register_envs(minigrid)

BREAKOUT, MEMORY = "ALE/Breakout-v5", "MiniGrid-MemoryS7-v0"
SMALL = {"screen_size": 36}
STEADY = {"repeat_action_probability": 0.0}


def resolved(algo, env, **settings):
    return new_settings(algo, env, {}, settings)


@pytest.mark.parametrize(
    ("given", "has_reward"), [({}, False), ({"previous_action": True}, True)], ids=str
)
def test_popgyms_preset_leaves_the_reward_out_unless_it_is_asked_for(given, has_reward):
    settings = resolved("ppo", "popgym-HigherLowerEasy-v0", memory="gru", **given)
    assert settings.previous_action.reward is has_reward


def test_both_ways_to_step_atari_give_the_pixels_of_gymnasiums_own_preparation():
    recipe = Recipe(keywords=STEADY, atari=Atari(noop_max=0))
    with closing(build_envs(BREAKOUT, 1, recipe)) as group, make_env(BREAKOUT, recipe) as single:
        game = gymnasium.make(BREAKOUT, frameskip=1, **STEADY)
        peer = gymnasium.wrappers.AtariPreprocessing(game, noop_max=0, grayscale_newaxis=True)
        assert isinstance(group, atari_group.AtariEnvs)
        np.testing.assert_array_equal(group.start(0)["image0"][0], single.reset(seed=0)[0])
        peer.reset(seed=0)
        game.step(1)
        random, ended, lost = np.random.default_rng(1), False, 0
        while not ended:
            action = random.integers(4)
            outcome = group.step(np.float32([[action]]))
            screen, reward, ended, _, info = single.step(action)
            wanted = peer.step(action)
            assert (reward, ended) == wanted[1:3] == (outcome.rewards[0], outcome.terminated[0])
            assert info["life_lost"] == outcome.infos[0]["life_lost"]
            lost += info["life_lost"]
            if not ended:
                np.testing.assert_array_equal(screen, wanted[0])
                np.testing.assert_array_equal(outcome.observations["image0"][0], screen)
        assert lost == 5


@pytest.mark.parametrize("keywords", [{}, {"mode": 0}], ids=["vector", "wrapper"])
@pytest.mark.parametrize(
    ("options", "lives_lost"),
    [
        ({"forced_fire": True}, 5),
        ({"forced_fire": True, "terminal_on_life_loss": False}, 1),
        ({}, 1),
    ],
    ids=["each life", "each game", "as released"],
)
def test_the_ball_is_served_for_a_player_who_never_fires(keywords, options, lives_lost):
    recipe = Recipe(keywords=STEADY | keywords, atari=Atari(**options))
    with closing(build_envs(BREAKOUT, 1, recipe)) as group:
        group.start(0)
        for _ in range(2):
            lost = 0
            for _ in range(300):
                outcome = group.step(np.float32([[3]]))
                lost += outcome.infos[0]["life_lost"]
                if outcome.terminated[0]:
                    break
            assert lost == lives_lost
            group.reset([0])


def test_both_ways_fire_after_the_no_ops():
    """So however many no-ops there were, the first ball is as long in play."""
    flights = set()
    for keywords in (STEADY, STEADY | {"mode": 0}):
        recipe = Recipe(keywords=keywords, atari=Atari(forced_fire=True))
        with closing(build_envs(BREAKOUT, 3, recipe)) as group:
            group.start(0)
            infos = [group.step(np.zeros((3, 1), np.float32)).infos for _ in range(30)]
        lost = np.array([[info["life_lost"] for info in step] for step in infos])
        flights |= set(lost.argmax(0).tolist())
    assert flights == {24}


def test_only_new_runs_force_fire():
    settings = resolved("ppo", BREAKOUT)
    assert settings.atari.forced_fire
    assert not resolved("ppo", BREAKOUT, atari={"forced_fire": False}).atari.forced_fire
    stored = settings.written()
    del stored["atari"]["forced_fire"]
    assert not validate(type(settings), stored).atari.forced_fire


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "PongNoFrameskip-v4", "Pong-v4"])
def test_frames_are_skipped_once_and_a_time_limit_counts_steps(env):
    with make_env(env, Recipe(keywords={"max_episode_steps": 3}, atari=Atari())) as game:
        game.reset(seed=0)
        before = game.unwrapped.ale.getEpisodeFrameNumber()
        steps = [game.step(0) for _ in range(3)]
    assert 1 <= before <= 30
    assert [step[4]["episode_frame_number"] - before for step in steps] == [4, 8, 12]
    assert [step[3] for step in steps] == [False, False, True]


@pytest.mark.parametrize("keywords", [{}, {"mode": 0}], ids=["vector", "wrapper"])
def test_signs_and_lives_are_for_learning_only(keywords):
    with assembled("ppo", "ALE/SpaceInvaders-v5", atari=SMALL, env_kwargs=keywords) as loop:
        steps, episodes = [], []
        while not episodes:
            step, episodes = loop.collector.step(loop.agent.explore)
            steps.append(step)
    assert {step.rewards[0] for step in steps} == {0, 1}
    assert episodes[0].total_reward >= 5 * sum(step.rewards[0] for step in steps)
    assert episodes[0].length == len(steps)
    assert sum(step.terminated[0] for step in steps) == 3
    assert sum(step.ended[0] for step in steps) == sum(step.first[0] for step in steps) == 1
    assert steps[0].inputs["image0"].shape == (1, 36, 36, 4)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("a2c", {"n_steps": 32}),
        ("dqn", {"train_freq": 32, "env_kwargs": {"mode": 0}, "memory": "gru"}),
    ],
)
def test_atari_resumes_exactly_with_sticky_actions(algo, options, monkeypatch, capsys):
    monkeypatch.setattr(atari_group, "_STEPS_BETWEEN_SEEDS", 100)
    keywords = {"max_num_frames_per_episode": 330} | options.get("env_kwargs", {})
    options = options | {"n_envs": 2, "atari": SMALL, "env_kwargs": keywords}
    straight, _ = assert_resumes_exactly(algo, lambda: BREAKOUT, 700, (200, 520), **options)
    assert len(table(straight, "episodes")) >= 8
    assert "not restored" not in capsys.readouterr().err


def test_an_atari_policy_takes_the_consoles_own_screens_and_is_evaluated_by_sampling():
    keywords = {"max_num_frames_per_episode": 600}
    policy = rollick.load(train("ppo", BREAKOUT, 16, env_kwargs=keywords).path)
    screen, _ = gymnasium.make(BREAKOUT).reset(seed=0)
    assert policy.observation_space.shape == (84, 84, 1)
    assert policy.action_space.contains(policy.predict(screen)[0])
    assert policy.predict(np.array([screen] * 2))[0].shape == (2,)
    usual, sampled, greedy = (
        rollick.evaluate(policy, episodes=3, deterministic=each) for each in (None, False, True)
    )
    assert usual == sampled != greedy


def test_evaluating_leaves_the_users_environment_as_it_was():
    game = gymnasium.make(BREAKOUT, max_num_frames_per_episode=100)
    policy = rollick.load(train("ppo", BREAKOUT, 0).path)
    rollick.evaluate(policy, game, 1)
    game.reset()
    assert game.step(0)[4]["episode_frame_number"] == 4
    raw = gymnasium.make(BREAKOUT, max_num_frames_per_episode=100, frameskip=1)
    prepared = gymnasium.wrappers.AtariPreprocessing(raw, noop_max=0, grayscale_newaxis=True)
    assert rollick.evaluate(policy, prepared, 1).mean_length == 25

    grid = gymnasium.make(MEMORY)
    rollick.evaluate(rollick.load(train("ppo", MEMORY, 0, minigrid={"view_size": 3}).path), grid, 1)
    assert grid.reset()[0]["image"].shape == (7, 7, 3)


def test_settings_are_checked_over_their_familys_preset():
    memory = resolved("ppo", "MortarMayhem-Grid-v0", memory={"kind": "trxl", "heads": 6}).memory
    assert (memory.dim, memory.heads) == (384, 6)


def test_a_family_is_known_by_its_entry_point_and_spaces(monkeypatch):
    assert resolved("ppo", BREAKOUT).frame_stack == 4
    assert resolved("ppo", BREAKOUT, memory="gru").frame_stack == 1
    assert resolved("ppo", BREAKOUT, frame_stack=2).frame_stack == 2
    assert resolved("ppo", BREAKOUT, env_kwargs={"frameskip": 3}).atari.frame_skip == 3
    own = {"env_kwargs": {"frameskip": 1}, "env_wrapper": "gymnasium.wrappers.AtariPreprocessing"}
    for settings in (own, {"env_kwargs": {"obs_type": "ram"}}, {"atari": False}):
        assert resolved("ppo", BREAKOUT, preset="none", **settings).atari is None
        assert resolved("ppo", BREAKOUT, preset="none", **settings).frame_stack == 1
    spec = gymnasium.envs.registration.EnvSpec
    for each in (
        spec("Game-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong"}),
        spec("ALE/MiniGrid-NoFrameskip-v4", "probes:Counter"),
        spec("Cheetah-v0", gymnasium.spec("HalfCheetah-v5").entry_point),
    ):
        monkeypatch.setitem(gymnasium.registry, each.id, each)
    assert resolved("ppo", "Game-v0").atari == Atari(forced_fire=True)
    assert resolved("ppo", "ALE/MiniGrid-NoFrameskip-v4").atari is None
    for algo in ("ppo", "a2c", "reinforce", "sac"):
        normalize = resolved(algo, "Cheetah-v0").normalize
        assert normalize.norm_obs == normalize.norm_reward == (algo != "sac")


@pytest.mark.parametrize(
    ("view", "shape", "limit"),
    [
        ("symbolic", (7, 7, 3), None),
        ({"view_size": 3}, (3, 3, 3), None),
        ("pixels", (84, 84, 3), 96),
    ],
)
def test_minigrid_views(view, shape, limit):
    with closing(build_envs(MEMORY, 1, Recipe(minigrid=MiniGrid.model_validate(view)))) as envs:
        space = envs.observation_layout.space["image"]
        assert (space.shape, envs.step_limit) == (shape, limit)
        assert isinstance(space, spaces.Box if view == "pixels" else spaces.MultiDiscrete)
    assert_resumes_exactly("ppo", lambda: MEMORY, 120, (50,), minigrid=view, memory="lstm")


def test_a_minigrid_policy_takes_raw_observations_and_runs_on_the_kernels():
    run = train(
        "dqn", lambda: make_env(MEMORY, Recipe()).unwrapped, 60, eval_freq=60, eval_episodes=1
    )
    assert run.backend == "kernels"
    assert rollick.load(run.path).predict(gymnasium.make(MEMORY).reset()[0])[0] in range(7)


@pytest.mark.parametrize("wrapper", ["FlatObs", "ImgObs", "FullyObs", "RGBImgPartialObs"])
def test_minigrids_own_wrappers_still_work(wrapper):
    assert (
        train("ppo", MEMORY, 16, env_wrapper=f"minigrid.wrappers.{wrapper}Wrapper").timesteps == 16
    )


def test_memory_gym_trains_on_its_pixels_and_resumes():
    options = {"n_envs": 2, "memory": {"kind": "gtrxl", "reconstruction_coef": 0.1}}
    straight, _ = assert_resumes_exactly(
        "ppo", lambda: "MortarMayhem-Grid-v0", 128, (70,), **options
    )
    assert rollick.load(straight).observation_space.shape == (84, 84, 3)
    assert table(straight, "episodes")


@pytest.mark.parametrize("env", [BREAKOUT, MEMORY])
def test_families_are_prepared_in_workers_too(env):
    assert train("a2c", env, 10, vec_env="subproc").timesteps == 10


@pytest.mark.parametrize(
    ("name", "hidden"),
    [
        ("CartPole-v1", [1, 3]),
        ("MountainCar-v0", [1]),
        ("MountainCarContinuous-v0", [1]),
        ("Pendulum-v1", [2]),
        ("LunarLander-v3", [2, 3, 5]),
        ("LunarLanderContinuous-v3", [2, 3, 5]),
    ],
)
def test_tasks_without_velocities(name, hidden):
    envs = gymnasium.make(name), gymnasium.make(name.replace("-", "NoVel-"))
    action = envs[0].action_space.sample()
    whole, masked = ((env.reset(seed=0) and env.step(action))[0] for env in envs)
    assert np.flatnonzero(whole != masked).tolist() == hidden
    assert not masked[hidden].any()
    assert envs[0].spec.max_episode_steps == envs[1].spec.max_episode_steps


def test_importing_rollick_is_all_that_its_tasks_need():
    code = "import rollick, gymnasium as g; g.make('CartPoleNoVel-v1'), g.make('rollick/Recall-v0')"
    assert finish(launch("-c", code)) == (0, "", "")


def test_masked_entries_reach_neither_training_nor_a_saved_policy():
    options = {"masked_indices": "0,2", "frame_stack": 2, "normalize": True}
    with assembled("ppo", "Pendulum-v1", **options) as loop:
        inputs = gather(loop, 5)[-1].inputs[VECTOR][0]
    assert np.flatnonzero(inputs).tolist() == [1, 4]
    policy = rollick.load(train("ppo", "Pendulum-v1", 16, **options).path)
    actions, _ = policy.predict(np.float32([[0, 0.5, 0], [1, 0.5, -3], [0, 0.4, 0]]))
    assert actions[0] == actions[1] != actions[2]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"masked_indices": [4]}, "there is no entry 4"),
        ("CartPole-v1", {"masked_indices": "1,x"}, "masked_indices: 'x'"),
        ("CartPole-v1", {"atari": True}, "Set atari to false"),
        ("CartPole-v1", {"minigrid": "pixels"}, "does not have them"),
        (MEMORY, {"minigrid": {"view_size": 4}}, "must be odd"),
        (BREAKOUT, {"env_kwargs": {"game": "pang"}}, "could not be made"),
    ],
)
def test_preparation_that_cannot_apply_is_refused(env, settings, message):
    with pytest.raises(rollick.InputError, match=message):
        train("ppo", env, **settings)


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(rollick.InputError, match=r'pip install "\.\[atari\]"'):
        train("ppo", "ALE/Nothing-v5")
