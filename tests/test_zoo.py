"""RL Baselines3 Zoo's files and flags."""

import codecs
import json
import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rollick
from rollick.cli.main import main
from rollick.envs import wrappers
from rollick.runs import checkpoint
from rollick.runs.settings import new_settings, requested_settings
from rollick.settings.expressions import parse_expression
from rollick.settings.yaml_files import read_file

from helpers import SAMPLES, table, train, weights
from zoo import outcome

FILE = """\
base: &base
  n_timesteps: !!float 1e3
  policy: 'MlpPolicy'
default:
  <<: *base
  gamma: 0.5
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper:
        terminal_on_life_loss: false
        action_repeat_probability: 0.25
  frame_stack: 4
  policy: 'CnnPolicy'
CartPole-v1:
  <<: *base
  learning_rate: 1E-3
  clip_range: lin_0.2
  clip_range_vf: -1
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  policy_kwargs: "dict(log_std_init=-2,
                       activation_fn=nn.ReLU,
                       net_arch=dict(pi=[8], vf=[4, 4])
                  )"
"""


def resolved(text, algo="ppo", env="CartPole-v1", **given):
    Path("zoo.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return requested_settings(algo, env, "zoo.yml", {"seed": 0} | given)


def samples(folder="zoo"):
    if not (SAMPLES / folder).is_dir():
        pytest.skip("the samples are absent")
    return {file.stem: read_file(file) for file in sorted((SAMPLES / folder).glob("*.yml"))}


def test_an_entry_replaces_the_preset():
    settings = resolved(FILE).written()
    assert (
        settings.items()
        >= {
            **{"n_timesteps": 1000, "learning_rate": 0.001, "clip_range": "lin_0.2"},
            **{"clip_range_vf": None, "activation_fn": "relu", "log_std_init": -2},
            **{"net_arch": {"pi": [8], "vf": [4, 4]}, "n_envs": 1, "n_steps": 2048},
        }.items()
    )
    assert (settings["normalize"]["norm_obs"], settings["normalize"]["norm_reward"]) == (
        True,
        False,
    )


def test_lookup_goes_from_the_id_to_atari_to_default():
    assert resolved(FILE, env="Acrobot-v1").gamma == 0.5
    game = resolved(FILE, env="PongNoFrameskip-v4")
    assert (game.gamma, game.frame_stack, game.atari.terminal_on_life_loss) == (0.99, 4, False)
    assert (game.env_wrapper, game.env_kwargs) == ([], {"repeat_action_probability": 0.25})
    with pytest.raises(rollick.InputError, match="no entry for Acrobot-v1, and no `default`"):
        resolved(FILE.replace("default:", "other:"), env="Acrobot-v1")


@pytest.mark.parametrize(
    "saved",
    [codecs.BOM_UTF8 + FILE.encode(), FILE.replace("\n", "\r\n"), FILE.encode("utf-16")],
    ids=["bom", "crlf", "utf-16"],
)
def test_files_read_alike_however_they_were_saved(saved):
    assert resolved(saved) == resolved(FILE)


def test_a_saved_config_is_read_as_plain_data():
    text = (
        "!!python/object/apply:collections.OrderedDict\n"
        "- - - gamma\n    - 0.9\n  - - policy\n    - MlpPolicy\n"
        "  - - policy_kwargs\n    - dict(net_arch=[400, 300])\n"
    )
    settings = resolved(text, "td3", "Pendulum-v1")
    assert (settings.gamma, settings.net_arch.qf, settings.noise_type) == (0.9, [400, 300], None)


def test_the_zoos_own_algorithm_names():
    keys = "policy_kwargs: dict(lstm_hidden_size=8, n_lstm_layers=2, enable_critic_lstm=False)"
    lstm = resolved(f"default:\n  policy: MlpLstmPolicy\n  {keys}", "ppo_lstm")
    assert (lstm.algo, lstm.n_steps, lstm.batch_size) == ("ppo", 128, 128)
    assert (lstm.memory.kind, lstm.memory.dim, lstm.memory.layers, lstm.memory.shared) == (
        "lstm",
        8,
        2,
        True,
    )
    her = resolved("default:\n  model_class: tqc\n  n_sampled_goal: 2", "her")
    assert (her.algo, her.her.n_sampled_goal) == ("tqc", 2)
    keys = "replay_buffer_kwargs: \"dict(goal_selection_strategy='episode')\""
    buffer = resolved(f"default:\n  replay_buffer_class: HerReplayBuffer\n  {keys}", "sac")
    assert buffer.her.goal_selection_strategy == "episode"


def test_entries_for_sb3_contribs_qrdqn_and_crossq():
    keys = 'policy_kwargs: "dict(net_arch=[8], n_quantiles=7)"'
    qrdqn = resolved(f"default:\n  policy: MlpPolicy\n  {keys}", "qrdqn")
    assert (qrdqn.net_arch, qrdqn.n_quantiles, qrdqn.exploration_final_eps) == ([8], 7, 0.01)
    keys = 'policy_kwargs: "dict(net_arch=dict(pi=[8], qf=[9]), renorm_warmup_steps=5)"'
    crossq = resolved(f"default:\n  policy_delay: 2\n  {keys}", "crossq", "Pendulum-v1")
    assert (crossq.net_arch.qf, crossq.renorm_warmup_steps, crossq.policy_delay) == ([9], 5, 2)


@pytest.mark.parametrize(
    ("algo", "line", "message"),
    [
        ("ppo", "gama: 0.9", "Did you mean gamma"),
        ("ppo", "policy_kwargs: dict(squash_output=True)", "squash_output is an option of gSDE"),
        ("ppo", "policy: MyPolicy", "features_extractor_class"),
        ("ppo", "policy_kwargs: dict(net_arch=[64] * 1000)", "never run"),
        ("ppo", "env_wrapper: rl_zoo3.wrappers.Unheard", "no counterpart of Unheard"),
        ("ppo", "callback: rl_zoo3.callbacks.ParallelTrainCallback", "ParallelTrainCallback needs"),
        ("ppo", "vec_env_wrapper: stable_baselines3.common.vec_env.VecVideoRecorder", "VecEnv"),
        ("ppo", "gamma: 0.9\n  gamma: 0.8", "line 3: gamma is given twice"),
        ("ppo", "gamma: 0.9\n\tn_envs: 2", "line 3: YAML does not allow a tab"),
        ("sac", "replay_buffer_class: Mine", "Mine cannot replace it"),
        ("her", "gamma: 0.9", "needs a model_class"),
        ("ars", "gamma: 0.9", "nearest is reinforce"),
        ("trpo", "gamma: 0.9", "nearest is ppo"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(algo, line, message):
    with pytest.raises(rollick.InputError, match=message):
        resolved(f"default:\n  {line}\n", algo)


@pytest.mark.parametrize(
    "text",
    [
        "open('x', 'w')",
        "dict(**a)",
        "[" * 30 + "]" * 30,
        "(" * 5000,
        "1," * 6000,
        "{[]: 1}",
        "a().b",
        "-'a'",
        "\0",
    ],
    ids=range(9),
)
def test_expressions_hold_only_data(text):
    with pytest.raises(rollick.InputError, match="never run"):
        parse_expression(text, "here")


@pytest.mark.parametrize(("folder", "count"), [("zoo", 212), ("zoo-2020", 26)])
def test_every_key_of_every_sample_is_used_or_named_in_a_notice(folder, count, capsys):
    """Removing a key must change the settings, unless it holds a default or is named."""
    translated, checked = 0, set()
    for algo, entries in samples(folder).items():
        for entry in entries.values():

            def written(values, algo=algo):
                return new_settings(algo, "Pendulum-v1", values, {"seed": 0}).written()

            capsys.readouterr()
            whole, notices = written(entry), capsys.readouterr().err
            translated += 1
            for key in entry.keys() - whole.keys() - {"policy", "model_class"}:
                if (case := (algo, key, str(entry[key]))) not in checked:
                    checked.add(case)
                    is_default = entry[key] in (True, 4, "future") or "'future'" in str(entry[key])
                    rest = {name: each for name, each in entry.items() if name != key}
                    named = key in notices or "RMSpropTFLike" in notices
                    is_usual = is_default or re.search(r"256, 256|400, 300|HerReplay", case[2])
                    assert named or is_usual or written(rest) != whole, case
    assert translated == count


@pytest.mark.parametrize(
    ("algo", "name", "expected"),
    [
        ("a2c", "atari", "trained"),
        ("a2c", "Pendulum-v1", "trained"),
        ("dqn", "MountainCar-v0", "trained"),
        ("ppo", "MiniGrid-DoorKey-5x5-v0", "trained"),
        ("ppo", "Reacher-v2", "trained on the current version"),
        ("ppo_lstm", "CartPoleNoVel-v1", "trained"),
        ("td3", "MountainCarContinuous-v0", "trained"),
        ("sac", "NeckEnvRelative-v2", "needs an outside package"),
    ],
)
def test_samples_train(algo, name, expected):
    assert outcome(algo, name, samples()[algo][name])[0] == expected


def test_a_sample_of_2020_trains_on_the_current_version():
    entry = samples("zoo-2020")["sac"]["Pendulum-v0"]
    assert outcome("sac", "Pendulum-v0", entry) == ("trained on the current version", "")


def test_an_entry_for_another_version_is_the_last_resort(capsys):
    text = "Pendulum-v0: {gamma: 0.5}\nPendulum-v10: {gamma: 0.6}\nPendulumX-v11: {gamma: 0.7}"
    assert resolved(text, env="Pendulum-v1").gamma == 0.6
    assert "its `Pendulum-v10` applies" in capsys.readouterr().err
    assert resolved(f"{text}\ndefault: {{gamma: 0.8}}", env="Pendulum-v1").gamma == 0.8


def test_the_zoos_idle_flags_are_named(capfd):
    words = "train -n 0 --truncate-last-trajectory True --no-optim-plots --log-interval -2"
    assert main(words.split()) == 0
    assert main(["enjoy", "--no-render", "-n", "1", "--norm-reward", "--custom-objects"]) == 0
    named = re.findall(r"--([\w-]+) has no effect", capfd.readouterr().err)
    assert named == ["truncate-last-trajectory", "no-optim-plots", "norm-reward", "custom-objects"]


def test_enjoy_plays_side_by_side_and_logs_as_a_monitor_does(capfd):
    run = train("ppo", "Pendulum-v1", 0, env_kwargs={"max_episode_steps": 10})
    words = "enjoy --env Pendulum-v1 --no-render -n 25 --n-envs 2 --reward-log out --num-threads 1"
    capfd.readouterr()
    assert main([*words.split(), "--json", "--verbose", "0"]) == 0
    output, errors = capfd.readouterr()
    result = json.loads(output)
    assert (result["timesteps"], result["episodes"], errors) == (50, 4, "")
    firsts = rollick.evaluate(rollick.load(run.path), episodes=2, seed=0).returns
    for index, first in enumerate(firsts):
        header, names, *rows = Path(f"out/{index}.monitor.csv").read_text().splitlines()
        assert (json.loads(header[1:])["env_id"], names, len(rows)) == ("Pendulum-v1", "r,l,t", 2)
        assert list(map(float, rows[0].split(",")[:2])) == pytest.approx([first, 10], 1e-4)
    earlier = Path("out/1.monitor.csv").read_text()
    assert main([*words.split(), "-P", "--episodes", "3", "--verbose", "0"]) == 0
    output, errors = capfd.readouterr()
    assert "3/3 episodes" in errors and "over 3 episodes" in output and "Episode 1" not in errors
    assert "is now out/1.monitor.old-1.csv" in errors
    assert Path("out/1.monitor.old-1.csv").read_text() == earlier
    assert main([*words.split(), "--n-envs", "1e9"]) == 2
    assert "over the limit, 1,024" in capfd.readouterr().err


def test_enjoy_loads_the_highest_numbered_checkpoint(capfd):
    def played(flags):
        assert main(f"enjoy --env Pendulum-v1 --no-render -n 200 --json {flags}".split()) == 0
        return json.loads(capfd.readouterr().out)["mean_return"]

    run = train("ppo", "Pendulum-v1", 130, save_freq=50)
    latest = played("--load-last-checkpoint")
    assert latest == played("--load-checkpoint 100") != played("")
    Path("flat").mkdir()
    run.path.rename("flat/ppo")
    assert played("-f flat --exp-id -1 --load-last-checkpoint") == latest
    run = train("ppo", "Pendulum-v1", 0)
    assert main(["enjoy", str(run.path), "--load-last-checkpoint"]) == 2
    assert "--save-freq" in capfd.readouterr().err


def test_the_wrappers_give_known_observations():
    timed = wrappers.TimeFeature(gymnasium.make("Pendulum-v1"))
    assert timed.reset(seed=0)[0][3] == 1 and timed.step([0.0])[0][3] == pytest.approx(0.995)

    plain, history = gymnasium.make("Pendulum-v1"), wrappers.History(gymnasium.make("Pendulum-v1"))
    first, second = plain.reset(seed=0)[0], plain.step([0.5])[0]
    for _ in range(2):
        np.testing.assert_array_equal(history.reset(seed=0)[0], [0, 0, 0, *first, 0, 0])
        np.testing.assert_array_equal(history.step([0.5])[0], [*first, *second, 0, 0.5])

    skipping = wrappers.FrameSkip(gymnasium.make("CartPole-v1", max_episode_steps=5), 3)
    skipping.reset(seed=0)
    assert [skipping.step(0)[1:4] for _ in range(2)] == [(3, False, False), (2, False, True)]


def test_a_zoo_command_runs_as_it_stands(capfd):
    Path("zoo.yml").write_text(FILE)
    words = "train -conf zoo.yml -n -1 --seed -1 -uuid -P --log-interval -1 --num-threads -1 --json"
    pairs = [
        "-params",
        "policy_kwargs:dict(net_arch=[4])",
        "-params",
        "n_steps:64",
        "policy:'MlpPolicy'",
    ]
    assert main([*words.split(), *pairs, "--eval-freq", "-1", "-tb", ""]) == 0
    result = json.loads(capfd.readouterr().out)
    assert re.fullmatch(r"logs/ppo/CartPole-v1_1_[-\da-f]{36}", result["run"])
    assert (result["timesteps"], rollick.load(result["run"]).settings.net_arch.vf) == (1000, [4])


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3"])
def test_a_new_run_starts_from_a_saved_one(algo):
    def saved(run):
        return checkpoint.read(run.path / "checkpoints/last.safetensors", "policy", "training")

    old = train(algo, "Pendulum-v1", 60, normalize=True, net_arch=[8])
    changes = {"net_arch": [32], "gamma": 0.9, "n_envs": 2, "normalize": True, "seed": 1}
    new = train(algo, "Pendulum-v1", 0, trained_agent=old.path, **changes)
    np.testing.assert_array_equal(weights(old.path), weights(new.path))
    assert rollick.load(new.path).settings.gamma == 0.9
    observation = np.array([1, 0, 0.5], np.float32)
    assert rollick.load(new.path).predict(observation)[0] == pytest.approx(
        rollick.load(old.path).predict(observation)[0], abs=0.05
    )
    if algo != "ppo":
        before, after = (saved(run)[1]["agent"]["learners"]["critics"] for run in (old, new))
        np.testing.assert_equal(after["weights"], before["weights"])
        np.testing.assert_equal(after["target"], before["weights"])
        rollick.resume(new.path, 10, save_replay_buffer="all.npz")
        assert len(np.load("all.npz")["rewards"]) == 70 and table(new.path, "metrics")


def test_a_saved_agent_must_fit():
    old = train("ppo", "CartPole-v1", 20)
    for algo, env, source, message in [
        ("a2c", "CartPole-v1", old.path, "Use --algo ppo"),
        ("ppo", "Acrobot-v1", old.path, "observation space"),
        ("ppo", "CartPole-v1", "CartPole-v1.zip", "rollick import"),
    ]:
        with pytest.raises(rollick.InputError, match=message):
            train(algo, env, trained_agent=source)


def test_a_flag_changes_only_what_it_names():
    def settings(algo, entry, **given):
        Path("zoo.yml").write_text(f"Pendulum-v1: {{{entry}}}")
        return requested_settings(algo, "Pendulum-v1", "zoo.yml", given)

    drifting = settings("td3", "noise_type: ornstein-uhlenbeck", noise_std=0.3)
    assert (drifting.noise_type, drifting.noise_std) == ("ornstein-uhlenbeck", 0.3)
    assert settings("td3", "gamma: 0.9", noise_std=0.3).noise_type == "normal"
    narrow = "policy: MlpLstmPolicy, policy_kwargs: {lstm_hidden_size: 64}"
    assert settings("ppo", narrow, policy="MlpLstmPolicy").memory.dim == 64
    stop = "stable_baselines3.common.callbacks.StopTrainingOnMaxEpisodes: {max_episodes: 10}"
    assert settings("ppo", f"callback: [{{{stop}}}]", n_envs=8).n_episodes == 80


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CartPole-v1: {n_steps: 8}\ngamma: 0.5", "gamma is outside every entry"),
        ("CartPole-v1: {net_arch: [8], policy_kwargs: {net_arch: [9]}}", "net_arch is given both"),
    ],
)
def test_a_key_that_would_be_lost_is_refused(text, message):
    Path("zoo.yml").write_text(text)
    with pytest.raises(rollick.InputError, match=message):
        rollick.train("ppo", "CartPole-v1", conf_file="zoo.yml")
