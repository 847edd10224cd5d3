"""How episodes end, and what a transition holds."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import rollick
from rollick.arrays import VECTOR
from rollick.data.normalizers import RewardScaler
from rollick.data.preprocessor import Preprocessor
from rollick.envs.building import build_envs
from rollick.envs.spaces.observations import ObservationLayout
from rollick.training.collector import Collector

from helpers import assert_same_run, table, train, weights
from probes import Counter, Echo, Faulty


def two_counters(mode, kind=SyncVectorEnv):
    return kind([lambda: Counter(3), lambda: Counter(5)], autoreset_mode=mode)


def collect(env, steps, frame_stack=1, clip=None):
    envs = build_envs(env)
    preprocessor = Preprocessor(envs.observation_layout, frame_stack, clip)
    collector = Collector(envs, preprocessor, 0, learns=True)
    actions = np.zeros((envs.size, 1), np.float32)
    results = [collector.step(lambda inputs, carry, first: (actions, carry)) for _ in range(steps)]
    return (
        collector,
        [step for step, _ in results],
        [each for _, ended in results for each in ended],
    )


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.filterwarnings("ignore:.*fork")
def test_every_transition_goes_from_k_to_k_plus_one(mode, kind):
    envs = two_counters(mode, kind)
    collector, steps, episodes = collect(envs, 24)
    envs.close()
    for index, length in enumerate([3, 5]):
        own = [step for step in steps if step.valid[index]]
        counts = [number % length for number in range(len(own))]
        assert [step.observations[VECTOR][index, 0] for step in own] == counts
        assert [step.next_observations[VECTOR][index, 0] - 1 for step in own] == counts
        assert [step.ended[index] for step in own] == [count == length - 1 for count in counts]
    assert collector.timesteps == (38 if mode == AutoresetMode.NEXT_STEP else 48)
    assert {episode[:3] for episode in episodes} == {(0, 3.0, 3), (1, 5.0, 5)}


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_reset_steps_enter_no_count_or_return(algo, backend, mode):
    run = train(algo, two_counters(mode), 60, backend=backend)
    rows = table(run.path, "episodes")
    assert {(row["return"], row["length"]) for row in rows} == {("3.0", "3"), ("5.0", "5")}
    assert 0 <= run.timesteps - sum(int(row["length"]) for row in rows) <= 6


def test_reset_steps_enter_no_loss(algo, backend):
    class NoisyResets(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, np.where(rewards == 0, 1e6, rewards), *rest

    envs = two_counters(AutoresetMode.NEXT_STEP)
    runs = [
        train(algo, each, backend=backend, normalize=True) for each in (envs, NoisyResets(envs))
    ]
    assert_same_run(runs[0].path, runs[1].path)


def test_a_rollout_of_nothing_but_a_reset_step_is_no_update():
    run = train("a2c", SyncVectorEnv([Counter]), 9, n_steps=1, log_interval=1)
    assert [int(row["timesteps"]) for row in table(run.path, "metrics")] == list(range(1, 10))


def test_a_natively_vectorised_environment_trains():
    run = train("ppo", gymnasium.make_vec("CartPole-v1", 4), 600)
    assert run.path.name == "CartPole-v1_1"
    assert all(float(row["return"]) == int(row["length"]) for row in table(run.path, "episodes"))


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_success_is_read_from_the_last_step_of_an_episode(mode):
    envs = SyncVectorEnv(
        [lambda: Echo(spaces.Discrete(2), [0, 0]), lambda: Echo(spaces.Discrete(2), [1, 1])],
        autoreset_mode=mode,
    )
    assert {(each.env_index, each.success) for each in collect(envs, 4)[2]} == {
        (0, True),
        (1, False),
    }


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_a_frame_stack_never_reaches_into_the_last_episode(mode):
    steps = [step for step in collect(two_counters(mode), 8, frame_stack=3)[1] if step.valid[0]][:5]
    assert [step.inputs[VECTOR][0].tolist() for step in steps] == [
        [0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0], [0, 0, 1],
    ]  # fmt: skip
    assert steps[2].next_inputs[VECTOR][0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_environment_may_reuse_its_observation_array(dtype):
    class Reuser(Counter):
        shared = np.zeros(1, dtype)

        def observe(self):
            self.shared[0] = self.count
            return self.shared

    _, steps, _ = collect(Reuser, 4)
    assert [step.observations[VECTOR].item() for step in steps] == [0, 1, 2, 0]
    assert [step.next_observations[VECTOR].item() for step in steps] == [1, 2, 3, 1]
    assert steps[0].inputs[VECTOR].dtype == np.float32


def test_copies_that_share_one_observation_array_are_told_apart():
    class Sharer(Counter):
        shared = np.zeros(1, np.float32)

        def observe(self):
            self.shared[0] = self.np_random.random()
            return self.shared

    envs = build_envs(Sharer, 2)
    started = envs.start(0)[VECTOR]
    stepped = envs.step(np.zeros((2, 1), np.float32)).observations[VECTOR]
    assert started[0] != started[1]
    assert stepped[0] != stepped[1]


def test_statistics_are_those_of_the_data_even_far_from_zero():
    data = np.random.default_rng(0).normal(1000, 3, (5000, 1)).astype(np.float32)
    preprocessor = Preprocessor(ObservationLayout(spaces.Box(-np.inf, np.inf, (1,))), 1, 10.0)
    preprocessor.observe({VECTOR: data})
    scores = preprocessor.inputs({VECTOR: data})[VECTOR]
    np.testing.assert_allclose(scores, (data - data.mean()) / data.std(), atol=0.01)
    assert preprocessor.inputs({VECTOR: 0 * data})[VECTOR].min() == -10


def test_categories_are_one_hot_in_every_frame_and_never_normalised():
    space = spaces.Tuple([spaces.Discrete(3, start=10), spaces.Box(-9, 9, (1,))])
    layout = ObservationLayout(space)
    preprocessor = Preprocessor(layout, 2, 0.5)
    frames = preprocessor.push(preprocessor.begin(layout.pack((12, [4]))), layout.pack((10, [-4])))
    assert preprocessor.inputs(frames)[VECTOR].tolist() == [[0, 0, 1, 0.5, 1, 0, 0, -0.5]]


def test_rewards_are_divided_by_the_deviation_of_their_discounted_sum():
    scaler, yes = RewardScaler(1, gamma=0.5, clip=10.0), np.ones(1, bool)
    scaled = [scaler(np.array([2.0]), yes & first, yes)[0] for first in (True, False, False, True)]
    assert scaled[0] == 10
    assert scaled[-1] == pytest.approx(2 / np.std([2, 3, 3.5, 2]), rel=1e-3)


@pytest.mark.parametrize("vec_env", ["dummy", "subproc"])
@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("nan", r"observation\[0\] is nan"),
        ("reward", "reward is inf"),
        ("raise", r"it raised ZeroDivisionError: the motor is gone \(probes.py, line"),
    ],
)
def test_a_faulty_environment_is_named_with_its_step_and_field(vec_env, fault, problem, tmp_path):
    with pytest.raises(rollick.TrainingError, match=f"env 2 .* at step 37: {problem}"):
        train("ppo", lambda: Faulty(fault), n_envs=3, vec_env=vec_env, normalize=True, save_freq=96)
    path = tmp_path / "logs/ppo/Faulty_1"
    assert '"status": "failed"' in (path / "run.json").read_text()
    np.testing.assert_array_equal(weights(path), weights(path, 96))


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("shape", r"observation has shape \(3,\)"),
        ("none", "observation is None"),
        ("rewards", "reward is array.*not one number"),
        ("no reward", "reward is None"),
    ],
)
def test_malformed_results_are_named_too(fault, problem):
    with pytest.raises(rollick.TrainingError, match=f"env 2 .* at step 37: {problem}"):
        train("a2c", lambda: Faulty(fault), n_envs=3)


def test_nothing_of_a_faulty_step_reaches_the_statistics():
    collector, _, _ = collect(lambda: Faulty("nan", victim=0), 36, clip=10.0)
    before = collector._preprocessor.state()["moments"].copy()
    with pytest.raises(rollick.TrainingError):
        collector.step(lambda inputs, carry, first: (np.zeros((1, 1), np.float32), carry))
    np.testing.assert_array_equal(collector._preprocessor.state()["moments"], before)


def test_a_worker_that_dies_is_named():
    with pytest.raises(rollick.TrainingError, match=r"env 1 .* died with exit status 7"):
        train("a2c", lambda: Faulty("die", victim=1), n_envs=2, vec_env="subproc", n_workers=2)


@pytest.mark.parametrize("rate", [1e12, 1e300])
def test_a_diverging_loss_stops_the_run_and_keeps_a_good_checkpoint(algo, backend, rate, tmp_path):
    with pytest.raises(rollick.TrainingError, match=r"diverged at step \d+.*Lower learning_rate"):
        train(algo, "Pendulum-v1", 2000, learning_rate=rate, backend=backend, autosave_seconds=0)
    assert np.isfinite(weights(tmp_path / "logs" / algo / "Pendulum-v1_1")).all()


def test_subprocesses_give_the_same_run_as_one_process():
    options = {"n_envs": 3, "eval_freq": 100, "eval_episodes": 2}
    runs = [train("ppo", "CartPole-v1", vec_env=kind, **options) for kind in ("dummy", "subproc")]
    assert_same_run(runs[0].path, runs[1].path)
    assert runs[0].evaluation == runs[1].evaluation
