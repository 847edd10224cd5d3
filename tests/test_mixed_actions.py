"""Actions with several parts, and actions in a task's own units."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from torch import distributions

import rollick
from rollick.envs.spaces.actions import ActionLayout
from rollick.nets.choices import Choices
from rollick.nets.distributions import Categorical, Gaussian, Mixed, Rescaled

from helpers import assembled, gather, slow, table, train
from probes import Counter, Noise

SEEN = spaces.Box(-1, 1, (2,))
NESTED = spaces.Dict(
    gear=spaces.Discrete(3, start=1),
    order=spaces.Box(0, 600, (), np.int64),
    pair=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(-1, 3, (1, 2), np.float64)]),
)


def test_a_policys_numbers_come_first_and_its_choices_last():
    layout, actions = ActionLayout(NESTED), np.float32([[250.6, 5, -0.5, 2, 1, 0]])
    (member,) = layout.split(actions)
    assert member in NESTED
    np.testing.assert_equal(member, {"gear": 3, "order": 251, "pair": ([1, 0], [[3, -0.5]])})
    assert layout.from_parts(layout.parts(actions)).tolist() == [[251, 3, -0.5, 2, 1, 0]]
    assert layout.to_unit(actions)[0] == pytest.approx([-0.16467, 1, -0.75, 2, 1, 0], abs=1e-5)
    assert layout.from_unit(np.float32([[1, 0, -1, 2, 1, 0]])).tolist() == [[600, 1, -1, 2, 1, 0]]


def test_a_part_may_be_empty():
    space = spaces.Dict(none=spaces.MultiDiscrete([]), some=SEEN)
    assert ActionLayout(space).split(np.zeros((3, 2), np.float32))[2] in space


def test_choices_of_unequal_sizes_are_handled_one_component_at_a_time():
    choices, values = Choices([2, 2, 3]), torch.tensor([[1.0, 2, 4, 3, 0, 9, 5]])
    assert choices.argmax(values).tolist() == [[1, 0, 1]]
    assert choices.gather(values, torch.tensor([[0.0, 1, 2]])).tolist() == [[1, 3, 5]]
    expected = torch.cat([part.log_softmax(1) for part in values.split([2, 2, 3], 1)], 1)
    torch.testing.assert_close(choices.log_softmax(values), expected)


def test_a_mixed_rescaled_action_has_the_density_of_its_independent_parts():
    layout = ActionLayout(spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 600, (1,))]))
    mixed = Mixed(Rescaled(Gaussian(1, math.log(0.5)), layout), Categorical([3]))
    outputs = torch.tensor([[0.0, 1.0, -1.0, 0.25]])
    actions = mixed.sample(outputs, torch.tensor([[0.0, 0.0, 9.0, 1.0]]))
    assert actions[0].tolist() == pytest.approx([300 + 300 * 0.75, 2])
    normal, choice = (
        distributions.Normal(0.25, 0.5),
        distributions.Categorical(logits=outputs[0, :3]),
    )
    log_prob, entropy = mixed.evaluate_actions(outputs, actions)
    expected = normal.log_prob(torch.tensor(0.75)) + choice.log_prob(torch.tensor(2))
    torch.testing.assert_close(log_prob[0], expected)
    torch.testing.assert_close(entropy[0], normal.entropy() + choice.entropy())


class Signs(Counter):
    """One step: shows a sign, and pays for each part of the action that belongs to it."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, action_space, answers):
        super().__init__(1)
        self.action_space, self.answers = action_space, answers
        self.layout = ActionLayout(action_space)

    def observe(self):
        self.sign = int(self.np_random.integers(2))
        return np.float32([2 * self.sign - 1])

    def errors(self, action):
        given, wanted = (
            self.layout.to_unit(
                self.layout.from_parts([np.array([s.pick(x)]) for s in self.layout.segments])
            )
            for x in (action, self.answers[self.sign])
        )
        return np.abs(given - wanted).clip(max=1)

    def step(self, action):
        errors = self.errors(action)
        return self.observe(), -float(errors.sum()), True, False, {"is_success": errors.max() < 0.2}


ORDERS = spaces.Dict(amount=spaces.Box(0, 600, (1,)), supplier=spaces.Discrete(3, start=1))
ORDER_ANSWERS = [{"amount": [150], "supplier": 3}, {"amount": [480], "supplier": 1}]
CHOICES, CHOICE_ANSWERS = spaces.MultiDiscrete([3, 2, 4]), [[2, 0, 1], [0, 1, 3]]
FAST_PPO = {"n_envs": 8, "batch_size": 64, "n_epochs": 4, "learning_rate": "lin_1e-2"}
FAST_REPLAY = {"net_arch": [32], "batch_size": 64, "learning_rate": "lin_1e-2"}


@pytest.mark.learning
@pytest.mark.parametrize(
    ("algo", "actions", "answers", "steps", "settings"),
    [
        ("ppo", ORDERS, ORDER_ANSWERS, 6000, FAST_PPO | {"rescale_actions": True}),
        (
            "sac",
            ORDERS,
            ORDER_ANSWERS,
            1500,
            FAST_REPLAY | {"ent_coef": 0.02, "learning_starts": 300},
        ),
        ("sac", CHOICES, CHOICE_ANSWERS, 800, FAST_REPLAY),
        ("dqn", CHOICES, CHOICE_ANSWERS, 1500, FAST_REPLAY | {"exploration_fraction": 0.8}),
        slow(
            "dqn",
            CHOICES,
            CHOICE_ANSWERS,
            1500,
            FAST_REPLAY | {"dueling": True, "exploration_fraction": 0.8},
        ),
    ],
)
def test_every_part_of_an_action_is_learned(algo, actions, answers, steps, settings):
    run = train(
        algo, lambda: Signs(actions, answers), steps, eval_freq=steps, eval_episodes=12, **settings
    )
    assert run.evaluation.success_rate == 1


def test_critics_that_agree_on_every_q_lose_nothing_to_their_minimum():
    with assembled("sac", lambda: Noise(SEEN, spaces.MultiDiscrete([2, 2]))) as loop:
        # The second critic has moved 10 from one component to the other.
        outputs = torch.tensor([[1.0, 3, 0, 4, -9, -7, 10, 14]])
        q = loop.agent.lowest_q(outputs, torch.tensor([[0.5, 0.5, 0.25, 0.75]]))
    assert q.tolist() == [[1.5, 3.5, -0.5, 3.5]]
    assert (q[0, 1] + q[0, 2]) / 2 == (3 + 0) / 2


@pytest.mark.parametrize("settings", [{}, {"use_sde": True, "log_std_init": -0.5}])
def test_rescaled_actions_reach_across_the_bounds(settings, capsys):
    space = spaces.Box(np.float32([0, 5, -np.inf]), np.float32([600, 5, np.inf]))
    options = settings | {"rescale_actions": True, "n_envs": 100, "verbose": 1}
    with assembled("ppo", lambda: Noise(SEEN, space), **options) as loop:
        taken = loop.policy.action_layout.to_env(
            np.concatenate([x.actions for x in gather(loop, 2)])
        )
    assert taken[:, 0].min() < 100 < 500 < taken[:, 0].max()
    assert (taken[:, 1] == 5).all()
    assert np.abs(taken[:, 2]).max() < 20
    assert "no effect on the action's components that lack a bound" in capsys.readouterr().err


def test_a_compiled_rollout_rescales_as_single_steps_do():
    class EachStep(rollick.Callback):
        def on_step(self, training):
            pass

    options = {"vec_env": "compiled", "rescale_actions": True}
    runs = [train("ppo", "Pendulum-v1", 200, callback=each, **options) for each in ([], EachStep)]
    assert table(runs[0].path, "episodes") == table(runs[1].path, "episodes") != []


class Strict(Noise):
    def step(self, action):
        assert action in self.action_space
        return super().step(action)


def test_a_vector_environment_takes_nested_actions():
    env = SyncVectorEnv([lambda: Strict(SEEN, NESTED)] * 3)
    policy = rollick.load(train("ppo", env, 48).path)
    assert policy.predict(np.zeros((3, 2)))[0] in env.action_space


@pytest.mark.parametrize("path", ["log.npz", "lab/nested-v0"])
def test_a_dataset_has_an_array_for_each_part(path, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    action = {"gear": 2, "order": 450, "pair": ([0, 1], [[0.0, 2.0]])}
    rollick.collect(lambda observation: action, lambda: Strict(SEEN, NESTED), 20, path)
    options = {"pretrain": {"n_iterations": 1, "n_steps": 1}, "save_replay_buffer": "again.npz"}
    train("sac", lambda: Strict(SEEN, NESTED), 0, pretrain_buffer=path, **options)
    again = np.load("again.npz")
    assert again["actions/gear"].tolist() == [2] * 20
    assert again["actions/order"].tolist() == [450] * 20
    assert again["actions/pair/0"].tolist() == [[0, 1]] * 20
    assert again["actions/pair/1"].tolist() == [[[0, 2]]] * 20


def test_a_dict_in_another_order_is_another_space():
    parts = [("left", spaces.Discrete(2)), ("right", spaces.Discrete(3))]
    policy = rollick.load(train("ppo", lambda: Noise(SEEN, spaces.Dict(parts)), 0).path)
    with pytest.raises(rollick.InputError, match="the policy's action space is"):
        rollick.evaluate(policy, lambda: Noise(SEEN, spaces.Dict(parts[::-1])))


@pytest.mark.parametrize(
    ("algo", "settings", "message"),
    [
        ("ppo", {"use_sde": True}, "use_sde is for continuous actions"),
        ("sac", {"noise_std": 0.1}, "noise_type is for continuous actions"),
        ("td3", {}, "it needs a Box. These algorithms work .*: ppo, a2c, maa2c, reinforce, sac"),
        ("dqn", {}, "it needs a Discrete one or a MultiDiscrete one"),
    ],
)
def test_what_a_mixed_action_cannot_have_is_refused(algo, settings, message):
    with pytest.raises(rollick.InputError, match=message):
        train(algo, lambda: Noise(SEEN, NESTED), **settings)
