"""Data that is kept apart from the replay, held-out errors, and fitted Q evaluation."""

import numpy as np
import pytest
from gymnasium import spaces
from test_losses import continuous, set_outputs
from test_pretraining import StopAtFirstEvaluation

import rollick
from rollick.agents.off_policy.fitted_q import FittedQ
from rollick.arrays import VECTOR
from rollick.data.dataset import Dataset
from rollick.kernels import statistics
from rollick.notices import verbosity
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint
from rollick.training.held_out import HeldOut, split

from helpers import At, assembled, assert_same_run, gather, settings_for, slow, table, train
from probes import Counter, Guarded, Noise

GRU = {"kind": "gru", "dim": 4, "chunk_length": 4, "burn_in": 8}


def episodes(lengths, start=0, action=0.0, terminates=False):
    """Each row's observation and reward are its number, from `start`."""
    numbers = start + np.arange(sum(lengths), dtype=np.float32)
    ended = np.isin(np.arange(len(numbers)), np.cumsum(lengths) - 1)
    seen, actions = numbers[:, None], np.full((len(numbers), 1), action, np.float32)
    return Dataset({VECTOR: seen}, actions, numbers, {VECTOR: seen + 1}, ended & terminates, ended)


def pretraining(**options):
    return {"pretrain_buffer": "unread.npz", "pretrain": options}


@pytest.mark.parametrize(("share", "logged"), [(0.5, 8), (0.25, 4), (1, 16)])
def test_every_minibatch_has_its_share_of_data_that_outlasts_a_small_replay(share, logged):
    with assembled("sac", continuous(), buffer_size=20, **pretraining(data_share=share)) as loop:
        agent = loop.agent
        agent.keep_dataset(episodes([50, 50]))
        assert set(agent.mixed.draw(2000, agent.random).returns) == set(range(100))
        agent.add_dataset(episodes([300], start=1000))
        sample = agent.mixed.draw(16 * 200, agent.random)
    is_logged = sample.returns < 1000
    assert set(is_logged.reshape(200, 16).sum(1)) == {logged}
    assert set(sample.returns[is_logged]) <= set(range(100))
    assert (sample.inputs[VECTOR][:, 0] == sample.returns).all()
    assert (sample.next_inputs[VECTOR][:, 0] == sample.returns + 1).all()


def test_a_minibatch_of_one_chunk_is_logged_as_often_as_its_share():
    with assembled("sac", continuous(), memory=GRU, **pretraining(data_share=0.25)) as loop:
        (agent := loop.agent).keep_dataset(episodes([50]))
        agent.add_dataset(episodes([50], start=1000))
        firsts = np.array([agent.mixed.draw(4, agent.random).returns[0] for _ in range(400)])
    assert np.mean(firsts < 1000) == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize(
    ("algo", "strategy"), [("iql", "bc"), ("td3bc", "normal"), ("td3", "bc"), ("sac", "bc")]
)
def test_importance_weights_keep_priorities_from_choosing_what_is_imitated(algo, strategy):
    """Half of the actions are -0.5. The other half are 0.5, and have all the noisy rewards."""
    signs, zeros = np.resize([-1.0, 1.0], 400), np.zeros((400, 1))
    data = {"observations": zeros, "next_observations": zeros, "terminals": np.ones(400, bool)}
    data |= {"actions": signs[:, None] / 2, "rewards": np.resize([0.0, 1.0, 0.0, -1.0], 400)}
    pretrain = {"strategy": strategy, "n_iterations": 1, "n_steps": 300, "batch_size": 64}
    options = {"prioritized_replay": True, "prioritized_replay_beta": 1, "net_arch": [8]}
    options |= {"learning_rate": 1e-2, "pretrain": pretrain | {"n_eval_episodes": 0}}
    options |= {"alpha": 0} if algo == "td3bc" else {}
    env = Noise(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)))
    run = train(algo, env, 0, pretrain_buffer=data, **options)
    assert rollick.load(run.path).predict([0.0], deterministic=True)[0] == pytest.approx(0, abs=0.3)


def test_a_saved_policy_is_judged_as_it_is_and_on_the_data_alone():
    saved = train("td3", "Pendulum-v1", 100, normalize=True, save_replay_buffer=True)
    data = dict(np.load(rollick.collect(None, "Pendulum-v1", 400, "data.npz").path))
    data["rewards"] = np.ones(400)
    pretrain = {"n_iterations": 0, "fqe_steps": 300, "holdout": 0.2, "n_eval_episodes": 0}
    options = {"trained_agent": saved.path, "pretrain_buffer": data, "pretrain": pretrain}
    run = train("td3", "Pendulum-v1", 0, gamma=0.5, **options)
    (row,) = table(run.path, "pretraining")
    assert float(row["data_return"]) == pytest.approx(2, rel=0.15)
    assert float(row["held_out_action_error"]) > 0
    before, after = (rollick.load(x.path).preprocessor.state()["moments"] for x in (saved, run))
    assert after[statistics.COUNT] == pytest.approx(before[statistics.COUNT] + 1)  # Its own reset.


def test_fitted_q_refuses_a_replay_that_evaluations_have_added_to():
    with pytest.raises(rollick.InputError, match="set data_share to keep them apart"):
        train("sac", "Pendulum-v1", **pretraining(fqe_steps=1, add_to_buffer=True))


@pytest.mark.parametrize(
    ("settings", "notice"),
    [
        ({}, "iql has no logged data"),
        (
            pretraining(data_share=1) | {"n_timesteps": 5},
            "nothing is learned from the steps online",
        ),
        (pretraining(critic_warmup=9) | {"n_timesteps": 5}, "which is the whole run"),
        (pretraining() | {"learning_rate": "lin_1e-3"}, "Pretraining has its first value"),
    ],
)
def test_what_has_no_effect_is_named(settings, notice, capsys):
    with verbosity(1), assembled("iql", "Pendulum-v1", verbose=1, **settings):
        assert notice in capsys.readouterr().err


@pytest.mark.parametrize("algo", ["sac", "crossq", "td3", "td7", "iql"])
def test_only_the_critics_learn_in_their_warmup(algo):
    data = rollick.collect(None, "Pendulum-v1", 60, "data.npz").path
    pretrain = {"n_iterations": 0, "data_share": 0.5, "critic_warmup": 12}
    options = {"pretrain_buffer": data, "pretrain": pretrain, "learning_starts": 4}
    if algo == "td7":  # Its embeddings have then learned since the actor last got them.
        options["target_update_interval"] = 3
        pretrain |= {"n_iterations": 1, "n_steps": 2, "n_eval_episodes": 0}
    actors, updates = {}, {}

    class Watch(rollick.Callback):
        def on_step(self, training):
            weights = training.policy.actor.network.state_dict().values()
            actors[training.timesteps] = np.concatenate([x.numpy().ravel() for x in weights])

        def on_update(self, training, metrics):
            updates[training.timesteps] = metrics

    run = train(algo, "Pendulum-v1", 18, callback=Watch(), **options)
    assert (actors[1] == actors[12]).all()
    assert (actors[12] != actors[18]).any()
    assert updates[5].get("ent_coef") == updates[12].get("ent_coef")
    state = checkpoint.read(find_checkpoint(run.path), "training")[0]
    assert state["agent"]["gradient_steps"] == pretrain.get("n_steps", 0) + 5 * 8 + 6


def test_the_critics_warm_up_where_an_actor_goes_online_beside_its_data():
    def warmup(algo, **options):
        return settings_for(algo, **pretraining(**options)).pretrain.critic_warmup

    assert [warmup(algo, data_share=0.5) for algo in ("sac", "td3", "dqn")] == [2000, 2000, 0]
    assert warmup("sac") == warmup("iql", data_share=0.5) == 0
    with pytest.raises(rollick.InputError, match="critic_warmup needs data_share"):
        warmup("sac", critic_warmup=5)
    data = rollick.collect(None, "CartPole-v1", 60, "data.npz").path
    pretrain = {"data_share": 0.5, "critic_warmup": 5}
    with pytest.raises(rollick.InputError, match="no meaning for dqn, which acts by its critic"):
        train("dqn", "CartPole-v1", pretrain_buffer=data, pretrain=pretrain)


def test_an_offline_learner_pretrains_on_its_batch_size():
    assert settings_for("iql", batch_size=8, **pretraining()).pretrain.batch_size == 8
    assert settings_for("iql", batch_size=8, **pretraining(batch_size=4)).pretrain.batch_size == 4


def test_windows_from_both_stores_keep_each_step_with_its_own_observations():
    with assembled("sac", continuous(), memory=GRU, **pretraining(data_share=0.5)) as loop:
        agent = loop.agent
        agent.keep_dataset(episodes([3] * 20))
        agent.add_dataset(episodes([100], start=1000))
        sample = agent.mixed.draw(32, agent.random)
    seen, windows = sample.inputs[VECTOR][:, 0], sample.windows
    assert (seen[windows.rows] == sample.returns).all()
    assert (seen[sample.next_rows] == sample.returns + 1).all()
    by_window = seen.reshape(windows.first.shape) < 1000
    assert by_window.tolist() == [[True] * 4 + [False] * 4] * (8 + 4 + 1)


def test_each_store_gets_the_priorities_of_its_own_rows():
    options = {"prioritized_replay": True, "prioritized_replay_alpha": 1}
    with assembled("sac", continuous(), **options, **pretraining(data_share=0.5)) as loop:
        agent = loop.agent
        agent.keep_dataset(episodes([2], start=5))
        agent.add_dataset(episodes([2], start=70))
        sample = agent.mixed.draw(64, agent.random)
        agent.mixed.reprioritize(sample, sample.returns)
    for replay, expected in ((agent.mixed.logged.replay, [5, 6]), (agent.replay, [70, 71])):
        assert replay.state()["priorities"]["leaves"][:2] == pytest.approx(expected)


def test_episodic_bonuses_go_to_the_replay_and_never_to_the_logged_data():
    options = {"curiosity": {"kind": "episodic", "warm_up_rollouts": 0}}
    with assembled("sac", continuous(), **options, **pretraining(data_share=0.5)) as loop:
        (agent := loop.agent).keep_dataset(episodes([50]))
        gather(loop, 10)
        agent.mixed.draw(16, agent.random)
    assert agent.replay.bonuses.any()
    assert not agent.mixed.logged.replay.bonuses.any()


def test_whole_episodes_are_held_out():
    kept, held = split(episodes([7] * 20), 0.1, np.random.default_rng(0))
    assert (kept.size, held.size) == (126, 14)
    assert (held.rewards % 7).tolist() == [*range(7)] * 2
    assert sorted([*kept.rewards, *held.rewards]) == [*range(140)]


def test_of_one_long_log_its_end_is_held_out():
    kept, held = split(episodes([50]), 0.1, np.random.default_rng(0))
    assert held.rewards.tolist() == [45, 46, 47, 48, 49]
    assert np.flatnonzero(kept.ended).tolist() == [44]


def test_held_out_errors_by_hand():
    with assembled("td3", continuous(), gamma=0.5, **pretraining()) as loop:
        set_outputs(loop.agent.policy.network, [0.0])
        set_outputs(loop.agent.critics.network, [2.0], [6.0])
        errors = HeldOut.of(loop.agent, episodes([4], action=-0.25)).errors()
    # With Q = 4, the rewards 0 to 3 give the TD errors -2, -1, 0 and 1.
    assert errors == {"held_out_action_error": 0.25, "held_out_td_error": 1}


def test_the_held_out_error_of_a_discrete_action_is_how_often_it_differs():
    env = Noise(spaces.Box(0, 9, (1,)), spaces.Discrete(4))
    with assembled("dqn", env, **pretraining(n_eval_episodes=0)) as loop:
        set_outputs(loop.agent.q.network, [1.0, 0.0, 0.0, 0.0])
        data = episodes([4])._replace(actions=np.float32([[0], [0], [0], [3]]))
        assert HeldOut.of(loop.agent, data).errors()["held_out_action_error"] == 0.25


@pytest.mark.learning
@pytest.mark.parametrize(
    ("terminates", "memory", "steps_worth"),
    [(True, None, 1.5), (False, None, 2), slow(True, GRU, 1.5)],
)
def test_fitted_q_finds_the_policys_return_and_the_datas(terminates, memory, steps_worth):
    """Action 1 pays 1,000. The data takes it in a quarter of its steps, and the policy always."""
    taken = (np.random.default_rng(0).permutation(2000) % 4 == 0).astype(np.float32)
    seen = np.float32(np.arange(2000) % 2)[:, None]
    data = episodes([2] * 1000, terminates=terminates)._replace(
        observations={VECTOR: seen},
        next_observations={VECTOR: 1 - seen},
        actions=taken[:, None],
        rewards=1000 * taken,
    )
    options = {"gamma": 0.5, "n_steps": 3, "memory": memory, "buffer_size": 4000}
    with assembled("dqn", Counter, **options, **pretraining(fqe_steps=500)) as loop:
        set_outputs(loop.agent.q.network, [0.0, 1.0])
        loop.agent.add_dataset(data)
        returns = FittedQ(loop.agent, loop.agent.random).estimate(lambda: None)
    expected = {"estimated_return": 1000 * steps_worth, "data_return": 250 * steps_worth}
    assert returns == pytest.approx(expected, rel=0.15)


def test_an_estimate_that_the_rewards_rule_out_gets_a_warning(monkeypatch, capsys):
    data = episodes([50])._replace(rewards=-np.ones(50, np.float32))
    with assembled("sac", continuous(), gamma=0.9, **pretraining(fqe_steps=100)) as loop:
        loop.agent.add_dataset(data)
        fitted = FittedQ(loop.agent, loop.agent.random)
    possible = [x for x in (-12, -10.5, -3, 0.5, 2) if fitted.is_possible(x)]
    assert possible == [-10.5, -3, 0.5]

    returns = {"estimated_return": 300, "data_return": -600}
    monkeypatch.setattr(FittedQ, "estimate", lambda *_: returns)
    path = rollick.collect(None, "Pendulum-v1", 60, "data.npz").path
    options = {"n_iterations": 0, "fqe_steps": 1, "n_eval_episodes": 0}
    train("iql", "Pendulum-v1", 0, pretrain_buffer=path, pretrain=options, verbose=1)
    assert "beyond what the data's rewards can add up to" in capsys.readouterr().err


MASKED = spaces.Dict(mode=spaces.Discrete(3), push=spaces.Box(-1, 2, (2,)))


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        ("iql", {"action_mask": True, "previous_action": True, "memory": GRU}),
        ("td7", {"n_steps": 3, "frame_stack": 2}),
        slow("qrdqn", {"prioritized_replay": True, "memory": GRU, "backend": "torch"}),
        slow("crossq", {"normalize": True, "curiosity": {"warm_up_rollouts": 1}}),
        slow("td3bc", {"curiosity": "episodic"}),
    ],
)
def test_all_of_it_resumes_exactly_without_the_file(algo, options):
    def make():
        if algo == "iql":
            return Guarded(spaces.Box(-1, 1, (3,)), MASKED, "info")
        actions = spaces.Discrete(3) if algo == "qrdqn" else spaces.Box(-1, 2, (2,))
        return Noise(spaces.Box(-1, 1, (3,)), actions, length=7)

    data = rollick.collect(None, make, 140, "data.npz", action_mask=algo == "iql").path
    pretrain = {"n_iterations": 2, "n_steps": 5, "batch_size": 16, "n_eval_episodes": 1}
    pretrain |= {"data_share": 0.5, "holdout": 0.2, "fqe_steps": 3}
    pretrain |= {"critic_warmup": 0 if algo == "qrdqn" else 33}
    options = options | {"pretrain_buffer": data, "pretrain": pretrain, "buffer_size": 30}
    straight = train(algo, make, 40, **options)
    run = train(algo, make, 40, callback=StopAtFirstEvaluation(), **options)
    data.unlink()
    rollick.resume(run.path, env=make, callback=At(30))
    rollick.resume(run.path, env=make, callback=[])
    assert_same_run(straight.path, run.path)
    first, last = rows = table(run.path, "pretraining")
    assert rows == table(straight.path, "pretraining")
    assert [bool(row["estimated_return"]) for row in rows] == [False, True]
    assert first["held_out_td_error"] != last["held_out_td_error"]
    # The policy plays `learning_starts` steps first, which are then half of each minibatch.
    assert int(table(run.path, "metrics")[0]["timesteps"]) > 20


@pytest.mark.parametrize("key", ["data_share", "holdout", "fqe_steps"])
def test_a_policy_gradient_refuses_them(key):
    with pytest.raises(rollick.InputError, match=f"pretrain.{key} needs a replay learner"):
        train("ppo", "CartPole-v1", **pretraining(**{key: 1 if key == "fqe_steps" else 0.5}))
