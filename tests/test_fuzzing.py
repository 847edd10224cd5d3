"""Whatever is done to a file, its reader gives a result or a RollickError, and nothing else."""

import copy
import json
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import rollick
from rollick.envs.building import build_envs
from rollick.offline.datasets import read_dataset
from rollick.runs.settings import requested_settings
from rollick.settings.expressions import parse_expression
from rollick.settings.yaml_files import dump_yaml

from helpers import At, settings_for, train

PIECES = [
    *(bytes([each]) for each in b"\0\xff\t\n -.:,[]{}()'\"*&!#%@\\9e"),
    *(b"1e999", b".nan", b"-1", b"<<: ", b"&a ", b"*a", b"!!binary ", b"!!set ", b"!!timestamp "),
    *(b"2001-13-45", b"0x", b"9" * 5000, b"[" * 300, b"\xef\xbb\xbf", b"**", b"lambda:", b"dict("),
]
ODD_VALUES = [None, True, -1, 0, 0.5, 1e308, 2**70, "", "x", "lin_", "a.b", [], [[]], [None], {}]
ODD_VALUES += [{"x": 1}, {1: 2}, [1, "x"], float("nan"), {"$tuple": 3}, {"$unsaved": []}, "\0"]
EXPRESSION = b"dict(net_arch=dict(pi=[64, 64], vf=(8,)), activation_fn=nn.ReLU, log_std_init=-2.5)"


def mangled(content, count):
    yield content
    chance = random.Random(0)
    for _ in range(count):
        result = bytearray(content)
        for _ in range(chance.randint(1, 3)):
            # Formats keep their structure near the ends.
            place = int(len(result) * chance.betavariate(0.4, 0.6))
            piece = chance.choice([*PIECES, b"", chance.randbytes(4)])
            result[place : place + chance.choice([0, 1, len(piece), len(piece), 9])] = piece
        yield bytes(result)


def altered(tree, count):
    """Copies in which one value, at any depth, is odd or gone."""
    chance = random.Random(0)
    for _ in range(count):
        node = result = copy.deepcopy(tree)
        while True:
            key = chance.choice([*node] if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[key], dict | list) and node[key] and chance.random() < 0.8):
                break
            node = node[key]
        node[key] = copy.deepcopy(chance.choice(ODD_VALUES))
        if chance.random() < 0.1:
            del node[key]
        yield result


def survives(read, cases):
    outcomes = set()
    for case in cases:
        try:
            read(case)
            outcomes.add("read")
        except rollick.RollickError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_expressions():
    survives(lambda case: parse_expression(case.decode("latin-1"), "x"), mangled(EXPRESSION, 3000))


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_settings(algo):
    def read(case):
        Path("case.yaml").write_bytes(case if isinstance(case, bytes) else dump_yaml(case).encode())
        requested_settings(None, None, "case.yaml", {})

    values = settings_for(algo, "Pendulum-v1", memory="trxl", curiosity="rnd").written()
    zoo = {
        "policy": "MlpPolicy",
        "policy_kwargs": {"n_envs": values["n_envs"]},
        "replay_buffer_class": None,
    }
    survives(read, mangled(dump_yaml(values).encode(), 60))
    survives(read, altered(values | zoo, 90))


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_checkpoints(algo):
    run = train(algo, "Pendulum-v1", 44, net_arch=[4], normalize=True, callback=At(40)).path
    file = run / "checkpoints/last.safetensors"
    with safe_open(file, "numpy") as saved:
        tensors, metadata = saved.get_tensors(), saved.metadata()

    def load(case):
        file.write_bytes(case)
        rollick.load(run)

    def resume(case):
        """The checksums are right, so the damage gets past them."""
        texts = {name: json.dumps(tree) for name, tree in case.items()}
        sums = {f"{name}_crc32": str(zlib.crc32(text.encode())) for name, text in texts.items()}
        save_file(tensors, file, metadata | texts | sums)
        rollick.resume(run, callback=rollick.Training.stop)

    survives(load, mangled(file.read_bytes(), 100))
    survives(
        resume, altered({key: json.loads(metadata[key]) for key in ("policy", "training")}, 60)
    )


@pytest.mark.parametrize("name", ["data.npz", "data.safetensors"])
def test_datasets(name):
    file, envs = rollick.collect(None, "Pendulum-v1", 8, name).path, build_envs("Pendulum-v1")

    def read(case):
        if isinstance(case, bytes):
            file.write_bytes(case)
        else:
            np.savez(file, **case)
        read_dataset(str(file), envs)

    arrays = dict(np.load(file)) if name.endswith("npz") else {}
    odd = [np.zeros(shape, kind) for shape in ((), 0, 8, (8, 0), (8, 3, 2)) for kind in "f?DUMO"]
    survives(read, mangled(file.read_bytes(), 600))
    if arrays:
        survives(read, (arrays | {key: each} for key in arrays for each in odd))
