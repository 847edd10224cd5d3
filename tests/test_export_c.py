"""C files, compiled with every warning as an error, beside `predict` over whole episodes."""

import copy
import ctypes
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.algorithms import ALGORITHMS
from rollick.cli.main import main

from exports import LOPSIDED, PRIVILEGED, SHIFTED, each_masked_task, each_network
from helpers import train
from probes import Guarded, Noise

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-Wshadow"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
VECTOR = spaces.Box(-9, 9, (3,))

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="there is no C compiler")


class Compiled:
    def __init__(self, policy):
        self.interface = rollick.export(policy, "policy.c")
        library = Path(tempfile.mkdtemp(dir="."), "policy.so").absolute()
        command = ["gcc", *STRICT, "-O1", "-shared", "-fPIC", "policy.c", "-o", library, "-lm"]
        subprocess.run(command, check=True)
        self._act = ctypes.CDLL(library).policy_act
        self._act.argtypes = [np.ctypeslib.ndpointer(np.float32)] * 3
        defines = re.findall(r"#define POLICY_(\w+)_SIZE (\d+)", Path("policy.c").read_text())
        self.sizes = {name.lower(): int(size) for name, size in defines}
        self.state = np.zeros(self.sizes["state"], np.float32)

    def __call__(self, observation, **others):
        given = leaves("obs", observation) | others
        obs = flat(given[name] for name in self.interface["inputs"] if name in given)
        assert len(obs) == self.sizes["obs"]
        self._act(obs, self.state, action := np.empty(self.sizes["action"], np.float32))
        return action


def leaves(name, value):
    if not isinstance(value, dict | tuple):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: x for part, inner in parts for k, x in leaves(f"{name}.{part}", inner).items()}


def flat(parts):
    return np.concatenate([np.ravel(each) for each in parts], dtype=np.float32)


def as_floats(value):
    """C gets no more digits than these."""
    if isinstance(value, dict):
        return {key: as_floats(each) for key, each in value.items()}
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value


def assert_acts_as_predict(policy, env):
    compiled, seen = Compiled(policy), set()
    for episode in range(2):
        observation, state, reward, ended = env.reset(seed=episode)[0], None, 5.0, [False]
        compiled.state[:] = 0
        while not any(ended):
            others = {"action_mask": getattr(env, "mask", None), "reward": reward}
            expected, state = policy.predict(observation := as_floats(observation), state, **others)
            action, parts = compiled(observation, **others), leaves("action", expected)
            wanted = flat(parts[name] for name in compiled.interface["outputs"])
            np.testing.assert_allclose(action, wanted, atol=2e-5)
            observation, reward, *ended, _ = env.step(expected)
            seen.add(action.tobytes())
    return len(seen)


@each_network
def test_the_file_acts_as_predict_does(algo, observations, actions, settings):
    env = Noise(observations, actions)
    policy = rollick.load(train(algo, env, 32, learning_rate=1e-4, **copy.deepcopy(settings)).path)
    assert assert_acts_as_predict(policy, env) > 1


@each_masked_task
def test_masks_and_mixed_actions(algo, actions, source, settings):
    env = Guarded(PRIVILEGED, actions, source)
    policy = rollick.load(train(algo, env, 32, action_mask=True, **settings).path)
    assert assert_acts_as_predict(policy, env) > 1


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm(algo):
    env = Noise(VECTOR, SHIFTED if "dqn" in algo else LOPSIDED)
    policy = rollick.load(train(algo, env, 32, normalize=True, learning_rate=1e-5).path)
    assert assert_acts_as_predict(policy, env) > 1


@pytest.mark.parametrize(
    "name", ["elu", "gelu", "leakyrelu", "silu", "selu", "sigmoid", "softplus"]
)
def test_every_activation(name):
    env = Noise(VECTOR, LOPSIDED)
    run = train("td3", env, 0, activation_fn=name, layer_norm=True, dropout=[0.5])
    assert assert_acts_as_predict(rollick.load(run.path), env) > 1


def test_the_command_lists_the_places_and_leaves_the_critic_out(capfd):
    observations = spaces.Dict({"*/ odd\n": VECTOR, "gear": SHIFTED})
    run = train("ppo", Noise(observations, LOPSIDED), 0, previous_action=True, net_arch=[50])
    assert main(["export", str(run.path), "-o", "out/policy.c"]) == 0
    text = capfd.readouterr().out
    assert "input obs.gear: float32 [] at obs[3]\n  input reward: float32 [] at obs[4]" in text
    assert re.search(r"about [\d,]+ bytes of flash, and [\d,]+ bytes of RAM", text)
    source = Path("out/policy.c").read_text()
    assert re.findall("#include.*", source) == ["#include <math.h>"]
    # It reads 3 numbers, 5 categories, its 3 last actions and 2 of the reward.
    assert 13 * 50 + 50 * 3 <= sum(map(int, re.findall(r"float table\d+\[(\d+)", source))) < 900
    Path("main.cpp").write_text(
        '#define POLICY_DECLARATIONS_ONLY\n#include "out/policy.c"\n'
        "float obs[POLICY_OBS_SIZE], state[POLICY_STATE_SIZE], action[POLICY_ACTION_SIZE];\n"
        "int main() { policy_act(obs, state, action); return action[2] != 3; }\n"
    )
    subprocess.run(["gcc", "out/policy.c", "main.cpp", "-lm"], check=True)
    subprocess.run(["./a.out"], check=True)


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="there is no ARM compiler")
@pytest.mark.parametrize("memory", [None, "lstm", {"kind": "gtrxl", "dim": 16, "length": 8}])
def test_a_cortex_m4_needs_what_the_command_says(capfd, memory):
    run = train("ppo", "Pendulum-v1", 32, normalize=True, memory=memory)
    assert main(["export", str(run.path), "-o", "policy.c", "--json"]) == 0
    said = json.loads(capfd.readouterr().out)
    linking = ["-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections,--entry=policy_act", "-lm"]
    command = ["arm-none-eabi-gcc", *CORTEX_M4, *STRICT, "-Os", "policy.c", *linking]
    subprocess.run(command, check=True)
    sizes = subprocess.check_output(["arm-none-eabi-size", "a.out"], text=True).splitlines()[1]
    text, data, zeroed = map(int, sizes.split()[:3])
    assert said["flash_bytes"] == pytest.approx(text + data, rel=0.08)
    assert data + zeroed <= said["ram_bytes"] < 2 * (data + zeroed)


class Sorting(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, given):
        return given.sort().values


class Branching(Sorting):
    def forward(self, given):
        return given if given.sum() > 0 else -given


class Noisy(Sorting):
    def forward(self, given):
        return given + torch.randn_like(given)


@pytest.mark.parametrize(
    ("observations", "encoder", "reason"),
    [
        (VECTOR, Sorting, "rank, which has no form in C"),
        (VECTOR, Branching, "reads a tensor's value in Python"),
        (VECTOR, Noisy, "draws random numbers"),
        (spaces.Discrete(3, start=10**9), None, "cannot tell the members of Discrete"),
    ],
)
def test_what_has_no_form_in_c_is_refused(observations, encoder, reason):
    run = train("ppo", Noise(observations, SHIFTED), 0, features_extractor_class=encoder)
    with pytest.raises(rollick.InputError, match=reason):
        rollick.export(run.path, "policy.c")
    with pytest.raises(rollick.InputError, match=r"must end in \.onnx or \.c"):
        rollick.export(run.path, "policy.h")
    assert not [*Path().glob("policy.*")]
