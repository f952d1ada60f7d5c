"""Transcendental functions in vector arithmetic, accurate to a few units in the last place.

LLVM's own would call the C library once for each lane. All of these pass NaN on.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import numpy as np

from graphnet.codegen.llvm.code import F64, I32, I64, Number, Type, Value

SINE_LIMIT = 2.0**17  # up to which float32 finds the nearest multiple of π
_ERF_FLAT = 4.0  # from here on erf rounds to 1 in float32


class _Format(NamedTuple):
    integer: Type  # of the same size
    mantissa_bits: int
    bias: int  # of the exponent
    exp_degree: int
    log_terms: int

    @property
    def rounder(self) -> float:
        """The number that, added to x, leaves round(x) in the low bits of the sum."""
        return 3.0 * (1 << self.mantissa_bits - 1)

    @property
    def ln2(self) -> tuple[float, float]:
        """ln 2 in two parts: one so short that its whole multiples are exact, and the rest."""
        unit = 1 << (self.mantissa_bits + 1) // 2
        high = round(math.log(2) * unit) / unit
        return high, float(Decimal(2).ln() - Decimal(high))

    def bits(self, number: float) -> int:
        size = self.integer.itemsize
        return int(np.array(number, f"f{size}").view(f"i{size}"))


_FORMATS = {"float": _Format(I32, 23, 127, 7, 5), "double": _Format(I64, 52, 1023, 13, 11)}


def exp(x: Value) -> Value:
    _, twos, rest = _split_exp(_within_range(x))
    return _times_power_of_two(rest + 1, twos)


def exp_of_negative(x: Value) -> Value:
    """A shorter `exp` for x ≤ 0, as in a softmax. It gives 0 in place of a subnormal number."""
    form = _FORMATS[x.type.scalar]
    least = -form.bias * math.log(2)
    x = (x < least).select(least, x)
    # With the bias in the rounder, the sum's low bits are the exponent field of 2ⁿ.
    rounded = _fma(x, 1 / math.log(2), form.rounder + form.bias)
    scale = (rounded.cast("bitcast", form.integer) << form.mantissa_bits).cast("bitcast", x.type)
    # One part of ln 2 is enough: the error grows with n, but the power shrinks much faster.
    r = _fma(rounded - (form.rounder + form.bias), -math.log(2), x)
    return _horner(r, _exp_coefficients(form.exp_degree)) * scale


def expm1(x: Value) -> Value:
    n, twos, rest = _split_exp(_within_range(x))
    return n.equals(0).select(rest, _times_power_of_two(rest + 1, twos) - 1)


def tanh(x: Value) -> Value:
    _, twos, rest = _split_exp(_at_most(x.intrinsic("fabs"), 20) * 2)
    scale = _power_of_two(twos, x.type)
    grown = _fma(scale, rest, scale - 1)  # e^(2|x|) - 1
    return (grown / (grown + 2)).intrinsic("copysign", x)


def erf(x: Value) -> Value:
    """The error function, to the accuracy of float32 only."""
    size = _at_most(x.intrinsic("fabs"), _ERF_FLAT)
    return tanh(size * _horner(size * size, _erf_coefficients())).intrinsic("copysign", x)


def log(x: Value) -> Value:
    """x = 2ⁿ · m with m near 1, and log m = 2 · atanh(s) for s = (m - 1) / (m + 1)."""
    form = _FORMATS[x.type.scalar]
    root_half, (high, low) = form.bits(math.sqrt(0.5)), form.ln2
    shifted = x.cast("bitcast", form.integer) + (form.bits(1) - root_half)
    n = ((shifted >> form.mantissa_bits).cast("trunc", I32) - form.bias).cast("sitofp", x.type)
    m = ((shifted & (1 << form.mantissa_bits) - 1) + root_half).cast("bitcast", x.type)
    s = (m - 1) / (m + 1)
    series = s * _horner(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    ordinary = _fma(n, high, _fma(n, low, series))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(ordinary, special)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + lost.equals(lost).select(lost, 0)


def sine(x: Value, is_cosine: bool) -> Value:
    """The sine or cosine of a float32 up to SINE_LIMIT.

    With x = n·π + r, where n is whole for a sine and a half for a cosine, the result is ±sin r.
    """
    form = _FORMATS[x.type.scalar]
    turns = _fma(x, 1 / math.pi, 0.5) if is_cosine else x * (1 / math.pi)
    rounded = turns + form.rounder
    n = rounded - form.rounder - 0.5 if is_cosine else rounded - form.rounder
    r = _fma(n.convert(F64), -math.pi, x.convert(F64)).convert(x.type)
    series = _horner(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 7)])
    value = _at_most(_fma(r * (r * r), series, r), 1)
    bits = (value < -1).select(-1, value).cast("bitcast", I32)
    return (bits ^ (rounded.cast("bitcast", I32) << 31)).cast("bitcast", x.type)


def _within_range(x: Value) -> Value:
    """Clamps x to the limits past which eˣ is 0 or infinite anyway."""
    form = _FORMATS[x.type.scalar]
    least = -(form.bias + form.mantissa_bits + 1) * math.log(2)
    return _at_most((x < least).select(least, x), (form.bias + 1.25) * math.log(2))


def _split_exp(x: Value) -> tuple[Value, Value, Value]:
    """eˣ = 2ⁿ · (1 + rest). Gives n as a float and as an integer, and the rest."""
    form = _FORMATS[x.type.scalar]
    rounded, (high, low) = _fma(x, 1 / math.log(2), form.rounder), form.ln2
    n = rounded - form.rounder
    r = _fma(n, -low, _fma(n, -high, x))
    series = _horner(r, [1 / math.factorial(k) for k in range(2, form.exp_degree + 1)])
    twos = rounded.cast("bitcast", form.integer) - form.bits(form.rounder)
    return n, twos, _fma(r * r, series, r)


def _times_power_of_two(x: Value, twos: Value) -> Value:
    """Scales in two steps, since the power alone may be out of range where the result is not."""
    half = ((twos + 2048) >> 1) - 1024  # Shifts are unsigned.
    return x * _power_of_two(half, x.type) * _power_of_two(twos - half, x.type)


def _power_of_two(twos: Value, real: Type) -> Value:
    form = _FORMATS[real.scalar]
    return ((twos + form.bias) << form.mantissa_bits).cast("bitcast", real)


@cache
def _exp_coefficients(degree: int) -> list[float]:
    """Taylor's series for |r| ≤ ln 2 / 2, less one degree by Chebyshev's economization."""
    edge, series = math.log(2) / 2, np.array([1 / math.factorial(k) for k in range(degree + 1)])
    chebyshev = np.polynomial.chebyshev.cheb2poly([0] * degree + [1]) / edge ** np.arange(
        degree + 1
    )
    return list(map(float, series - chebyshev * (series[-1] / chebyshev[-1])))[:-1]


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
