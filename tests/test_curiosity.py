"""Random Network Distillation."""

import functools
import math
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick.arrays import VECTOR
from rollick.data.rollout import Batch
from rollick.runs import checkpoint
from rollick.runs.settings import new_settings
from rollick.settings.curiosity import Stream
from rollick.settings.flag_values import parse_pairs

from bit_flipping import BitFlipping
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
    weights,
)
from probes import Constant, Counter, Sampler

SMALL = {"warm_up_rollouts": 1, "net_arch": [16], "embedding": 8}
PIXELS = spaces.Box(0, 255, (12, 12, 1), np.uint8)


def vectors(values):
    return {VECTOR: np.array(values, np.float32)}


def pay_the_observation(loop, monkeypatch):
    """Makes each raw bonus the observation's first entry, and leaves the predictor alone."""
    distillation = loop.agent.context.rewards.distillation
    monkeypatch.setattr(distillation, "errors", lambda given: (given[VECTOR][:, 0], None))
    monkeypatch.setattr(distillation, "fit", lambda *_: 0.0)
    return loop.agent.context.rewards


def stored(run):
    (state,) = checkpoint.read(run.path / "checkpoints/last.safetensors", "training")
    return state["rewards"]["distillation"]


def test_the_running_return_goes_along_time_and_into_the_next_rollout(monkeypatch):
    class Zero(Counter):
        def observe(self):
            return np.zeros(1, np.float32)

    envs = SyncVectorEnv([lambda: Constant(2), Zero], autoreset_mode=AutoresetMode.SAME_STEP)
    with assembled("ppo", envs, n_envs=2, curiosity={"int_gamma": 0.5}) as loop:
        rewards = pay_the_observation(loop, monkeypatch)
        gather(loop, 3)
        bonuses = rewards.of_rollout(loop.agent.rollout.take())[..., 1]
        assert rewards.scaler.state()["sums"].tolist() == [1.75, 0]
        deviation = np.std([1, 1.5, 1.75, 0, 0, 0])
        np.testing.assert_allclose(bonuses, [[1 / deviation, 0]] * 3, rtol=1e-4)
        gather(loop, 1)
        rewards.of_rollout(loop.agent.rollout.take())
        assert rewards.scaler.state()["sums"].tolist() == [1.875, 0]


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_bonus_is_for_the_true_next_observation_and_its_newest_frame(mode, monkeypatch):
    envs = SyncVectorEnv([Counter], autoreset_mode=mode)
    with assembled("ppo", envs, curiosity="rnd", frame_stack=3, normalize=True) as loop:
        rewards = pay_the_observation(loop, monkeypatch)
        gather(loop, 7)
        batch = loop.agent.rollout.take()
        bonuses = rewards.of_rollout(batch)[..., 1].ravel()[batch.learning_rows]
    np.testing.assert_allclose(bonuses[:6] / bonuses[0], [1, 2, 3, 1, 2, 3], rtol=1e-6)


def test_only_the_extrinsic_stream_is_cut():
    def advantages(rewards, values, valid, is_episodic):
        ends = np.array([[False], [True], *[[False]] * (len(valid) - 2)])
        batch = Batch._make([None] * len(Batch._fields))._replace(
            first=np.arange(len(valid))[:, None] == 0,
            terminated=ends,
            ended=ends,
            valid=np.array(valid)[:, None] > 0,
            bootstrap_rows=[len(valid) - 1],
        )
        columns = np.float32(rewards)[:, None], np.float32(values), np.float32([8])
        return batch.advantages(*columns, Stream(1, 0.5, is_episodic), 0.5).tolist()

    assert advantages([1, 2, 3], [4, 6, 2], [1, 1, 1], True) == [-1, -4, 5]
    assert advantages([1, 2, 3], [4, 6, 2], [1, 1, 1], False) == [-0.4375, -1.75, 5]
    # Where the last step ends an episode, the value of a start follows: 2 + 0.5 x 4 - 6.
    assert advantages([1, 2], [4, 6], [1, 1], False) == [-0.5, -2]
    # A step that only resets changes nothing, whatever its bonus and value.
    first, second, _, third = advantages([1, 2, 99, 3], [4, 6, 99, 2], [1, 1, 0, 1], False)
    assert [first, second, third] == [-0.4375, -1.75, 5]


def test_the_streams_have_their_own_discounts_and_weights(backend, monkeypatch):
    curiosity = {"int_gamma": 0.25, "ext_coef": 3, "int_coef": 5}
    options = {"gamma": 0.5, "gae_lambda": 1, "backend": backend, "curiosity": curiosity}
    with assembled("ppo", functools.partial(Counter, 2), **options) as loop:
        loop.agent.actor.parameters.values.zero_()
        monkeypatch.setattr(
            loop.agent.context.rewards, "of_rollout", lambda _: np.ones((3, 1, 2), np.float32)
        )
        gather(loop, 3)
        batch = loop.agent.rollout.take()
        targets = loop.agent._targets(batch, batch.inputs, batch.bootstrap_inputs)
    assert targets["returns"].tolist() == [[1.5, 1.3125], [1, 1.25], [1, 1]]
    assert targets["advantages"].tolist() == [11.0625, 9.25, 8]


@pytest.mark.learning
def test_only_the_extrinsic_value_is_clipped(backend):
    options = {"clip_range_vf": 1e-6, "n_epochs": 30, "learning_rate": 0.01, "backend": backend}
    (row,), (once,) = (
        table(train("ppo", Counter, 16, curiosity=SMALL, **options | more).path, "metrics")
        for more in ({}, {"learning_rate": 1e-9})
    )
    assert float(row["value_loss"]) == pytest.approx(float(once["value_loss"]), rel=1e-4)
    assert float(row["intrinsic_value_loss"]) < 0.8 * float(once["intrinsic_value_loss"])


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_the_kernels_take_the_steps_that_torch_does(algo):
    options = {"curiosity": SMALL, "n_envs": 2, "learning_rate": 1e-3}
    options |= {"clip_range_vf": 0.01} if algo == "ppo" else {}
    runs = [
        train(algo, "Pendulum-v1", 64, backend=each, **options) for each in ("kernels", "torch")
    ]
    np.testing.assert_allclose(*(weights(run.path) for run in runs), atol=2e-5)
    ours, theirs = (stored(run)["predictor"] for run in runs)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-5)
    for name in ("bonus", "predictor_loss"):
        first, second = (float(table(run.path, "metrics")[-1][name]) for run in runs)
        assert first == pytest.approx(second, rel=1e-3)


def test_a_replay_learner_adds_todays_bonus_to_each_sampled_reward(monkeypatch):
    options = {"n_steps": 2, "gamma": 0.5, "curiosity": {"int_coef": 3}}
    with assembled("dqn", Counter, **options) as loop:
        rewards, agent = pay_the_observation(loop, monkeypatch), loop.agent
        gather(loop, 3)
        sample = agent.sampler(np.arange(3), agent.random)
    assert agent.replay.rewards[:3].tolist() == [1, 1, 1]
    bonuses = 3 * rewards.scaler.scale(np.array([1 + 0.5 * 2, 2 + 0.5 * 3, 3]))
    np.testing.assert_allclose(sample.returns, np.add([1.5, 1.5, 1], bonuses), rtol=1e-6)


@pytest.mark.parametrize("n_envs", [1, 2, 16, 64])
def test_the_warm_up_is_fifty_rollouts_that_count_nowhere_else(n_envs):
    run = train(
        "ppo", Counter, 12 * n_envs, n_envs=n_envs, n_steps=4, curiosity="rnd", normalize=True
    )
    assert (run.timesteps, run.backend) == (12 * n_envs, "kernels")
    assert stored(run)["moments"][VECTOR][0, 0] == pytest.approx((50 + 3) * 4 * n_envs, abs=0.01)
    assert [row["return"] for row in table(run.path, "episodes")] == ["3.0"] * 4 * n_envs
    moments = rollick.load(run.path).preprocessor.state()["moments"]
    assert moments[0, 0] <= 17 * n_envs + 1
    for row in table(run.path, "metrics"):
        for name in ("bonus", "predictor_loss", "intrinsic_value_loss"):
            assert 0 < float(row[name]) < math.inf


@pytest.mark.learning
def test_a_feature_that_was_constant_in_the_warm_up_is_clipped_and_new():
    with assembled(
        "ppo", functools.partial(Sampler, spaces.Box(-1, 1, (2,))), curiosity="rnd"
    ) as loop:
        distillation = loop.agent.context.rewards.distillation
    quiet = vectors(np.c_[np.linspace(-1, 1, 200_000), np.zeros(200_000)])
    distillation.observe(quiet)
    scores = distillation.standardize(vectors([[1, 0], [0, 1e-6], [0, 0.01], [-99, -1e30]]))[VECTOR]
    np.testing.assert_allclose(scores, [[3**0.5, 0], [0, 0.01], [0, 5], [-5, -5]], atol=1e-3)

    class Late(Counter):
        steps = 0

        def observe(self):
            self.steps += 1
            return np.float32([1000 * self.count * (self.steps > 1200)])

    rows = table(train("ppo", Late, 320, curiosity="rnd", learning_rate=1e-3).path, "metrics")
    bonuses = [float(row["bonus"]) for row in rows]
    assert np.isfinite(bonuses).all()
    assert max(bonuses[5:]) > 5 * bonuses[4]


@pytest.mark.learning
@pytest.mark.parametrize("space", [spaces.Box(-1, 1, (2,)), PIXELS], ids=["vector", "image"])
def test_the_bonus_falls_on_seen_states_and_stays_high_on_unseen_ones(space):
    random = np.random.default_rng(0)
    if space is PIXELS:
        seen, unseen = (
            {
                VECTOR: np.empty((8, 0), np.float32),
                "image0": random.integers(low, low + 128, (8, 12, 12, 1), np.uint8),
            }
            for low in (0, 128)
        )
    else:
        seen, unseen = (vectors(random.uniform(low, low + 0.8, (64, 2))) for low in (-1, 0.2))
    options = {"curiosity": {"update_proportion": 1}, "batch_size": None}
    with assembled("ppo", functools.partial(Sampler, space), **options) as loop:
        distillation = loop.agent.context.rewards.distillation
    distillation.observe(seen)
    distillation.observe(unseen)
    (before, targets), (far, _) = distillation.errors(seen), distillation.errors(unseen)
    epochs = 120 if space is PIXELS else 1000
    distillation.fit(seen, targets, np.arange(len(targets)), epochs, random)
    after = distillation.errors(seen)[0].mean()
    assert after < 0.05 * before.mean()
    assert distillation.errors(unseen)[0].mean() > max(0.2 * far.mean(), 5 * after)


@pytest.mark.parametrize("algo", ["a2c", "dqn"])
def test_the_target_never_changes(algo, backend):
    options = {"curiosity": SMALL, "backend": backend, "optimizer_class": "adamw"}
    start, end = (stored(train(algo, "CartPole-v1", steps, **options)) for steps in (0, 100))
    for name, values in start["target"].items():
        np.testing.assert_array_equal(values, end["target"][name])
    assert all(
        (values != end["predictor"][name]).any() for name, values in start["predictor"].items()
    )


@pytest.mark.parametrize(
    ("algo", "env", "options"),
    [
        ("ppo", "CartPole-v1", {"normalize": True}),
        ("ppo", "PendulumNoVel-v1", {"memory": {"kind": "trxl", "dim": 8}}),
        slow("ppo", "MiniGrid-Empty-5x5-v0", {}),
        (
            "ppo",
            functools.partial(Sampler, spaces.Dict(a=PIXELS, b=spaces.Discrete(3))),
            {"n_steps": 50},
        ),
        ("a2c", "Pendulum-v1", {"backend": "torch"}),
        slow("maa2c", functools.partial(Sampler, None, spaces.Box(-np.inf, np.inf, (2,))), {}),
        ("reinforce", "CartPole-v1", {"baseline": False}),
        ("dqn", "CartPole-v1", {"n_steps": 3, "prioritized_replay": True}),
        slow(
            "dqn",
            functools.partial(BitFlipping, 4),
            {"her": True, "memory": {"kind": "gru", "dim": 8}},
        ),
        ("sac", "Pendulum-v1", {"train_freq": 8, "gradient_steps": 4}),
        slow("tqc", "Pendulum-v1", {"train_freq": 8}),
        slow("td3", "Pendulum-v1", {}),
    ],
)
def test_resume_is_exact(algo, env, options):
    options = options | {"n_envs": 2, "curiosity": SMALL}
    straight, _ = assert_resumes_exactly(algo, lambda: env, 160, (14, 101), **options)
    assert float(table(straight, "metrics")[-1]["bonus"]) > 0


def test_a_run_that_is_stopped_in_its_warm_up_resumes_exactly():
    class Stopper(rollick.Callback):
        def on_start(self, training):
            Stopping.training = training

    class Stopping(Sampler):
        training, steps = None, 0

        def step(self, action):
            self.steps += 1
            if self.training is not None and self.steps == 70:
                self.training.stop()
            return super().step(action)

    make = functools.partial(Sampler, spaces.Box(-1, 1, (2,)))
    run = train(
        "ppo", lambda: Stopping(spaces.Box(-1, 1, (2,))), 64, curiosity="rnd", callback=Stopper()
    )
    assert run.timesteps == 0
    rollick.resume(run.path, env=make, callback=[])
    assert_same_run(run.path, train("ppo", make, 64, curiosity="rnd").path)


@pytest.mark.parametrize("curiosity", ["rnd", True, {"int_coef": 2}])
def test_ataris_preset_applies_however_rnd_is_named(curiosity):
    preset = new_settings("ppo", "ALE/MontezumaRevenge-v5", {}, {"curiosity": curiosity})
    assert (preset.gamma, preset.learning_rate.written(), preset.frame_stack) == (0.999, 1e-4, 4)
    assert preset.env_kwargs == {"repeat_action_probability": 0.25}
    assert not preset.atari.terminal_on_life_loss


@pytest.mark.slow
def test_atari_with_its_preset():
    game = "ALE/MontezumaRevenge-v5"
    run = train("ppo", game, 32, preset="auto", n_envs=2, curiosity={"warm_up_rollouts": 1})
    state = stored(run)
    assert state["moments"]["image0"].shape == (3, 84 * 84)
    for name, count in (("target", 1), ("predictor", 3)):
        shapes = [each.shape for each in state[name].values() if each.ndim == 2]
        assert shapes == [(512, 3136), *[(512, 512)] * (count - 1)]
    assert 0 < float(table(run.path, "metrics")[0]["bonus"]) < math.inf


class Mine(torch.nn.Module):
    def __init__(self, observation_space, width=5):
        super().__init__()
        self.layer = torch.nn.Linear(observation_space.shape[0], width)

    def forward(self, observations):
        return self.layer(observations).sin()


@pytest.mark.parametrize(
    "given",
    [
        {"target": Mine, "predictor": Mine},
        {"target": {f"{__name__}.Mine": {"width": 3}}},
        {"predictor": torch.nn.Linear(4, 6)},
    ],
    ids=["classes", "name", "instance"],
)
def test_your_own_networks_train_and_resume_and_the_policy_does_without_them(given, monkeypatch):
    curiosity = given | {"warm_up_rollouts": 1}
    straight = train("ppo", "CartPole-v1", 64, curiosity=curiosity)
    run = train("ppo", "CartPole-v1", 64, curiosity=curiosity, callback=At(20))
    again = {"curiosity": given} if isinstance(given.get("predictor"), torch.nn.Module) else {}
    if again:
        with pytest.raises(rollick.InputError, match="Pass curiosity= again"):
            rollick.resume(run.path, callback=[])
    rollick.resume(run.path, callback=[], **again)
    assert_same_run(straight.path, run.path)
    assert all(any(key.startswith("module.") for key in stored(run)[name]) for name in given)
    monkeypatch.delitem(globals(), "Mine")
    assert rollick.load(run.path).predict(np.zeros(4))[0] in (0, 1)


def test_resuming_imports_no_stored_network_without_consent(monkeypatch):
    curiosity = {"target": f"{__name__}.Mine", "warm_up_rollouts": 0}
    run = train("a2c", "CartPole-v1", 10, curiosity=curiosity)
    monkeypatch.delitem(sys.modules, __name__)
    for changes in ({}, {"curiosity": "rnd"}):
        with pytest.raises(rollick.InputError, match="consent"):
            rollick.resume(run.path, 20, **changes)


def test_a_predictor_with_batch_normalisation_gets_two_rows():
    predictor = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))
    assert train("a2c", "CartPole-v1", 10, curiosity={"predictor": predictor}).timesteps == 10


def test_ppo_takes_the_papers_defaults():
    written = settings_for(env="x", curiosity="rnd", n_envs=8).written()
    names = "n_steps", "batch_size", "n_epochs", "learning_rate", "clip_range", "ent_coef"
    assert [written[name] for name in names] == [128, 256, 4, "lin_0.00025", 0.1, 0.001]
    assert settings_for(env="x", curiosity=True, n_steps=8, clip_range=0.3).batch_size == 2
    assert settings_for(env="x", curiosity="none").n_steps == 2048


SHARED = torch.nn.Linear(4, 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (parse_pairs(["curiosity:icm"]), "curiosity.kind.*rnd"),
        (parse_pairs(["curiosity:rnd", "curiosity.int_gama:0.9"]), "Did you mean int_gamma"),
        ({"curiosity": {"kind": "episodic", "embedding": 8}}, "for rnd, noveld and e3b, not epi"),
        ({"curiosity": {"revisits": True}}, "revisits is for episodic, not rnd"),
        ({"curiosity": {"kind": "e3b", "int_coef": "lin_-1"}}, "int_coef.*negative"),
        ({"curiosity": {"int_gamma": 1}}, "less than 1"),
        ({"curiosity": {"update_proportion": 0}}, "update_proportion"),
        ({"curiosity": "rnd", "n_envs": "many"}, "n_envs"),
        ({"curiosity": {"target": Mine, "embedding": 9}}, "5 and 9"),
        ({"curiosity": {"target": SHARED, "predictor": SHARED}}, "share weights"),
        ({"curiosity": {"predictor": torch.nn.Identity()}}, "no weights to train"),
        ({"curiosity": {"target": torch.nn.Linear(3, 2)}}, "curiosity.target raised"),
    ],
)
def test_bad_settings_are_refused(given, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        train("ppo", "CartPole-v1", **given)
    assert not list(tmp_path.iterdir())
