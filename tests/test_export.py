"""ONNX files, run by onnxruntime beside `predict` over whole episodes."""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from gymnasium.vector.utils import concatenate, create_empty_array

import rollick
from rollick.cli.main import main

from exports import PRIVILEGED, each_masked_task, each_network
from helpers import finish, launch, train
from probes import Guarded, Noise


def leaves(name, value):
    if not isinstance(value, dict | tuple):
        return {name: value.astype(np.float32) if value.dtype.kind == "f" else value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        key: each for part, inner in parts for key, each in leaves(f"{name}.{part}", inner).items()
    }


@each_network
def test_the_file_acts_as_predict_does(capfd, algo, observations, actions, settings):
    def make():
        return Noise(observations, actions)

    run = train(algo, make, 32, learning_rate=1e-4, **copy.deepcopy(settings))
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


@each_masked_task
def test_masks_and_mixed_actions_export_without_the_critics_keys(algo, actions, source, settings):
    env = Guarded(PRIVILEGED, actions, source)
    policy = rollick.load(train(algo, env, 32, action_mask=True, **settings).path)
    inputs = rollick.export(policy, Path("policy.onnx"))["inputs"]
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
