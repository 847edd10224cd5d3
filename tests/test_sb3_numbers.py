"""A PPO and a SAC update, from acting to the last weight, against Stable-Baselines3's."""

import json

import numpy as np
import pytest
import torch

import sb3_reference as sb3
from helpers import assembled, gather


class GivenNoise:
    """In place of an agent's generator. Each minibatch is the whole replay, in order."""

    def __init__(self):
        self.numbers = iter([*sb3.ACTING_NOISE.ravel(), *sb3.LEARNING_NOISE.ravel()])

    def standard_normal(self, shape, dtype=float):
        return np.fromiter(self.numbers, dtype, np.prod(shape)).reshape(shape)

    def random(self, size):
        return (np.arange(size) % sb3.STEPS + 0.5) / sb3.STEPS


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_an_update_gives_the_same_weights_and_losses(name, backend):
    settings = sb3.SETTINGS[name] | sb3.SHARED | {"net_arch": sb3.HIDDEN, "backend": backend}
    with assembled(name, sb3.Scripted, **settings) as loop:
        agent, networks = loop.agent, {"actor": loop.agent.actor.network}
        if name == "sac":
            networks |= {"critics": agent.critics.network, "target": agent.critics.target}
        weights = {
            f"{part}/{key}": each
            for part, network in networks.items()
            for key, each in network.state_dict().items()
        }
        for key, each in weights.items():
            each.copy_(torch.tensor(sb3.given(key, *each.shape)))
        agent.random = GivenNoise()
        if hasattr(agent, "sampler"):  # Its kernel would need a real generator.
            agent.sampler.for_kernels = lambda: None
        gather(loop, sb3.STEPS)
        metrics = agent.update()
    expected = json.loads(sb3.FILE.read_text())
    for key, actual in (weights | {key: metrics[key] for key in sb3.METRICS[name]}).items():
        np.testing.assert_allclose(
            np.ravel(actual), expected[f"{name}/{key}"], atol=5e-5, err_msg=key
        )
