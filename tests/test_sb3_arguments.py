"""Stable-Baselines3's less common arguments do what they do there, or are named in a notice."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions

import rollick
from rollick.arrays import VECTOR
from rollick.data.preprocessor import Preprocessor
from rollick.envs.spaces.actions import ActionLayout
from rollick.envs.spaces.observations import ObservationLayout
from rollick.nets.optimizer import optimizer_config
from rollick.nets.state_dependent import Squashed, StateDependent
from rollick.runs.settings import new_settings

from helpers import assembled, assert_resumes_exactly, gather, table, train
from probes import Noise

PIXELS = spaces.Box(0, 255, (12, 12, 1), np.uint8)
VECTORS, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)


def resolved(algo, from_file=None, **given):
    return new_settings(algo, "Pendulum-v1", {"policy": "MlpPolicy"} | (from_file or {}), given)


def test_expln_and_a_shared_std():
    noise = StateDependent(2, 3, 0.0, full_std=False, use_expln=True)
    noise.log_std.data[:] = torch.tensor([-1.0, 0.0, 2.0])
    assert noise.log_std.numel() == 3
    np.testing.assert_allclose(noise.std().detach(), [[1 / math.e, 1, 1 + math.log(3)]] * 2, 1e-6)
    noise.std().sum().backward()
    # A policy gradient starts at 0, where the two branches meet.
    np.testing.assert_allclose(noise.log_std.grad, [[2 / math.e, 2, 2 / 3]], 1e-6)


def test_squashed_actions_have_the_density_of_torchs_transformed_normal():
    space = spaces.Box(np.float32([-2, 1, 7]), np.float32([2, 5, 7]))
    squashed = Squashed(ActionLayout(space), 2, math.log(0.1))
    outputs = torch.tensor([[0.5, -1.0, 0.3, 3.0, 4.0]])
    actions = squashed.sample(outputs, torch.tensor([[[1.0, 0], [0, -1], [1, 1]]])).detach()
    unit = torch.tensor([0.8, -1.4]).tanh()
    np.testing.assert_allclose(actions[0], [2 * unit[0], 3 + 2 * unit[1], 7], 1e-6)
    peer = distributions.TransformedDistribution(
        distributions.Normal(outputs[0, :2], 0.5), distributions.TanhTransform()
    )
    log_prob, entropy = squashed.evaluate_actions(outputs, actions)
    wanted = peer.log_prob(unit).sum().item()
    assert log_prob.item() == -entropy.item() == pytest.approx(wanted, abs=1e-4)
    assert squashed.evaluate_actions(outputs, torch.tensor([[2.0, 1, 7]]))[0].isfinite()
    with pytest.raises(rollick.InputError, match="finite bounds"):
        Squashed(ActionLayout(spaces.Box(-np.inf, 0, (1,))), 2, 0.0)


@pytest.mark.parametrize(
    ("algo", "options"),
    [("ppo", {"squash_output": True}), ("sac", {"use_sde_at_warmup": True, "clip_mean": 0})],
)
def test_gsdes_options_resume_exactly(algo, options):
    options = options | {"use_sde": True, "full_std": False, "use_expln": True}
    straight, _ = assert_resumes_exactly(algo, lambda: "Pendulum-v1", 50, (13, 37), **options)
    heir = train(algo, "Pendulum-v1", 0, trained_agent=straight)
    weights = rollick.load(heir.path).actor.network.state_dict()
    assert [len(each) for name, each in weights.items() if name.endswith("log_std")] == [1]


@pytest.mark.parametrize(("limit", "mean"), [(2, 2), (0.5, 0.5), (0, 3)])
def test_clip_mean_and_a_warm_up_by_the_policy(limit, mean):
    options = {"use_sde": True, "use_sde_at_warmup": True, "log_std_init": -20, "clip_mean": limit}
    with assembled("sac", "Pendulum-v1", **options) as loop:
        last = loop.policy.actor.network.heads[0].linears[-1]
        last.weight.data[:], last.bias.data[:] = 0, 3
        actions = [step.actions.item() for step in gather(loop, 3)]
        assert not loop.agent.is_ready()
    assert actions == pytest.approx([2 * math.tanh(mean)] * 3)


def test_only_norm_obs_keys_are_standardised_and_clipped():
    wide = spaces.Box(-999, 999, (1,))
    layout = ObservationLayout(spaces.Dict(a=CHOICE, b=wide, c=spaces.Dict(d=wide)))
    view = Preprocessor(layout, 2, 10.0, keys=["c"])
    frames = {VECTOR: np.float32([[1, 500, 100], [0, 700, 300]])}
    view.observe(frames)
    wanted = [[0, 1, 500, -1] * 2, [1, 0, 700, 1] * 2]
    np.testing.assert_allclose(view.inputs(view.begin(frames))[VECTOR], wanted, atol=1e-3)
    with pytest.raises(rollick.InputError, match="has no key 'd'"):
        Preprocessor(layout, 1, 10.0, keys=["d"])


def test_norm_obs_keys_reach_the_policy_and_resume():
    space = spaces.Dict(far=spaces.Box(99, 101, (1,)), near=spaces.Box(49, 51, (1,)))
    options = {"normalize": "dict(norm_obs_keys=['near'])"}
    path, _ = assert_resumes_exactly("ppo", lambda: Noise(space, CHOICE), 40, (21,), **options)
    view = rollick.load(path).preprocessor
    far, near = view.inputs({VECTOR: np.float32([[100, 50]])})[VECTOR][0]
    assert far == 100 and abs(near) < 2


@pytest.mark.parametrize(
    ("space", "keywords", "size"),
    [(PIXELS, "features_dim=5", 5), (spaces.Dict(a=PIXELS, b=VECTORS), "cnn_output_dim=7", 9)],
)
def test_the_standard_cnn_takes_a_width(space, keywords, size):
    given = f"dict(features_extractor_class=NatureCNN, features_extractor_kwargs=dict({keywords}))"
    run = train("dqn", Noise(space, CHOICE), 0, policy_kwargs=given)
    assert rollick.load(run.path).actor.network.encoder.size == size


class Brightest(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.high = space.high.max()

    def forward(self, images):
        return images.flatten(1).amax(1, keepdim=True)


def test_pixels_can_stay_unscaled():
    def encoder(**options):
        run = train("dqn", Noise(PIXELS, CHOICE), 0, backend="torch", **options)
        return rollick.load(run.path).actor.network.encoder

    def images(value):
        return {VECTOR: torch.zeros(1, 0), "image0": torch.full((1, 12, 12, 1), value).byte()}

    torch.testing.assert_close(encoder(normalize_images=False)(images(1)), encoder()(images(255)))
    own = encoder(normalize_images=False, features_extractor_class=Brightest)
    assert (own(images(200)).item(), own.module.high) == (200, 255)


@pytest.mark.parametrize(
    ("space", "settings", "notice"),
    [
        (spaces.Box(0, 1, (1, 9, 9)), {}, "float32 [1, 9, 9], is flattened, with no CNN"),
        (spaces.Box(0, 1, (9, 9), np.uint8), {}, "uint8 [9, 9], is flattened"),
        (spaces.Dict(map=spaces.Box(0, 1, (2, 2, 2))), {}, "observation['map'], float32"),
        (VECTORS, {"normalize_images": False}, "normalize_images has no effect"),
        (PIXELS, {"curiosity": {"kind": "episodic", "cell_size": 2}}, "has no floats"),
        (VECTORS, {"center_filters": True}, "center_filters has no effect"),
        (VECTORS, {"features_extractor_kwargs": {"features_dim": 8}}, "there is no image"),
        (VECTORS, {"use_expln": True}, "use_expln has no effect without use_sde"),
        (VECTORS, {"use_sde_at_warmup": True}, "use_sde_at_warmup has no effect"),
        (VECTORS, {"net_arch": {"pi": [8]}}, "net_arch has no vf"),
        (VECTORS, {"normalize": {"gamma": 0.9}}, "normalize's gamma has no effect"),
        (VECTORS, {"optimizer_kwargs": {"fused": True}}, "fused has no effect"),
        (VECTORS, {"policy_kwargs": {"sde_net_arch": [8]}}, "sde_net_arch has no effect"),
        (spaces.Dict(a=PIXELS), {"normalize": {"norm_obs_keys": ["a"]}}, "never standardised"),
    ],
)
def test_nothing_is_ignored_in_silence(space, settings, notice, capsys):
    train("ppo", Noise(space, CHOICE), 0, verbose=1, **settings)
    assert notice in capsys.readouterr().err


@pytest.mark.parametrize("space", [PIXELS, VECTORS, spaces.Box(0, 1, (5, 5))])
def test_what_is_as_it_seems_gets_no_notice(space, capsys):
    defaults = {"rollout_buffer_class": None, "rollout_buffer_kwargs": None, "action_noise": None}
    options = {"optimizer_kwargs": {"amsgrad": False}, "net_arch": {"pi": [4], "vf": []}}
    train("ppo", Noise(space, CHOICE), 0, verbose=1, policy_kwargs=options, **defaults)
    said = capsys.readouterr().err
    assert not any(words in said for words in ("no effect", "flattened", "net_arch"))


@pytest.mark.parametrize(
    ("text", "widths"),
    [
        ("dict(pi=[64])", ([64], [])),
        ("[dict(pi=[8], vf=[4])]", ([8], [4])),
        ("[32, dict(vf=[4])]", ([32], [32, 4])),
    ],
)
def test_each_form_of_net_arch(text, widths):
    layers = resolved("ppo", {"policy_kwargs": f"dict(net_arch={text})"}).net_arch
    assert (layers.pi, layers.vf) == widths


@pytest.mark.parametrize(
    ("algo", "entry", "epsilon"),
    [
        ("ppo", {}, 1e-5),
        ("ppo", {"policy_kwargs": "dict(optimizer_class=th.optim.Adam)"}, 1e-5),
        ("ppo", {"policy_kwargs": "dict(optimizer_kwargs=None)"}, 1e-5),
        ("ppo", {"policy_kwargs": "dict(optimizer_class=th.optim.AdamW)"}, 1e-8),
        ("ppo", {"policy_kwargs": "dict(optimizer_kwargs=dict(weight_decay=0.1))"}, 1e-8),
        ("ppo", {"policy_kwargs": "dict(optimizer_kwargs=dict(eps=1e-3))"}, 1e-3),
        ("a2c", {}, 1e-5),
        ("a2c", {"use_rms_prop": False}, 1e-5),
        ("a2c", {"rms_prop_eps": 1e-3}, 1e-3),
        ("a2c", {"policy_kwargs": "dict(optimizer_class=th.optim.RMSprop)"}, 1e-8),
        ("sac", {}, 1e-8),
    ],
)
def test_a_zoo_entry_has_the_epsilon_that_it_has_there(algo, entry, epsilon):
    assert optimizer_config(resolved(algo, entry), None).eps == epsilon


def test_settings_of_ones_own_keep_their_epsilon():
    settings = new_settings("ppo", "Pendulum-v1", {}, {"optimizer_class": "adamw"})
    assert optimizer_config(settings, None).eps == 1e-5


@pytest.mark.parametrize(
    ("entry", "given", "frequency"),
    [
        ({"n_episodes_rollout": 2, "train_freq": -1}, {}, [2, "episode"]),
        ({"n_episodes_rollout": 1}, {}, [1, "episode"]),
        ({"n_episodes_rollout": -1, "train_freq": 64}, {}, [64, "step"]),
        ({"n_episodes_rollout": 1, "train_freq": -1}, {"train_freq": 8}, [8, "step"]),
        ({"train_freq": 8}, {"n_episodes_rollout": 1}, [1, "episode"]),
    ],
)
def test_n_episodes_rollout_is_a_train_freq(entry, given, frequency):
    settings = resolved("td3", entry, **given)
    assert (settings.train_freq, settings.n_episodes) == (frequency, None)


def test_ppo_lstm_trains_on_whole_sequences():
    assert resolved("ppo_lstm").chunk_length() == 128
    assert resolved("ppo_lstm", {"n_steps": 32, "batch_size": 256}).chunk_length() == 32
    assert resolved("ppo_lstm", {"n_steps": 32}, n_steps=512, batch_size=256).chunk_length() == 256
    assert resolved("ppo_lstm", memory={"chunk_length": 8}).chunk_length() == 8
    assert resolved("ppo", memory="lstm").chunk_length() == 16


@pytest.mark.parametrize("name", ["Mish", "SELU", "Sigmoid", "Softplus"])
def test_activations_are_torchs(name):
    given = f"dict(activation_fn=nn.{name}, net_arch=[4])"
    head = rollick.load(
        train("a2c", "CartPole-v1", 0, policy_kwargs=given).path
    ).actor.network.critic
    inputs = torch.tensor([[1.0, -2, 3, -4]])
    torch.testing.assert_close(
        head.hidden(inputs), getattr(torch.nn, name)()(head.linears[0](inputs))
    )


def test_a_log_interval_below_one_writes_no_metrics():
    run = train("ppo", gymnasium.make("CartPole-v1"), 64, log_interval=-2)
    assert table(run.path, "episodes") and not table(run.path, "metrics")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"features_extractor_kwargs": {"depth": 2}}, "features_extractor_class for depth"),
        ({"features_extractor_kwargs": {"features_dim": 0}}, "features_dim: 0 cannot be used"),
        ({"n_episodes_rollout": "many"}, "n_episodes_rollout: 'many' is not a whole number"),
        ({"optimizer_kwargs": {"amsgrad": True}}, "amsgrad is not a setting"),
        ({"rollout_buffer_class": "Mine"}, "Mine cannot replace it"),
    ],
)
def test_what_cannot_work_is_refused(entry, message):
    with pytest.raises(rollick.InputError, match=message):
        resolved("ppo", entry)
