"""What a recorded function does as a whole, and what happens to one that cannot be recorded."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F  # noqa: N812

from rollick.errors import InputError
from rollick.recording.backend import Backend, Recorded
from rollick.recording.instructions import Code
from rollick.recording.linking import allocate
from rollick.recording.scheduling import dependencies

CPU = torch.device("cpu")
X = np.array([0.5, -1, 2], np.float32)


def recorded(function, name="kernels", *, is_required=False, is_users=True):
    backend = Backend(name, CPU, is_required=is_required)
    return Recorded(function, backend, "My loss", is_users=is_users)


COUNTER = torch.zeros(3, dtype=torch.int64)
UNRECORDABLE = {
    "item": (lambda x: x * x.sum().item(), ".item()"),
    "branch": (lambda x: x if x.sum() > 0 else -x, "an if on a tensor"),
    "numpy": (lambda x: x * float(x.numpy()[0]), "with numpy"),
    "tolist": (lambda x: x * x.tolist()[0], "with tolist"),
    "mask": (lambda x: x[x > 0], "indexes with a mask"),
    "assigning to a mask": (lambda x: x.index_put([x > 0], x[:1]), "indexes with a mask"),
    "unknown": (lambda x: x.abs().lgamma(), "aten.lgamma"),
    "unknown argument": (lambda x: x.round(decimals=1), "aten.round.decimals with other arguments"),
    "out": (lambda x: torch.add(x, 1, out=torch.empty(3)), "aten.add.out"),
    "float64": (lambda x: x.double() * 2, "float64"),
    "bytes": (lambda x: x.abs().to(torch.uint8), "uint8"),
    "bits": (lambda x: x.long() & 2, "bitwise_and on whole numbers"),
    "lasting integers": (lambda x: x + COUNTER.mul_(0), "torch.int64 that outlives it"),
    "one_hot": (lambda x: F.one_hot(x.abs().long()), "num_classes"),
    "generator": (lambda x: x + torch.rand(3, generator=torch.Generator()), "its own generator"),
    "groups": (lambda x: F.conv2d(x.view(3, 1, 1), x.view(3, 1, 1, 1), groups=3), "groups"),
}


@pytest.mark.parametrize(("function", "cause"), UNRECORDABLE.values(), ids=UNRECORDABLE)
def test_what_cannot_be_recorded_runs_eagerly_with_one_notice(function, cause, capsys):
    def named(inputs):
        return {"y": function(inputs["x"])}

    call = recorded(named)
    for x in (X, -X):
        np.testing.assert_array_equal(call({"x": x})["y"], function(torch.tensor(x)))
    (notice,) = capsys.readouterr().err.splitlines()
    assert notice.startswith("Warning: My loss cannot be recorded")
    assert cause in notice
    with pytest.raises(InputError, match="backend=kernels: My loss") as refusal:
        recorded(named, is_required=True)({"x": X})
    assert cause in str(refusal.value)


def test_a_mistake_in_a_function_raises_torchs_own_error():
    weight = torch.zeros(5)
    with pytest.raises(RuntimeError, match="size of tensor"):
        recorded(lambda inputs: {"y": weight.add_(inputs["x"])})({"x": X})


def test_recording_leaves_no_trace():
    weight, state = torch.ones(3, requires_grad=True), {"sum": torch.ones(3)}

    def update(inputs, state):
        loss = (F.dropout(weight, 0.5) * inputs["x"].add_(torch.randn(3))).sum()
        (gradient,) = torch.autograd.grad(loss, weight)
        weight.detach().sub_(gradient + 1)
        return {"y": state["sum"].add_(gradient + 1)}

    x, generator = X.copy(), torch.get_rng_state()
    assert recorded(update).program({"x": x}, state) is not None
    assert weight.tolist() == state["sum"].tolist() == [1, 1, 1]
    assert weight.grad is None
    assert torch.equal(torch.get_rng_state(), generator)
    np.testing.assert_array_equal(x, X)


def test_a_function_is_recorded_once_and_reads_the_weights_and_state_of_each_call():
    weight, calls = torch.ones(3), []

    def function(inputs, state):
        calls.append(1)
        return {"y": state["sum"].add_(inputs["x"] * weight)}

    call, states = recorded(function, is_users=False), torch.zeros(2, 3)
    call({"x": X}, {"sum": states[1]})
    weight.mul_(2)
    call({"x": X}, {"sum": states[0]})
    np.testing.assert_array_equal(call({"x": X}, {"sum": states[1]})["y"], 3 * X)
    np.testing.assert_array_equal(states, [2 * X, 3 * X])
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["kernels", "torch"])
@pytest.mark.parametrize(("limit", "taken"), [(0, 1), (5, 3), (99, 6)])
def test_stop_ends_a_call_after_its_step(name, limit, taken):
    total = torch.zeros(())

    def add(inputs):
        return {"total": total.add_(inputs["x"]) * 1, "stop": total > limit}

    x = np.arange(1, 7, dtype=np.float32)
    steps = recorded(add, name, is_required=True).steps({"x": x}, 6)
    np.testing.assert_array_equal(steps.scalars[:, steps.names.index("total")], x.cumsum()[:taken])
    assert total == x[:taken].sum()


def test_steps_draw_what_eager_torch_does_whatever_the_default_type():
    def noisy(inputs):
        return {"y": inputs["x"] + torch.randn(20)[:3], "z": torch.rand(())}

    results = []
    torch.set_default_dtype(torch.float64)
    try:
        for name in ("kernels", "torch"):
            torch.manual_seed(0)
            results.append(
                recorded(noisy, name, is_required=True).steps({"x": np.stack([X] * 4)}, 4)
            )
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(results[0].arrays["y"], results[1].arrays["y"])
    np.testing.assert_array_equal(results[0].scalars, results[1].scalars)


@pytest.mark.parametrize(
    ("function", "outside"),
    [
        (lambda x, index: x.gather(0, index), (3, -1)),
        (lambda x, index: x.scatter(0, index, 1.0), (3, -1)),
        (lambda x, index: F.embedding(index, x[:, None]), (3, -1)),
        (lambda x, index: F.one_hot(index, 3), (3, -1)),
        (lambda x, index: F.nll_loss(x[None], index)[None], (3, -1)),
        (lambda x, index: x[index], (3, -4)),
        (lambda x, index: x.expand(3, 3)[index * 0 + 1, index], (3, -4)),
        (lambda x, index: x.expand(3, 3)[index, index * 0 + 2], (3, -4)),
    ],
)
def test_an_index_out_of_range_raises(function, outside):
    call = recorded(lambda given: {"y": function(given["x"], given["index"])})
    expected = function(torch.tensor(X), torch.tensor([2]))
    for index in outside:
        np.testing.assert_array_equal(call({"x": X, "index": np.array([2])})["y"], expected)
        program = call.program({"x": X, "index": np.array([2])}, {})
        program.inputs["index"][0] = index
        with pytest.raises(IndexError, match="out of range"):
            program.run(1, {})


@pytest.mark.parametrize(
    "change",
    [
        lambda x, held: x * held["number"],
        lambda x, held: x.exp() if held["number"] > 1 else x.sin(),
        lambda x, held: x * held["tensor"],
        lambda x, held: x * torch.as_tensor(held["array"]),
        lambda x, held: x[held["index"]],
        lambda x, held: F.dropout(x * 0, 0.1 * held["number"]),
    ],
    ids=["number", "branch", "another tensor", "array", "integers", "dropout"],
)
def test_python_state_that_changes_in_a_users_function_is_found(change, capsys):
    held = {"number": 1, "tensor": torch.ones(3), "array": X.copy(), "index": torch.arange(3)}
    call = recorded(lambda inputs: {"y": change(inputs["x"], held)})
    for _ in range(10):
        call({"x": X})
    assert not call.is_eager
    held |= {"number": 2, "tensor": torch.zeros(3)}
    held["array"][0] = held["index"][0] = 2
    results = [call({"x": X})["y"] for _ in range(10)]
    assert "depends on Python values that change" in capsys.readouterr().err
    np.testing.assert_array_equal(results[-1], change(torch.tensor(X), held))


@pytest.mark.parametrize("size", [100, 100_000])
def test_a_dead_buffers_place_is_reused_by_its_own_thread_alone(size):
    def planned(threads):
        code = Code()
        for thread in threads:
            code.full((size,), 1)
            code.instructions[-1].thread = thread
        return allocate(code.instructions), dependencies(code.instructions)

    one, _ = planned([0])
    assert planned([0, 1, 0, 1]) == (2 * one, [{}, {}, {0: 0}, {1: 0}])
