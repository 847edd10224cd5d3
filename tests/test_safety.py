"""Files are data: nothing in them is executed, and damage is noticed."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import rollick
from rollick.cli.main import main
from rollick.runs import checkpoint

from helpers import train

TOUCH = "__import__('pathlib').Path('executed').touch()"
PLUGIN = """
import pathlib, gymnasium, torch, rollick
pathlib.Path("imported").touch()
gymnasium.register("Plugged-v0", "probes:Counter")
class Wrapper(gymnasium.Wrapper): pass
class Watcher(rollick.Callback): pass
class Encoder(torch.nn.Flatten):
    def __init__(self, space): super().__init__()
"""


@pytest.mark.parametrize(
    "line",
    [
        f'learning_rate: "{TOUCH}"',
        f'policy_kwargs: "dict(net_arch={TOUCH})"',
        f'normalize: "{TOUCH}"',
        f'env_wrapper: "{TOUCH}"',
        f'gym_packages: "{TOUCH}"',
        "gamma: !!python/object/apply:os.mkdir [executed]",
        "callback: {os.mkdir: {path: executed}}",
        "callback: {logging.FileHandler: {filename: executed}}",
        "env_wrapper: {torch.save: {f: executed}}",
        "features_extractor_class: {torch.save: {f: executed}}",
    ],
)
def test_a_config_file_executes_nothing(line, tmp_path):
    Path("mine.yaml").write_text(line)
    with pytest.raises(rollick.InputError):
        train("ppo", "CartPole-v1", conf_file="mine.yaml")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.yaml"]


@pytest.mark.parametrize(
    "value", [TOUCH, f"({TOUCH},)", "!!python/object/apply:os.mkdir [executed]"]
)
def test_a_flag_executes_nothing(value, tmp_path):
    assert (
        main(["train", "--algo", "ppo", "--env", "CartPole-v1", "-params", f"gamma:{value}"]) == 2
    )
    assert not list(tmp_path.iterdir())


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize(
    "save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))]
)
def test_a_pickle_in_place_of_a_checkpoint_is_refused(save):
    run = train("ppo", "CartPole-v1")
    save(Payload(), run.path / "checkpoints/last.safetensors")
    for use in (rollick.load, rollick.resume):
        with pytest.raises(rollick.InputError, match="never reads pickles"):
            use(run.path)
    assert not Path("executed").exists()


@pytest.fixture
def forget_plugin(tmp_path, monkeypatch):
    """Writes a third-party module, and gives a function that undoes its import."""

    def forget():
        sys.modules.pop("plugin", None)
        sys.modules["gymnasium"].registry.pop("Plugged-v0", None)
        (tmp_path / "imported").unlink(missing_ok=True)

    (tmp_path / "plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield forget
    forget()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("plugin:Plugged-v0", {}),
        ("Plugged-v0", {"gym_packages": "plugin"}),
        ("CartPole-v1", {"env_wrapper": "plugin.Wrapper"}),
        ("CartPole-v1", {"features_extractor_class": "plugin.Encoder"}),
        ("CartPole-v1", {"callback": "plugin.Watcher"}),
    ],
)
@pytest.mark.parametrize("command", ["eval", "resume"])
def test_a_run_imports_a_module_only_with_consent(env, settings, command, forget_plugin, capsys):
    path = str(train("ppo", env, **settings).path)
    forget_plugin()
    if "features_extractor_class" not in settings:
        rollick.load(path)
    is_needed = command == "resume" or "callback" not in settings
    assert main([command, path]) == (2 if is_needed else 0)
    assert ("add --gym-packages plugin" in capsys.readouterr().err) == is_needed
    assert not Path("imported").exists()
    assert main([command, path, "--gym-packages", "plugin"]) == 0
    assert Path("imported").exists()


def test_an_edited_settings_file_imports_nothing_either(forget_plugin):
    run = train("ppo", "CartPole-v1")
    file = run.path / "settings.yaml"
    file.write_text(file.read_text().replace("env_wrapper: []", "env_wrapper: [plugin.Wrapper]"))
    with pytest.raises(rollick.InputError, match="without your consent: plugin"):
        rollick.resume(run.path, 300)
    assert not Path("imported").exists()


def test_a_run_holds_only_safe_formats_with_a_version():
    run = train("ppo", "CartPole-v1", eval_freq=100, save_freq=150)
    files = sorted(str(path.relative_to(run.path)) for path in run.path.rglob("[!.]*.*"))
    assert files == [
        "checkpoints/best.safetensors",
        "checkpoints/last.safetensors",
        "checkpoints/step_150.safetensors",
        "episodes.csv",
        "evaluations.csv",
        "metrics.csv",
        "run.json",
        "settings.yaml",
    ]
    record = json.loads((run.path / "run.json").read_text())
    assert (record["format_version"], record["status"], record["timesteps"]) == (1, "finished", 200)
    assert record["versions"]["numpy"] == np.__version__
    modes = {(run.path / file).stat().st_mode for file in files}
    assert len(modes) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[: len(content) // 2], "cut off"),
        (lambda content: b"", "cut off"),
        (lambda content: content[:-5000] + bytes(4000) + content[-1000:], "checksum"),
        (lambda content: content.replace(b"gamma: 0.99", b"gamma: 0.98"), "checksum"),
        (lambda content: content.replace(b'_version":"1"', b'_version":"2"'), "newer Rollick"),
        (lambda content: safetensors.numpy.save({"a": np.ones(1)}), "not a Rollick checkpoint"),
    ],
)
def test_a_damaged_checkpoint_gets_its_cause(damage, message):
    file = train("ppo", "CartPole-v1", save_freq=200).path / "checkpoints/step_200.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(rollick.InputError, match=message):
        rollick.load(file)


def test_arrays_of_the_wrong_shape_never_reach_a_kernel():
    run = train("ppo", "CartPole-v1")
    file = run.path / "checkpoints/last.safetensors"
    policy, training = checkpoint.read(file, "policy", "training")
    policy["preprocessor"]["moments"] = np.ones((3, 1))
    checkpoint.write(file, {"policy": policy, "training": training})
    with pytest.raises(rollick.InputError, match=r"shape \(3, 1\) in place of \(3, 4\)"):
        rollick.load(run.path)


def test_training_from_a_runs_settings_says_what_it_imports(forget_plugin, capsys):
    file = train("ppo", "plugin:Plugged-v0", 16).path / "settings.yaml"
    forget_plugin()
    assert main(["train", "-conf", str(file)]) == 0
    assert "names code that is imported, and so run: plugin." in capsys.readouterr().err
