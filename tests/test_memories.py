"""The memories on their own, against oracles and against themselves."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

from rollick.nets.decoder import Decoder
from rollick.nets.memory import build_memory
from rollick.nets.memory.blocks import Gate, PositionTable, Sinusoids
from rollick.nets.parameters import FlatParameters
from rollick.recording.backend import Backend, Recorded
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


@pytest.fixture(params=["lstm", "gru", "mingru", "mamba2", *TRANSFORMERS])
def memory(request):
    return make(request.param)


def episodes(steps=25 * WINDOW):
    """Three columns: one long episode, episodes of ten windows, and many short ones."""
    first = torch.zeros(steps, 3, dtype=torch.bool)
    first[0], first[:: 10 * WINDOW, 1] = True, True
    first[:, 2] |= torch.from_numpy(np.random.default_rng(0).random(steps) < 0.3)
    return torch.randn(steps, 3, FEATURES), first


def batched(memory, features, first, chunk=1000):
    carry, outputs = memory.blank(torch.zeros(first.shape[1])), []
    for start in range(0, len(first), chunk):
        output, carry = memory(features[start : start + chunk], carry, first[start : start + chunk])
        outputs.append(output)
    return torch.cat(outputs)


@torch.no_grad()
def stepwise(memory, features, first):
    state = memory.start({}, first.shape[1])
    return torch.stack([memory.step(x, state, y) for x, y in zip(features, first, strict=True)])


def recorded(function):
    return Recorded(function, Backend("kernels", torch.device("cpu"), is_required=True), "it")


def test_stepwise_equals_batched_however_it_is_cut(memory):
    features, first = episodes()
    wanted = stepwise(memory, features, first)
    for chunk in (1, 3, 7, 1000):
        torch.testing.assert_close(batched(memory, features, first, chunk), wanted)


def test_recorded_steps_equal_eager_ones(memory):
    @torch.no_grad()
    def step(given, state):
        return {"outputs": memory.step(given["features"], state, given["first"])}

    (features, first), state, replay = episodes(), memory.start({}, 3), recorded(step)
    outputs = [
        replay({"features": x, "first": y}, state)["outputs"]
        for x, y in zip(features.numpy(), first.numpy(), strict=True)
    ]
    torch.testing.assert_close(torch.tensor(np.array(outputs)), stepwise(memory, features, first))


def test_recorded_chunks_have_the_outputs_of_steps_and_the_gradients_of_eager_torch(memory):
    def forward(given):
        features, first = given.pop("features"), given.pop("first")
        outputs, carry = memory(features, given, first)
        names, parameters = zip(*memory.named_parameters(), strict=True)
        gradients = torch.autograd.grad(outputs.sin().mean(), parameters)
        return {"outputs": outputs, **carry, **dict(zip(names, gradients, strict=True))}

    (features, first), replay = episodes(49), recorded(forward)
    carry, outputs = memory.blank(torch.zeros(3)), []
    for chunk, starts in zip(features.split(7), first.split(7), strict=True):
        given = {"features": chunk, "first": starts, **carry}
        results = replay({key: each.numpy() for key, each in given.items()})
        results = {key: torch.from_numpy(each) for key, each in results.items()}
        torch.testing.assert_close(results, forward(given))
        carry = {key: results[key] for key in carry}
        outputs.append(results["outputs"])
    torch.testing.assert_close(torch.cat(outputs), stepwise(memory, features, first))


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
    features, first = torch.randn(13 + 10 * WINDOW, 1, FEATURES), torch.zeros(53, 1).bool()
    first[[0, 13]] = True
    features[:13] *= 100
    alone = run(memory, features[13:], first[13:])
    torch.testing.assert_close(run(memory, features, first)[13:], alone)


def test_a_step_sees_earlier_ones_and_no_later_one_or_other_column(memory):
    features, first = episodes()
    outputs = batched(memory, features.requires_grad_(), first)
    (gradients,) = torch.autograd.grad(outputs[42, 1].square().sum(), features)
    assert gradients.any(2).nonzero().tolist() == [[40, 1], [41, 1], [42, 1]]


@pytest.mark.parametrize("layers", [1, 2])
def test_each_layer_reaches_back_one_window(layers):
    features, first = episodes()
    outputs = batched(make("trxl-relative", layers=layers), features.requires_grad_(), first)
    (gradients,) = torch.autograd.grad(outputs[90, 0].square().sum(), features)
    assert gradients.any(2).nonzero()[:, 0].tolist() == list(range(90 - 3 * layers, 91))


def test_the_carry_is_detached_and_does_not_grow(memory):
    features, first = episodes()
    blank = memory.blank(torch.zeros(3), is_full=True)
    _, carry = memory(features.requires_grad_(), blank, first)
    assert {key: each.shape for key, each in carry.items()} == {
        key: each.shape for key, each in blank.items()
    }
    assert not any(each.requires_grad for each in carry.values())


@pytest.mark.parametrize("length", [1, WINDOW])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_the_band_gives_the_outputs_and_gradients_of_a_window_for_each_sample(name, length):
    memory, (features, first) = make(name, length), episodes()
    _, carry = memory(features[:30], memory.blank(torch.zeros(3)), first[:30])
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
    _, learning = memory(features[:30], memory.blank(torch.zeros(3)), first[:30])
    acting = memory.start({}, 3)
    for step in range(30):
        memory.step(features[step], acting, first[step])
    for parameter in memory.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    wanted = memory(features[30:31], learning, first[30:31])[0][0]
    stale = {key: each.clone() for key, each in acting.items()}
    fresh = memory.start(memory.refresh(acting), 3)
    torch.testing.assert_close(memory.step(features[30], fresh, first[30]), wanted)
    assert not torch.allclose(memory.step(features[30], stale, first[30]), wanted, atol=0.01)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_recurrent_gradients_equal_those_of_a_loop_over_torchs_cells(kind):
    memory, (features, first) = make(kind, layers=1), episodes(20)
    layer, state, outputs = memory.layers[0], [torch.zeros(3, 8)] * 2, []
    for feature, is_first in zip(features, first, strict=True):
        state = [each * ~is_first[:, None] for each in state]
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


def test_mingru_by_hand():
    memory = build_memory(1, MemorySettings(kind="mingru", dim=1))
    memory.layers[0].weight.data = torch.tensor([[math.log(3)], [4.0]])
    memory.layers[0].bias.data.zero_()
    # z is 3/4, 1/2 and 1/4, and c is 4, 0 and -4.
    features, first = torch.tensor([1.0, 0, -1]).view(3, 1, 1), torch.zeros(3, 1).bool()
    assert batched(memory, features, first)[:, 0, 0].tolist() == pytest.approx([3, 1.5, 0.125])


def test_mingrus_units_start_with_spans_up_to_the_longest():
    memory = build_memory(1, MemorySettings(kind="mingru", dim=1000, span=400))
    spans = (-memory.layers[0].bias[:1000]).exp()
    assert 1 <= spans.min() < 1.1 and 14 < spans.median() < 28 and 360 < spans.max() <= 400


def test_mamba2_has_the_outputs_and_gradients_of_its_recurrence():
    memory, (features, first) = make("mamba2", layers=1), episodes(70)
    layer, tokens = memory.layers[0], memory.embedding(features[:, 0])
    normalized = functional.rms_norm(tokens, [8], layer.norm.weight, 1e-5)
    padded = functional.pad(layer.channels(normalized).T, (3, 0))
    mixed = functional.conv1d(padded, layer.taps.T[:, None], layer.taps_bias, groups=48).T
    deltas = functional.softplus(layer.delta(normalized) + layer.delta_bias)
    state, ys = torch.zeros(4, 4, 16), []
    for delta, row in zip(deltas[..., None, None], functional.silu(mixed), strict=True):
        x, b, c = row[:16].view(4, 4), row[16:32], row[32:]
        decay = (-delta * layer.log_rate.exp()[:, None, None]).exp()
        state = decay * state + delta * x[..., None] * b
        ys.append((state @ c + layer.skip * x).flatten())
    gated = torch.stack(ys) * functional.silu(layer.gate(normalized))
    tokens = tokens + layer.out(functional.rms_norm(gated, [16], layer.gated_norm.weight, 1e-5))
    both = batched(memory, features, first)[:, 0], memory.norm(tokens)
    torch.testing.assert_close(*both)
    gradients = (torch.autograd.grad(x.sin().mean(), [*memory.parameters()]) for x in both)
    torch.testing.assert_close(*gradients)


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
    assert decoder(torch.randn(2, 5), {"image0": images}).tolist() == pytest.approx(
        [1.166572] * 2, 1e-4
    )
