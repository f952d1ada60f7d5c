"""float32 functions as vector arithmetic, good to a few units in the last place.

LLVM would call the C library once for each lane. All of these pass NaN on.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from graphnet.backends.llvm.code import F32, I32, Number, Value

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_ROUNDER = 1.5 * 2**_MANTISSA_BITS  # added to x, leaves round(x) in the low bits of the sum
_LN2_HIGH = round(math.log(2) * 2**12) / 2**12  # so short that its whole multiples are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ERF_FLAT = 4.0  # from here on erf rounds to 1


def exp(x: Value) -> Value:
    _, twos, rest = _split_exp(x)
    return _times_power_of_two(rest + 1, twos)


def expm1(x: Value) -> Value:
    n, twos, rest = _split_exp(x)
    return n.equals(0).select(rest, _times_power_of_two(rest + 1, twos) - 1)


def tanh(x: Value) -> Value:
    _, twos, rest = _split_exp(_at_most(x.intrinsic("fabs"), 10) * 2, clamp=False)
    scale = _power_of_two(twos)
    grown = _fma(scale, rest, scale - 1)  # e^(2|x|) - 1
    return (grown / (grown + 2)).intrinsic("copysign", x)


def erf(x: Value) -> Value:
    size = _at_most(x.intrinsic("fabs"), _ERF_FLAT)
    return tanh(size * _horner(size * size, _erf_coefficients())).intrinsic("copysign", x)


def log(x: Value) -> Value:
    """x = 2ⁿ · m with m near 1, and log m = 2 · atanh(s) for s = (m - 1) / (m + 1)."""
    one, root_half = (int(np.float32(value).view(np.int32)) for value in (1, math.sqrt(0.5)))
    shifted = x.cast("bitcast", I32) + (one - root_half)
    n = ((shifted >> _MANTISSA_BITS) - _EXPONENT_BIAS).cast("sitofp", F32)
    m = ((shifted & (2**_MANTISSA_BITS - 1)) + root_half).cast("bitcast", F32)
    s = (m - 1) / (m + 1)
    series = s * _horner(s * s, [2 / (2 * k + 1) for k in range(5)])
    ordinary = _fma(n, _LN2_HIGH, _fma(n, _LN2_LOW, series))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(ordinary, special)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + lost.equals(lost).select(lost, 0)


def _split_exp(x: Value, clamp: bool = True) -> tuple[Value, Value, Value]:
    """eˣ = 2ⁿ · (1 + rest). Gives n as a float and as an integer, and the rest."""
    if clamp:
        x = _at_most((x < -104).select(-104, x), 89)
    rounded = _fma(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = _fma(n, -_LN2_LOW, _fma(n, -_LN2_HIGH, x))
    rest = _fma(r * r, _horner(r, [1 / math.factorial(k) for k in range(2, 8)]), r)
    return n, rounded.cast("bitcast", I32) - int(np.float32(_ROUNDER).view(np.int32)), rest


def _times_power_of_two(x: Value, twos: Value) -> Value:
    """In two halves, since the power alone may be out of range where the result is not."""
    half = ((twos + 256) >> 1) - 128
    return x * _power_of_two(half) * _power_of_two(twos - half)


def _power_of_two(twos: Value) -> Value:
    return ((twos + _EXPONENT_BIAS) << _MANTISSA_BITS).cast("bitcast", F32)


@cache
def _erf_coefficients() -> list[float]:
    """erf(x) = tanh(x · P(x²)), with P fitted to keep the relative error of erf small."""
    x = np.linspace(0.01, _ERF_FLAT, 400)
    tail = np.array([math.erfc(value) for value in x])
    inverse = np.log((2 - tail) / tail) / 2
    weights = x * tail * (2 - tail) / (1 - tail)
    return list(np.polyfit(x * x, inverse / x, 6, w=weights)[::-1])


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.code.constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _fma(result, x, coefficient)
    return result


def _fma(a: Value, b: Number, c: Number) -> Value:
    return a.intrinsic("fmuladd", b, c)


def _at_most(x: Value, limit: float) -> Value:
    return (x > limit).select(limit, x)
