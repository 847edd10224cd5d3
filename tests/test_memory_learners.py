"""Memory in whole runs: every learner, space and option."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick.agents.off_policy.batch import to_batch, to_inputs
from rollick.arrays import VECTOR
from rollick.recording.backend import Recorded
from rollick.settings.flag_values import parse_pairs

from bit_flipping import BitFlipping
from helpers import assembled, assert_resumes_exactly, gather, settings_for, slow, table, train
from probes import Counter, Sampler

RECALL = "rollick/Recall-v0"
PIXELS = spaces.Box(0, 255, (3, 12, 14), np.uint8)


def small(kind, **options):
    window = {"length": 4, "heads": 2} if "trxl" in kind else {}
    return {"kind": kind, "dim": 8, "chunk_length": 5} | window | options


@pytest.fixture(params=["trxl", "gtrxl", "lstm", "gru", "mamba2", "mingru"])
def kind(request):
    return request.param


def uneven(mode=AutoresetMode.SAME_STEP):
    """Episodes of ten windows that are truncated, and short ones that end either way."""
    makers = [lambda: Counter(40, False, True), lambda: Counter(3), lambda: Counter(7, False, True)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


def watch_targets(agent, monkeypatch):
    stored, targets = [], agent._targets
    monkeypatch.setattr(agent, "_targets", lambda *x: stored.append(targets(*x)) or stored[-1])
    return stored


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_ppo_learns_from_what_it_acted_on(kind, mode, backend, monkeypatch):
    """Across updates, chunks and episodes, the first ratio to the odds of acting is 1."""
    options = {"n_steps": 13, "batch_size": None, "n_epochs": 1, "learning_rate": 0.02}
    options |= {"memory": small(kind, layers=2), "backend": backend}
    with assembled("ppo", uneven(mode), n_envs=3, **options) as loop:
        agent, actor, acted = loop.agent, loop.agent.actor, []
        stored, act, sample = watch_targets(agent, monkeypatch), actor.act, actor.sample

        def with_logits(logits, noise):
            return torch.cat([sample(logits, noise).float(), logits], 1)

        def taking_logits(*given):
            actions, carry = act(*given)
            acted.append(torch.from_numpy(actions[:, 1:]))
            return actions[:, :1].copy(), carry

        monkeypatch.setattr(actor, "sample", with_logits)
        monkeypatch.setattr(actor, "act", taking_logits)
        for _ in range(5):
            acted.clear()
            gather(loop, 13)
            metrics = agent.update()
            loop.collector.carry = actor.refresh(loop.collector.carry)
            log_probs, _ = actor.network.distribution.evaluate_actions(
                torch.cat(acted), torch.from_numpy(stored[-1]["actions"])
            )
            np.testing.assert_allclose(stored[-1]["old_log_probs"], log_probs, atol=1e-5)
            assert abs(metrics["old_approx_kl"]) < 1e-6
            assert metrics["clip_fraction"] == 0
        assert log_probs.std() > 0.001


@pytest.mark.parametrize("shared", [False, True])
def test_a_truncated_episode_bootstraps_from_its_final_observation_and_its_past(kind, shared):
    options = {"n_steps": 18, "gamma": 0.5, "gae_lambda": 0, "memory": small(kind, shared=shared)}
    with assembled("ppo", uneven(), n_envs=3, **options) as loop:
        gather(loop, 18)
        agent, batch = loop.agent, loop.agent.rollout.take()
        returns = agent._targets(batch, *agent._chunks.read(batch))["returns"].reshape(18, 3)
        memory = agent.actor.network.memories[-1]
        counts = torch.arange(20.0)[:, None, None]
        features, _ = memory(counts, memory.blank(torch.zeros(1)), counts[..., 0] == 0)
        values = agent.actor.network.values(features[:, 0])[:, 0].detach().numpy()
    for env, length in enumerate([40, 3, 7]):
        successors = np.arange(18) % length + 1
        futures = values[successors] * (successors != 3 if length == 3 else 1)
        np.testing.assert_allclose(returns[:, env], 1 + 0.5 * futures, atol=1e-5)


@pytest.mark.parametrize("frame_stack", [1, 3])
def test_replayed_windows_keep_to_their_episodes_across_wrap_around(frame_stack):
    options = {"buffer_size": 45, "n_steps": 2, "gamma": 0.5, "frame_stack": frame_stack}
    with assembled("dqn", uneven(), n_envs=3, memory=small("gru", burn_in=3), **options) as loop:
        agent = loop.agent
        for _ in range(60):
            gather(loop, 1)
            sample = agent.sampler(agent.replay.draw(np.linspace(0, 0.999, 50)), agent.random)
            windows, stacks = sample.windows, sample.inputs[VECTOR]
            counts = stacks[:, -1]
            taken = np.where(sample.returns == 1, 1, 2)
            np.testing.assert_array_equal(counts[sample.next_rows], counts[windows.rows] + taken)
            assert (windows.episodes()[sample.next_rows] == windows.episodes()[windows.rows]).all()
            # All that a learned step can remember is its own past, in order and with whole stacks.
            rows = sample.next_rows
            while len(rows := rows[~windows.first.ravel()[rows] & (rows >= windows.width)]):
                np.testing.assert_array_equal(counts[rows - windows.width], counts[rows] - 1)
                rows = rows - windows.width
                np.testing.assert_array_equal(
                    stacks[rows, 0], np.maximum(counts[rows] - frame_stack + 1, 0)
                )


@pytest.mark.parametrize(
    "memory",
    [
        small("gru", burn_in=40),
        small("lstm", burn_in=40),
        small("trxl", layers=2, positions="absolute"),
    ],
    ids=lambda memory: memory["kind"],
)
def test_after_its_burn_in_a_replayed_step_has_the_values_that_acting_had(memory, backend):
    with assembled("dqn", uneven(), n_envs=3, memory=memory, backend=backend) as loop:
        gather(loop, 50)
        agent, network, acted = loop.agent, loop.agent.actor.network, []
        state = network.memories[0].start({}, 1)
        with torch.no_grad():
            for count in torch.arange(41.0).view(-1, 1, 1):
                encoded = network.encoder({VECTOR: count})
                features = network.memories[0].step(encoded, state, count[0] == 0)
                acted.append(network.outputs(features)[0].numpy())
        sample = agent.sampler(agent.replay.draw(np.linspace(0, 0.999, 40)), agent.random)

    def values(tensors):
        batch = to_batch(tensors, network, agent.settings)
        return {"now": network(batch.observations), "next": network(batch.next_observations)}

    inputs = to_inputs(sample, 1, len(sample.actions), pads=False)
    results = Recorded(values, agent.actor.backend, "it").steps(inputs, 1).arrays
    for name, rows in (("now", sample.windows.rows), ("next", sample.next_rows)):
        counts = sample.inputs[VECTOR][rows, 0].astype(int)
        np.testing.assert_allclose(results[name][0], np.array(acted)[counts], atol=1e-4)


def test_hindsight_shows_a_memory_one_goal_in_each_episode():
    options = {"her": True, "memory": small("gru", burn_in=3), "gamma": 0}
    with assembled("dqn", functools.partial(BitFlipping, 4), **options) as loop:
        gather(loop, 200)
        agent = loop.agent
        sample = agent.sampler(agent.replay.draw(np.linspace(0, 0.999, 60)), agent.random)
        goals, vectors, windows = agent.sampler._goals, sample.inputs[VECTOR], sample.windows
    desired, episodes = vectors[:, goals.desired], windows.episodes()
    for episode in episodes[windows.rows]:
        assert len(np.unique(desired[episodes == episode], axis=0)) == 1
    assert (desired != agent.replay.observations[VECTOR][windows.slots, goals.desired]).any()
    is_reached = (vectors[sample.next_rows, goals.achieved] == desired[windows.rows]).all(1)
    np.testing.assert_array_equal(sample.returns == 0, is_reached)


@pytest.mark.parametrize(
    ("algo", "env", "kind", "options"),
    [
        ("ppo", "CartPoleNoVel-v1", "trxl", {"normalize": True}),
        ("ppo", "PendulumNoVel-v1", "lstm", {"use_sde": True}),
        slow("a2c", RECALL, "gtrxl", {"frame_stack": 2}),
        slow("maa2c", "PendulumNoVel-v1", "gru", {}),
        ("reinforce", RECALL, "trxl", {}),
        ("dqn", RECALL, "trxl", {"double_q": True, "dueling": True, "prioritized_replay": True}),
        slow("dqn", "CartPoleNoVel-v1", "gru", {"n_steps": 3, "buffer_size": 100}),
        ("sac", "PendulumNoVel-v1", "gru", {"train_freq": 4, "use_sde": True}),
        slow("sac", RECALL, "gtrxl", {"train_freq": 4}),
        slow("tqc", "PendulumNoVel-v1", "lstm", {"train_freq": 4}),
        ("td3", "PendulumNoVel-v1", "trxl", {"train_freq": 4}),
        slow("ddpg", "PendulumNoVel-v1", "lstm", {"train_freq": 4}),
    ],
)
def test_resume_is_exact(algo, env, kind, options):
    options |= {"n_envs": 2, "memory": small(kind)}
    straight, _ = assert_resumes_exactly(algo, lambda: env, 160, (14, 101), **options)
    assert table(straight, "metrics")


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (PIXELS, spaces.MultiDiscrete([2, 3])),
        (spaces.Discrete(4, start=10), spaces.MultiBinary(3)),
        (spaces.Dict(a=PIXELS, b=spaces.Tuple([spaces.MultiBinary(2)])), spaces.Box(-2, 1, (2, 2))),
    ],
)
def test_every_kind_of_space(kind, observations, actions):
    run = train("ppo", functools.partial(Sampler, observations, actions), 40, memory=small(kind))
    policy, state = rollick.load(run.path), None
    for _ in range(3):
        action, state = policy.predict(observations.sample(), state)
        assert actions.contains(action)


@pytest.mark.learning
@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac", "td3"])
def test_reconstruction_is_learned_and_logged(algo):
    class Grey(Sampler):
        def observe(self):
            return np.full(PIXELS.shape, 20, np.uint8)

    env = Grey(PIXELS, spaces.Discrete(2) if algo == "dqn" else spaces.Box(-1, 1, (1,)))
    options = {"learning_rate": 0.003, "log_interval": 1, "batch_size": 8}
    options |= {} if algo == "ppo" else {"train_freq": 2}
    options |= {"policy_delay": 1} if algo == "td3" else {}
    run = train(algo, env, 72, memory=small("trxl", reconstruction_coef=0.1), **options)
    losses = [
        float(loss) for row in table(run.path, "metrics") if (loss := row["reconstruction_loss"])
    ]
    assert losses[0] > 0.55
    assert losses[-1] < losses[0] - 0.1


def test_predict_carries_a_state_that_can_be_used_again(kind):
    policy = rollick.load(train("ppo", "PendulumNoVel-v1", 16, memory=small(kind)).path)
    observations = np.random.default_rng(0).uniform(-1, 1, (40, 2, 3))

    def play(sequence, state=None, starts=None):
        actions = []
        for step, observation in enumerate(sequence):
            action, state = policy.predict(
                observation, state, episode_start=starts and starts[step]
            )
            actions.append(action)
        return np.array(actions), state

    whole, _ = play(observations[:, 0])
    _, state = play(observations[:20, 0])
    for _ in range(2):
        np.testing.assert_array_equal(play(observations[20:, 0], state)[0], whole[20:])
    fresh, _ = play(observations[20:, 1])
    assert (fresh != play(observations[:, 1])[0][20:]).any()
    both, _ = play(observations, starts=[[False, step == 20] for step in range(40)])
    np.testing.assert_allclose(both[:, 0], whole, atol=1e-6)
    np.testing.assert_allclose(both[20:, 1], fresh, atol=1e-6)


class StopWhenSure(rollick.Callback):
    streak = 0

    def on_episode(self, training, episode):
        self.streak = self.streak + 1 if episode.success else 0
        if self.streak == 100:
            training.stop()


@pytest.mark.learning
@pytest.mark.parametrize(
    "kind", ["trxl", slow("gtrxl"), slow("lstm"), "gru", slow("mamba2"), "mingru"]
)
def test_ppo_learns_to_recall(kind):
    # Always going one way pays half. The entropy bonus keeps a policy from settling for that, and
    # the budget is for the slowest seeds: most stop after a tenth of it.
    options = {"n_envs": 16, "n_steps": 16, "batch_size": 128, "n_epochs": 4, "gamma": 0.9}
    options |= {"learning_rate": 2e-3, "ent_coef": 0.05, "callback": StopWhenSure()}
    run = train("ppo", RECALL, 50_000, memory={"kind": kind, "dim": 32, "shared": True}, **options)
    assert rollick.evaluate(rollick.load(run.path), episodes=40).success_rate == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("memory:trxl memory.dim:30", "4 heads do not divide a dim of 30.*32"),
        ("memory:trxl memory.length:0", "memory.length"),
        ("memory:gru memory.heads:2", "heads is for trxl, gtrxl and mamba2, not gru"),
        ("memory:mamba2 memory.span:9", "span is for mingru, not mamba2"),
        ("memory:mamba2 memory.heads:5", "5 heads do not divide"),
        ("memory:txl", "memory.kind.*'trxl'"),
        ("memory:true", "memory.kind"),
        ("memory.dim:8", "memory.kind: it is required"),
        ("memory:gru memory.dims:8", "Did you mean dim"),
        ("memory:gru memory.burn_in:8", "memory.burn_in is not a setting"),
        ("memory:gru memory.reconstruction_coef:0.1", "needs an image"),
        ("memory:gru memory.dim:1e9", "cannot be built"),
    ],
)
def test_impossible_memories_are_refused_before_anything_is_written(flags, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        train("ppo", "CartPole-v1", **parse_pairs(flags.split()))
    assert not list(tmp_path.iterdir())


def test_the_short_forms():
    assert settings_for(memory="GRU").memory.kind == "gru"
    for off in (None, "none", False):
        assert settings_for("ppo", "CartPole-v1", {"memory": "gru"}, memory=off).memory is None
    assert settings_for("ppo", "x", {"memory": "trxl"}, memory={"dim": 8}).memory.dim == 8


def test_recall_pays_as_specified():
    env, starts, returns = gymnasium.make(RECALL), set(), []
    for seed in range(60):
        first, _ = env.reset(seed=seed)
        steps = [env.step(int(first[2] > 0))]
        while not steps[-1][2]:
            steps.append(env.step(int(first[2] > 0)))
        observations, rewards, _, _, infos = zip(*steps, strict=True)
        np.testing.assert_array_equal(observations[:2], [first, first])
        assert not np.array(observations)[2:, [0, 2]].any()
        assert rewards == pytest.approx([0, 0, *[-0.1] * (len(steps) - 3), 1.6])
        assert infos[-1]["is_success"]
        starts.add(round(float(first[1]), 1))
        returns.append(round(sum(rewards), 1))
    assert starts == {-0.4, -0.2, 0, 0.2, 0.4}
    assert set(returns) == {1.0, 1.1, 1.2, 1.3, 1.4}


def test_recall_options():
    check_env(gymnasium.make(RECALL).unwrapped)
    env = gymnasium.make(RECALL, step_size=0.5, glob=True, freeze=False)
    assert {env.reset(seed=seed)[0][1] for seed in range(30)} == {-0.5, 0, 0.5}
    first, _ = env.reset(seed=0)
    while not (step := env.step(int(first[2] < 0)))[2]:
        assert step[1] == -0.1
    assert (step[1], step[4]["is_success"]) == (-1.3, False)
    env = gymnasium.make(RECALL)
    env.reset(seed=0)
    assert [env.step(step % 2)[3] for step in range(96)] == [False] * 95 + [True]
