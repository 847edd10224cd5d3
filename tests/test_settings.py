"""Settings from presets, files, flags and arguments."""

import math
import re
from importlib import resources
from pathlib import Path
from typing import Annotated

import gymnasium
import numpy as np
import pytest
import torch
import yaml

import rollick
from rollick.algorithms import ALGORITHMS
from rollick.cli import requests
from rollick.cli.parser import parse
from rollick.cli.requests import TEXT_KEYS
from rollick.compat.robot_config import Config
from rollick.envs.registry import find_spec
from rollick.runs.settings import new_settings
from rollick.settings.flag_values import parse_pairs
from rollick.settings.plain import to_plain
from rollick.settings.replay import TD3
from rollick.settings.resolve import changed
from rollick.settings.schedules import Schedule
from rollick.settings.traits import Trait
from rollick.settings.yaml_files import dump_yaml, parse_yaml, read_file

from helpers import assert_same_run, settings_for, table, train
from probes import Counter


def from_file(content):
    Path("settings.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return settings_for("ppo", "CartPole-v1", read_file(Path("settings.yaml")))


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("learning_rate", "1e-4", Schedule(1e-4, 1e-4)),
        ("learning_rate", "lin_3e-4", Schedule(3e-4, 0)),
        ("learning_rate", "lin_1E-3_to_1e-5", Schedule(1e-3, 1e-5)),
        ("n_timesteps", "1e6", 1_000_000),
        ("n_timesteps", "!!float 1e6", 1_000_000),
        ("n_timesteps", "1_000_000", 1_000_000),
        ("n_steps", "010", 10),
        ("n_steps", "'64'", 64),
        ("gamma", ".9", 0.9),
        ("target_kl", "None", None),
        ("clip_range_vf", "-1", None),
        ("normalize_advantage", "False", False),
        ("activation_fn", "nn.ReLU", "relu"),
    ],
)
def test_values_read_the_same_in_files_and_flags(key, text, value):
    assert getattr(from_file(f"{key}: {text}"), key) == value
    assert getattr(settings_for(**parse_pairs([f"{key}:{text}"])), key) == value


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_size": 64.5}, "batch_size: 64.5 is not a whole number"),
        ({"batch_size": True}, "batch_size: True is not a whole number"),
        ({"learning_rat": 1}, "learning_rat is not a setting of ppo. Did you mean learning_rate?"),
        ({"lr": 1}, "Did you mean learning_rate?"),
        (
            {"normalize": {"norm_ob": True}},
            "normalize.norm_ob is not a setting. Did you mean norm_obs?",
        ),
        ({"normalize": "maybe"}, "normalize: 'maybe' cannot be used. true, or a mapping"),
        ({"gamma": 1.5}, "gamma: 1.5 cannot be used; it should be less than or equal to 1"),
        ({"gamma": float("nan")}, "gamma: nan is not a finite number"),
        ({"gamma": "0,99"}, "gamma: '0,99' is not a finite number"),
        ({"learning_rate": -1}, "learning_rate: -1.0 is negative"),
        ({"learning_rate": "cosine_1"}, "learning_rate: 'cosine_1' is not a number, lin_X"),
        ({"learning_rate": lambda: 1}, "the progress that remains"),
        ({"n_envs": 0}, "n_envs: 0 cannot be used"),
        ({"net_arch": [64, 0]}, "net_arch.pi: 0 cannot be used"),
        ({"net_arch": [10**7, 10**7]}, "Check net_arch"),
        ({"baseline": False}, "baseline has no meaning for ppo"),
        ({"backend": "jax"}, "'auto', 'torch' or 'kernels'"),
        ({"backend": "kernels", "device": "cuda"}, "but the device is cuda"),
        ({"device": "gpu0"}, "device: 'gpu0' is not auto, cpu"),
        ({"device": "cuda:99"}, "cuda:99 is not available"),
        ({"preset": "best"}, "preset: 'best' is not auto, fast or none"),
        ({"env_kwargs": {"gravity": 1}}, "unexpected keyword argument 'gravity'"),
        ({"env_wrapper": "gymnasium.wrappers.TimeLimt"}, "Did you mean TimeLimit?"),
        ({"env_wrapper": "gymnasium.wrappers.TimeLimit"}, "TimeLimit raised TypeError"),
        ({"gym_packages": "no_such_package"}, "cannot import no_such_package"),
        ({"eval_env": "Acrobot-v1", "eval_freq": 10}, "but that of Acrobot-v1 is"),
        ({"callback": lambda local, others: None}, "nor a function of one argument"),
        ({"callback": 3}, "callback: 3 is not a dotted name"),
        ({"conf_file": "absent.yaml"}, "cannot read absent.yaml: No such file"),
        ({"log_folder": "/dev/null/logs"}, "cannot make a run folder"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(settings, message, tmp_path):
    with pytest.raises(rollick.InputError, match=re.escape(message)):
        train("ppo", "CartPole-v1", **settings)
    assert not list(tmp_path.iterdir())


SHARED = gymnasium.make("CartPole-v1")


@pytest.mark.parametrize(
    ("algo", "env", "message"),
    [
        ("pop", "CartPole-v1", "The algorithms are ppo, a2c"),
        ("ppo", "Cartpole-v1", "Did you mean CartPole-v1?"),
        ("ppo", "not an id!", "no environment is registered"),
        ("ppo", None, "name an algorithm and an environment"),
        ("ppo", 7, "must be a Gymnasium id"),
        ("ppo", lambda: None, "it must return a gymnasium.Env"),
        ("ppo", lambda: SHARED, "the same environment on every call"),
        ("ppo", SHARED, "n_envs is 2, but"),
    ],
)
def test_bad_algorithms_and_environments(algo, env, message, tmp_path):
    with pytest.raises(rollick.InputError, match=re.escape(message)):
        train(algo, env, n_envs=2)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Absent-v0", "gymnasium.envs.box2d.absent:Absent")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(rollick.InputError, match=re.escape('pip install "gymnasium[box2d]"')):
        train("ppo", spec.id)


def test_defaults_then_preset_then_file_then_arguments():
    file = {"n_steps": 11, "n_epochs": 12, "normalize": {"clip_obs": 5}}
    settings = settings_for(
        "ppo", "CartPole-v1", file, n_epochs=13, normalize={"norm_reward": False}
    )
    assert (settings.vf_coef, settings.n_envs, settings.n_steps, settings.n_epochs) == (
        0.5,
        8,
        11,
        13,
    )
    assert (settings.normalize.clip_obs, settings.normalize.norm_reward) == (5, False)
    assert settings_for(preset="none").n_envs == settings_for(env="lab/CartPole-v1").n_envs == 1


def test_stable_baselines_spellings_and_numpy_numbers():
    settings = settings_for(
        "a2c",
        use_rms_prop=False,
        rms_prop_eps=np.float64(1e-3),
        n_eval_episodes=np.int64(3),
        policy_kwargs={"net_arch": (32,), "activation_fn": torch.nn.ReLU},
    )
    assert (settings.optimizer_class, settings.optimizer_kwargs.eps) == ("adam", 1e-3)
    assert (settings.eval_episodes, settings.net_arch.vf, settings.activation_fn) == (
        3,
        [32],
        "relu",
    )


def test_flags_nest_and_keep_text_as_text():
    pairs = [
        "a.b:1",
        "a.c:[1, 2e0]",
        "shape:(3, 4)",
        "map:4x4",
        "path:C:/a b#c",
        "time:1:30",
        "n:'7'",
    ]
    assert parse_pairs(pairs) == {
        "a": {"b": 1, "c": [1, 2.0]},
        "shape": (3, 4),
        "map": "4x4",
        "path": "C:/a b#c",
        "time": "1:30",
        "n": "7",
    }


CLEAN = "# réglages\nn_steps: 8\nnet_arch:\n  - 4\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\xa0"),
        f"---\n{CLEAN}\n\n...\n",
        '{"n_steps": 8, "net_arch": [4]}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert from_file(content) == from_file(CLEAN)


BILLIONS = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gamma: 0.9\nnet_arch:\n\t- 4", "line 3: YAML does not allow a tab"),
        ("gamma: 0.9\ngamma: 0.8", "line 2: gamma is given twice"),
        ("```yaml\ngamma: 0.9\n```", "line 1: a backtick"),
        ("- 1", "does not hold settings"),
        ("gamma: [", "line 1"),
        ("gamma: !!float many", "not readable YAML"),
        ("a: &a [*a]", "too deep or too large"),
        (BILLIONS, "too deep or too large"),
        ("[" * 5000, "not readable YAML"),
        (bytes(range(256)), "not readable YAML"),
    ],
    ids=range(10),
)
def test_a_malformed_file_gets_its_cause(content, message):
    with pytest.raises(rollick.InputError, match=message):
        from_file(content)


def test_stored_values_read_back_unchanged():
    values = {
        "text": ["1e3", "None", "no", "1:30", "", "é: #"],
        "shape": (1, (2.5,)),
        "map": {1: 1e-8},
    }
    assert parse_yaml(dump_yaml(to_plain(values)), "here") == values


def test_the_stored_settings_are_plain_yaml_and_train_again_unchanged(algo):
    wrappers = [{"gymnasium.wrappers.ReshapeObservation": {"shape": (2, 2)}}]
    options = {"env_kwargs": {"max_episode_steps": 9}, "env_wrapper": wrappers, "normalize": True}
    first = rollick.train(algo, "CartPole-v1", n_timesteps=600, verbose=0, **options)
    again = rollick.train(conf_file=first.path / "settings.yaml")
    assert_same_run(first.path, again.path)
    texts = [(run.path / "settings.yaml").read_text() for run in (first, again)]
    assert texts[0] == texts[1]
    assert yaml.safe_load(texts[0])["n_timesteps"] == 600
    assert rollick.load(first.path).observation_space.shape == (2, 2)
    assert max(int(row["length"]) for row in table(first.path, "episodes")) == 9


MEMBERS = {
    "any atari": "ALE/Pong-v5",
    "any minigrid": "MiniGrid-Empty-5x5-v0",
    "any memory_gym": "MortarMayhem-Grid-v0",
    "any mujoco": "Reacher-v5",
    "any popgym": "popgym-RepeatFirstEasy-v0",
    "any robot": "rollick/TwoWheelFlat-v0",
}


def presets():
    for algo, algorithm in ALGORITHMS.items():
        if name := algorithm.settings_class().presets:
            file = resources.files("rollick.settings") / "presets" / name
            yield from ((algo, name) for name in parse_yaml(file.read_text(), file))


@pytest.mark.parametrize(("algo", "name"), list(presets()))
def test_every_preset_has_a_budget_and_runs(algo, name):
    given = {"preset": "fast"} if name.startswith("fast") else {}
    env = MEMBERS.get(name) or find_spec(name.removeprefix("fast").strip() or "Hopper").id
    assert "n_timesteps" in new_settings(algo, env, {}, given).model_fields_set
    for memory in ("gru", "trxl", "gtrxl") if algo != "td7" else ():
        assert new_settings(algo, env, {}, given | {"memory": memory}).memory.kind == memory
    options = {"n_envs": 2, "n_steps": 4, "eval_freq": -1, "verbose": 0, "num_threads": 1}
    assert rollick.train(algo, env, n_timesteps=16, **options, **given).timesteps == 16


def test_the_fast_preset_serves_any_task_and_only_when_asked():
    def fast(env, algo="sac"):
        return new_settings(algo, env, {}, {"preset": "fast"})

    assert (fast("Hopper-v5").layer_norm, fast("Hopper-v5").gamma) == ("critics", 0.99)
    assert (fast("Swimmer-v5").layer_norm, fast("Swimmer-v5").gamma) == ("critics", 0.999)
    assert fast(lambda: gymnasium.make("Pendulum-v1")).layer_norm == "critics"
    assert new_settings("sac", "Hopper-v5", {}, {}).layer_norm is False
    with pytest.raises(rollick.InputError, match=r"no fast one\. Use sac"):
        fast("Hopper-v5", "td3")


def test_a_presets_additions_come_with_their_option():
    def memory(**given):
        return new_settings("ppo", MEMBERS["any minigrid"], {}, given).memory

    assert memory() is None
    assert (memory(memory="gru").shared, memory(memory="trxl").length) == (True, 32)
    assert memory(memory={"kind": "trxl", "length": 5}).length == 5
    assert not memory(memory="gru", preset="none").shared


def test_flags_hold_python_literals_whole_or_refuse_them():
    assert parse_pairs(["r:[(1,2),(3,4)]", "o:{'a':1}"]) == {"r": [(1, 2), (3, 4)], "o": {"a": 1}}
    for pair in ("o:{a:1,b:2}", "r:[(a,2)]"):
        with pytest.raises(rollick.InputError, match=r"space after its colon|a tuple"):
            parse_pairs([pair])


def test_a_short_form_and_its_keys_combine():
    her = settings_for("sac", **parse_pairs(["her:final", "her.n_sampled_goal:8"])).her
    assert (her.goal_selection_strategy, her.n_sampled_goal) == ("final", 8)
    assert settings_for("sac", "x", {"her": True}, her=False).her is None
    widths = settings_for("ppo", "x", {"net_arch": [3]}, net_arch={"vf": [4]}).net_arch
    assert (widths.pi, widths.vf) == ([3], [4])


def test_each_copy_gets_its_own_arguments():
    def make(config):
        return Counter(config.pop("length", 99))

    run = train("ppo", make, n_envs=2, env_kwargs={"config": {"length": 3}})
    assert {row["length"] for row in table(run.path, "episodes")} == {"3"}
    assert "length: 3" in (run.path / "settings.yaml").read_text()


@pytest.mark.parametrize(
    ("pairs", "kind"),
    [
        ("memory.dim:32 memory:gru", "gru"),
        ("memory:gru memory.dim:32", "gru"),
        ("memory.kind:lstm memory.dim:32 memory:gru", "gru"),
        ("memory:gru memory.dim:32 memory.kind:lstm", "lstm"),
        ("memory:gru lstm_hidden_size:32", "gru"),
        ("memory:gru memory.layers:2 lstm_hidden_size:32", "gru"),
    ],
)
def test_a_short_form_keeps_the_keys_beside_it(pairs, kind):
    memory = new_settings("ppo", "CartPole-v1", {}, parse_pairs(pairs.split())).memory
    assert (memory.kind, memory.dim) == (kind, 32)


def test_short_forms_of_other_sections_and_ones_that_turn_them_off():
    def given(pairs):
        return new_settings("sac", "Pendulum-v1", {}, parse_pairs(pairs.split()))

    assert given("her:true n_sampled_goal:8").her.n_sampled_goal == 8
    assert given("memory.dim:32 memory:none").memory is None
    assert given("pretrain_buffer:d.npz pretrain:false").pretrain is None
    both = given("pretrain.n_steps:3 pretrain:d.npz")
    assert (both.pretrain_buffer, both.pretrain.n_steps) == ("d.npz", 3)
    words = "train -params pretrain:binary --pretrain-params n_steps:10 -b d.npz"
    options = new_settings(
        "sac", "Pendulum-v1", {}, requests.settings(parse(words.split()))
    ).pretrain
    assert (options.strategy, options.n_steps) == ("binary", 10)


def test_noise_std_turns_noise_on_over_a_source_that_had_none():
    plain = new_settings("sac", "Pendulum-v1", {}, {})
    assert plain.noise_type is None and changed(plain, {"noise_std": 0.3}).noise_type == "normal"
    for lower, expected in [(None, "normal"), ("ornstein-uhlenbeck",) * 2]:
        layers = {"noise_type": lower}, {"noise_std": 0.3}
        assert new_settings("sac", "Pendulum-v1", *layers).noise_type == expected
    assert changed(plain, {"noise_std": 0.3, "noise_type": None}).noise_type is None


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("9.81/6", 1.635),
        ("-2**10 + 1", -1023),
        ("(1-3)", -2),
        ("9.5-1", 8.5),
        ("-np.pi/2", -math.pi / 2),
        ("[math.pi, -np.inf]", [math.pi, -math.inf]),
        ("dict(g=np.pi)", {"g": math.pi}),
        ("1/2000", 0.0005),
        ("2048/8", 256),
        *((each, each) for each in ("2025/10", "10/2025", "8-4", "0.1-0.5", "nn.ReLU")),
        ("[1/4, (2*3, 'a')]", [0.25, (6, "a")]),
        ("dict(dt=1/4)", {"dt": 0.25}),
        *((each, each) for each in ("1-1", "2020-10-15", "2020/1/5", "1/0", "9**9**9", "1.2.3")),
        ("'16/9'", "16/9"),
        ("[1-4, 2024-10-15, -1]", ["1-4", "2024-10-15", -1]),
        ('{"start": 2024-10-15}', {"start": "2024-10-15"}),
        ("[-1, 1e-3/2]", [-1, 5e-4]),
    ],
)
def test_arithmetic_in_a_flag_is_worked_out_but_dates_and_ranges_are_text(text, value):
    assert parse_pairs([f"a:{text}"]) == {"a": value}


def test_python_that_stays_text_gets_a_notice(capsys):
    assert parse_pairs(["g:np.sqrt(2)", "file:data/math.csv"])["g"] == "np.sqrt(2)"
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("g:np.sqrt(2) is not run")


def test_names_and_folders_are_never_arithmetic(capsys):
    names = ("exp_name", "tensorboard_log", "save_replay_buffer", "wandb_group", "trained_agent")
    pairs = [*(f"{name}:16/9" for name in names), "wandb_tags:[1+1]"]
    assert parse_pairs(pairs, TEXT_KEYS) == dict.fromkeys(names, "16/9") | {"wandb_tags": ["1+1"]}
    assert not capsys.readouterr().err
    assert parse_pairs(["gamma:1/2"], TEXT_KEYS) == {"gamma": 0.5}
    assert {"run.name", "training.base_results_dir"} <= Config.text_keys()


def test_a_list_of_widths_may_be_repeated_within_a_limit():
    assert parse_pairs(["a:dict(b=[64, 8] * 2)"]) == {"a": {"b": [64, 8, 64, 8]}}
    for text in ("[1] * 1000", "[[1] * 9] * 9"):
        with pytest.raises(rollick.InputError, match="never run"):
            parse_pairs([f"a:dict(b={text})"])


def test_a_field_declares_its_traits_and_keeps_them_under_a_new_default():
    class Mine(TD3):
        fixed = TD3.fixed | {"activation_fn"}
        n_critics: int = 3
        n_heads: Annotated[int, Trait.ARCHITECTURE] = 4
        weight: float = 0.5

    gained = set(Mine.names_with(Trait.ARCHITECTURE)) - set(TD3.names_with(Trait.ARCHITECTURE))
    lost = set(TD3.names_with(Trait.ARCHITECTURE)) - set(Mine.names_with(Trait.ARCHITECTURE))
    assert (gained, lost) == ({"n_heads"}, {"activation_fn"})
    assert Mine.names_with(Trait.INPUT_PATH) == ["trained_agent", "pretrain_buffer"]


def test_one_key_of_normalize_leaves_the_offline_learners_rewards_raw():
    given = {"normalize": {"clip_obs": 5}}
    assert not new_settings("iql", "Pendulum-v1", {}, given).normalize.norm_reward
    assert new_settings("iql", "Pendulum-v1", {}, {"normalize": True}).normalize.norm_reward


def test_items_in_text_lose_their_spaces():
    assert new_settings("ppo", "CartPole-v1", {}, {"critic_only": "a, b"}).critic_only == ["a", "b"]
