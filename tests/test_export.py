"""ONNX files, run by onnxruntime beside `predict` over whole episodes."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

import rollick
from rollick.cli.main import main
from rollick.inference.export import export

from helpers import At, finish, launch, slow, train
from probes import Guarded, Noise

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


def leaves(name, value):
    if not isinstance(value, dict | tuple):
        return {name: value.astype(np.float32) if value.dtype.kind == "f" else value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        key: each for part, inner in parts for key, each in leaves(f"{name}.{part}", inner).items()
    }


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


@pytest.mark.parametrize(
    ("algo", "observations", "actions", "settings"),
    [
        (
            "ppo",
            NESTED,
            spaces.MultiBinary([2, 2]),
            {"frame_stack": 2, "normalize": True, "masked_indices": [0, 7]},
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
        (
            "maa2c",
            NEAR_1000,
            spaces.MultiDiscrete([3, 4], start=[1, -1]),
            {"normalize": True, "curiosity": {"warm_up_rollouts": 1}},
        ),
        (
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
        ("sac", spaces.Box(-9, 9, (4,)), SHIFTED, {"memory": transformer("trxl", "relative")}),
        ("sac", spaces.Box(-50, 50, (4,)), LOPSIDED, {"use_sde": True, "memory": "gru"}),
        (
            "tqc",
            spaces.Box(-9, 9, (2,)),
            spaces.Box(-2, 7, (), np.float64),
            {"memory": transformer("trxl", "absolute")},
        ),
        ("td3", NESTED, LOPSIDED, {"features_extractor_class": Encoder, "frame_stack": 2}),
        (
            "a2c",
            spaces.Dict(camera=PIXELS, raw=spaces.Box(-30, 30, (2,)), scaled=NEAR_1000),
            LOPSIDED,
            {"normalize": {"norm_obs_keys": ["scaled"]}, "activation_fn": "mish"}
            | {"normalize_images": False, "features_extractor_kwargs": {"cnn_output_dim": 4}}
            | {"use_sde": True, "squash_output": True, "use_expln": True, "full_std": False},
        ),
        ("ddpg", spaces.Box(-9, 9, (3,)), LOPSIDED, {}),
        ("ppo", PIXELS, LOPSIDED, {"center_filters": True}),
        ("ppo", NEAR_0, LOPSIDED, {"memory": MAMBA, "previous_action": True}),
        ("td3", NEAR_0, LOPSIDED, {"memory": "mingru", "previous_action": {"reward": False}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_file_acts_as_predict_does(capfd, algo, observations, actions, settings):
    def make():
        return Noise(observations, actions)

    run = train(algo, make, 32, learning_rate=1e-4, **settings)
    assert main(["export", str(run.path), "--json"]) == 0
    inputs = json.loads(capfd.readouterr().out)["inputs"]
    assert [path.name for path in Path().glob("*.onnx*")] == ["policy.onnx"]
    assert b"/rollick/" not in Path("policy.onnx").read_bytes()
    session, policy = onnxruntime.InferenceSession("policy.onnx"), rollick.load(run.path)
    kept = [name for name in inputs if is_state(name)]
    assert bool(kept) == bool(settings.keys() & {"memory", "frame_stack"})

    seen = set()
    for size in (1, 5):
        observations.seed(0)
        theirs = {
            name: np.zeros([size, *inputs[name]["shape"][1:]], inputs[name]["type"])
            for name in kept
        }
        ours = None
        for step in range(28):
            starts, rows = (step + np.arange(size)) % 14 == 0, range(size)
            empty = create_empty_array(observations, size)
            batch = concatenate(observations, [observations.sample() for _ in rows], empty)
            for each in theirs.values():
                each[starts] = 0
            paid = {"reward": np.float32(rows) * step - 9} if "reward" in inputs else {}
            expected, ours = policy.predict(batch, ours, episode_start=starts, **paid)
            wanted = ["action", *(f"next_{name}" for name in kept)]
            action, *state = session.run(wanted, leaves("obs", batch) | paid | theirs)
            theirs = dict(zip(kept, state, strict=True))
            assert (action.dtype, action.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(action, expected, atol=2e-5)
            seen |= {each.tobytes() for each in action}
    assert len(seen) > 1


MIXED = spaces.Dict(amount=LOPSIDED, pair=spaces.Tuple([SHIFTED, spaces.MultiBinary(2)]))
PRIVILEGED = spaces.Dict(
    camera=PIXELS, grid=spaces.Box(0, 1, (2, 4, 4), bool), hidden=NESTED["grid"], seen=NEAR_1000
)
OWN_TASK = {"critic_only": ["camera", "hidden"], "grid_cnn": True, "normalize": True}


@pytest.mark.parametrize(
    ("algo", "actions", "source", "settings"),
    [
        ("ppo", MIXED, "info", OWN_TASK | {"rescale_actions": True, "frame_stack": 2}),
        ("a2c", MIXED, "info", {"previous_action": True}),
        ("dqn", spaces.MultiDiscrete([3, 3, 4]), "observation", {"dueling": True}),
        slow("sac", MIXED, "method", OWN_TASK | {"memory": "gru"}),
    ],
)
def test_masks_and_mixed_actions_export_without_the_critics_keys(algo, actions, source, settings):
    env = Guarded(PRIVILEGED, actions, source)
    policy = rollick.load(train(algo, env, 32, action_mask=True, **settings).path)
    inputs = export(policy, Path("policy.onnx"))["inputs"]
    assert ("action_mask" in inputs) == (source != "observation")
    assert any("hidden" in name for name in inputs) == ("critic_only" not in settings)
    session, kept = onnxruntime.InferenceSession("policy.onnx"), [*filter(is_state, inputs)]
    theirs = {
        name: np.zeros([1, *inputs[name]["shape"][1:]], inputs[name]["type"]) for name in kept
    }
    observation, ours = env.reset(seed=0)[0], None
    for _ in range(7):
        expected, ours = policy.predict(observation, ours, action_mask=env.mask, reward=-3)
        given = leaves("obs", observation) | {"action_mask": env.mask, "reward": np.float32(-3)}
        given = {name: given[name][None] for name in inputs.keys() - kept} | theirs
        parts = leaves("action", expected)
        outputs = session.run([*parts, *(f"next_{name}" for name in kept)], given)
        for output, part in zip(outputs, parts.values(), strict=False):
            assert output.dtype == part.dtype
            np.testing.assert_allclose(output[0], part, atol=2e-5)
        theirs, observation = (
            dict(zip(kept, outputs[len(parts) :], strict=True)),
            env.step(expected)[0],
        )


def is_state(name):
    return name.startswith("state.")


def test_the_example_drives_the_robot_without_torch():
    run = train("sac", "rollick/TwoWheelBalance-v0", 0)
    assert main(["export", str(run.path)]) == 0
    example = Path(__file__).parents[1] / "examples" / "robot_onnx.py"
    script = "import runpy, sys; sys.modules['torch'] = None; "
    script += f"runpy.run_path({str(example)!r}, run_name='__main__')"
    status, output, _ = finish(launch("-c", script, "policy.onnx", "--episodes", "1"))
    expected = rollick.evaluate(rollick.load(run.path), episodes=1).lengths[0]
    assert (status, output) == (0, f"fell after {expected} steps\n")


def test_a_missing_extra_gives_its_command(capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert main(["export", str(train("ppo", "CartPole-v1", 0).path)]) == 2
    assert 'pip install ".[onnx]"' in capfd.readouterr().err
