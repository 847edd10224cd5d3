"""Whatever ordinary environments return, and whatever they do to the process."""

import os
import sys
from collections import deque
from decimal import Decimal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rollick
from rollick.arrays import VECTOR
from rollick.envs.building import build_envs
from rollick.envs.spaces.observations import ObservationLayout
from rollick.training import evaluation

from helpers import assert_same_run, table, train
from probes import Counter


def tracked(value, dtype=torch.float32):
    """A tensor that some network has just computed."""
    return torch.tensor(np.asarray(value), dtype=dtype) + torch.zeros((), requires_grad=True)


class Tensors(gymnasium.Wrapper):
    def reset(self, **arguments):
        return tracked(self.env.reset(**arguments)[0]), None

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        flags = torch.tensor(terminated), torch.tensor([truncated])
        return tracked(observation), tracked([reward]), *flags, {"is_success": tracked(1)}


class VectorTensors(VectorWrapper):
    def reset(self, **arguments):
        return tracked(self.env.reset(**arguments)[0]), None

    def step(self, actions):
        observations, rewards, terminated, truncated, _ = self.env.step(actions)
        flags = torch.tensor(terminated)[:, None], torch.tensor(truncated)
        return tracked(observations), tracked(rewards, torch.bfloat16), *flags, None


def test_tensors_train_and_resume_like_arrays():
    run = train("ppo", "CartPole-v1", 100, env_wrapper=Tensors)
    rollick.resume(run.path, 200)
    plain = train("ppo", "CartPole-v1", 200).path
    assert [{**row, "success": "1"} for row in table(plain, "episodes")] == table(
        run.path, "episodes"
    )


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
def test_a_vector_env_of_tensors(mode):
    def make():
        return SyncVectorEnv([Counter, lambda: Counter(5)], autoreset_mode=mode)

    assert_same_run(train("ppo", make()).path, train("ppo", VectorTensors(make())).path)


def test_predict_takes_tensors_and_names_a_misplaced_episode_start():
    policy = rollick.load(train("ppo", "Pendulum-v1", 16, frame_stack=2).path)
    batch, starts = np.eye(3, dtype=np.float32), np.array([1, 0, 0])
    _, state = policy.predict(batch[::-1])
    np.testing.assert_array_equal(
        policy.predict(tracked(batch), state, episode_start=tracked(starts))[0],
        policy.predict(batch, state, episode_start=starts)[0],
    )
    with pytest.raises(rollick.InputError, match="episode_start="):
        policy.predict(batch, state, starts == 1)


def test_loaded_policies_sample_from_torchs_generator():
    path = train("ppo", "Pendulum-v1", 16).path

    def draw():
        return rollick.load(path).predict(np.zeros(3), deterministic=False)[0].item()

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert draw() == first != second


@pytest.mark.parametrize(
    ("space", "given", "packed"),
    [
        (spaces.Box(0, 9, (1,)), 3.0, [3]),
        (spaces.Box(0, 9, ()), [[3]], [3]),
        (spaces.Box(0, 9, (2,)), np.array([[1], [2]]), [1, 2]),
        (spaces.Discrete(3, start=1), np.array([2]), [1]),
        (spaces.Box(0, 9, (3,)), np.array([True, 2, Decimal("0.5")], object), [1, 2, 0.5]),
        (spaces.Box(0, 9, (2,)), deque([tracked(1), tracked(2)]), [1, 2]),
        (spaces.Box(0, 9, (2,)), [1, np.array([2])], [1, 2]),
        (spaces.Dict(a=spaces.Box(0, 9, (1,)), b=spaces.Discrete(2)), {"a": 4, "b": [1]}, [4, 1]),
    ],
)
def test_harmless_differences_from_the_space(space, given, packed):
    layout = ObservationLayout(space)
    assert layout.pack(given)[VECTOR].tolist() == layout.read(given)[0][VECTOR].tolist() == [packed]


@pytest.mark.parametrize(
    "given",
    [np.zeros((2, 3)), np.zeros(6), np.full((3, 2), None), np.full((3, 2), "1"), np.eye(3, 2) * 1j],
)
def test_other_differences_are_refused(given):
    with pytest.raises(ValueError, match=r"has shape|not numbers"):
        ObservationLayout(spaces.Box(0, 9, (3, 2))).pack(given)


@pytest.mark.parametrize("false", [[False], (0,), None, "False", np.nan, {"__all__": False}])
def test_an_episode_ends_only_on_a_flag_that_is_true(false):
    class Flagging(Counter):
        def step(self, action):
            observation, reward, terminated, _, info = super().step(action)
            return observation, reward, terminated, false, info

    if isinstance(false, list | tuple | None):
        run = rollick.resume(train("ppo", Flagging, 17).path, 30, env=Flagging)
        assert [row["length"] for row in table(run.path, "episodes")] == ["3"] * 10
    else:
        with pytest.raises(rollick.TrainingError, match="must each be one boolean"):
            train("ppo", Flagging)


def test_a_vector_env_of_ones_own_with_odd_members():
    class Own(SyncVectorEnv):
        def call(self, name):
            raise AttributeError(name)

        def step(self, actions):
            info = {"is_success": np.ones(2), "_is_success": True}
            return *super().step(actions)[:3], [None, None], info

    assert {row["success"] for row in table(train("ppo", Own([Counter] * 2)).path, "episodes")} == {
        "1"
    }


def showing(space, observation):
    members = {"observation_space": space, "observe": lambda self: observation}
    return type("Showing", (Counter,), members)


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(0, 1, (2,), np.int32), 0.75),
        (spaces.Box(0, 9, (2,), np.uint8), -1),
        (spaces.MultiBinary(2), 0.5),
    ],
)
def test_values_that_the_declared_type_would_destroy_are_kept_and_named(space, value, capsys):
    data = rollick.collect(None, showing(space, np.full(2, value)), 9)
    assert (np.load(data.path)["observations"] == value).all()
    assert capsys.readouterr().err.count(f"the {space.dtype} of its space cannot hold") == 1


def test_pixels_from_zero_to_one_in_a_uint8_image_get_a_warning(capsys):
    layout = ObservationLayout(spaces.Box(0, 255, (8, 8, 3), np.uint8))
    layout.pack(np.full((8, 8, 3), 7.0))
    assert not capsys.readouterr().err
    layout.pack(np.full((8, 8, 3), 0.5))
    assert "cut to whole numbers" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("info", "rate"),
    [
        ({"is_success": np.float32(1)}, 1),
        ({"is_success": [True, False]}, 0),
        *(({"is_success": each}, 0) for each in ("False", np.nan, 0.3, [], {"a": 1})),
        ({"success": 1}, 1),
        ({"success": 1, "is_success": False}, 0),
        ({"success": "solver converged"}, None),
        (None, None),
    ],
)
def test_only_a_truth_value_is_a_success(info, rate):
    class Telling(Counter):
        def step(self, action):
            return *super().step(action)[:4], info

    assert train("ppo", Telling, 16, eval_freq=16).evaluation.success_rate == rate


@pytest.mark.parametrize("generator", [np.random, np.random.RandomState(0)])
def test_an_older_kind_of_np_random(generator):
    class Legacy(Counter):
        def reset(self, *, seed=None, options=None):
            self.np_random, self.count = generator, 0
            return self.observe(), {}

    assert rollick.resume(train("ppo", Legacy, 20).path, 40, env=Legacy).timesteps == 40


def foreign(module, name="Thing"):
    return type(name, (type(name, (), {"__module__": module}),), {})()


class OldStep(Counter):
    def step(self, action):
        return self.observe(), 1.0, False, {}


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        (foreign("gym.core"), "Shimmy"),
        (lambda: foreign("gym.core"), "Shimmy"),
        (showing(foreign("gym.spaces.box"), None), "old gym package"),
        (type("Old", (Counter,), {"action_space": foreign("gym.spaces")}), "old gym package"),
        (type("Old", (Counter,), {"reset": lambda self, seed: np.zeros(1)}), "Shimmy"),
        (type("Old", (Counter,), {"reset": lambda self: np.zeros(1)}), "Shimmy"),
        (OldStep, "Shimmy"),
        (foreign("stable_baselines3.common.vec_env"), "VecEnv is not Gymnasium's"),
    ],
)
def test_other_libraries_are_named(env, advice):
    with pytest.raises(rollick.RollickError, match=advice):
        train("ppo", env)


@pytest.mark.parametrize("when", ["__init__", "step"])
def test_an_environment_may_change_the_working_folder(when, tmp_path):
    (elsewhere := tmp_path / "simulator").mkdir()

    def moving(self, *arguments):
        os.chdir(elsewhere)
        return getattr(Counter, when)(self, *arguments)

    env, seen = type("Moving", (Counter,), {when: moving}), []
    options = {"eval_freq": 30, "tensorboard_log": "board", "save_replay_buffer": "replay.npz"}
    run = train("dqn", env, 40, callback=lambda now: seen.append(now.path.is_dir()), **options)
    rollick.resume(run.path, 50, env=env, callback=[])
    rollick.collect(None, env, 5, "data/steps.npz")
    assert Path.cwd() == tmp_path
    assert seen and all(seen)
    assert not list(elsewhere.iterdir())
    assert {each.name for each in tmp_path.iterdir()} >= {"board", "replay.npz", "data", "logs"}
    assert len(table(run.path, "episodes")) == 16


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("ppo", {"memory": "gtrxl", "curiosity": {"warm_up_rollouts": 1}}),
        ("sac", {"backend": "kernels"}),
    ],
)
def test_torchs_modes_belong_to_the_environment(algo, options):
    class Meddling(gymnasium.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            torch.set_default_dtype(torch.float64)
            torch.set_grad_enabled(False)

        def step(self, action):
            assert (torch.ones(1).dtype, torch.is_grad_enabled()) == (torch.float64, False)
            return self.env.step(action)

    options = options | {"eval_freq": 48, "eval_episodes": 1, "learning_rate": 1e-3}
    options |= {"env_kwargs": {"max_episode_steps": 9}}
    plain = train(algo, "Pendulum-v1", 48, **options)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            run = train(algo, "Pendulum-v1", 30, env_wrapper=Meddling, **options)
        assert rollick.resume(run.path, 48, env_wrapper=Meddling).evaluation == plain.evaluation
        assert rollick.load(run.path).predict(np.zeros(3))[0].dtype == np.float32
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
    assert_same_run(plain.path, run.path)


@pytest.mark.parametrize("name", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_whose_statistics_cannot_be_saved_gets_a_warning(name, capsys):
    envs = getattr(gymnasium.wrappers.vector, name)(SyncVectorEnv([Counter]))
    for env in (envs, lambda: getattr(gymnasium.wrappers, name)(Counter())):
        train("ppo", env, 16)
        assert f"wrapped in {name}" in capsys.readouterr().err


@pytest.mark.parametrize("terminates", [True, False])
@pytest.mark.parametrize("is_shared", [True, False])
def test_copies_that_share_a_simulator_get_a_warning(is_shared, terminates, capsys):
    class OneWorld(Counter):
        world = [0]  # noqa: RUF012
        count = property(lambda self: self.world[0], lambda self, n: self.world.__setitem__(0, n))

    def make():
        env = (OneWorld if is_shared else Counter)(40, terminates)
        return gymnasium.wrappers.TimeLimit(env, 40)

    train("ppo", make, 120, eval_freq=50, eval_episodes=1)
    assert ("share one simulator" in capsys.readouterr().err) == is_shared


@pytest.mark.parametrize("settings", [{"eval_freq": 9}, {"n_envs": 2}])
def test_a_simulator_that_runs_only_once_is_told_how_to_share(settings):
    licences = iter([True])

    class Licensed(Counter):
        def __init__(self):
            super().__init__(3 * next(licences))

    with pytest.raises(rollick.InputError, match="eval_env=train"):
        train("ppo", Licensed, **settings)


def test_an_id_that_a_notebook_registered_by_name_reaches_the_workers(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Cell", Counter, raising=False)
    spec = gymnasium.envs.registration.EnvSpec("Cell-v0", "__main__:Cell")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert train("ppo", spec.id, 16, vec_env="subproc").timesteps == 16


def test_a_stuck_policy_costs_no_more_evaluation_than_training(monkeypatch):
    monkeypatch.setattr(evaluation, "STEP_LIMIT", 50)
    run = train("ppo", lambda: Counter(10**9), 160, eval_freq=20)
    rows = [(row["timesteps"], row["episodes"]) for row in table(run.path, "evaluations")]
    assert rows == [("20", "1"), ("80", "1"), ("140", "1"), ("160", "1")]


def test_an_endless_episode_still_has_metrics():
    run = train("dqn", lambda: Counter(10**9), 2100, train_freq=50, normalize=True)
    assert [row["timesteps"] for row in table(run.path, "metrics")] == ["50", "1100"]


def test_minigrids_view_size_wrapper_keeps_the_categories():
    wrapper = pytest.importorskip("minigrid.wrappers").ViewSizeWrapper

    def make():
        return wrapper(gymnasium.make("MiniGrid-Empty-5x5-v0", max_steps=9), 5)

    space = rollick.load(train("ppo", make, 16).path).observation_space["image"]
    assert (space.shape, space.nvec[0, 0].tolist()) == ((5, 5, 3), [11, 6, 4])

    def as_pixels():
        return gymnasium.wrappers.FilterObservation(make(), ["image"])

    run = train("ppo", as_pixels, 16)
    rollick.resume(run.path, 32, env=make)
    assert_same_run(run.path, train("ppo", as_pixels, 32).path)
    assert rollick.evaluate(rollick.load(run.path), make, 1).episodes == 1


def test_closing_one_memory_gym_copy_leaves_the_others_running():
    pytest.importorskip("memory_gym")
    first, second = (build_envs("MortarMayhem-Grid-v0") for _ in range(2))
    first.start(0)
    second.close()
    assert first.step(np.zeros((1, 1), np.float32)).observations["image0"].any()
