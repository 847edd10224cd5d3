"""Each of torch's operations that can be recorded, in terms of the interpreter's instructions.

A lowering takes the arguments of the ATen operation of its name, with views in place of tensors,
and gives a view or a number for each result. The operation's in-place form uses it too. Operations
that only make views need none, and torch itself takes apart those that are composite.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rollick.arrays import LARGEST_FLOAT32
from rollick.recording import convolution
from rollick.recording.views import NotRecordable, Shape, View

_MEAN, _SUM = 1, 2
"""ATen's codes for what a loss does with its elements."""
_TANH_GELU = math.sqrt(2 / math.pi), 0.044715


def _formula(name: str) -> Callable[..., View]:
    def lower(*given: Any) -> View:
        if not (views := [x for x in given if isinstance(x, View)]):
            raise TypeError(f"{name} needs a tensor")
        return views[0].buffer.code.apply(name, *given)

    return lower


where, exp, log, log1p, tanh, sigmoid, sqrt, floor = map(
    _formula, ("where", "exp", "log", "log1p", "tanh", "sigmoid", "sqrt", "floor")
)
minimum, maximum, equal, absolute = map(_formula, ("minimum", "maximum", "eq", "abs"))


def divide(x: View, y: Any, rounding_mode: str | None = None) -> View:
    return (x / y).apply(rounding_mode) if rounding_mode else x / y


def power(x: Any, y: Any) -> Any:
    if isinstance(y, View) or y not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3):
        return _formula("pow")(x, y)
    if y < 0:
        return 1 / power(x, -y)
    return sqrt(x) if y == 0.5 else math.prod([x] * int(y))


def clamp(x: View, low: Any = None, high: Any = None) -> View:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if isinstance(low, View) or isinstance(high, View):
        return minimum(maximum(x, low), high)  # These pass on a bound that is NaN.
    return x.apply("clamp", low, high)


def nan_to_num(x: View, nan: Any = None, posinf: Any = None, neginf: Any = None) -> View:
    x, largest = where(equal(x, x), x, nan or 0), LARGEST_FLOAT32
    above = where(x > largest, largest if posinf is None else posinf, x)
    return where(x < -largest, -largest if neginf is None else neginf, above)


def logaddexp(x: View, y: View) -> View:
    return maximum(x, y) + log1p(exp(-where(equal(x, y), 0, absolute(x - y))))


def xlogy(x: View, y: View) -> View:
    return where(equal(x, 0) * equal(y, y), 0, x * log(y))


def softplus(x: View, beta: float = 1, threshold: float = 20) -> View:
    return where((scaled := x * beta) > threshold, x, log1p(exp(scaled)) / beta)


def softplus_backward(d: View, x: View, beta: float, threshold: float) -> View:
    return where((scaled := x * beta) > threshold, d, d * sigmoid(scaled))


def elu(x: View, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> View:
    return where(x > 0, x, (x * input_scale).apply("expm1") * alpha) * scale


def elu_backward(
    d: View, alpha: float, scale: float, input_scale: float, is_result: bool, x: View
) -> View:
    below = x + alpha * scale if is_result else exp(x * input_scale) * (alpha * scale)
    return d * where(x > 0, scale, below * input_scale)


def _normal_cdf(x: View, approximate: str) -> View:
    if approximate == "tanh":
        return sigmoid((x * x * _TANH_GELU[1] + 1) * x * (2 * _TANH_GELU[0]))
    return (x * math.sqrt(0.5)).apply("erf").apply("fma", 0.5, 0.5)


def gelu_backward(d: View, x: View, approximate: str = "none") -> View:
    cdf = _normal_cdf(x, approximate)
    if approximate == "tanh":
        pdf = cdf * (1 - cdf) * (x * x * (3 * _TANH_GELU[1]) + 1) * (2 * _TANH_GELU[0])
    else:
        pdf = exp(x * x * -0.5) * (2 * math.pi) ** -0.5
    return d * x.apply("fma", pdf, cdf)


def silu_backward(d: View, x: View) -> View:
    s = sigmoid(x)
    return d * (x.apply("sigmoid_backward", s) + s)


def mish_backward(d: View, x: View) -> View:
    t = tanh(softplus(x))
    return d * ((x * sigmoid(x)).apply("tanh_backward", t) + t)


def mean(x: View, dim: Any = None, keepdim: bool = False) -> View:
    total = x.reduce("sum", dim, keepdim)
    return total / (x.size / max(total.size, 1))


def variance(x: View, dim: Any = None, correction: Any = None, keepdim: bool = False) -> View:
    centred = x - mean(x, dim, True)
    total = (centred * centred).reduce("sum", dim, keepdim)
    return total / max(x.size / total.size - (1 if correction is None else correction), 0)


def vector_norm(x: View, ord: float = 2, dim: Any = None, keepdim: bool = False) -> View:
    if not 0 < ord < math.inf:
        raise NotRecordable(f"it takes a norm of order {ord}")
    return power(power(absolute(x), ord).reduce("sum", dim, keepdim), 1 / ord)


def argmax(x: View, dim: int | None = None, keepdim: bool = False) -> View:
    if dim is None:
        return x.reshape(x.size).reduce("argmax", 0, False)
    return x.reduce("argmax", dim, keepdim)


def greatest(x: View, dim: int | None = None, keepdim: bool = False, sign: int = 1) -> Any:
    """`max`, or with a `sign` of -1 `min`. Along a `dim`, the indices follow the values."""
    values = (x := x * sign).reduce("max", dim, keepdim) * sign
    return values if dim is None else (values, argmax(x, dim, keepdim))


def softmax(x: View, dim: int, _: bool = False) -> View:
    weights = exp(x - x.reduce("max", dim))
    return weights * (1 / weights.reduce("sum", dim))


def log_softmax(x: View, dim: int, _: bool = False) -> View:
    shifted = x - x.reduce("max", dim)
    return shifted - log(exp(shifted).reduce("sum", dim))


def logsumexp(x: View, dim: Any, keepdim: bool = False) -> View:
    top = clamp(x.reduce("max", dim), -3e38, 3e38)
    return (log(exp(x - top).reduce("sum", dim)) + top).reduce("sum", dim, keepdim)


def layer_norm(x: View, shape: Shape, weight: Any, bias: Any, eps: float) -> tuple[View, ...]:
    dims = range(-len(shape), 0)
    centred = x - (centre := mean(x, dims, True))
    scale = 1 / sqrt(mean(centred * centred, dims, True) + eps)
    return (centred * scale).apply("fma", weight or 1, bias or 0), centre, scale


def layer_norm_backward(
    d: View, x: View, shape: Shape, centre: View, scale: View, weight: Any, *_: Any
) -> tuple[View, ...]:
    dims, normal = range(-len(shape), 0), (x - centre) * scale
    inner = d * (weight or 1)
    along = normal.apply("fma", mean(inner * normal, dims, True), mean(inner, dims, True))
    rows = [(d * normal).unsqueeze(0), d.unsqueeze(0)]
    batch = range(len(x.shape) - len(shape) + 1)
    return (inner - along) * scale, *(each.reduce("sum", batch, False) for each in rows)


def batch_norm(x: View, *given: Any) -> tuple[View, None, None]:
    *numbers, is_training, _, eps = given
    if is_training:
        raise NotRecordable("it trains torch's batch_norm")
    axes = (1,) * (len(x.shape) - 2)
    weight, bias, centre, var = (each and each.reshape(each.size, *axes) for each in numbers)
    return (x - centre).apply("fma", (weight or 1) / sqrt(var + eps), bias or 0), None, None


def _reduced(losses: View, reduction: int) -> View:
    if reduction == _MEAN:
        return mean(losses)
    return losses.reduce("sum", None, False) if reduction == _SUM else losses


def _share(d: View, x: View, reduction: int) -> View:
    return d / x.size if reduction == _MEAN else d


def smooth_l1(x: View, y: View, reduction: int = _MEAN, beta: float = 1) -> View:
    return _reduced(x.apply("huber", y, beta) / beta if beta else absolute(x - y), reduction)


def cross_entropy_with_logits(
    x: View, y: View, weight: Any = None, pos_weight: Any = None, reduction: int = _MEAN
) -> View:
    nll = softplus(-x) * (1 if pos_weight is None else (pos_weight - 1) * y + 1)
    return _reduced(((1 - y) * x + nll) * (weight or 1), reduction)


def _classes(x: View, target: View, weight: View | None, ignored: int) -> tuple[View, View]:
    """Each row's class and its weight, as columns."""
    counts = (target := target.unsqueeze(-1)).apply("ne", ignored)
    index = target * counts
    return index, counts * (
        x.buffer.code.gather(weight.expand(x.shape), -1, index) if weight else 1
    )


def nll_loss(x: View, target: View, weight: Any, reduction: int, ignored: int) -> tuple[View, View]:
    index, weights = _classes(x, target, weight, ignored)
    losses = where(weights, -x.buffer.code.gather(x, -1, index) * weights, 0).select(-1, 0)
    result, total = _reduced(losses, reduction and _SUM), _reduced(weights, _SUM)
    return result / total if reduction == _MEAN else result, total


def nll_loss_backward(
    d: View, x: View, target: View, weight: Any, reduction: int, ignored: int, total: View
) -> View:
    index, weights = _classes(x, target, weight, ignored)
    d = (-d / total if reduction == _MEAN else -d).unsqueeze(-1)
    return scatter(x.buffer.code.full(x.shape, 0), -1, index, where(weights, d * weights, 0))


def concatenate(parts: list[View], dim: int = 0) -> View:
    parts = [part for part in parts if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    code, shape, start = parts[0].buffer.code, list(parts[0].shape), 0
    shape[dim] = sum(part.shape[dim] for part in parts)
    result = code.empty(tuple(shape))
    for part in parts:
        code.copy(result.narrow(dim, start, part.shape[dim]), part)
        start += part.shape[dim]
    return result


def pad(x: View, padding: Sequence[int], value: float = 0) -> View:
    """Padding that is negative cuts."""
    shape, places = list(x.shape), []
    for back, (before, after) in enumerate(zip(padding[::2], padding[1::2], strict=True), 1):
        shape[-back] += before + after
        x = x.narrow(-back, max(-before, 0), x.shape[-back] + min(before, 0) + min(after, 0))
        places.append((-back, max(before, 0), x.shape[-back]))
    result = x.buffer.code.full(tuple(shape), value)
    x.buffer.code.copy(functools.reduce(lambda view, place: view.narrow(*place), places, result), x)
    return result


def slice_backward(d: View, shape: Shape, dim: int, start: int, end: int, step: int) -> View:
    result = d.buffer.code.full(tuple(shape), 0)
    first = slice(start, end).indices(shape[dim])[0]
    d.buffer.code.copy(result.narrow(dim, first, d.shape[dim], step), d)
    return result


def select_backward(d: View, shape: Shape, dim: int, index: int) -> View:
    return slice_backward(d.unsqueeze(dim), shape, dim, index, shape[dim], 1)


def repeat(x: View, counts: Sequence[int]) -> View:
    x = x.expand((1,) * (len(counts) - len(x.shape)) + x.shape)
    lengths = list(zip(counts, x.shape, strict=True))
    tiled = x.laid_out(sum(lengths, ()), sum(((0, stride) for stride in x.strides), ()))
    return tiled.reshape(*map(math.prod, lengths))


def _along(index: View, dim: int, shape: Shape) -> View:
    """`index` [n] along axis `dim` of `shape`, the same across the others."""
    strides, lengths = [0] * len(shape), list(shape)
    strides[dim], lengths[dim] = sum(index.strides), index.size
    return index.laid_out(tuple(lengths), tuple(strides))


def index_select(x: View, dim: int, index: View) -> View:
    return x.buffer.code.gather(x, dim, _along(index, dim, x.shape))


def index_add(x: View, dim: int, index: View, source: View, alpha: float = 1) -> View:
    places = _along(index, dim, source.shape)
    return x.buffer.code.scatter(x.copied(), dim, places, source * alpha, adds=True)


def scatter(x: View, dim: int, index: View, source: Any, *, adds: bool = False) -> View:
    return x.buffer.code.scatter(x, dim, index, source, adds=adds)


def _flat_index(x: View, indices: Sequence[Any]) -> tuple[Shape, View, Shape]:
    """For indices on neighbouring axes: `x`'s shape with those as one, and the index into that.

    The last is the shape of the result.
    """
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    first, stop = dims[0], dims[-1] + 1
    if len(dims) != stop - first:
        raise NotRecordable("it indexes axes that are not neighbours")
    flat: Any = None
    for index, length in zip(indices[first:stop], x.shape[first:stop], strict=True):
        own = (index < 0).apply("fma", length, index)  # A negative one counts from the end.
        flat = where(absolute(index + 0.5) > length, -1, flat * length + own) if flat else own
    before, indexed, after = x.shape[:first], x.shape[first:stop], x.shape[stop:]
    merged = tuple(map(math.prod, (before, indexed, after)))
    return merged, flat.reshape(flat.size), before + flat.shape + after


def index(x: View, indices: Sequence[View | None]) -> View:
    merged, flat, shape = _flat_index(x, indices)
    return index_select(x.reshape(*merged), 1, flat).reshape(*shape)


def index_put(x: View, indices: Sequence[Any], values: View, accumulate: bool = False) -> View:
    merged, flat, shape = _flat_index(x, indices)
    places, result = _along(flat, 1, merged), x.copied()
    source = values.expand(shape).reshape(*places.shape)
    scatter(result.reshape(*merged), 1, places, source, adds=accumulate)
    return result


def embedding(table: View, indices: View, *_: Any) -> View:
    return index_select(table, 0, indices.reshape(indices.size)).reshape(
        *indices.shape, table.shape[1]
    )


def embedding_backward(d: View, indices: View, rows: int, padding: int, scales: bool) -> View:
    if padding >= 0 or scales:
        raise NotRecordable("an embedding has padding_idx or scale_grad_by_freq")
    width, flat = d.shape[-1], indices.reshape(indices.size)
    return index_add(d.buffer.code.full((rows, width), 0), 0, flat, d.reshape(flat.size, width))


def sort(x: View, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Any, Any]:
    if not x.shape:
        return x, 0
    code, last = x.buffer.code, x.to_last(dim)
    ranks = code.rank(where(equal(last, last), -last, -math.inf) if descending else last)
    values, indices = code.empty(x.shape), code.empty(x.shape)
    scatter(values.to_last(dim), -1, ranks, last)
    scatter(indices.to_last(dim), -1, ranks, code.constant(range(x.shape[dim])).expand(last.shape))
    return values, indices


def topk(x: View, k: int, dim: int = -1, largest: bool = True, _: bool = True) -> list[View]:
    return [each.narrow(dim, 0, k) if x.shape else each for each in sort(x, dim, largest)]


def flip(x: View, dims: Sequence[int]) -> View:
    for dim in dims if x.shape else ():
        x = index_select(x, dim, x.buffer.code.constant(range(x.shape[dim])[::-1]))
    return x


def cumsum(x: View, dim: int) -> View:
    result = x.copied()
    for step in range(1, x.shape[dim] if x.shape else 0):
        earlier, part = result.narrow(dim, step - 1, 1), result.narrow(dim, step, 1)
        x.buffer.code.assign(part, earlier + part)
    return result


def _triangle(x: View, diagonal: int, is_lower: bool) -> View:
    below = np.tri(x.shape[-2], x.shape[-1], k=diagonal - (not is_lower))
    return where(x.buffer.code.constant(below == is_lower), x, 0)


def product(a: View, b: View) -> View:
    return a.buffer.code.multiply(a, b)


def add_product(added: View, a: View, b: View, beta: float = 1, alpha: float = 1) -> View:
    return a.buffer.code.multiply(a * alpha, b, added * beta if beta else 0)


_SAME_NAME = """abs floor round trunc sqrt sin cos sign relu exp expm1 log log1p tanh sigmoid erf
lerp minimum maximum lt le eq ne where logical_and logical_or tanh_backward sigmoid_backward
threshold_backward"""

LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: _formula(name) for name in _SAME_NAME.split()},
    # Copies. The recorder adds any change of type.
    **dict.fromkeys(["clone", "_to_copy"], lambda x: x),
    **dict.fromkeys(["copy", "fill"], lambda _, value, non_blocking=False: value),
    "zero": lambda _: 0,
    # Arithmetic
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": divide,
    "floor_divide": lambda x, y: floor(x / y),
    "remainder": lambda x, y: x - floor(x / y) * y,
    "addcmul": lambda x, y, z, value=1: (y * value).apply("fma", z, x),
    "addcdiv": lambda x, y, z, value=1: (y / z).apply("fma", value, x),
    "neg": lambda x: -x,
    "sgn": _formula("sign"),
    "ceil": lambda x: -floor(-x),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "pow": power,
    "atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "logaddexp": logaddexp,
    "xlogy": xlogy,
    "nan_to_num": nan_to_num,
    "clamp": clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    # Truth values
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "isinf": lambda x: equal(absolute(x), math.inf),
    "isnan": lambda x: x.apply("ne", x),
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda x: equal(x, 0)),
    "bitwise_and": _formula("logical_and"),
    "bitwise_or": _formula("logical_or"),
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "any": lambda x, dim=None, keepdim=False: absolute(x).reduce("sum", dim, keepdim) > 0,
    "all": lambda x, dim=None, keepdim=False: equal(equal(x, 0).reduce("sum", dim, keepdim), 0),
    # Activations
    "leaky_relu": lambda x, slope=0.01: x.apply("leaky_relu", slope),
    "leaky_relu_backward": lambda d, x, slope, _: d.apply("leaky_relu_backward", x, slope),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "hardtanh_backward": lambda d, x, low, high: where((x > low) * (x < high), d, 0),
    "softplus": softplus,
    "softplus_backward": softplus_backward,
    "elu": elu,
    "elu_backward": elu_backward,
    "gelu": lambda x, approximate="none": x * _normal_cdf(x, approximate),
    "gelu_backward": gelu_backward,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": silu_backward,
    "mish": lambda x: x * tanh(softplus(x)),
    "mish_backward": mish_backward,
    "log_sigmoid_forward": lambda x: (-softplus(-x), None),
    "log_sigmoid_backward": lambda d, x, _: d * sigmoid(-x),
    # Reductions
    "sum": lambda x, dim=None, keepdim=False: x.reduce("sum", dim, keepdim),
    "mean": mean,
    "var": variance,
    "std": lambda *given, **options: sqrt(variance(*given, **options)),
    "linalg_vector_norm": vector_norm,
    "amax": lambda x, dim=None, keepdim=False: x.reduce("max", dim, keepdim),
    "amin": lambda x, dim=None, keepdim=False: -(-x).reduce("max", dim, keepdim),
    "max": greatest,
    "min": functools.partial(greatest, sign=-1),
    "argmax": argmax,
    "argmin": lambda x, *given: argmax(-x, *given),
    "logsumexp": logsumexp,
    "cumsum": cumsum,
    "sort": sort,
    "topk": topk,
    "_softmax": softmax,
    "_softmax_backward_data": lambda d, y, dim, _: y * (d - (d * y).reduce("sum", dim)),
    "_log_softmax": log_softmax,
    "_log_softmax_backward_data": lambda d, y, dim, _: d - exp(y) * d.reduce("sum", dim),
    "native_batch_norm": batch_norm,
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": layer_norm_backward,
    # Losses
    "mse_loss": lambda x, y, reduction=_MEAN: _reduced(power(x - y, 2), reduction),
    "mse_loss_backward": lambda d, x, y, reduction: (x - y) * (_share(d, x, reduction) * 2),
    "huber_loss": lambda x, y, how=_MEAN, delta=1: _reduced(x.apply("huber", y, delta), how),
    "huber_loss_backward": lambda d, x, y, reduction, delta: _share(d, x, reduction).apply(
        "huber_backward", x, y, delta
    ),
    "smooth_l1_loss": smooth_l1,
    "smooth_l1_loss_backward": lambda d, x, y, reduction, beta: (
        _share(d, x, reduction) / beta
    ).apply("huber_backward", x, y, beta),
    "nll_loss_forward": nll_loss,
    "nll_loss_backward": nll_loss_backward,
    "binary_cross_entropy_with_logits": cross_entropy_with_logits,
    # Joining and indexing
    "cat": concatenate,
    "stack": lambda parts, dim=0: concatenate([part.unsqueeze(dim) for part in parts], dim),
    "constant_pad_nd": pad,
    "slice_backward": slice_backward,
    "select_backward": select_backward,
    "repeat": repeat,
    "flip": flip,
    "tril": lambda x, diagonal=0: _triangle(x, diagonal, True),
    "triu": lambda x, diagonal=0: _triangle(x, diagonal, False),
    "gather": lambda x, dim, index, sparse_grad=False: x.buffer.code.gather(x, dim, index),
    "scatter": lambda x, *given: scatter(x.copied(), *given),
    "scatter_": scatter,
    "scatter_add": lambda x, *given: scatter(x.copied(), *given, adds=True),
    "scatter_add_": functools.partial(scatter, adds=True),
    "index_select": index_select,
    "index_add": index_add,
    "index": index,
    "index_put": index_put,
    "embedding": embedding,
    "embedding_dense_backward": embedding_backward,
    # Products
    "mm": product,
    "bmm": product,
    "mv": lambda a, x: product(a, x.unsqueeze(1)).select(1, 0),
    "dot": lambda x, y: (x * y).reduce("sum", 0, False),
    "addmm": add_product,
    "baddbmm": add_product,
    "convolution": convolution.forward,
    "convolution_backward": convolution.backward,
}
