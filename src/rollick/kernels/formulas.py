"""Every operation that works number by number, as a formula on vectors.

Those that torch has go by its name, and take its arguments in order. Whole numbers and truth values
are floats too. NaN passes through, so that divergence shows.
"""

import math
from collections.abc import Callable
from typing import Any

from rollick.kernels.vectors import Vector

_ROUNDER = 1.5 * 2**23
"""Adding this rounds to a whole number, which then stands in the lowest bits."""
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def _polynomial(x: Vector, *coefficients: float) -> Vector:
    """From the constant term up."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def clamp(x: Vector, low: Any, high: Any) -> Vector:
    x = (x < low).choose(low, x)
    return (x > high).choose(high, x)


def exp(x: Vector) -> Vector:
    """2^n e^r, with |r| <= ln(2) / 2. The factor 2 is apart so that n = 128 still has a float."""
    x = clamp(x, -87.5, 89)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    twice = _polynomial(
        x - n * _LN2_HIGH - n * _LN2_LOW, *(2 / math.factorial(k) for k in range(8))
    )
    return twice * rounded.on_bits(("add", 126), ("shl", 23))


def log(x: Vector) -> Vector:
    """n ln(2) + 2 atanh((m - 1) / (m + 1)), where x = 2^n m and m is near 1."""
    n = x.on_bits(("lshr", 23), ("or_", 0x4B000000)) - (2**23 + 127)
    m = x.on_bits(("and_", 0x7FFFFF), ("or_", 0x3F800000))
    is_large = m > math.sqrt(2)
    m, n = is_large.choose(m * 0.5, m), n + is_large
    s = (m - 1) / (m + 1)
    result = n * math.log(2) + s * _polynomial(s * s, *(2 / k for k in range(1, 10, 2)))
    return (x > 0).choose((x < math.inf).choose(result, x), (x == 0).choose(-math.inf, math.nan))


def log1p(x: Vector) -> Vector:
    """The logarithm of the rounded sum, and a first-order term for what rounding took."""
    total = 1 + x
    return log(total) + (abs(x) < 0.5).choose((x - (total - 1)) / total, 0)


def tanh(x: Vector) -> Vector:
    """A minimax fit of tanh(x) / x on [0, 8.5] by a ratio of two quartics in x squared.

    Its relative error, 1.2e-8, is below float32's rounding. By 10 the fit has risen past 1.
    """
    x = clamp(x, -10, 10)
    above = _polynomial(x * x, 1, 0.134158598, 3.53707898e-3, 2.12993915e-5, 1.43330343e-8)
    below = _polynomial(x * x, 1, 0.467491861, 2.60344927e-2, 3.35377309e-4, 8.1718923e-7)
    return clamp(x * above / below, -1, 1)


def expm1(x: Vector) -> Vector:
    series = x * _polynomial(x, *(1 / math.factorial(k) for k in range(1, 8)))
    return (abs(x) < 0.25).choose(series, exp(x) - 1)


def erf(x: Vector) -> Vector:
    """Abramowitz and Stegun, formula 7.1.26, which is within 1.5e-7."""
    terms = 0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429
    return (1 - _polynomial(1 / (1 + 0.3275911 * abs(x)), *terms) * exp(-x * x)).call("copysign", x)


def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


def _gate(x: Vector) -> Vector:
    """A cheaper sigmoid, whose tiny values are exact only to 1e-7."""
    return 0.5 + 0.5 * tanh(0.5 * x)


def adam(*given: Vector) -> tuple[Vector, ...]:
    """See `recording.adam`. `step_size` is the learning rate with the bias corrections."""
    value, mean, square, gradient, *scalars = given
    clip, penalty, shrink, one_minus_beta1, one_minus_beta2, step_size, eps, skip = scalars
    gradient = clip * gradient + penalty * value
    new_mean = mean + one_minus_beta1 * (gradient - mean)
    new_square = square + one_minus_beta2 * (gradient * gradient - square)
    new_value = shrink * value - step_size * new_mean / (new_square.call("sqrt") + eps)
    pairs = (value, new_value), (mean, new_mean), (square, new_square)
    return tuple(skip.choose(*pair) for pair in pairs)


def lstm(*given: Vector) -> tuple[Vector, ...]:
    """This and the next three are the cells of `recording.recurrence`."""
    i, f, g, o, cell, keep = given
    i, f, g, o = _gate(i), _gate(f), tanh(g), _gate(o)
    cell = f * cell * keep + i * g
    return i, f, g, o, cell, o * tanh(cell)


def lstm_backward(*given: Vector) -> tuple[Vector, ...]:
    i, f, g, o, last_cell, cell, keep, d_output, d_later, keep_later, d_cell = given
    d_hidden, squashed = d_output + d_later * keep_later, tanh(cell)
    d_cell = d_cell + d_hidden * o * (1 - squashed * squashed)
    d_i, d_f = d_cell * g * i * (1 - i), d_cell * last_cell * keep * f * (1 - f)
    return d_i, d_f, d_cell * i * (1 - g * g), d_hidden * squashed * o * (1 - o), d_cell * f * keep


def gru(*given: Vector) -> tuple[Vector, ...]:
    x_r, x_z, x_n, h_r, h_z, h_n, hidden = given
    r, z = _gate(x_r + h_r), _gate(x_z + h_z)
    n = tanh(x_n + r * h_n)
    return r, z, n, n + z * (hidden - n)


def gru_backward(*given: Vector) -> tuple[Vector, ...]:
    r, z, n, h_n, hidden, d_output, d_later, keep_later = given
    d_hidden = d_output + d_later * keep_later
    d_n = d_hidden * (1 - z) * (1 - n * n)
    d_r, d_z = d_n * h_n * r * (1 - r), d_hidden * (hidden - n) * z * (1 - z)
    return d_r, d_z, d_n, d_r, d_z, d_n * r, d_hidden * z


def _huber(error: Vector, delta: Vector) -> Vector:
    clipped = clamp(error, -delta, delta)
    return clipped * (error - 0.5 * clipped)


FORMULAS: dict[str, tuple[int, int, Callable[..., Any]]] = {
    **{
        name: (1, formula.__code__.co_argcount, formula)
        for name, formula in {
            "copy": lambda x: x,
            "abs": lambda x: abs(x),
            "floor": lambda x: x.call("floor"),
            "round": lambda x: x.call("rint"),
            "trunc": lambda x: x.call("trunc"),
            "sqrt": lambda x: x.call("sqrt"),
            "sin": lambda x: x.call("sin"),
            "cos": lambda x: x.call("cos"),
            "sign": lambda x: (x > 0) - (x < 0),
            "relu": lambda x: (x < 0).choose(0, x),
            **{each.__name__: each for each in (exp, expm1, log, log1p, tanh, sigmoid, erf, clamp)},
            "add": lambda x, y: x + y,
            "sub": lambda x, y: x - y,
            "mul": lambda x, y: x * y,
            "div": lambda x, y: x / y,
            "pow": lambda x, y: x.call("pow", y),
            "minimum": lambda x, y: ((x < y) + (x != x)).choose(x, y),
            "maximum": lambda x, y: ((x > y) + (x != x)).choose(x, y),
            "lt": lambda x, y: x < y,
            "le": lambda x, y: x <= y,
            "eq": lambda x, y: x == y,
            "ne": lambda x, y: x != y,
            "logical_and": lambda x, y: (x != 0) * (y != 0),
            "logical_or": lambda x, y: (x != 0).choose(1, y != 0),
            "where": lambda condition, x, y: condition.choose(x, y),
            "fma": lambda x, y, z: x * y + z,
            "lerp": lambda x, y, weight: (weight == 1).choose(y, x + weight * (y - x)),
            "leaky_relu": lambda x, slope: (x > 0).choose(x, slope * x),
            "leaky_relu_backward": lambda d, x, slope: (x > 0).choose(d, slope * d),
            "threshold_backward": lambda d, x, threshold: (x <= threshold).choose(0, d),
            "tanh_backward": lambda d, y: d * (1 - y * y),
            "sigmoid_backward": lambda d, y: d * y * (1 - y),
            "huber": lambda x, y, delta: _huber(x - y, delta),
            "huber_backward": lambda d, x, y, delta: d * clamp(x - y, -delta, delta),
        }.items()
    },
    "adam": (3, 12, adam),
    "lstm": (6, 6, lstm),
    "lstm_backward": (5, 11, lstm_backward),
    "gru": (4, 7, gru),
    "gru_backward": (7, 8, gru_backward),
}
"""How many outputs and inputs each has, and the formula."""
