"""Compiled environments: against Gymnasium's, and whole spans against single steps."""

import functools
import math
import re

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import rollick
from rollick.agents.base import SpanLimits
from rollick.agents.off_policy.base import OffPolicy
from rollick.agents.off_policy.direct import DirectSteps
from rollick.arrays import VECTOR
from rollick.data.sampler import Sampler
from rollick.envs.building import Recipe, build_envs
from rollick.envs.vector.group import EnvFailure
from rollick.recording.threads import torch_team
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint
from rollick.training.collector import Collector

from helpers import At, assembled, assert_same_run, slow, table, train


class Counter(rollick.CompiledEnv):
    """Sees its step and its last action. At step 7 of an episode it goes wrong as it was told."""

    observation_space, state_size = spaces.Box(-99, 99, (2,)), 2

    def __init__(self, fault=0, actions=None):
        self.constants, self.action_space = [fault], actions or spaces.Discrete(3, start=-1)

    @staticmethod
    def begin(state, constants, random):
        state[1] = random.integers(-1, 2)

    @staticmethod
    def advance(state, action, constants, random):
        state[0], state[1] = state[0] + 1, action[0]
        fault = constants[0] if state[0] == 7 else 0
        if fault == 1:
            state[1] = math.nan
        if fault == 3:
            state[2] = 0
        return math.inf if fault == 2 else action[0], state[0] == 9

    @staticmethod
    def observe(state, constants, observation):
        observation[0], observation[1] = state


class EveryStep(rollick.Callback):
    def on_step(self, training):
        pass


@pytest.mark.parametrize(
    ("name", "keywords", "steer"),
    [
        ("CartPole-v1", {}, None),
        ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 20}, None),
        ("Pendulum-v1", {"g": 7.0}, 2),
        ("Acrobot-v1", {}, 5),
        slow("MountainCar-v0", {}, 1),
        slow("MountainCarContinuous-v0", {"goal_velocity": 0.02}, 1),
    ],
)
def test_each_task_follows_gymnasium_step_for_step(name, keywords, steer):
    ours = build_envs(name, 1, Recipe(keywords=keywords), kind="compiled")
    theirs, random, endings = gymnasium.make(name, **keywords), np.random.default_rng(0), set()
    seen, expected = ours.start(3)[VECTOR][0], theirs.reset(seed=3)[0]
    for _ in range(1500):
        np.testing.assert_allclose(seen, expected, atol=2e-6, rtol=1e-6)
        # Chaos would blow rounding up, so each step starts from the same state.
        ours.copies.states[0] = theirs.unwrapped.state
        action = ours.action_layout.sample(1, random)
        if steer and random.random() < 0.8:  # Pushing along the motion reaches limits and goals.
            push = np.sign(expected[steer])
            action[:] = 3 * push if ours.action_layout.is_continuous else 1 + push
        outcome, wanted = ours.step(action), theirs.step(ours.action_layout.split(action)[0])
        seen, expected = outcome.observations[VECTOR][0], wanted[0]
        assert outcome.rewards[0] == pytest.approx(wanted[1], abs=1e-6)
        assert (outcome.terminated[0], outcome.truncated[0]) == (wanted[2], any(wanted[2:4]))
        if outcome.truncated[0]:
            np.testing.assert_allclose(seen, expected, atol=2e-6, rtol=1e-6)
            endings.add(wanted[2])
            seen, expected = ours.reset([0])[VECTOR][0], theirs.reset()[0]
    assert (name != "Pendulum-v1") in endings


SHORT = {"max_episode_steps": 16}
LONG = {"n_steps": 50, "batch_size": 150, "net_arch": [8]}
TRANSFORMER = {"kind": "trxl", "dim": 4, "length": 4, "shared": True}


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("ppo", "CartPole-v1", {"env_kwargs": SHORT, "eval_freq": 250}),
        ("ppo", "Pendulum-v1", {"normalize": True, "masked_indices": [2], "save_freq": 100}),
        ("a2c", "Acrobot-v1", {"curiosity": {"warm_up_rollouts": 1}}),
        ("reinforce", "CartPole-v1", {"n_steps": 30}),
        ("ppo", "CartPole-v1", LONG | {"memory": {"kind": "lstm", "dim": 4, "shared": True}}),
        ("a2c", "CartPole-v1", {"n_steps": 50, "memory": TRANSFORMER}),
        slow("ppo", "CartPole-v1", {"memory": {"kind": "gru", "dim": 4, "layers": 2}}),
        ("ppo", "Pendulum-v1", LONG | {"use_sde": True}),
        ("ppo", "Pendulum-v1", LONG | {"use_sde": True, "sde_sample_freq": 7, "save_freq": 100}),
        ("a2c", "Pendulum-v1", {"n_steps": 50, "use_sde": True, "sde_sample_freq": 1}),
        ("a2c", "Pendulum-v1", {"n_steps": 20, "use_sde": True, "sde_sample_freq": 45}),
        ("reinforce", "Pendulum-v1", {"n_steps": 30, "use_sde": True, "sde_sample_freq": 9}),
        ("reinforce", "Pendulum-v1", {"n_steps": 30, "use_sde": True, "env_kwargs": SHORT}),
    ],
)
def test_spans_equal_single_steps_and_resume_exactly(monkeypatch, algo, env, settings):
    settings = settings | {"vec_env": "compiled", "n_envs": 3, "eval_episodes": 1}
    stepped = train(algo, env, 900, callback=EveryStep(), **settings)
    halted = train(algo, env, 900, callback=At(400), **settings)
    spans, span = [], Collector.span

    def counted(collector, plan):
        before, result = collector.timesteps, span(collector, plan)
        spans.append((collector.timesteps - before) // 3)
        return result

    monkeypatch.setattr(Collector, "span", counted)
    assert_same_run(stepped.path, train(algo, env, 900, **settings).path)
    assert sum(spans) == 300
    assert max(spans) > 4
    assert_same_run(stepped.path, rollick.resume(halted.path, callback=[]).path)
    short = train(algo, env, 200, **settings)
    rollick.resume(short.path, 900)
    assert table(short.path, "episodes") == table(stepped.path, "episodes")


@pytest.fixture
def spans(monkeypatch):
    """The steps in each span so far, and the updates within it."""
    counts, store = [], OffPolicy.store

    def counted(agent, transition):
        updates = store(agent, transition)
        counts.extend([(len(transition.valid), updates)] * (not transition.infos))
        return updates

    counted.__module__ = store.__module__
    monkeypatch.setattr(OffPolicy, "store", counted)
    return counts


GRU = {"kind": "gru", "dim": 4, "chunk_length": 4}
FALLING = {"learning_rate": "lin_0.01", "train_freq": 1}
BY_EPISODE = {"train_freq": [2, "episode"], "gradient_steps": 3}


@pytest.mark.parametrize(
    ("algo", "env", "settings", "updates_within"),
    [
        ("sac", "Pendulum-v1", FALLING | {"normalize": True, "n_steps": 3, "n_envs": 1}, True),
        ("sac", "Pendulum-v1", {"use_sde": True, "train_freq": 5, "gradient_steps": -1}, True),
        ("sac", "Acrobot-v1", FALLING | {"target_update_interval": 3, "buffer_size": 60}, True),
        ("td3", "Pendulum-v1", FALLING | {"noise_type": "ornstein-uhlenbeck"}, True),
        ("ddpg", "Pendulum-v1", FALLING | {"noise_type": "linear-normal", "eval_freq": 99}, True),
        ("tqc", "Pendulum-v1", {"train_freq": 2, "masked_indices": [1], "log_interval": 0}, True),
        ("dqn", "CartPole-v1", {"target_update_interval": 40, "exploration_fraction": 1}, True),
        ("dqn", "CartPole-v1", {"target_update_interval": 2, "tau": 0.1, "train_freq": 9}, False),
        ("dqn", "CartPole-v1", {"prioritized_replay": True, "buffer_size": 30}, False),
        ("dqn", "CartPole-v1", {"memory": GRU, "train_freq": 7}, False),
        ("dqn", "CartPole-v1", {"curiosity": {"warm_up_rollouts": 0}, "train_freq": 7}, False),
        ("sac", "Pendulum-v1", BY_EPISODE | {"use_sde": True}, False),
    ],
)
def test_a_replay_learners_spans_equal_single_steps(spans, algo, env, settings, updates_within):
    usual = {"vec_env": "compiled", "n_envs": 3, "env_kwargs": SHORT, "eval_episodes": 1}
    settings = usual | {"learning_starts": 20, "train_freq": 4, "gradient_steps": 1} | settings
    stepped = train(algo, env, 600, callback=EveryStep(), **settings)
    halted = train(algo, env, 600, callback=At(250), **settings)
    assert not spans
    whole = train(algo, env, 600, **settings)
    steps, updates = np.sum(spans, 0)
    assert steps > 400 and (updates > 15) == updates_within
    for path in (whole.path, rollick.resume(halted.path, callback=[]).path):
        assert_same_run(stepped.path, path)
        agents = (checkpoint.read(find_checkpoint(x), "training")[0] for x in (stepped.path, path))
        np.testing.assert_equal(*([each["agent"], each["updates"]] for each in agents))


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("sac", "Pendulum-v1", {"normalize": True, "n_steps": 3, "masked_indices": [1]}),
        ("td3", "Pendulum-v1", {"gradient_steps": 3, "policy_delay": 2}),
        ("dqn", "FrozenLake-v1", {"buffer_size": 40, "n_envs": 2}),
    ],
)
def test_sampling_within_the_kernel_equals_the_samplers(monkeypatch, algo, env, settings):
    calls, take = [], DirectSteps.take
    monkeypatch.setattr(DirectSteps, "take", lambda *given: calls.append(take(*given)))
    settings = {"learning_starts": 20, "train_freq": 4} | settings
    within = train(algo, env, **settings)
    assert len(calls) > 10
    monkeypatch.setattr(Sampler, "for_kernels", lambda _: None)
    assert_same_run(within.path, train(algo, env, **settings).path)


@pytest.mark.parametrize(
    ("event", "more"),
    [
        ("on_update", {}),
        ("on_episode", {}),
        ("on_episode", {"train_freq": 64, "prioritized_replay": True}),
        ("on_episode", {"train_freq": [3, "episode"]}),
    ],
)
def test_a_callback_sees_the_same_run_with_spans_as_without(spans, event, more):
    def seen(*others):
        def note(_, training, details):
            weights = float(training.policy.actor.parameters.values.sum())
            notes.append((training.timesteps, training.updates, weights))
            training.set_env_attr("_sutton_barto_reward", len(notes) % 2 == 1)

        notes, callbacks = [], [type("Watcher", (rollick.Callback,), {event: note})(), *others]
        settings = {"train_freq": 4, "learning_starts": 9, "target_update_interval": 500} | more
        train("dqn", "CartPole-v1", 300, vec_env="compiled", callback=callbacks, **settings)
        return notes

    assert seen(EveryStep()) == seen() and spans


def test_divergence_within_a_span_is_named():
    settings = {"learning_rate": "step_0.001_to_1e30_at_0.5", "learning_starts": 9, "train_freq": 1}
    with pytest.raises(rollick.TrainingError, match="diverged at step 1"):
        train("sac", "Pendulum-v1", 300, vec_env="compiled", **settings)


@pytest.mark.usefixtures("everything_is_shared_among_threads")
@pytest.mark.parametrize(
    ("algo", "settings"),
    [("ppo", {"n_steps": 5, "normalize": True}), ("dqn", {"learning_starts": 40, "train_freq": 2})],
)
def test_any_number_of_threads_steps_the_copies_alike(algo, settings):
    settings = settings | {"vec_env": "compiled", "n_envs": 35, "env_kwargs": SHORT}
    alone = train(algo, "CartPole-v1", 2100, num_threads=1, **settings)
    halted = train(algo, "CartPole-v1", 2100, num_threads=5, callback=At(700), **settings)
    assert_same_run(alone.path, rollick.resume(halted.path, callback=[], num_threads=3).path)


def test_blocks_of_copies_draw_apart_and_a_stored_single_block_stays_one():
    envs, single = (build_envs("CartPole-v1", size, kind="compiled") for size in (24, 8))
    starts = envs.start(5)[VECTOR]
    assert len(np.unique(starts)) == starts.size and (starts[:8] == single.start(5)[VECTOR]).all()
    stored = envs.snapshot()
    del stored["other_randoms"]
    envs.restore(stored)
    assert (envs.reset([23])[VECTOR] == single.reset([0])[VECTOR]).all()


def test_an_exception_on_another_thread_is_named():
    envs = build_envs(lambda: Counter(3), 16, kind="compiled")
    envs.use_threads(torch_team(2))
    envs.start(0)
    envs.copies.states[8:, 0] = 6
    with pytest.raises(EnvFailure, match="IndexError"):
        envs.step(np.zeros((16, 1)))


def test_evaluation_is_on_gymnasiums_own_environment():
    with assembled("ppo", "CartPole-v1", vec_env="compiled", eval_freq=10) as loop:
        assert type(loop.eval_envs).__name__ == "SeparateEnvs"


@pytest.mark.parametrize("actions", [spaces.Discrete(3, start=-1), spaces.Box(-0.5, 0.25, (1,))])
def test_an_environment_of_your_own_gets_members_of_its_space(actions):
    check_env(Counter(actions=actions), skip_render_check=True)
    with assembled("ppo", lambda: Counter(actions=actions), vec_env="compiled", n_envs=2) as loop:
        steps, episodes = loop.collector.span(
            functools.partial(loop.agent.plan_span, limits=SpanLimits(99))
        )
    counts, taken = steps.next_observations[VECTOR].T
    assert counts[::2].tolist() == [*range(1, 10), *range(1, 8)]
    assert (counts - steps.observations[VECTOR][:, 0] == 1).all()
    assert (taken.min(), taken.max()) == ((-0.5, 0.25) if actions.shape else (-1, 1))
    assert [(end, each.env_index, each.length) for end, each in episodes] == [
        (18, 0, 9),
        (18, 1, 9),
    ]
    assert episodes[1][1].total_reward == pytest.approx(taken[1:18:2].sum())


@pytest.mark.parametrize("callback", [[], EveryStep()])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, r"env 0 .* at step 7: .*nan"),
        (2, "env 0 .* at step 7: reward is inf"),
        (3, "IndexError"),
    ],
)
def test_a_fault_is_named_and_pollutes_nothing(fault, message, callback):
    with pytest.raises(rollick.TrainingError, match=message):
        train("ppo", lambda: Counter(fault), vec_env="compiled", normalize=True, callback=callback)
    assert np.isfinite(rollick.load("logs/ppo/Counter_1").preprocessor.state()["moments"]).all()


class Uncompilable(Counter):
    @staticmethod
    def begin(state, constants, random):
        state[0] = re.compile("a").groups


class Swapped(Counter):
    @staticmethod
    def advance(state, action, constants, random):
        return state[0] > 1, 1.0


class Overridden(Counter):
    def step(self, action):
        return super().step(action)


def long_pole():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.length = 5
    return env


class Stateless(Counter):
    state_size = None


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("FrozenLake-v1", "FrozenLake-v1 is none of them"),
        ("CartPoleNoVel-v1", "the wrapper Masked"),
        (Uncompilable, "Numba cannot compile Uncompilable.begin"),
        (Swapped, "the reward and then a flag"),
        (Overridden, "would skip Overridden's own step"),
        (long_pole, "Gymnasium's length, and not your 5"),
        (Stateless, "needs a state_size"),
        (Counter(), "already made"),
    ],
)
def test_what_cannot_be_compiled_is_refused(env, message):
    with pytest.raises(rollick.InputError, match=message):
        train("ppo", env, vec_env="compiled")
