"""Every operation that can be recorded gives torch's values and gradients, on any threads.

A function is recorded on one set of inputs and replayed on others, so that a frozen value shows.
"""

import math
import random
import zlib

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence
from torch.nn import functional as F  # noqa: N812
from torch.utils._python_dispatch import TorchDispatchMode

from rollick.recording import program, scheduling
from rollick.recording.adam import Group, OptimizerConfig, adam
from rollick.recording.lowering import LOWERINGS
from rollick.recording.program import Program, Workspace
from rollick.recording.recorder import is_recording, record
from rollick.recording.recurrence import recur
from rollick.recording.simplifying import simplify

WORKSPACES = {threads: Workspace(threads) for threads in (1, 2, 3)}
SHAPES = [(), (1,), (37,), (1, 1), (5, 19), (67, 3), (9, 1, 17), (3, 4, 5, 2), (2, 3, 2, 3, 9)]
LAYOUTS = {
    "plain": (lambda shape: shape, lambda x, shape: x),
    "transposed": (lambda shape: shape[::-1], lambda x, shape: x.permute([*range(x.ndim)][::-1])),
    "sliced": (lambda shape: [2 * n for n in shape], lambda x, _: x[(np.s_[1::2],) * x.ndim]),
    "offset": (lambda shape: [n + 2 for n in shape], lambda x, _: x[(np.s_[1:-1],) * x.ndim]),
    "expanded": (lambda shape: [1, *shape[1:]][: len(shape)], lambda x, shape: x.expand(shape)),
}
"""The shape of an input, and how a view of it has the shape that is wanted."""


@pytest.fixture(autouse=True)
def everything_is_shared_among_threads(monkeypatch):
    monkeypatch.setattr(program, "_FOR_EACH_THREAD", 1)
    for name, value in {"SMALLEST_PIECE": 20, "LEAST_GAIN": 9, "TO_HAND_OVER": 1}.items():
        monkeypatch.setattr(scheduling, f"_{name}", value)


def normal(rng, shape):
    return np.asarray(rng.standard_normal(shape), np.float32)


def with_extremes(rng, shape):
    extremes = rng.choice([math.nan, math.inf, -math.inf, 0, 1, -1, 70, -70], shape)
    return np.where(rng.random(shape) < 0.25, extremes, normal(rng, shape)).astype(np.float32)


def replayed(function, example, inputs, threads=1, state=None):
    recording = record(function, example, state or {}, is_users=True)
    replay = Program(recording, WORKSPACES[threads])
    WORKSPACES[threads]._scratch[:] = 255  # NaN, should anything be read before it is written.
    for name, rows in replay.inputs.items():
        rows[0] = inputs[name]
    replay.run(1, state or {})
    scalars = dict(zip(replay.names, replay.scalars[0], strict=True))
    return scalars | {name: rows[0] for name, rows in replay.outputs.items()}


def with_gradients(function, views, *, differentiates=True):
    """`function` of the `views` of the inputs, and the gradients of its weighted results."""

    def named(inputs):
        leaves = [
            x.requires_grad_(differentiates and x.is_floating_point()) for x in inputs.values()
        ]
        results = function(*(view(x) for view, x in zip(views, leaves, strict=True)))
        results = list(results) if isinstance(results, tuple | list) else [results]
        if ends := [y for y in results if y.requires_grad]:
            weights = [torch.arange(y.numel() * 1.0).cos().add(0.5).view(y.shape) for y in ends]
            wanted = [x for x in leaves if x.requires_grad]
            results += torch.autograd.grad(ends, wanted, weights, materialize_grads=True)
        return {f"result {number}": y.detach() for number, y in enumerate(results)}

    return named


def assert_close(actual, expected, where="", tolerance=1e-4):
    expected = np.asarray(expected, np.float32)
    assert np.shape(actual) == expected.shape, where
    scale = max(1, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=where)


def check(function, shapes, rng, *, layouts=None, draw=normal, threads=(1, 2, 3), **options):
    """`function` takes a tensor of each of the `shapes`, and may change copies of those."""
    layouts = layouts or rng.choice(list(LAYOUTS), len(shapes))
    pairs = [(*LAYOUTS[name], shape) for name, shape in zip(layouts, shapes, strict=True)]
    example, inputs = (
        {str(n): draw(rng, tuple(base(shape))) for n, (base, _, shape) in enumerate(pairs)}
        for _ in range(2)
    )
    views = [lambda x, view=view, shape=shape: view(x, shape) for _, view, shape in pairs]
    named, results = with_gradients(function, views, **options), []
    for count in threads:
        torch.manual_seed(0)
        results.append({k: x.copy() for k, x in replayed(named, example, inputs, count).items()})
    torch.manual_seed(0)
    for name, expected in named({k: torch.tensor(x) for k, x in inputs.items()}).items():
        where = f"{name} for {shapes}, {layouts}"
        assert_close(results[0][name], expected, where)
        for other in results[1:]:
            np.testing.assert_array_equal(other[name], results[0][name], where)


def positive(x):
    return x.abs() + 0.5


def whole(x):
    return (x * 3).long()


def below(count, x):
    """Indices that depend on the data."""
    return (x.detach().abs() * 1000).long() % count


def changed(x, change):
    change(x := x.clone())
    return x


UNARY = "abs floor ceil round trunc sin cos sign neg exp expm1 tanh sigmoid erf relu isnan isinf"
ACTIVATIONS = "leaky_relu hardtanh relu6 softplus elu selu gelu silu mish logsigmoid softsign"
BINARY = "add sub rsub mul minimum maximum lt le gt ge eq ne logical_and logical_or logaddexp"
LOSSES = "mse_loss l1_loss huber_loss smooth_l1_loss binary_cross_entropy_with_logits"

OF_ONE = {
    **{name: getattr(torch, name) for name in UNARY.split()},
    **{name: getattr(F, name) for name in ACTIVATIONS.split()},
    **{
        name: lambda x, name=name: getattr(positive(x), name)()
        for name in ("sqrt", "rsqrt", "log", "log1p", "reciprocal")
    },
    "sgn": lambda x: x.detach().sgn(),
    "atanh": lambda x: (x.tanh() * 0.9).atanh(),
    "powers": lambda x: [positive(x) ** n for n in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 1.7)] + [2**x],
    "numbers": lambda x: [x + 0, 1 - x, x * 1, x / 2, 3 / positive(x), x.add(2, alpha=3), x > 0],
    "clamp": lambda x: [x.clamp(-0.5, 1), x.clamp(max=0), x.clamp_min(0.2), x.clamp_max(0.2)],
    "activations' options": lambda x: [
        *(F.softplus(x, 2, 1), F.elu(x, 0.5), F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.3)),
        *(F.elu(x * 2, inplace=True), F.leaky_relu(x * 2, inplace=True), (x * 2).relu_()),
    ],
    "types": lambda x: [whole(x).float(), x.bool(), whole(x).bool(), x.int(), (x > 0) + (x > 1)],
    "whole numbers": lambda x: [whole(x) // 2, whole(x) % 3, whole(x) / 2, whole(x) ** 2],
    "rounded division": lambda x: [x.div(0.5, rounding_mode=way) for way in ("floor", "trunc")],
    "truth": lambda x: [~(x > 0), (x > 0) & (x < 1), (x > 1) | (x < 0), x.logical_not()],
    "finite": lambda x: [x.isfinite(), x.nan_to_num(2, 3, -4)],
    "filled": lambda x: [
        *(torch.full_like(x, 2.5) * x, x.new_ones(3), x.clone().zero_(), x.clone().fill_(3)),
        *(whole(x).fill_(2.5), (x > 0).fill_(2), torch.tensor(np.float64(2)).float() * x),
    ],
    "everything reduced": lambda x: [
        *(x.sum(), x.mean(), x.max(), x.min(), x.amax(), x.norm(), x.argmax(), x.argmin()),
        *((x > 1).any(), (x > -1).all(), (x > 0).sum(), x.var(correction=0)),
    ],
}
OF_TWO = {
    **{name: getattr(torch, name) for name in BINARY.split()},
    "alpha": lambda x, y: [x.add(y, alpha=2), x.sub(y, alpha=-3), torch.rsub(x, y, alpha=2)],
    "div": lambda x, y: x / positive(y),
    "pow": lambda x, y: positive(x) ** y,
    "xlogy": lambda x, y: torch.xlogy(x.relu(), positive(y)),
    "masked_fill": lambda x, y: [
        (x + y).masked_fill(y > 0, 2),
        (x + y).masked_fill(x > 0, y.max()),
    ],
    **{
        name: lambda x, y, name=name: [
            getattr(F, name)(*torch.broadcast_tensors(x * 2, y.sigmoid()), reduction=way)
            for way in ("mean", "sum", "none")
        ]
        for name in LOSSES.split()
    },
    "losses' options": lambda x, y: [
        F.huber_loss(x + y, x * y, delta=0.3),
        F.smooth_l1_loss(x + y, x * y, beta=0.3),
        F.binary_cross_entropy_with_logits(x + y, x * y, x.detach(), pos_weight=y.detach()),
    ],
    "in place": lambda x, y: (x + y).mul_(2).add_(y).sub_(x, alpha=2).div_(3).clamp_(-1, 1),
    "copy": lambda x, y: [(x + y).copy_(y), whole(x + y).copy_(y.detach()), (x * 1).fill_(y.sum())],
}
OF_THREE = {
    "where": lambda x, y, z: [torch.where(x > 0, y, z), torch.where(x > 0, y, 2.0)],
    "lerp": lambda x, y, z: [x.lerp(y, z), x.lerp(y, 0.3), x.lerp(y, 1)],
    "addcmul": lambda x, y, z: [x.addcmul(y, z, value=0.5), x.addcdiv(y, positive(z), value=2)],
    "clamp between": lambda x, y, z: [
        torch.clamp(*torch.broadcast_tensors(x, y, z)),
        x.clamp(min=y),
    ],
    "Normal": lambda x, y, z: [
        (p := Normal(x, positive(y), validate_args=False)).log_prob(z),
        *(p.entropy(), p.cdf(z), p.rsample(), p.sample()),
        kl_divergence(p, Normal(z, 1.0, validate_args=False)),
    ],
}
ALONG_AN_AXIS = {
    **{
        name: lambda x, dim, name=name: [getattr(x, name)(dim, keepdim=k) for k in (False, True)]
        for name in ("sum", "mean", "amax", "amin", "argmax", "argmin", "logsumexp")
    },
    **{
        name: lambda x, dim, name=name: getattr(x, name)(dim)
        for name in ("max", "min", "softmax", "log_softmax", "cumsum", "flip")
    },
    "any and all": lambda x, dim: [(x > 1).any(dim), (x > -1).all(dim, keepdim=True)],
    "norm": lambda x, dim: [torch.linalg.vector_norm(x, order, dim) for order in (1, 2, 3)],
    "sort": lambda x, dim: [
        *x.sort(dim=dim, stable=True),
        *x.sort(dim=dim, stable=True, descending=True),
    ],
    "gather": lambda x, dim: x.gather(dim, below(x.size(dim) if x.ndim else 1, x)),
}
ALONG_A_REAL_AXIS = {
    "variance": lambda x, dim: [
        (y := torch.cat([x, x * x + 1], dim)).var(dim),
        y.std(dim, keepdim=True),
    ],
    "several axes": lambda x, dim: [x[None].sum((0, dim % x.ndim + 1)), x[..., None].amax((0, -1))],
    "topk": lambda x, dim: [
        x.topk((x.size(dim) + 1) // 2, dim, way)[0].sum() for way in (True, False)
    ],
    "cat": lambda x, dim: torch.cat([x, x.narrow(dim, 0, 0), whole(x), x.narrow(dim, 0, 1)], dim),
    "stack": lambda x, dim: torch.stack([x, x * 2], dim),
    "parts": lambda x, dim: [x.select(dim, -1), *x.chunk(3, dim), x.unbind(dim)[0], x[..., -3::2]],
    "pad": lambda x, dim: [F.pad(x, (2, 1), value=3), F.pad(x[None], (-1, 2, 1, 0))],
    "repeat": lambda x, dim: [x.repeat(2, *range(1, x.ndim + 1)), x.repeat_interleave(2, dim)],
    "triangles": lambda x, dim: [x[None].tril(dim), x[None].triu(dim)],
    "layer_norm": lambda x, dim: F.layer_norm(x, x.shape[dim:], eps=0.1),
    "take_along_dim": lambda x, dim: x.take_along_dim(x.argmax(dim, keepdim=True), dim),
    "scatter": lambda x, dim: [
        x.scatter(dim, x.argmax(dim, keepdim=True), 2.0),
        x.scatter(dim, x.argmin(dim, keepdim=True), x.sum(dim, keepdim=True)),
        x.clone().scatter_(dim, x.argmin(dim, keepdim=True), x.sum(dim, keepdim=True)),
        x.scatter_add(dim, below(x.size(dim), x), x * 2),
        x.clone().scatter_add_(dim, below(x.size(dim), x), x * 2),
    ],
    "index_select": lambda x, dim: x.index_select(dim, below(x.size(dim), x.flatten()[:5])),
    "index": lambda x, dim: [
        x[below(len(x), x.flatten()[:6]) - len(x)],
        x[..., x.argmax()[None] * 0],
    ],
    "masked": lambda x, dim: changed(x[..., None], lambda y: y.__setitem__(x > 0, 2)),
    "assigned": lambda x, dim: changed(x, lambda y: y.narrow(dim, 0, 1).mul_(3).add_(1)),
}


def two_indices(x, y):
    rows, columns = below(7, y) - 3, below(10, y[0]) - 5
    picked = x[:, rows, columns], x[0][rows, columns], x[torch.arange(3), rows[:, 0]]
    added = x[0].index_put((rows, columns), y, accumulate=True)
    return *picked, added, changed(x, lambda z: z.__setitem__((slice(None), rows[0, :1]), y[0, 0]))


def categorical(logits, y):
    p, q = (
        Categorical(**each, validate_args=False)
        for each in ({"logits": logits}, {"probs": positive(y)})
    )
    coin = Bernoulli(logits=logits, validate_args=False)
    return (
        p.log_prob(p.sample()),
        p.entropy(),
        q.log_prob(p.mode),
        kl_divergence(p, q),
        coin.entropy(),
    )


OF_GIVEN_SHAPES = {
    "batch_norm, for acting": (
        lambda x, w: x + F.batch_norm(*(y.detach() for y in (x, w, positive(w), -w, 2 * w))),
        (4, 5, 3),
        (5,),
    ),
    "layer_norm with weights": (
        lambda x, w, b: F.layer_norm(x, [19], w, b),
        (3, 7, 19),
        (19,),
        (19,),
    ),
    "two indices": (two_indices, (3, 4, 5), (3, 2)),
    "embedding": (lambda table, x: F.embedding(below(7, x), table), (7, 11), (3, 5)),
    "index_add": (lambda x, y: x.index_add(1, below(7, y[0]), y, alpha=2), (3, 7), (3, 9)),
    "one_hot": (lambda x: F.one_hot(below(5, x), 5), (3, 7)),
    "cross_entropy": (
        lambda x, y: [
            *(
                F.cross_entropy(x, below(5, y[:, 0]), reduction=way)
                for way in ("mean", "sum", "none")
            ),
            F.cross_entropy(x, below(6, y[:, 0]), positive(y[0]).detach(), ignore_index=5),
            F.cross_entropy(x, y.softmax(1), label_smoothing=0.1),
            F.nll_loss(x[0], below(5, y[0, 0])),
        ],
        *[(19, 5)] * 2,
    ),
    "Categorical": (categorical, (9, 5), (9, 5)),
    "vectors": (lambda a, x, y: [a @ x, y @ a, x @ x, torch.outer(x, y)], (9, 21), (21,), (9,)),
    "addmm": (lambda c, a, b: torch.addmm(c, a, b, beta=0.5, alpha=2), (9, 1), (9, 5), (5, 21)),
    "baddbmm": (torch.baddbmm, (2, 1, 21), (2, 9, 5), (2, 5, 21)),
    "attention": (lambda q, k: (q @ k.mT).softmax(-1) @ k, (2, 3, 5, 9), (2, 1, 17, 9)),
    "convolution": (F.conv2d, (2, 3, 7, 6), (5, 3, 3, 2), (5,)),
    "nothing": (lambda x, y: [x.sum(0), x.T @ x, x @ y, x + 1, x.mean()], (0, 3), (3, 4)),
    "dropout": (lambda x: [F.dropout(x, 0.3), F.dropout(x.T * 2, 0.6, inplace=True)], (9, 21)),
    "noise": (
        lambda x: [
            *(x + torch.randn_like(x), torch.rand(3), torch.randint(9, (5,)), torch.randperm(7)),
            *(torch.randn(()), changed(x.detach(), lambda y: y[::2].normal_())),
        ],
        (9, 21),
    ),
}


def cases(name, rng):
    """Functions, and the shapes of their arguments."""

    def broadcastable(shape):
        return tuple(n if rng.random() < 0.7 else 1 for n in shape[rng.integers(len(shape) + 1) :])

    if name in OF_GIVEN_SHAPES:
        function, *shapes = OF_GIVEN_SHAPES[name]
        return [(function, shapes)] * 3
    shapes = [SHAPES[rng.integers(*span)] for span in ((0, 2), (2, 6), (6, 9))]
    for count, table in enumerate((OF_ONE, OF_TWO, OF_THREE)):
        if name in table:
            others = [[broadcastable(shape) for _ in range(count)] for shape in shapes]
            return [
                (table[name], [x, *rest][:: rng.choice([1, -1])])
                for x, rest in zip(shapes, others, strict=True)
            ]
    function = ALONG_AN_AXIS.get(name) or ALONG_A_REAL_AXIS[name]
    shapes = SHAPES[name not in ALONG_AN_AXIS :]
    dims = [int(rng.integers(-len(shape or [1]), len(shape or [1]))) for shape in shapes]
    return [(lambda x, d=d: function(x, d), [shape]) for shape, d in zip(shapes, dims, strict=True)]


NAMES = [*OF_ONE, *OF_TWO, *OF_THREE, *ALONG_AN_AXIS, *ALONG_A_REAL_AXIS, *OF_GIVEN_SHAPES]


def generator(name):
    return np.random.default_rng(zlib.crc32(repr(name).encode()))


@pytest.mark.parametrize("name", NAMES)
def test_an_operation_and_its_gradient_are_torchs(name):
    rng = generator(name)
    *others, last = cases(name, rng)
    for function, shapes in others:
        check(function, shapes, rng, threads=[1])
    check(*last, rng)


def test_the_cases_reach_every_lowering():
    reached = set()

    class Spy(TorchDispatchMode):
        _should_skip_dynamo = classmethod(lambda _: False)

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            name = func.overloadpacket.__name__
            reached.add(name if name in LOWERINGS else name.removesuffix("_"))
            return func(*args, **(kwargs or {}))

    for name in NAMES:
        function, shapes = cases(name, generator(name))[-1]
        inputs = {n: torch.tensor(normal(generator(name), shape)) for n, shape in enumerate(shapes)}
        with Spy():
            with_gradients(function, [lambda x: x] * len(shapes))(inputs)
    assert LOWERINGS.keys() - reached == set()
    assert len(set(NAMES)) == len(NAMES)


@pytest.mark.parametrize(
    "name",
    [
        *UNARY.split(),
        *BINARY.split(),
        "leaky_relu",
        "hardtanh",
        "softplus",
        "elu",
        "logsigmoid",
        "sqrt",
        "log",
        "log1p",
        "reciprocal",
        "clamp",
        "clamp between",
        "finite",
        "truth",
        "where",
        "xlogy",
        "div",
        "mse_loss",
        "huber_loss",
        "sum",
        "amax",
        "amin",
        "max",
        "min",
        "argmax",
        "logsumexp",
        "softmax",
        "log_softmax",
        "cumsum",
        "topk",
        "layer_norm",
    ],
)
def test_nan_and_infinity_pass_as_in_torch(name):
    rng = generator(name)
    for table in (ALONG_AN_AXIS, ALONG_A_REAL_AXIS):
        if name in table:
            function, count = lambda x, table=table: table[name](x, 1), 1
    for number, table in enumerate((OF_ONE, OF_TWO, OF_THREE), 1):
        if name in table:
            function, count = table[name], number
    check(function, [(150, 3)] * count, rng, draw=with_extremes, threads=[1], differentiates=False)


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "softplus", "atanh"]
)
def test_a_function_keeps_its_relative_precision_at_every_size(name):
    function = getattr(torch, name, F.softplus)
    sizes = np.concatenate([np.geomspace(1e-30, 80, 3000), np.linspace(0, 12, 3000), [1e30]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    actual = replayed(lambda given: {"y": function(given["x"])}, {"x": x}, {"x": x})["y"]
    np.testing.assert_allclose(actual, function(torch.tensor(x).double()).float(), rtol=1e-6)
    if name in ("tanh", "sigmoid"):
        assert np.abs(actual).max() == actual[len(sizes) - 1] == 1


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 5, 7, 16, 35, 300])
def test_products_of_any_size(rows, is_sparse):
    rng = generator((rows, is_sparse))

    def layer(x, weight, bias):
        result = F.linear(x.relu() if is_sparse else x, weight, bias)
        # Zeros that rounding cannot move, for the backward pass to skip.
        return [result * (x[:, :1] * bias > 0) if is_sparse else result, x @ weight.T]

    for columns in (1, 3, 15, 17, 64, 70, 150):
        depth = int(rng.choice([1, 2, 9, 64, 67, 140]))
        shapes = [(rows, depth), (columns, depth), (columns,)]
        check(layer, shapes, rng, threads=[1, 2 + columns % 2])


@pytest.mark.parametrize(
    ("use", "columns"),
    [
        (lambda y: y[:, 70:90].sin(), 20),
        (lambda y: y[:, 3].sin() + y[:, 10].cos(), 8),
        (lambda y: y[2:, 100::7].sum(1), 50),
        (lambda y: y.T[5:8].sin(), 3),
        (lambda y: y.flatten()[140:160].sin(), 150),
    ],
)
def test_a_product_computes_only_the_columns_that_are_used(use, columns):
    rng, shapes = generator(columns), [(20, 30), (30, 150)]
    check(lambda x, weight: use(x @ weight), shapes, rng)

    example = {"x": normal(rng, shapes[0]), "weight": normal(rng, shapes[1])}
    recording = record(lambda t: {"y": use(t["x"] @ t["weight"])}, example, {}, is_users=True)
    assert simplify(recording.code.instructions)[0].shape == (1, 1, 20, columns)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("images", "filters", "kernel", "stride", "padding"),
    [
        ((1, 1, 1, 1), 1, (1, 1), 1, 0),
        ((2, 3, 9, 7), 5, (3, 2), (2, 1), (1, 0)),
        ((7, 4, 21, 20), 17, (4, 4), 2, 0),
        ((3, 16, 6, 6), 70, (3, 3), 1, 1),
        ((2, 2, 11, 10), 3, (2, 2), 3, 1),
    ],
)
def test_convolutions(images, filters, kernel, stride, padding, is_transposed):
    def convolve(x, weight, bias):
        if not is_transposed:
            return F.conv2d(x.relu(), weight, bias, stride, padding)
        return F.conv_transpose2d(
            x, weight.transpose(0, 1), bias, stride, padding, np.min(stride) - 1
        )

    check(convolve, [images, (filters, images[1], *kernel), (filters,)], generator(images))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: x.float().permute(0, 3, 1, 2),
        lambda x: x.permute(0, 3, 1, 2).float(),
        lambda x: x[1:].float()[1:].permute(0, 3, 1, 2),
        lambda x: x[:, 1:, ::2].permute(0, 3, 1, 2).float(),
        lambda x: x.float().div_(255).permute(0, 3, 1, 2),
        lambda x: x.permute(0, 3, 1, 2).contiguous().float(),
        lambda x: x[torch.tensor([2, 0])].permute(0, 3, 1, 2) / 255,
    ],
)
@pytest.mark.parametrize("padding", [0, 1])
def test_convolutions_of_bytes(prepare, padding):
    def draw(rng, shape):
        return rng.integers(0, 256, shape, np.uint8) if shape[-1] == 3 else normal(rng, shape)

    def convolve(x, weight):
        return F.conv2d(prepare(x), weight, None, 2, padding)

    shapes = [(4, 13, 12, 3), (5, 3, 4, 4)]
    check(convolve, shapes, generator(padding), layouts=["plain"] * 2, draw=draw, threads=[1, 2])


WRITES = {
    "copy": lambda w, x: w[1:4, 2:].copy_(x[:3, 2:] * 2),
    "polyak": lambda w, x: w.lerp_(x, 0.25),
    "transposed": lambda w, x: w.T.mul_(x).add_(1),
    "strided": lambda w, x: w[::2, 1::3].mul_(x[0, 0]).tanh_(),
    "from itself": lambda w, x: w.add_(w.T.clone()).mul_(w),
    "from its transpose": lambda w, x: w.copy_(w.T * x),
    "from its own row": lambda w, x: w.sub_(w[3].clone()),
    "from another row": lambda w, x: w[0].add_(w[1]),
    "product": lambda w, x: w.copy_(w @ x).addmm_(x, w.clone()),
    "shifted": lambda w, x: (w[1:].copy_(w[:-1].clone()), w[:, :-1].copy_(w[:, 1:].clone())),
    "swapped": lambda w, x: (old := w[0].clone(), w[0].copy_(w[1]), w[1].copy_(old)),
    "rolled": lambda w, x: w.copy_(torch.cat([w[:, 1:], x[:, :1]], 1)),
    "scatter": lambda w, x: w.scatter_(1, x.argmax(1, keepdim=True), x),
    "scatter_add": lambda w, x: w[2:].T.scatter_add_(0, below(19, x[:3, :17]), x),
    "scatter_add to one": lambda w, x: w[0, :, None].index_add_(
        1, below(1, x[0, :1]), x[0, :, None]
    ),
    "index": lambda w, x: w.__setitem__(x[0].argmax(keepdim=True, dim=0), x[1]),
    "filled": lambda w, x: (w.masked_fill_(x > 0, 2), w[0].zero_(), w.diagonal().fill_(x.sum())),
    "one number": lambda w, x: w[2, 3].add_(1),
    "cumsum": lambda w, x: w.cumsum_(1),
    "noise": lambda w, x: w[2:].normal_(),
}


@pytest.mark.parametrize("is_state", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_writes_to_tensors_that_outlive_the_call(name, is_state):
    rng = generator(name)
    start, example, x = (normal(rng, shape) for shape in [(2, 19, 19), (19, 19), (19, 19)])

    def outcome(call):
        both = torch.tensor(start)

        def function(inputs, state=None):
            w = state["w"] if state else both[1]
            before = w.clone()
            WRITES[name](w, inputs["x"])
            return {"before": before, "after": w * 1}

        torch.manual_seed(0)
        results = call(function, {"w": both[1], "other": both[0]} if is_state else {})
        return np.stack([results["before"], results["after"], *both])

    expected = outcome(lambda function, state: function({"x": torch.tensor(x)}, state))
    first, *others = (
        outcome(lambda f, state, n=n: replayed(f, {"x": example}, {"x": x}, n, state))
        for n in WORKSPACES
    )
    assert_close(first, expected)
    assert all(np.array_equal(first, other) for other in others)


OPTIMIZERS = {
    "adam": (torch.optim.Adam, OptimizerConfig()),
    "clipped": (torch.optim.Adam, OptimizerConfig(0.5, eps=1e-5)),
    "adamw": (torch.optim.AdamW, OptimizerConfig(beta1=0.8, decouples_decay=True)),
    "rmsprop": (torch.optim.RMSprop, OptimizerConfig(9, 0, 0.99, corrects_bias=False)),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_adam_steps_as_torch_optim_does_unless_skipped_or_not_finite(name):
    (kind, config), rng, sizes = OPTIMIZERS[name], generator(name), [1, 150, 19]
    start, gradients = normal(rng, 170), normal(rng, (9, 170))
    skips = np.isin(range(9), (0, 4))
    gradients[2, 7], gradients[6, 160] = math.nan, math.inf

    def outcome(threads):
        flat, count = [torch.tensor(start), torch.zeros(170), torch.zeros(170)], torch.zeros(())
        rates = torch.zeros(2)
        groups = [Group(0, 151, rates[0], 0), Group(151, 170, rates[1], 0.1)]

        def step(inputs):
            parts = inputs["gradient"].split(sizes)
            return {"norm": adam(flat, count, parts, groups, config, inputs["skip"])}

        if threads:
            example = {"gradient": start, "skip": np.array(False)}
            replay = Program(record(step, example, {}, is_users=False), WORKSPACES[threads])
            replay.make_room(9)
            replay.inputs["gradient"][:], replay.inputs["skip"][:] = gradients, skips
        rates.copy_(torch.tensor([0.01, 0.1]))
        if threads:
            replay.run(9, {})
            return np.concatenate([flat[0], replay.scalars[:, 0], [count]])
        pairs = zip(torch.tensor(gradients), torch.tensor(skips), strict=True)
        norms = [step({"gradient": gradient, "skip": skip})["norm"] for gradient, skip in pairs]
        return np.concatenate([flat[0], norms, [count]])

    values = [torch.tensor(each) for each in np.split(start, [151])]
    own = {"alpha": config.beta2} if name == "rmsprop" else {"betas": config[1:3]}
    groups = [{"params": values[:1], "lr": 0.01}, {"params": values[1:], "weight_decay": 0.1}]
    optimizer = kind(groups, lr=0.1, eps=config.eps, weight_decay=0, **own)
    for gradient in gradients[[1, 3, 5, 7, 8]]:
        values[0].grad, values[1].grad = torch.tensor(gradient).split(151)
        torch.nn.utils.clip_grad_norm_(values, config.max_grad_norm)
        optimizer.step()
    expected = np.concatenate([*values, np.linalg.norm(gradients, axis=1), [5]])
    eager, first, *others = map(outcome, range(4))
    assert_close(eager, expected, tolerance=1e-6)
    assert_close(first, expected, tolerance=1e-6)
    assert all(np.array_equal(first, other, equal_nan=True) for other in others)


@pytest.mark.parametrize("parts", [1, 2], ids=["gru", "lstm"])
@pytest.mark.parametrize(
    ("steps", "batch", "dim"), [(1, 1, 1), (3, 5, 1), (4, 1, 64), (5, 3, 5), (3, 17, 19)]
)
def test_recurrence_is_torchs_cell_with_resets(parts, steps, batch, dim):
    width = (2 + parts) * dim

    def run(projected, weight, state, resets):
        weight, state, keep = weight * dim**-0.5, state.detach(), (resets > -0.5).float()
        if is_recording():
            return recur(projected, weight, state, keep)
        outputs, cell = [], torch.lstm_cell if parts == 2 else torch.gru_cell
        for x, kept in zip(projected, keep[..., None], strict=True):
            state = [each * kept for each in state]
            state = cell(x, state if parts == 2 else state[0], torch.eye(width), weight)
            state = state if parts == 2 else [state]
            outputs.append(state[0])
        return torch.stack(outputs), torch.stack(list(state)).detach()

    shapes = [(steps, batch, width), (width, dim), (parts, batch, dim), (steps, batch)]
    check(run, shapes, generator(shapes))
    check(run, shapes, generator(shapes), layouts=["plain"] * 4, threads=[1])


STEPS = [
    lambda x, y: x + y,
    lambda x, y: (x * y).tanh(),
    lambda x, y: x.clone(),
    lambda x, y: x.T,
    lambda x, y: x.T.contiguous(),
    lambda x, y: x.flip(0) - y[0],
    lambda x, y: x @ y / len(x),
    lambda x, y: F.linear(x, y, y[1]).sigmoid(),
    lambda x, y: x.softmax(0) + y.mean(1, keepdim=True),
    lambda x, y: torch.cat([x[:, 2:], y[:, :2]], 1),
    lambda x, y: x[:1].expand_as(y).clone(),
    lambda x, y: x.flatten().view_as(y) * 1,
    lambda x, y: changed(x, lambda z: z[1:, ::2].copy_(y[:-1, ::2])),
    lambda x, y: changed(x, lambda z: z.T[1].add_(y[0])),
]
STEPS_IN_PLACE = [
    lambda x, y: x.add_(y.clone()).mul_(0.5),
    lambda x, y: x.tanh_(),
    lambda x, y: x.copy_(y.T.sin()),
    lambda x, y: x.lerp_(y + 1, 0.5),
    lambda x, y: (x[1:].copy_(y[:-1].clone()), y)[1],
    lambda x, y: (x[:, 0].fill_(0.5), y)[1],
    lambda x, y: x.addmm_(y.tanh(), y.cos(), alpha=1 / len(x)),
    lambda x, y: x.scatter_add_(0, torch.arange(len(x)).flip(0)[:, None].expand_as(x), y.sin()),
]


@pytest.mark.parametrize("number", range(40))
def test_random_compositions(number):
    """Odd ones also write over their inputs and earlier results, which autograd would refuse."""
    rng, writes = generator(number), number % 2
    side = int(rng.choice([3, 8, 19, 70]))

    def compose(*tensors):
        chooser, pool = random.Random(number), list(tensors)
        for _ in range(20):
            step = chooser.choice(STEPS + STEPS_IN_PLACE * writes)
            pool.append(step(chooser.choice(pool[-4:]), chooser.choice(pool)))
        return [pool[-1], *chooser.sample(pool, 2)]

    layouts = list(rng.choice(list(LAYOUTS)[:4], 3))
    check(compose, [(side, side)] * 3, rng, layouts=layouts, differentiates=not writes)
