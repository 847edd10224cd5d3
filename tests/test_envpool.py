"""`vec_env=envpool`, held to Gymnasium's tasks wherever the two can be put in the same state."""

import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import rollick
from rollick.arrays import VECTOR
from rollick.envs.building import Recipe, build_envs, make_env
from rollick.envs.wrappers.minigrid import narrow_views, warn_of_missions
from rollick.errors import InputError
from rollick.settings.families import Atari, MiniGrid

from helpers import At, assembled, assert_resumes_exactly, assert_same_run, gather, table, train

envpool = pytest.importorskip("envpool")
pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")

DOOR_KEY = "MiniGrid-DoorKey-5x5-v0"
POOL = {"vec_env": "envpool"}
RIGHT, FORWARD = 1, 2


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def pool(env, size=1, keywords=None, **recipe):
    return closing(build_envs(env, size, Recipe(keywords=keywords, **recipe), kind="envpool"))


def step(envs, action):
    """The only copy's outcome, with the observation flat."""
    observations, *rest = envs.step(np.array(action, np.float32).reshape(1, -1))[:5]
    return flat(observations), *(column[0] for column in rest)


def flat(observations):
    return np.concatenate([array.ravel() for array in observations.values()])


@pytest.fixture
def short_generations(monkeypatch):
    """Copies are then spread over several pools most of the time."""
    for name in ("_LONGEST_GENERATION", "_SHORTEST_GENERATION"):
        monkeypatch.setattr(f"rollick.envs.vector.envpool.{name}", 7)


def angles(cosines, sines):
    return np.arctan2(sines, cosines, dtype=float)


STATES = {
    "CartPole-v1": lambda x: x,
    "MountainCar-v0": lambda x: x,
    "MountainCarContinuous-v0": lambda x: x,
    "Pendulum-v1": lambda x: [angles(x[0], x[1]), x[2]],
    "Acrobot-v1": lambda x: [*angles(x[[0, 2]], x[[1, 3]]), *x[4:]],
}


@pytest.mark.parametrize("name", STATES)
def test_classic_control_steps_as_gymnasiums(name):
    with pool(name) as envs, make_env(name, Recipe()) as original:
        assert envs.observation_layout.space == original.observation_space
        assert envs.action_layout.space == original.action_space
        original.reset(seed=0), original.action_space.seed(0)
        observation = flat(envs.start(0))
        for _ in range(200):
            original.unwrapped.state = np.array(STATES[name](observation), float)
            action = original.action_space.sample()
            observation, reward, *flags, _ = step(envs, action)
            expected, expected_reward, *expected_flags, _ = original.step(action)
            is_at_speed_limit = name == "Pendulum-v1" and abs(expected[2]) == 8
            assert is_at_speed_limit or observation == pytest.approx(expected, abs=1e-4)
            assert (reward, flags) == (pytest.approx(expected_reward, abs=1e-4), expected_flags)
            if any(flags):
                observation, _ = flat(envs.reset([0])), original.reset()


@pytest.mark.parametrize(
    "name", ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"]
)
def test_toy_text_makes_only_the_moves_of_gymnasiums_table(name):
    moves, random = gymnasium.make(name).unwrapped.P, np.random.default_rng(0)
    with pool(name) as envs:
        (state,) = flat(envs.start(0))
        for action in random.integers(4, size=300):
            (after,), reward, terminated, truncated, _ = step(envs, action)
            assert (after, reward, terminated) in [move[1:] for move in moves[state][action]]
            (state,) = flat(envs.reset([0])) if terminated or truncated else [after]


BODIES = ["Ant", "HalfCheetah", "Hopper", "Humanoid", "Swimmer", "Walker2d"]
WEIGHTS = {"ctrl_cost_weight": 0.3, "forward_reward_weight": 2.0, "frame_skip": 3}
WEIGHTS |= {"exclude_current_positions_from_observation": False}
HEALTH = {"healthy_reward": 3.0, "terminate_when_unhealthy": False}


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("Hopper-v5", WEIGHTS | HEALTH),
        ("Humanoid-v4", {}),
        *(slow(f"{body}-v{version}", {}) for body in BODIES for version in (4, 5)),
        *(slow(f"{body}-v5", WEIGHTS) for body in BODIES),
        slow("Walker2d-v5", HEALTH),
        *(slow(f"{x}-v5", HEALTH | {"contact_cost_weight": 1e-6}) for x in ("Ant", "Humanoid")),
        slow("HumanoidStandup-v5", {"ctrl_cost_weight": 0.3, "frame_skip": 3}),
        slow("InvertedPendulum-v5", {"frame_skip": 3}),
        slow("InvertedDoublePendulum-v5", {"healthy_reward": 3.0}),
    ],
)
def test_mujoco_steps_as_gymnasiums_from_rest(name, keywords):
    pytest.importorskip("mujoco")
    keywords = keywords | {"reset_noise_scale": 0.0, "max_episode_steps": 3}
    if name.startswith("Humanoid-"):
        keywords["max_episode_steps"] = 12  # It has landed by then.
    with pool(name, 1, keywords) as envs, make_env(name, Recipe(keywords=keywords)) as original:
        assert envs.action_layout.space == original.action_space
        assert flat(envs.start(0)) == pytest.approx(original.reset(seed=0)[0], abs=1e-6)
        original.action_space.seed(0)
        for _ in range(keywords["max_episode_steps"]):
            action = original.action_space.sample() / 10
            *outcome, info = step(envs, action)
            *expected, expected_info = original.step(action)
            # The two have different versions of MuJoCo.
            for value, expected_value in zip(outcome, expected, strict=True):
                assert value == pytest.approx(expected_value, rel=0.01, abs=0.01)
        assert info == pytest.approx({key: expected_info[key] for key in info}, abs=0.01)


@pytest.mark.parametrize("name", ["LunarLander-v3", slow("BipedalWalker-v3"), slow("CarRacing-v3")])
def test_box2d_has_gymnasiums_spaces_and_a_notice(name, capsys):
    pytest.importorskip("Box2D")
    with pool(name) as envs, make_env(name, Recipe()) as original:
        assert envs.observation_layout.space == original.observation_space
        envs.start(0)
        observation = step(envs, original.action_space.sample())[0]
        assert observation.size == np.prod(original.observation_space.shape)
    assert "differs from Gymnasium's: it is a port" in capsys.readouterr().err


def copy_layout(envs, original):
    """Put MiniGrid's own task in the state that the only copy has after a reset."""
    from minigrid.core.grid import Grid

    ((playing, _),) = envs._pools.values()
    (state,) = playing._debug_states([0])
    original.reset(seed=0)
    core = original.unwrapped
    core.grid, _ = Grid.decode(np.reshape(state.grid, (state.width, state.height, 3)))
    core.agent_pos, core.agent_dir = tuple(state.agent_pos), state.agent_dir
    for name in ("success_pos", "failure_pos", "target_pos"):
        setattr(core, name, tuple(getattr(state, name)))


@pytest.mark.parametrize(
    ("name", "view_size"),
    [
        ("DoorKey-5x5", None),
        ("DoorKey-8x8", 3),
        ("SimpleCrossingS9N3", 5),
        ("Empty-Random-5x5", 3),
        ("MemoryS7", 3),
        *(
            slow(name, size)
            for name in ("FourRooms", "LavaGapS5", "GoToDoor-6x6", "Playground")
            for size in (3, 5, 7)
        ),
    ],
)
def test_minigrid_steps_as_minigrids_own(name, view_size):
    pytest.importorskip("minigrid")
    name, random = f"MiniGrid-{name}-v0", np.random.default_rng(0)
    recipe = Recipe(keywords={"max_steps": 40}, minigrid=MiniGrid(view_size=view_size))
    with pool(name, **recipe._asdict()) as envs, make_env(name, recipe) as original:
        assert envs.observation_layout.space == original.observation_space
        envs.start(0)
        copy_layout(envs, original)
        for action in random.choice(7, 250, p=[0.15, 0.15, 0.45, 0.1, 0.03, 0.1, 0.02]):
            observation, *outcome, _ = step(envs, action)
            expected, *expected_outcome, _ = original.step(action)
            np.testing.assert_array_equal(observation, expected["image"].ravel())
            assert outcome == pytest.approx(expected_outcome)
            if any(outcome[1:]):
                envs.reset([0])
                copy_layout(envs, original)


@pytest.mark.parametrize(
    "name", ["DoorKey-16x16", "KeyCorridorS3R3", "MemoryS11", "LavaCrossingS9N3", "MultiRoom-N6"]
)
def test_only_multiroom_has_layouts_that_wall_an_object_off(name):
    """An EnvPool that mends those fails this, and MultiRoom can then be accepted."""
    label = pytest.importorskip("scipy.ndimage").label
    walls_and_lava, objects_and_goal, are_open = [2, 9], [5, 6, 7, 8], []
    playing = envpool.make_gymnasium(f"MiniGrid-{name}-v0", num_envs=40, seed=0, num_threads=1)
    playing.reset()
    for state in playing.debug_states():
        kinds = np.reshape(state.grid, (state.width, state.height, 3))[..., 0]
        regions, _ = label(~np.isin(kinds, walls_and_lava))
        are_open.extend(regions[np.isin(kinds, objects_and_goal)] == regions[*state.agent_pos])
    assert all(are_open) == (name != "MultiRoom-N6")


@pytest.mark.parametrize("side", [3, 5])
def test_narrow_views_hide_what_minigrid_hides_among_random_walls_and_doors(side):
    pytest.importorskip("minigrid")
    from minigrid.core.grid import Grid

    cells = np.array([[1, 0, 0], [2, 5, 0], [4, 1, 0], [4, 1, 1], [4, 1, 2], [6, 2, 0]])
    core, random = gymnasium.make("MiniGrid-DoorKey-8x8-v0").unwrapped, np.random.default_rng(0)
    core.reset(seed=0)
    core.agent_pos, core.agent_dir = (3, 6), 3
    views = {7: [], side: []}
    for layout in cells[random.integers(len(cells), size=(200, 7, 7))]:
        layout[3, 6] = cells[0]
        core.grid, _ = Grid.decode(layout)
        for core.agent_view_size, seen in views.items():
            seen.append(core.gen_obs()["image"])
    wide, margin = np.array(views[7]), (7 - side) // 2
    np.testing.assert_array_equal(narrow_views(wide, side, False), views[side])
    assert (wide[:, margin:-margin, -side:] != views[side]).any(), "cropping alone would do"


@pytest.mark.parametrize(
    ("keywords", "settings", "expected"),
    [
        ({"max_steps": 5}, {}, (0.1, True, True)),
        ({"max_steps": 10}, {"max_episode_steps": 5}, (0.55, True, True)),
        ({"max_steps": 6, "agent_view_size": 3}, {}, (0.25, True, False)),
    ],
)
def test_a_goal_at_the_last_step_still_terminates(keywords, settings, expected):
    pytest.importorskip("minigrid")
    with pool("MiniGrid-Empty-5x5-v0", 1, keywords, minigrid=MiniGrid(**settings)) as envs:
        envs.start(0)
        outcomes = [step(envs, action)[1:4] for action in [FORWARD] * 2 + [RIGHT] + [FORWARD] * 2]
    assert outcomes == [(0, False, False)] * 4 + [pytest.approx(expected)]


def test_a_changing_mission_gets_the_warning(capsys):
    pytest.importorskip("minigrid")
    warn_of_missions.cache_clear()
    for name, changes in ((DOOR_KEY, False), ("MiniGrid-Fetch-5x5-N2-v0", True)):
        with pool(name, 8) as envs:
            envs.start(0)
        assert ("mission changes" in capsys.readouterr().err) == changes


@pytest.mark.parametrize(
    "settings",
    [
        {"forced_fire": True, "noop_max": 2},
        slow({"forced_fire": True, "noop_max": 2, "terminal_on_life_loss": False}),
        slow({"noop_max": 0, "frame_skip": 3, "screen_size": 64}),
    ],
)
def test_atari_shows_the_same_screens_scores_and_lost_lives(settings):
    pytest.importorskip("ale_py")
    name, atari = "BreakoutNoFrameskip-v4", Atari(**settings)
    recipe = Recipe(atari=atari.model_copy(update={"noop_max": 0}))
    with pool(name, atari=atari) as envs, make_env(name, recipe) as original:
        assert envs.observation_layout.space == original.observation_space
        envs.start(0), original.reset(seed=0), original.action_space.seed(0)
        if atari.forced_fire:
            original.unwrapped.ale.act(0)
        lost, terminated = 0, False
        while not terminated:
            action = original.action_space.sample()
            screen, reward, terminated, truncated, info = step(envs, action)
            expected, *expected_outcome, expected_info = original.step(action)
            assert [reward, terminated, truncated] == expected_outcome
            assert info == {key: expected_info[key] for key in info}
            if not terminated:
                np.testing.assert_allclose(screen, expected.ravel(), atol=1)
            lost += info["life_lost"]
        assert (lost, info["lives"]) == (5, 0)


@pytest.mark.slow
def test_atari_logs_whole_games_and_resumes_exactly(monkeypatch):
    pytest.importorskip("ale_py")
    for name in ("_LONGEST_GENERATION", "_SHORTEST_GENERATION"):
        monkeypatch.setattr(f"rollick.envs.vector.envpool.{name}", 100)
    settings = {"n_envs": 2, "atari": {"screen_size": 42}, "info_keywords": ["lives"], **POOL}
    path, _ = assert_resumes_exactly("a2c", lambda: "ALE/Breakout-v5", 1200, (150, 830), **settings)
    assert {float(row["lives"]) for row in table(path, "episodes")} == {0}


@pytest.mark.slow
def test_atari_is_truncated_at_its_limit_of_frames():
    pytest.importorskip("ale_py")
    with pool("ALE/Pong-v5", 1, {"max_num_frames_per_episode": 12}, atari=Atari()) as envs:
        envs.start(0)
        assert [step(envs, 0)[2:4] for _ in range(3)] == [(False, False)] * 2 + [(False, True)]


def test_every_step_is_experience_and_ends_on_the_true_observation(short_generations):
    settings = {"n_envs": 3, "env_kwargs": {"max_episode_steps": 12}, "n_steps": 64, **POOL}
    with assembled("ppo", "CartPole-v1", **settings) as loop:
        steps = gather(loop, 60)
        assert loop.collector.timesteps == 180
    ages, endings = np.zeros(3), set()
    for each in steps:
        before, after = each.observations[VECTOR], each.next_observations[VECTOR]
        ages = np.where(each.first, 0, ages) + 1
        assert each.valid.all() and (each.rewards == 1).all()
        assert (abs(before[each.first]) <= 0.05).all()
        assert after[:, 0] == pytest.approx(before[:, 0] + 0.02 * before[:, 1], abs=1e-5)
        assert (each.terminated == (abs(after[:, 2]) > np.radians(12))).all()
        assert (each.ended == each.terminated | (ages == 12)).all()
        endings |= {*each.terminated[each.ended].tolist()}
    assert False in endings


def test_seeds_repeat_and_each_copy_has_its_own():
    with pool("CartPole-v1", 3) as envs:
        first, second, again, high = (envs.start(seed)[VECTOR] for seed in (5, 6, 5, 2**32 - 1))
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(first[1:], second[:2])
    assert len({*first[:, 0], *high[:, 0]}) == 6


def test_generations_bound_the_replay_and_never_repeat_an_episode(short_generations):
    starts = []
    with pool("Pendulum-v1", 2) as envs:
        envs.start(0)
        for _ in range(30):
            for _ in range(5):
                envs.step(np.ones((2, 1), np.float32))
            starts += envs.reset([0, 1])[VECTOR][:, 0].tolist()
            assert len(envs._pools) == 1 and max(map(len, envs.snapshot()["actions"])) <= 7 + 5
    assert len({*starts}) == 60


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_snapshot_may_come_on_either_side_of_a_reset(short_generations, is_reset):
    actions, keywords = np.ones((2, 1), np.float32), {"max_episode_steps": 3}
    with pool("Pendulum-v1", 2, keywords) as envs, pool("Pendulum-v1", 2, keywords) as restored:
        envs.start(0)
        for _ in range(6):
            latest = [envs.step(actions) for _ in range(3)][-1].observations
            if is_reset:
                latest = envs.reset([0, 1])
            np.testing.assert_equal(restored.restore(envs.snapshot())[0], latest)
            if not is_reset:
                np.testing.assert_equal(restored.reset([0, 1]), envs.reset([0, 1]))


@pytest.mark.parametrize(
    ("algo", "name", "needs"),
    [
        ("ppo", "CartPole-v1", "gymnasium"),
        ("ppo", "MiniGrid-Dynamic-Obstacles-5x5-v0", "minigrid"),
        slow("dqn", "FrozenLake-v1", "gymnasium"),
        slow("sac", "Hopper-v5", "mujoco"),
        slow("ppo", "LunarLander-v3", "Box2D"),
        slow("ppo", "BipedalWalker-v3", "Box2D"),
    ],
)
def test_resume_is_exact(algo, name, needs, short_generations, capsys):
    pytest.importorskip(needs)
    settings = {"n_envs": 3, "env_kwargs": {"max_episode_steps": 30}, **POOL}
    assert_resumes_exactly(algo, lambda: name, **settings)
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_threads_do_not_change_a_run():
    pytest.importorskip("minigrid")
    runs = (train("ppo", DOOR_KEY, 2400, n_envs=8, num_threads=n, **POOL) for n in (1, 2))
    assert_same_run(*(run.path for run in runs))


def test_too_many_actions_cost_only_the_open_episodes(monkeypatch, capsys):
    monkeypatch.setattr("rollick.envs.vector.action_log.MAX_STEPS", 10)
    run = train("ppo", "CartPole-v1", 64, callback=At(30), **POOL)
    assert rollick.resume(run.path, callback=[]).timesteps == 64
    assert "too many to replay" in capsys.readouterr().err


@pytest.mark.parametrize(("before", "after"), [("envpool", "dummy"), ("dummy", "envpool")])
def test_a_run_goes_on_with_the_other_kind(before, after, capsys):
    pytest.importorskip("minigrid")
    settings = {"n_envs": 2, "minigrid": {"view_size": 3}, "vec_env": before}
    run = train("ppo", DOOR_KEY, 128, callback=At(50), **settings)
    assert rollick.resume(run.path, vec_env=after, callback=[]).timesteps == 128
    assert "truncated" in capsys.readouterr().err
    observation, _ = gymnasium.make(DOOR_KEY, agent_view_size=3).reset(seed=0)
    assert rollick.load(run.path).predict(observation)[0] in range(7)


def test_evaluation_is_on_gymnasiums_own():
    with assembled("ppo", "CartPole-v1", eval_freq=100, **POOL) as loop:
        assert loop.eval_envs.get_attr("gravity")[0] == 9.8


def test_the_training_pool_can_serve_for_evaluation():
    settings = {"n_envs": 2, "eval_env": "train", "eval_freq": 64, "eval_episodes": 2, **POOL}
    first, second = (train("ppo", "CartPole-v1", 128, **settings) for _ in range(2))
    assert len(table(first.path, "evaluations")) == 2
    assert_same_run(first.path, second.path)


def test_info_keywords_reach_the_episodes():
    settings = {"env_kwargs": {"max_episode_steps": 8}, "info_keywords": ["prob"], **POOL}
    run = train("ppo", "CliffWalking-v1", 16, **settings)
    assert [float(row["prob"]) for row in table(run.path, "episodes")] == [1, 1]


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        (lambda: gymnasium.make("CartPole-v1"), {}, "cannot run a function"),
        (gymnasium.make("CartPole-v1"), {}, "already made"),
        ("CartPole-v1", {"env_wrapper": "gymnasium.wrappers.FlattenObservation"}, "env_wrapper"),
        ("CartPoleNoVel-v1", {}, "the wrappers of CartPoleNoVel-v1"),
        ("CartPole-v1", {"env_kwargs": {"sutton_barto_reward": True}}, "env_kwargs sutton_barto"),
        ("CartPole-v1", {"env_kwargs": {"num_threads": 1}}, "num_threads"),
        ("CliffWalking-v1", {"env_kwargs": {"is_slippery": "yes"}}, "cannot make"),
        ("FrozenLake-v1", {"env_kwargs": {"is_slippery": False}}, "env_kwargs is_slippery"),
        ("CartPole-v1", {"action_mask": True}, "has no masks"),
        ("CartPole-v1", {"info_keywords": ["prob"]}, "has no 'prob'"),
        ("CartPole-v1", {"atari": True}, "does not show them"),
        ("rollick/Recall-v0", {}, "no counterpart"),
        ("phys2d/CartPole-v1", {}, "no counterpart"),
        ("Taxi-v4", {}, "no counterpart"),
        ("Blackjack-v1", {}, "usable"),
        (DOOR_KEY, {"minigrid": "pixels"}, "pixels"),
        (DOOR_KEY, {"minigrid": {"view_size": 9}}, "wider than 7"),
        (DOOR_KEY, {"env_kwargs": {"size": 7}}, "env_kwargs size"),
        ("MiniGrid-ObstructedMaze-1Dl-v0", {}, "not MiniGrid's"),
        ("MiniGrid-MultiRoom-N6-v0", {}, "wall the goal off"),
        ("BabyAI-GoToObj-v0", {}, "missions"),
        slow("ALE/Pong-v5", {"atari": False}, "atari is off"),
    ],
)
def test_what_cannot_apply_is_refused(env, settings, reason, tmp_path):
    for prefix, package in {"MiniGrid": "minigrid", "BabyAI": "minigrid", "ALE": "ale_py"}.items():
        if str(env).startswith(prefix):
            pytest.importorskip(package)
    with pytest.raises(InputError, match=reason):
        train("ppo", env, **POOL, **settings)
    assert not [*tmp_path.iterdir()]


def test_a_curriculum_is_refused():
    change = At(1, lambda training: training.set_env_attr("gravity", 5))
    with pytest.raises(rollick.RollickError, match="has no attributes or methods"):
        train("ppo", "CartPole-v1", callback=change, **POOL)


def test_without_the_package_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    with pytest.raises(InputError, match="the envpool extra"):
        train("ppo", "CartPole-v1", **POOL)


def ready(name="CartPole-v1", **config):
    return envpool.make_gymnasium(name, num_envs=3, seed=1, **config)


@pytest.mark.filterwarnings("error:EnvPool seeds")
def test_a_ready_pool_trains_resumes_and_is_evaluated_on():
    path, _ = assert_resumes_exactly("ppo", ready)
    assert all(float(row["return"]) == int(row["length"]) for row in table(path, "episodes"))
    assert len(rollick.evaluate(rollick.load(path), ready(), episodes=4).lengths) == 4


def test_a_ready_pool_may_be_wrapped():
    run = train("ppo", gymnasium.wrappers.vector.TransformReward(ready(), lambda x: 2 * x))
    rows = table(run.path, "episodes")
    assert rows and all(float(row["return"]) == 2 * int(row["length"]) for row in rows)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: ready(batch_size=2), "asynchronous"),
        (lambda: ready(max_num_players=2), "several players"),
        (lambda: ready(DOOR_KEY, agent_view_size=9), "views of 7 by 7"),
        (lambda: envpool.make_dm("CartPole-v1"), "make_gymnasium"),
        (lambda: ready, "make_gymnasium"),
    ],
)
def test_ready_pools_that_cannot_work_are_refused(make, reason):
    with pytest.raises(InputError, match=reason):
        train("ppo", make())
