"""Action masks: where they come from, that they are obeyed, and what they do to the losses."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick.agents import DQN
from rollick.agents.off_policy.batch import to_batch, to_inputs
from rollick.arrays import MASK, VECTOR
from rollick.cli.main import main
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.masks import MaskLayout
from rollick.envs.spaces.observations import ObservationLayout

from helpers import (
    At,
    assembled,
    assert_resumes_exactly,
    assert_same_run,
    gather,
    slow,
    table,
    train,
)
from probes import Counter, Guarded, Noise

SEEN, FIVE = spaces.Box(-1, 1, (2,)), spaces.Discrete(5, start=-2)
PAIR = spaces.MultiDiscrete([2, 3])
MIXED = spaces.Dict(amount=SEEN, pair=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]))


def layout_for(actions):
    return MaskLayout(ObservationLayout(SEEN), ActionLayout(actions))


@pytest.mark.parametrize(
    ("actions", "given"),
    [
        (FIVE, [True, False, False, True, True]),
        (FIVE, np.array([[1.0, 0, 0, 1, 1]])),
        (FIVE, torch.tensor([1, 0, 0, 1, 1])),
        (PAIR, np.int8([1, 0, 0, 1, 1])),
        (PAIR, (np.int8([1, 0]), np.int8([0, 1, 1]))),
        (PAIR, [[1, 0], [0, 1, 1]]),
        (MIXED, [1, 0, 0, 1, 1]),
        (spaces.Tuple([FIVE, *[SEEN] * 4]), [1, 0, 0, 1, 1]),
        (MIXED, {"amount": None, "pair": ([1, 0], [0, 1, 1])}),
        (MIXED["pair"], ([1, 0], [0, 1, 1])),
    ],
)
def test_each_form_of_a_mask_reads_alike(actions, given):
    assert layout_for(actions).read(given).tolist() == [1, 0, 0, 1, 1]


def test_a_part_without_a_mask_is_free():
    assert layout_for(MIXED).read({"pair": (None, [0, 1, 0])}).tolist() == [1, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("actions", "given", "message"),
    [
        (FIVE, [0, 3], "has 2 entries, not one for each of 5 choices"),
        (FIVE, [0, -np.inf, 0, 0, 0], "has -inf, not True, False, 1 or 0"),
        (FIVE, [1, np.nan, 0, 0, 0], "has nan"),
        (FIVE, np.int8([0, 1, 2, 3, 4]), "has 2, not True"),
        (FIVE, "legal", "not numbers"),
        (FIVE, np.zeros(5, bool), "allows no action"),
        (PAIR, [1, 1, 0, 0, 0], r"allows no choice of action\[1\]"),
        (MIXED, {"pair": ([0, 0], None)}, r"allows no choice of action\['pair'\]\[0\]"),
        (PAIR, ([1, 0, 1], [0, 1]), r"parts of \[3, 2\] entries, for \[2, 3\] choices"),
        (MIXED, {"pairs": None}, "has the key 'pairs', which actions lack"),
        (MIXED, {"amount": [1, 1]}, "which has no choices"),
        (MIXED, {"pair": [1, 0, 0, 1, 1]}, "not nested as"),
    ],
)
def test_a_mask_that_cannot_be_used_says_why(actions, given, message):
    with pytest.raises(ValueError, match=message):
        layout_for(actions).read(given)


def test_random_actions_are_uniform_over_the_legal_ones():
    masks = np.tile([0, 1, 1, 0, 1], (4000, 1))
    chosen = ActionLayout(PAIR).choose(4000, np.random.default_rng(0), masks)
    assert (chosen[:, 0] == 1).all()
    assert np.bincount(chosen[:, 1].astype(int)) / 4000 == pytest.approx([0.5, 0, 0.5], abs=0.03)


@pytest.mark.parametrize(
    ("algo", "actions", "source", "settings"),
    [
        ("ppo", FIVE, "method", {"curiosity": {"warm_up_rollouts": 1}, "frame_stack": 3}),
        ("a2c", spaces.MultiBinary(2), "observation", {"normalize": True}),
        ("maa2c", MIXED, "info", {}),
        ("reinforce", PAIR, "info", {}),
        ("dqn", FIVE, "observation", {"dueling": True, "exploration_final_eps": 0.5}),
        ("dqn", PAIR, "method", {"double_q": True, "n_steps": 3}),
        ("sac", MIXED, "info", {}),
        slow("ppo", PAIR, "method", {"vec_env": "subproc"}),
        slow("dqn", FIVE, "info", {"vec_env": "subproc"}),
    ],
)
def test_no_illegal_action_reaches_the_environment(algo, actions, source, settings):
    def make():
        return Guarded(SEEN, actions, source)

    run = train(algo, make, 120, action_mask=True, n_envs=2, eval_freq=60, **settings)
    assert len(table(run.path, "evaluations")) == 2
    policy = rollick.load(run.path)
    assert rollick.evaluate(policy, make, 3, deterministic=False).lengths == (7, 7, 7)
    assert rollick.collect(policy, make, 30, "noisy.npz", noise=0.5).timesteps == 30


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("source", ["method", "info", "observation"])
def test_a_vector_environment_gives_each_state_its_own_mask(mode, source):
    copies = [Guarded(SEEN, PAIR, source, length) for length in (3, 5)]
    finals = []
    for copy in copies:
        copy.step = lambda action, step=copy.step, own=copy: (
            step(action),
            finals.append(own.mask),
        )[0]
    env = SyncVectorEnv([lambda each=each: each for each in copies], autoreset_mode=mode)
    with assembled("dqn", env, action_mask=True, n_envs=2) as loop:
        steps = gather(loop, 12)
    found = [mask for step in steps for mask in step.next_observations[MASK][step.valid]]
    ended = np.concatenate([step.ended[step.valid] for step in steps])
    expected = np.array(finals)
    if (mode, source) == (AutoresetMode.SAME_STEP, "method"):
        expected[ended] = True
    np.testing.assert_array_equal(found, expected)


class Corridor(Counter):
    """The only legal action at step k is k, until `blocked_at`, where there is none."""

    action_space = spaces.Discrete(4)

    def __init__(self, length=3, blocked_at=None, truncates=False):
        super().__init__(length, not truncates, truncates)
        self.blocked_at = blocked_at

    def action_masks(self):
        return (np.arange(4) == self.count) & (self.count != self.blocked_at)


def test_a_mask_without_a_legal_action_names_the_environment_and_step():
    copies = iter([Corridor(), Corridor(blocked_at=2)])
    message = r"env 1 \(Corridor\) failed at step 2: the action mask allows no action"
    with pytest.raises(rollick.TrainingError, match=message):
        train("ppo", lambda: next(copies), action_mask=True, n_envs=2)
    with pytest.raises(rollick.InputError, match=r"at the reset .* allows no action"):
        train("ppo", lambda: Corridor(blocked_at=0), action_mask=True)


@pytest.mark.parametrize("algo", ["ppo", "dqn", "sac"])
@pytest.mark.parametrize("truncates", [False, True])
def test_at_an_episodes_end_a_mask_may_be_empty(algo, truncates):
    run = train(algo, lambda: Corridor(3, 3, truncates), 60, action_mask=True)
    assert all(math.isfinite(float(x["gradient_norm"])) for x in table(run.path, "metrics"))


def first_batch(algo, **settings):
    """The agent, and the three steps of a corridor that is then cut off, as its loss sees them."""
    options = {"action_mask": True, "gamma": 0.5, "net_arch": [], "backend": "torch"} | settings
    with assembled(algo, lambda: Corridor(truncates=True), **options) as loop:
        gather(loop, 3)
    agent = loop.agent
    for learner in agent.train_states.values():
        for head in (head for each in learner.networks for head in each.heads):
            head.linears[0].weight.data.zero_()
            head.linears[0].bias.data.copy_(torch.tensor([80.0, 2, 4, 6]))
    sample = agent.sampler(np.array([0] if settings.get("memory") else [0, 1, 2]), agent.random)
    inputs = to_inputs(sample, 1, 3, False)
    tensors = {name: torch.tensor(each[0]) for name, each in inputs.items()}
    tensors = {k: x.float() if x.dtype == torch.float64 else x for k, x in tensors.items()}
    return agent, to_batch(tensors, agent.actor.network, agent.settings)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1 + 2 / 2, 1 + 4 / 2, 1 + 6 / 2]),
        ({"double_q": True}, [2, 3, 4]),
        ({"n_steps": 2}, [1.5 + 4 / 4, 1.5 + 6 / 4, 1 + 6 / 2]),
        ({"memory": "gru", "n_steps": 2}, [2.5, 3, 4]),
        ({"frame_stack": 2}, [2, 3, 4]),
    ],
)
def test_dqn_bootstraps_from_the_best_legal_action_of_the_next_state(settings, expected):
    agent, batch = first_batch("dqn", **settings)
    assert agent.target_q(batch).ravel().tolist() == pytest.approx(expected)


def test_sac_takes_its_expectation_and_its_target_entropy_over_legal_actions():
    agent, batch = first_batch("sac")
    critics, masks = agent.critics.target, batch.next_action_masks
    q, log_probs = agent.policy_q(critics, batch.next_observations, masks, batch.noise)
    assert (q.ravel().tolist(), log_probs.ravel().tolist()) == ([2, 4, 6], [0, 0, 0])
    two_legal = batch._replace(action_masks=torch.tensor([[1.0, 0, 1, 0]] * 3))
    assert agent.target_entropy(two_legal) == pytest.approx(0.5 * math.log(2))


@pytest.mark.parametrize("memory", [None, "gru"])
def test_a_forced_move_has_no_entropy_and_teaches_the_actor_nothing(backend, memory):
    settings = {"action_mask": True, "backend": backend, "memory": memory, "ent_coef": 0.1}
    before, after = (train("ppo", Corridor, steps, **settings) for steps in (0, 32))
    for row in table(after.path, "metrics"):
        assert float(row["entropy"]) == pytest.approx(0, abs=1e-12) == float(row["approx_kl"])
    actors = (rollick.load(run.path).actor.network.actors.state_dict() for run in (before, after))
    torch.testing.assert_close(*actors)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_masked_run_resumes_exactly(algo):
    assert_resumes_exactly(
        algo, lambda: Guarded(SEEN, PAIR, "info"), 120, (45,), action_mask=True, frame_stack=2
    )


def test_predict_obeys_a_mask_for_one_observation_or_a_batch():
    run = train("ppo", lambda: Guarded(SEEN, MIXED), 0, action_mask=True)
    policy, seen = rollick.load(run.path), np.zeros((20, 2))
    assert policy.predict(seen[0], action_mask=[0, 1, 0, 0, 1])[0]["pair"] == (1, 2)
    first, second = np.eye(2)[np.arange(20) % 2], np.eye(3)[np.arange(20) % 3]
    rows = [{"pair": each} for each in zip(first, second, strict=True)]
    for masks in (np.hstack([first, second]), {"pair": (first, second)}, rows):
        pair = policy.predict(seen, deterministic=False, action_mask=masks)[0]["pair"]
        np.testing.assert_array_equal(pair, [np.arange(20) % 2, np.arange(20) % 3])
    with pytest.raises(rollick.InputError, match="Pass the environment's mask"):
        policy.predict(seen[0])
    with pytest.raises(rollick.InputError, match="20 observations needs a mask for each"):
        policy.predict(seen, action_mask=np.ones((3, 5)))


def test_a_policy_that_learned_without_masks_can_still_be_given_one():
    policy = rollick.load(train("dqn", lambda: Noise(SEEN, FIVE), 0).path)
    assert [policy.predict([0, 0], action_mask=x)[0] for x in np.eye(5)] == [-2, -1, 0, 1, 2]
    rows = tuple(np.roll(np.eye(5), 1, axis=1))
    assert policy.predict(np.zeros((5, 2)), action_mask=rows)[0].tolist() == [-1, 0, 1, 2, -2]
    with pytest.raises(rollick.InputError, match="needs a mask for each"):
        policy.predict(np.zeros((5, 2)), action_mask=[1, 0, 0, 0, 0])


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_so_can_its_evaluation_and_a_run_that_starts_from_it(algo, capsys):
    run = train(algo, lambda: Lenient(SEEN, FIVE), 48)
    policy, _ = rollick.load(run.path), capsys.readouterr()
    rollick.evaluate(policy, lambda: Lenient(SEEN, FIVE), 1)
    assert "offers action masks, but they are off" in capsys.readouterr().err
    assert rollick.evaluate(policy, lambda: Guarded(SEEN, FIVE), 3, action_mask=True).episodes == 3
    again = train(algo, lambda: Guarded(SEEN, FIVE), 48, trained_agent=run.path, action_mask=True)
    assert rollick.load(again.path).settings.action_mask


class Levels(Counter):
    """The only legal action is that of its level."""

    action_space, level = spaces.Discrete(3), 0

    def action_masks(self):
        return np.arange(3) == self.level

    def step(self, action):
        assert action == self.level
        return super().step(action)


class NextLevel(rollick.Callback):
    def on_step(self, training):
        training.set_env_attr("level", training.timesteps // 4 % 3)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_curriculum_that_changes_what_is_legal_is_obeyed_at_once(mode):
    def make():
        return Levels if mode is None else SyncVectorEnv([Levels] * 2, autoreset_mode=mode)

    options = {"action_mask": True, "n_envs": 2}
    straight = train("dqn", make(), 60, callback=NextLevel, **options)
    halted = train("dqn", make(), 60, callback=[NextLevel, At(28)], **options)
    rollick.resume(halted.path, env=make(), callback=NextLevel)
    assert_same_run(straight.path, halted.path)
    assert train("dqn", make(), 8, n_envs=2, trained_agent=straight.path).timesteps == 8


def test_predict_finds_a_mask_in_the_observation():
    run = train("sac", lambda: Guarded(SEEN, FIVE, "observation"), 0, action_mask=True)
    observations = {"action_mask": np.eye(5), "seen": np.zeros((5, 2))}
    assert rollick.load(run.path).predict(observations)[0].tolist() == [-2, -1, 0, 1, 2]


class Lenient(Guarded):
    def step(self, action):
        self.mask[:] = True
        return super().step(action)


@pytest.mark.parametrize("source", ["method", "info", "observation"])
@pytest.mark.parametrize("is_vector", [False, True])
def test_masks_that_are_offered_but_off_get_a_warning(source, is_vector, capsys):
    def make():
        return Lenient(SEEN, FIVE, source)

    train("ppo", SyncVectorEnv([make]) if is_vector else make, 16)
    assert capsys.readouterr().err.count("offers action masks, but they are off") == 1


@pytest.mark.parametrize(
    ("algo", "env", "settings", "message"),
    [
        ("ppo", "CartPole-v1", {}, r"no action_masks\(\) method, and no 'action_mask' in its"),
        ("ppo", "CartPole-v1", {"vec_env": "compiled"}, "compiled environments .* have no masks"),
        ("sac", "Pendulum-v1", {}, "action_mask is for discrete actions"),
        ("ppo", lambda: Noise(spaces.Dict(action_mask=SEEN), FIVE), {}, "has 2 entries, but"),
        (
            "ppo",
            lambda: Noise(spaces.Dict(action_mask=spaces.Dict(other=spaces.MultiBinary(5))), MIXED),
            {},
            "is the mask of no part",
        ),
        (
            "ppo",
            lambda: Guarded(SEEN, FIVE, "observation"),
            {"critic_only": "action_mask"},
            "the actor needs action_mask",
        ),
    ],
)
def test_masks_that_cannot_be_had_are_refused(algo, env, settings, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        train(algo, env, action_mask=True, **settings)
    assert not list(tmp_path.iterdir())


def test_an_algorithm_of_ones_own_must_say_that_it_heeds_masks():
    class Heedless(DQN):
        uses_action_masks = False

    with pytest.raises(rollick.InputError, match="set uses_action_masks = True"):
        rollick.train(Heedless, Corridor, action_mask=True)


def test_ppo_mask_plays_taxi_without_an_illegal_move(capsys):
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    words = ["train", "--algo", "ppo_mask", "--env", taxi, "-n", "400", "--eval-freq", "-1"]
    assert main([*words, "-params", "n_steps:200", "n_envs:1", "n_epochs:1"]) == 0
    # An illegal pick-up or drop-off costs 10, and any other step at most 1.
    rows = table(f"logs/ppo/{taxi}_1", "episodes")
    assert rows
    assert all(float(row["return"]) >= -int(row["length"]) for row in rows)
    assert (
        main(
            ["enjoy", "--algo", "ppo_mask", "--env", taxi, "-f", "logs", "--no-render", "-n", "20"]
        )
        == 0
    )


@pytest.mark.parametrize("path", ["log.npz", "lab/corridor-v0"])
def test_a_dataset_keeps_its_masks(path, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    rollick.collect(None, lambda: Corridor(truncates=True), 6, path, action_mask=True)
    options = {"action_mask": True, "pretrain_buffer": path, "pretrain": {"n_eval_episodes": 0}}
    with assembled("dqn", Corridor, **options) as loop:
        rollick.api.session.prepare(loop, loop.settings)
    data = loop.agent.replay.export()
    for observations in (data.observations, data.next_observations):
        steps = observations[VECTOR][:, 0].astype(int)
        np.testing.assert_array_equal(observations[MASK], np.eye(4)[steps])


@pytest.mark.parametrize(
    ("algo", "actions", "strategy"),
    [("ppo", MIXED, "bc"), ("dqn", PAIR, "normal"), ("sac", MIXED, "exp"), ("sac", PAIR, "binary")],
)
def test_pretraining_and_inheriting_follow_masks(algo, actions, strategy):
    def make():
        return Guarded(SEEN, actions, "info")

    rollick.collect(None, make, 40, "log.npz", action_mask=True)
    pretrain = {"strategy": strategy, "n_iterations": 1, "n_steps": 4, "batch_size": 8}
    pretrain |= {"reduce": "max"} if strategy == "binary" else {}
    run = train(algo, make, 32, action_mask=True, pretrain_buffer="log.npz", pretrain=pretrain)
    (row,) = table(run.path, "pretraining")
    assert abs(float(row.get("actor_loss") or row["loss"])) < 100
    assert train(algo, make, 32, trained_agent=run.path).timesteps == 32


def test_a_dataset_without_masks_is_warned_of_and_one_that_breaks_them_is_refused(capsys):
    rollick.collect(None, Corridor, 6, "log.npz", action_mask=True)
    columns = dict(np.load("log.npz"))
    np.savez("bare.npz", **{key: x for key, x in columns.items() if "mask" not in key})
    np.savez("wrong.npz", **columns | {"actions": np.array([0, 1, 2, 0, 3, 2])})
    options = {"action_mask": True, "pretrain": {"n_iterations": 1, "n_steps": 1}}
    train("dqn", Corridor, 0, pretrain_buffer="bare.npz", **options)
    assert "no array action_masks, so every action counts as legal" in capsys.readouterr().err
    with pytest.raises(rollick.InputError, match="action in row 4 is illegal under its mask"):
        train("dqn", Corridor, 0, pretrain_buffer="wrong.npz", **options)


def test_a_controller_that_breaks_the_mask_is_stopped():
    with pytest.raises(rollick.TrainingError, match="gave 0, which its mask forbids"):
        rollick.collect(lambda observation: 0, Corridor, 6, "log.npz", action_mask=True)
