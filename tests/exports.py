"""The policies that every export format is tested on."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from helpers import At, slow

PIXELS = spaces.Box(0, 255, (3, 12, 14), np.uint8)
NEAR_1000 = spaces.Box(999.9, 1000.1, (3,), np.float64)
NESTED = spaces.Dict(
    camera=PIXELS,
    grid=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 5]]),
    pair=spaces.Tuple(
        [spaces.Discrete(4, start=10), spaces.MultiBinary(2), spaces.Box(-3, 3, (2, 2))]
    ),
)
LOPSIDED = spaces.Box(np.float32([-0.01, 2, 3]), np.float32([0.01, 5, 3]))
NEAR_0, MAMBA = spaces.Box(-1, 1, (2,)), {"kind": "mamba2", "dim": 8, "layers": 2}
SHIFTED = spaces.Discrete(5, start=-2)


class Encoder(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.image, self.norm = (
            torch.nn.Conv2d(space["camera"].shape[0], 2, 12),
            torch.nn.BatchNorm1d(6),
        )

    def forward(self, given):
        parts = self.norm(self.image(given["camera"]).flatten(1)), given["pair"][2].flatten(1)
        return torch.cat([*parts, given["grid"]], 1)


class Blotches(spaces.Box):
    """Even noise looks all alike to a CNN, which would then always take the same action."""

    def sample(self):
        return np.kron(self.np_random.integers(2, size=(2, 2)), np.full((20, 20), 255)).astype("u1")


def amplify(training):
    """Untrained, a deep network's biases drown its inputs."""
    for weights in training.policy.actor.network.parameters():
        if weights.ndim > 1:
            weights.data *= 4


def transformer(kind, positions):
    return {"kind": kind, "dim": 8, "length": 4, "layers": 2, "positions": positions}


each_network = pytest.mark.parametrize(
    ("algo", "observations", "actions", "settings"),
    [
        (
            "ppo",
            NESTED,
            spaces.MultiBinary([2, 2]),
            {"frame_stack": 3, "frame_padding": "zeros", "normalize": True}
            | {"masked_indices": [0, 7]},
        ),
        (
            "ppo",
            NEAR_1000,
            LOPSIDED,
            {"normalize": True, "memory": {"kind": "lstm", "layers": 2}, "use_sde": True},
        ),
        (
            "a2c",
            spaces.Discrete(6, start=10),
            SHIFTED,
            {"memory": transformer("gtrxl", "learned") | {"learned_positions": 9}},
        ),
        slow(
            "maa2c",
            NEAR_1000,
            spaces.MultiDiscrete([3, 4], start=[1, -1]),
            {"normalize": True, "curiosity": {"warm_up_rollouts": 1}},
        ),
        slow(
            "reinforce",
            spaces.Box(-90, 90, (2,)),
            spaces.Box(-1, 1, (2,), np.int32),
            {"activation_fn": "relu", "callback": At(32, amplify)},
        ),
        (
            "dqn",
            Blotches(0, 255, (40, 40), np.uint8),
            SHIFTED,
            {"dueling": True, "frame_stack": 3, "callback": At(32, amplify)},
        ),
        slow("sac", spaces.Box(-9, 9, (4,)), SHIFTED, {"memory": transformer("trxl", "relative")}),
        ("sac", spaces.Box(-50, 50, (4,)), LOPSIDED, {"use_sde": True, "memory": "gru"}),
        slow(
            "tqc",
            spaces.Box(-9, 9, (2,)),
            spaces.Box(-2, 7, (), np.float64),
            {"memory": transformer("trxl", "absolute")},
        ),
        ("td3", NESTED, LOPSIDED, {"features_extractor_class": Encoder, "frame_stack": 2}),
        slow(
            "a2c",
            spaces.Dict(camera=PIXELS, raw=spaces.Box(-30, 30, (2,)), scaled=NEAR_1000),
            LOPSIDED,
            {"normalize": {"norm_obs_keys": ["scaled"]}, "activation_fn": "mish"}
            | {"normalize_images": False, "features_extractor_kwargs": {"cnn_output_dim": 4}}
            | {"use_sde": True, "squash_output": True, "use_expln": True, "full_std": False},
        ),
        slow("ddpg", spaces.Box(-9, 9, (3,)), LOPSIDED, {}),
        slow("ppo", PIXELS, LOPSIDED, {"center_filters": True}),
        ("ppo", NEAR_0, LOPSIDED, {"memory": MAMBA, "previous_action": True}),
        slow("td3", NEAR_0, LOPSIDED, {"memory": "mingru", "previous_action": {"reward": False}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)

MIXED = spaces.Dict(amount=LOPSIDED, pair=spaces.Tuple([SHIFTED, spaces.MultiBinary(2)]))
PRIVILEGED = spaces.Dict(
    camera=PIXELS, grid=spaces.Box(0, 1, (2, 4, 4), bool), hidden=NESTED["grid"], seen=NEAR_1000
)
OWN_TASK = {"critic_only": ["camera", "hidden"], "grid_cnn": True, "normalize": True}


each_masked_task = pytest.mark.parametrize(
    ("algo", "actions", "source", "settings"),
    [
        ("ppo", MIXED, "info", OWN_TASK | {"rescale_actions": True, "frame_stack": 2}),
        slow("a2c", MIXED, "info", {"previous_action": True}),
        ("dqn", spaces.MultiDiscrete([3, 3, 4]), "observation", {"dueling": True}),
        slow("sac", MIXED, "method", OWN_TASK | {"memory": "gru"}),
    ],
)
