"""`Policy.inspect`, and seeding a policy's samples."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.arrays import VECTOR

from helpers import assembled, gather, train
from probes import Noise

SEEN, ORDER = spaces.Box(-1, 1, (2,)), spaces.Box(0, 600, (1,))


def fixed(algo, actions, *biases, **settings):
    """A policy whose heads give those outputs, whatever they see."""
    policy = rollick.load(
        train(algo, lambda: Noise(SEEN, actions), 0, net_arch=[], **settings).path
    )
    network = policy.actor.network
    heads = [*network.heads, *filter(None, [getattr(network, "critic", None)])]
    for head, bias in zip(heads, biases, strict=True):
        head.linears[0].weight.data.zero_()
        head.linears[0].bias.data.copy_(torch.tensor(bias))
    return policy


def present(inspection):
    return {name for name, each in vars(inspection).items() if each is not None}


def test_a_policy_gradient_shows_its_probabilities_and_value():
    policy = fixed("ppo", spaces.Discrete(3), np.log([0.2, 0.3, 0.5]), [7.0])
    seen = policy.inspect([0, 0])
    assert present(seen) == {"probabilities", "value"}
    assert (seen.probabilities, seen.value) == (pytest.approx([0.2, 0.3, 0.5]), 7)
    masked = policy.inspect([[0, 0], [0, 0]], action_mask=[[1, 1, 0], [0, 0, 1]])
    np.testing.assert_allclose(masked.probabilities, [[0.4, 0.6, 0], [0, 0, 1]], 1e-6)
    assert masked.value.tolist() == [7, 7]


def test_a_mixed_action_is_shown_part_by_part_in_its_own_units():
    space = spaces.Dict(a=spaces.Discrete(2), amount=ORDER, b=spaces.MultiBinary(1))
    outputs = [0, math.log(3), math.log(4), 0, 0.5]
    seen = fixed("ppo", space, outputs, [0.0], rescale_actions=True, log_std_init=-1).inspect(
        [0, 0]
    )
    assert seen.mean == {"a": None, "amount": [450], "b": None}
    assert seen.std["amount"] == pytest.approx([300 / math.e])
    halves = {"a": pytest.approx([0.25, 0.75]), "amount": None, "b": pytest.approx([0.8, 0.2])}
    assert seen.probabilities == halves


def test_dqn_shows_its_q_values():
    policy = fixed("dqn", spaces.Discrete(3), [1.0, 2, 6], [10.0], dueling=True)
    seen = policy.inspect([0, 0], action_mask=[1, 1, 0])
    assert present(seen) == {"q_values", "value"}
    assert (seen.q_values.tolist(), seen.value) == ([8, 9, -math.inf], 9)


def test_squashed_actions_are_shown_after_their_tanh():
    seen = fixed("sac", ORDER, [0.0, math.log(0.5)]).inspect([0, 0])
    assert present(seen) == {"mean", "std"}
    assert (seen.mean, seen.std) == ([300], pytest.approx([300 * math.tanh(0.5)]))
    seen = fixed("td3", ORDER, [1.0]).inspect([0, 0])
    assert present(seen) == {"mean"}
    assert seen.mean == pytest.approx([300 + 300 * math.tanh(1)])


@pytest.mark.parametrize("settings", [{}, {"rescale_actions": True}, {"squash_output": True}])
def test_the_std_of_gsde_is_that_of_its_samples(settings):
    policy = fixed("ppo", ORDER, [0.5], [0.0], use_sde=True, log_std_init=-2, **settings)
    policy.seed(0)
    seen, samples = policy.inspect([1, 0.5]), policy.predict([[1, 0.5]] * 2000, None, False)[0]
    assert samples.std() == pytest.approx(seen.std[0], rel=0.06)
    assert policy.predict([1, 0.5])[0] == pytest.approx(seen.mean)


@pytest.mark.parametrize("memory", ["lstm", "trxl", {"kind": "gru", "shared": True}])
def test_with_memory_it_shows_what_training_saw(memory):
    options = {"memory": memory, "n_steps": 8, "frame_stack": 2}
    with assembled("ppo", lambda: Noise(SEEN, spaces.Discrete(3)), **options) as loop:
        steps, agent, state = gather(loop, 8), loop.agent, None
        batch = agent.rollout.take()
        targets = agent._targets(batch, *agent._chunks.read(batch))
        for time, step in enumerate(steps):
            observation = step.observations[VECTOR][0]
            for _ in range(2):  # It changes nothing.
                seen = loop.policy.inspect(observation, state)
                assert seen.value == pytest.approx(targets["old_values"][time, 0], abs=1e-4)
            log_prob = math.log(seen.probabilities[int(step.actions[0, 0])])
            assert log_prob == pytest.approx(targets["old_log_probs"][time], abs=1e-4)
            _, state = loop.policy.predict(observation, state)


def test_a_seed_repeats_sampled_actions_and_leaves_torch_alone():
    policy = fixed("ppo", spaces.Discrete(50), [0.0] * 50, [0.0])

    def samples(seed):
        policy.seed(seed)
        return [policy.predict([0, 0], deterministic=False)[0] for _ in range(8)]

    before = torch.get_rng_state()
    assert samples(1) == samples(1) != samples(2)
    assert torch.equal(torch.get_rng_state(), before)
    with pytest.raises(rollick.InputError, match="seed: -1 is too small"):
        policy.seed(-1)
