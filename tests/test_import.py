"""Agents that Stable-Baselines3 itself has trained and saved, beside its own predictions."""

import base64
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.cli.main import main
from rollick.compat.sb3 import archive
from rollick.runs import checkpoint
from rollick.runs.folder import find_checkpoint, read_settings

from helpers import At, assert_same_run, finish, launch, train
from probes import Guarded, Noise

sb3, contrib = map(pytest.importorskip, ["stable_baselines3", "sb3_contrib"])
vec_env = sb3.common.vec_env

VECTOR, CHOICE = spaces.Box(-9, 9, (3,)), spaces.Discrete(4)
LOPSIDED = spaces.Box(np.float32([-0.3, 2]), np.float32([0.1, 5]))
IMAGE = spaces.Box(0, 255, (36, 44, 3), np.uint8)
MIXED = spaces.Dict(a=VECTOR, b=IMAGE, c=CHOICE, d=spaces.Box(0, 5, (2, 2)))
SDE, SMALL_CNN = {"use_sde": True}, {"features_extractor_kwargs": {"features_dim": 8}}
LSTM = {"lstm_hidden_size": 5, "n_lstm_layers": 2}


def trained(name, env, policy_kwargs=None, **options):
    """Its weights are then scrambled, so that no two of them are alike and actions vary."""
    space, kind = env.observation_space, getattr(sb3, name, None) or getattr(contrib, name)
    family = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if space == IMAGE else "Mlp"
    is_on_policy = "PPO" in name or name == "A2C"
    options |= {"n_steps": 8} if is_on_policy else {"buffer_size": 50, "learning_starts": 10}
    options |= {"batch_size": 8} if name != "A2C" else {}
    policy = family + "Lstm" * (name == "RecurrentPPO") + "Policy"
    given = {"net_arch": [7, 6]} | (policy_kwargs or {})
    model = kind(policy, env, seed=0, policy_kwargs=given, **options).learn(8)
    for each in model.policy.parameters():
        each.data.normal_(0, 1.5 * each[0].numel() ** -0.5 if each.ndim > 1 else 0.1)
    model.save("model")
    return model


def assert_acts_alike(model, run, env, normalize=lambda observation: observation):
    policy, seen = rollick.load(run.path), set()
    observation, ours, theirs = env.reset(seed=1)[0], None, None
    for _ in range(12):
        mask = getattr(env, "mask", None)
        given = {} if mask is None else {"action_masks": mask}
        expected, theirs = model.predict(
            normalize(observation), theirs, deterministic=True, **given
        )
        action, ours = policy.predict(observation, ours, action_mask=mask)
        np.testing.assert_allclose(action, expected, atol=1e-5)
        observation = env.step(action)[0]
        seen.add(np.asarray(action).tobytes())
    assert len(seen) > 1


@pytest.mark.parametrize(
    ("name", "observations", "actions", "policy", "options"),
    [
        ("PPO", VECTOR, LOPSIDED, {"net_arch": {"pi": [5], "vf": [4, 3]}}, {}),
        ("PPO", MIXED, spaces.MultiDiscrete([3, 2]), {"activation_fn": torch.nn.ELU}, {}),
        ("PPO", VECTOR, LOPSIDED, {"squash_output": True, "full_std": False}, SDE),
        ("A2C", CHOICE, spaces.MultiBinary(3), {}, {}),
        ("A2C", IMAGE, LOPSIDED, SMALL_CNN | {"share_features_extractor": False}, SDE),
        ("DQN", spaces.MultiDiscrete([3, 4]), CHOICE, {"net_arch": []}, {}),
        ("QRDQN", VECTOR, CHOICE, {"n_quantiles": 3}, {}),
        ("SAC", MIXED, LOPSIDED, {"n_critics": 3}, {}),
        ("SAC", VECTOR, LOPSIDED, {"clip_mean": 0.5}, SDE | {"ent_coef": 0.1}),
        ("TQC", VECTOR, LOPSIDED, {"n_quantiles": 4}, SDE),
        ("TD3", IMAGE, LOPSIDED, SMALL_CNN | {"share_features_extractor": True}, {}),
        ("DDPG", VECTOR, LOPSIDED, {}, {}),
        ("MaskablePPO", VECTOR, CHOICE, {}, {}),
        ("RecurrentPPO", MIXED, LOPSIDED, LSTM, {}),
        ("RecurrentPPO", VECTOR, LOPSIDED, LSTM | {"enable_critic_lstm": False}, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_acts_as_it_did_and_trains_on(name, observations, actions, policy, options):
    env = (Guarded if name == "MaskablePPO" else Noise)(observations, actions, length=20)
    model = trained(name, env, policy, **options)
    run = rollick.import_sb3("model.zip", env)
    assert_acts_alike(model, run, env)
    if observations is VECTOR:
        assert rollick.resume(run.path, 16, env=env, verbose=0).timesteps == 16


@pytest.mark.parametrize("options", [{}, LSTM, LSTM | {"enable_critic_lstm": False}])
def test_a_policy_gradient_keeps_its_critic_and_its_std(options):
    env = Noise(spaces.Dict(b=VECTOR, a=CHOICE), LOPSIDED)
    model = trained("RecurrentPPO" if options else "PPO", env, options)
    seen = env.reset(seed=0)[0]
    state = [(torch.zeros(2, 1, 5),) * 2, torch.ones(1)] if options else []
    value = model.policy.predict_values(model.policy.obs_to_tensor(seen)[0], *state)
    view = rollick.load(rollick.import_sb3("model", env).path).inspect(seen)
    assert view.value == pytest.approx(value.item(), abs=1e-5)
    np.testing.assert_allclose(view.std, model.policy.log_std.exp().detach(), rtol=1e-5)


def test_sac_keeps_its_critics_its_temperature_and_its_settings():
    options = {"gamma": 0.9, "learning_rate": 0.01, "train_freq": (2, "episode"), "tau": 0.3}
    model = trained("SAC", gymnasium.make("Pendulum-v1"), ent_coef="auto_0.2", **options)
    run = rollick.import_sb3("model.zip", "Pendulum-v1")
    state = checkpoint.read(find_checkpoint(run.path), "training")[0]["agent"]
    for ours, theirs in (("weights", model.critic), ("target", model.critic_target)):
        stored = state["learners"]["critics"][ours]["networks.1.layers.0.weight"]
        np.testing.assert_array_equal(stored, theirs.qf1[0].weight.detach())
    assert state["log_temperature"] == model.log_ent_coef.item()
    settings = read_settings(run.path / "settings.yaml")
    assert {name: settings[name] for name in options} == options | {"train_freq": [2, "episode"]}


@pytest.mark.parametrize(("use_rms_prop", "expected"), [(True, "rmsprop"), (False, "adam")])
def test_a2c_keeps_its_optimiser(use_rms_prop, expected):
    trained("A2C", env := Noise(VECTOR, CHOICE), use_rms_prop=use_rms_prop)
    assert rollick.import_sb3("model.zip", env).policy.settings.optimizer_class == expected


def test_td3_with_one_critic_is_not_ddpg():
    trained("TD3", env := gymnasium.make("Pendulum-v1"), {"n_critics": 1}, policy_delay=3)
    settings = rollick.import_sb3("model.zip", env).policy.settings
    assert (settings.algo, settings.n_critics, settings.policy_delay) == ("td3", 1, 3)


def test_a_normaliser_comes_along():
    env = Noise(spaces.Dict(raw=VECTOR, scaled=spaces.Box(50, 51, (2,))), LOPSIDED)
    scaled = vec_env.VecNormalize(vec_env.DummyVecEnv([lambda: env]), norm_obs_keys=["scaled"])
    model = trained("PPO", scaled)
    scaled.save("statistics.pkl")
    run = rollick.import_sb3("model.zip", env, "statistics.pkl")
    assert_acts_alike(model, run, env, scaled.normalize_obs)
    stored = checkpoint.read(find_checkpoint(run.path), "training")[0]["collector"]["reward_scaler"]
    assert stored["moments"][2] == scaled.ret_rms.var


def test_stacked_images_start_from_zeros_as_they_did():
    env = Noise(spaces.Dict(a=VECTOR, b=IMAGE), LOPSIDED, length=5)
    stacked = vec_env.VecFrameStack(vec_env.DummyVecEnv([lambda: env]), 3)
    model = trained("SAC", stacked)
    policy, state = rollick.import_sb3("model.zip", env).policy, None
    seen, starts = stacked.reset(), [True]
    for _ in range(12):
        expected, _ = model.predict(seen, deterministic=True)
        newest = {key: each[..., -3:] for key, each in seen.items()}
        action, state = policy.predict(newest, state, episode_start=starts)
        np.testing.assert_allclose(action, expected, atol=1e-5)
        seen, _, starts, _ = stacked.step(expected)


def zoo_folder(config):
    timed = pytest.importorskip("sb3_contrib.common.wrappers").TimeFeatureWrapper(
        gymnasium.make("Pendulum-v1")
    )
    scaled = vec_env.VecNormalize(vec_env.DummyVecEnv([lambda: timed]))
    model = trained("PPO", stacked := vec_env.VecFrameStack(scaled, 3), clip_range=0.3)
    (extras := Path("zoo/Pendulum-v0")).mkdir(parents=True)
    Path("model.zip").rename("zoo/Pendulum-v0.zip")
    scaled.save(extras / "vecnormalize.pkl")
    (extras / "config.yml").write_text(config)
    (extras / "args.yml").write_text("env: Pendulum-v0")
    scaled.training = False
    return model, stacked


def test_a_zoo_folder_gives_the_task_its_wrappers_and_its_frames(capfd):
    config = (
        "{env_wrapper: sb3_contrib.common.wrappers.TimeFeatureWrapper, learning_rate: lin_1e-3}"
    )
    model, stacked = zoo_folder(config)
    assert main(["import", "zoo"]) == 2 and "stacks no frames" in capfd.readouterr().err
    Path("zoo/Pendulum-v0/config.yml").write_text(config.replace("}", ", frame_stack: 3}"))
    assert main(["import", "zoo", "--json"]) == 0
    output, errors = capfd.readouterr()
    assert "Pendulum-v0 is retired" in errors and "stacks 3 frames" in errors
    policy, state = rollick.load(json.loads(output)["run"]), None
    assert (policy.settings.clip_range.at(1), policy.settings.learning_rate.at(0.5)) == (0.3, 5e-4)
    observation = stacked.reset()
    for _ in range(8):
        expected, _ = model.predict(observation, deterministic=True)
        action, state = policy.predict(stacked.get_original_obs(), state)
        assert action == pytest.approx(expected, abs=1e-5)
        observation = stacked.step(expected)[0]
    assert rollick.evaluate(policy, episodes=1).lengths == (200,)


@pytest.mark.slow
def test_it_needs_no_stable_baselines():
    trained("DQN", gymnasium.make("CartPole-v1"))
    script = "import sys; sys.modules['stable_baselines3'] = None; import rollick; "
    status, output, errors = finish(
        launch("-c", script + "print(rollick.import_sb3('model.zip', 'CartPole-v1').path)")
    )
    assert (status, output) == (0, "logs/dqn/CartPole-v1_1\n"), errors


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def rewrite(name, change):
    with zipfile.ZipFile("model.zip") as file:
        members = {each: file.read(each) for each in file.namelist()}
    with zipfile.ZipFile("model.zip", "w") as file:
        for each, content in members.items():
            file.writestr(each, change(content) if each == name else content)


def with_field(name):
    field = {":serialized:": base64.b64encode(pickle.dumps(MakesAFolder())).decode()}
    return "data", lambda content: json.dumps(json.loads(content) | {name: field})


def saved_by_torch(_):
    torch.save({"weight": MakesAFolder()}, content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        *(
            (*with_field(x), f"in {x}: it names '.*mkdir'")
            for x in ("policy_class", "action_space")
        ),
        ("policy.pth", saved_by_torch, "policy.pth names '.*mkdir'"),
        ("policy.pth", lambda content: content[:-200], "policy.pth is damaged"),
        ("data", lambda content: content[:100], "it is damaged"),
    ],
)
def test_what_is_unknown_or_damaged_is_refused_and_nothing_runs(member, change, message):
    trained("A2C", gymnasium.make("CartPole-v1"))
    rewrite(member, change)
    with pytest.raises(rollick.InputError, match=message):
        rollick.import_sb3("model.zip", "CartPole-v1")
    assert not Path("ran").exists() and not Path("logs").exists()


def test_the_rest_of_bad_input_is_named(monkeypatch, capsys):
    zoo_folder("env_wrapper: this.Wrapper")
    trained("A2C", gymnasium.make("CartPole-v1"), learning_rate=lambda left: left)
    Path("bad.pkl").write_bytes(pickle.dumps(MakesAFolder()))
    for arguments, message in [
        (["zoo"], "without your consent: this"),
        (["model.zip"], "does not name its environment"),
        (["model.zip", "Acrobot-v1"], r"acts in a Discrete, n 2, but .* Discrete\(3\)"),
        (["model.zip", lambda: Noise(VECTOR, spaces.Discrete(2))], r"observes Box\(\(4,\)\)"),
        (["model.zip", "CartPole-v1", "bad.pkl"], "bad.pkl: it names '.*mkdir'"),
        (["bad.pkl", "CartPole-v1"], "not a zip file"),
        (["absent.zip", "CartPole-v1"], "No such file"),
    ]:
        with pytest.raises(rollick.InputError, match=message):
            rollick.import_sb3(*arguments)
    rollick.import_sb3("model.zip", "CartPole-v1")
    assert "get their defaults: learning_rate" in capsys.readouterr().err
    monkeypatch.setattr(archive, "LARGEST_WEIGHTS", 1500)
    with pytest.raises(rollick.InputError, match="the limit is 1,500"):
        rollick.import_sb3("model.zip", "CartPole-v1")


def test_a_vec_env_trains_as_its_environments_do():
    def copies():
        return vec_env.DummyVecEnv(
            [lambda: gymnasium.make("CartPole-v1", max_episode_steps=15)] * 2
        )

    same_step = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    own = gymnasium.make_vec("CartPole-v1", 2, "sync", same_step, max_episode_steps=15)
    straight, run = train("ppo", own, 200), train("ppo", copies(), 200, callback=At(70))
    rollick.resume(run.path, env=copies(), callback=[])
    assert_same_run(straight.path, run.path)
    assert rollick.evaluate(run.policy, copies(), 4) == rollick.evaluate(run.policy, own, 4)


def test_a_vec_env_gives_its_masks_and_its_normaliser_gets_a_warning(capsys):
    envs = vec_env.DummyVecEnv([lambda: Guarded(VECTOR, CHOICE)] * 2)
    assert train("ppo", vec_env.VecNormalize(envs), 40, action_mask=True).timesteps == 40
    assert "Use normalize=True in its place" in capsys.readouterr().err
