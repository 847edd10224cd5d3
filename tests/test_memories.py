"""The memories on their own, against oracles and against themselves."""

import math

import numpy as np
import pytest
import torch

from rollick.nets.decoder import Decoder
from rollick.nets.memory import build_memory
from rollick.nets.memory.blocks import Gate, PositionTable, Sinusoids
from rollick.nets.parameters import FlatParameters
from rollick.settings.memory import MemorySettings

from windowed import windowed

WINDOW, FEATURES = 4, 3
TRANSFORMERS = [
    f"{kind}-{positions}"
    for kind in ("trxl", "gtrxl")
    for positions in ("relative", "absolute", "learned", "none")
]


def make(name, length=WINDOW, layers=2):
    torch.manual_seed(0)
    kind, _, positions = name.partition("-")
    options = {"heads": 2, "length": length, "positions": positions, "learned_positions": 25}
    settings = MemorySettings(kind=kind, dim=8, layers=layers, **options if positions else {})
    return build_memory(FEATURES, settings)


@pytest.fixture(params=["lstm", "gru", *TRANSFORMERS])
def memory(request):
    return make(request.param)


def episodes(steps=25 * WINDOW):
    """Three columns: one long episode, episodes of ten windows, and many short ones."""
    first = np.zeros((steps, 3), bool)
    first[0], first[:: 10 * WINDOW, 1] = True, True
    first[:, 2] |= np.random.default_rng(0).random(steps) < 0.3
    return torch.randn(steps, 3, FEATURES), first


def batched(memory, features, first, chunk=1000):
    carry, outputs = memory.blank(np.zeros(first.shape[1])), []
    for start in range(0, len(first), chunk):
        output, carry = memory(features[start : start + chunk], carry, first[start : start + chunk])
        outputs.append(output)
    return torch.cat(outputs)


@torch.no_grad()
def stepwise(memory, features, first, refreshes=False):
    carry, outputs = {}, []
    for feature, is_first in zip(features, first, strict=True):
        output, carry = memory.step(
            feature, memory.refresh(carry) if refreshes else carry, is_first
        )
        outputs.append(output)
    return torch.stack(outputs)


def test_stepwise_equals_batched_however_it_is_cut(memory):
    features, first = episodes()
    wanted = stepwise(memory, features, first)
    for chunk in (1, 3, 7, 1000):
        torch.testing.assert_close(batched(memory, features, first, chunk), wanted)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_gives_what_the_cpu_does_from_flat_parameters(memory):
    features, first = episodes()
    wanted = batched(memory, features, first)
    FlatParameters(torch.nn.ModuleList([memory, torch.nn.Linear(99, 99)]).cuda().eval())
    outputs = batched(memory, features.cuda(), first, 7)
    outputs.sum().backward()
    for each in (outputs, stepwise(memory, features.cuda(), first)):
        torch.testing.assert_close(each.cpu(), wanted, atol=3e-3, rtol=3e-3)


@pytest.mark.parametrize("run", [batched, stepwise])
def test_an_episode_is_the_same_alone_and_after_another(memory, run):
    features, first = torch.randn(13 + 10 * WINDOW, 1, FEATURES), np.zeros((53, 1), bool)
    first[[0, 13]] = True
    features[:13] *= 100
    alone = run(memory, features[13:], first[13:])
    torch.testing.assert_close(run(memory, features, first)[13:], alone)


def test_a_step_sees_earlier_ones_and_no_later_one_or_other_column(memory):
    features, first = episodes()
    outputs = batched(memory, features.requires_grad_(), first)
    (slopes,) = torch.autograd.grad(outputs[42, 1].square().sum(), features)
    assert slopes.any(2).nonzero().tolist() == [[40, 1], [41, 1], [42, 1]]


@pytest.mark.parametrize("layers", [1, 2])
def test_each_layer_reaches_back_one_window(layers):
    features, first = episodes()
    outputs = batched(make("trxl-relative", layers=layers), features.requires_grad_(), first)
    (slopes,) = torch.autograd.grad(outputs[90, 0].square().sum(), features)
    assert slopes.any(2).nonzero()[:, 0].tolist() == list(range(90 - 3 * layers, 91))


def test_the_carry_is_detached_and_does_not_grow(memory):
    features, first = episodes()
    blank = memory.blank(np.zeros(3))
    _, carry = memory(features.requires_grad_(), blank, first)
    assert {key: each.shape for key, each in carry.items()} == {
        key: each.shape for key, each in blank.items()
    }
    assert not any(each.requires_grad for each in carry.values())


@pytest.mark.parametrize("length", [1, WINDOW])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_the_band_gives_the_outputs_and_gradients_of_a_window_for_each_sample(name, length):
    memory, (features, first) = make(name, length), episodes()
    _, carry = memory(features[:30], memory.blank(np.zeros(3)), first[:30])
    ours, theirs = (
        memory(features[30:], carry, first[30:])[0],
        windowed(memory, features[30:], carry, first[30:]),
    )
    torch.testing.assert_close(ours, theirs)
    gradients = [
        torch.autograd.grad(each.square().mean(), list(memory.parameters()))
        for each in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients)


@torch.no_grad()
def test_the_cache_is_rebuilt_from_the_layer_inputs_after_an_update():
    memory, (features, first) = make("trxl-relative"), episodes()
    _, learning = memory(features[:30], memory.blank(np.zeros(3)), first[:30])
    acting = {}
    for step in range(30):
        _, acting = memory.step(features[step], acting, first[step])
    for parameter in memory.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    wanted = memory(features[30:31], learning, first[30:31])[0][0]
    stale = {key: each.clone() if torch.is_tensor(each) else each for key, each in acting.items()}
    torch.testing.assert_close(
        memory.step(features[30], memory.refresh(acting), first[30])[0], wanted
    )
    assert not torch.allclose(memory.step(features[30], stale, first[30])[0], wanted, atol=0.01)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_gradients_equal_those_of_a_loop_over_torchs_cells(kind):
    memory, (features, first) = make(kind, layers=1), episodes(20)
    layer, state, outputs = memory.layers[0], [torch.zeros(3, 8)] * 2, []
    for feature, is_first in zip(features, first, strict=True):
        state = [each * torch.from_numpy(~is_first)[:, None] for each in state]
        weights = layer.weight_ih_l0[:, :-1], layer.weight_hh_l0, layer.weight_ih_l0[:, -1]
        if kind == "lstm":
            state = torch.lstm_cell(feature, state, *weights, torch.zeros(32))
        else:
            state = [torch.gru_cell(feature, state[0], *weights, torch.zeros(24))]
        outputs.append(state[0])
    gradients = [
        torch.autograd.grad(each.square().mean(), list(memory.parameters()))
        for each in (batched(memory, features, first)[..., :8], torch.stack(outputs))
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_a_chunk_with_resets_takes_one_fused_call(kind, monkeypatch):
    memory, calls, fused = make(kind, layers=1), [], getattr(torch, kind)
    monkeypatch.setattr(torch, kind, lambda *given: calls.append(len(given[0])) or fused(*given))
    batched(memory, *episodes())
    assert calls == [100]


def test_the_gate_by_hand():
    gate = Gate(1)
    gate.from_branch.weight.data = torch.tensor([[1.0], [2.0], [3.0]])
    gate.from_skip.weight.data = torch.tensor([[-1.0], [0.5]])
    gate.from_reset.weight.data = torch.tensor([[-4.0]])
    # x = 2, y = 0.5: r = sigmoid(-1.5), z = sigmoid(0), c = tanh(1.5 - 8 r). A negative y is 0.
    outputs = gate(torch.tensor([[2.0], [2.0]]), torch.tensor([[0.5], [-7.0]]))
    assert outputs[:, 0].tolist() == pytest.approx([1.020287, 1.262723], abs=1e-5)


def test_position_codes():
    wanted = [math.sin(7), math.sin(0.07), math.cos(7), math.cos(0.07)]
    assert Sinusoids(4)(torch.tensor(7)).tolist() == pytest.approx(wanted, abs=1e-6)
    assert Sinusoids(5)(torch.arange(3)).shape == (3, 5)
    table = PositionTable(10, 4)
    assert torch.equal(table(torch.tensor([3, 9, 10, 10**6])), table.table[[3, 9, 9, 9]])


@pytest.mark.parametrize("shape", [(84, 84, 3), (37, 50, 1), (13, 15, 2), (7, 7, 3), (2, 9, 4)])
def test_the_decoder_gives_cross_entropy_for_images_of_any_size(shape):
    decoder = Decoder(5, {"image0": shape}, 0.1)
    last = decoder.images["image0"][-1]
    last.weight.data.zero_()
    last.bias.data.fill_(math.log(3))
    images = torch.full((2, *shape), 51, dtype=torch.uint8)
    # It predicts 0.75 where the pixels are 0.2.
    assert decoder(torch.randn(2, 5), {"image0": images}).item() == pytest.approx(1.166572, 1e-4)
