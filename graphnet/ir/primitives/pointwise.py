"""Elementwise primitives. In a derivative, `g` is the cotangent and `y` the result."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphnet.ir.dtypes import FLOATS, DType, bfloat16_bits, bfloat16_values
from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.tensor import Tensor, apply, where


def _define(
    name: str,
    derivative: Callable[..., Sequence[Tensor | None]] | None = None,
    compute: Callable[..., Array] | None = None,
    dtype: Callable[..., DType] | None = None,
) -> None:
    """By default, `compute` is NumPy's function of that name, and the derivative is zero."""
    define(
        name,
        Kind.ELEMENTWISE,
        shape=lambda dims, *_, **__: dims,
        dtype=dtype,
        compute=compute or (lambda xp, *arrays: getattr(xp, name)(*arrays)),
        derivative=derivative or (lambda g, y, *operands: [None] * len(operands)),
    )


def _route(g: Tensor, condition: Tensor) -> list[Tensor]:
    """Sends the cotangent to the first operand where `condition` holds, else to the second."""
    return [where(condition, g, 0), where(condition, 0, g)]


def _erf(xp: Any, x: Array) -> Array:
    return xp.asarray([math.erf(value) for value in x.ravel().tolist()]).reshape(x.shape)


def _cast(xp: Any, x: Array, dtype: DType) -> Array:
    """Leaves floats in their type, since only the caller knows the model's float type.

    A float that is out of an integer type's range saturates, and NaN becomes 0.
    """
    if dtype == "bfloat16":
        return bfloat16_values(xp, bfloat16_bits(xp, x))
    if dtype in FLOATS:
        return x if x.dtype.kind == "f" else x.astype(xp.float64)
    if dtype == "bool" or x.dtype.kind != "f":
        return x.astype(dtype)
    limits = xp.iinfo(dtype)
    within = xp.where((x > limits.min) & (x < limits.max), x, 0).astype(dtype)
    return xp.where(x >= limits.max, limits.max, xp.where(x <= limits.min, limits.min, within))


def _power_derivative(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
    by_base = where(exponent, exponent * base ** (exponent - 1), 0)
    return [g * by_base, g * where(y, y * apply("log", base), 0)]


_define("copy", lambda g, y, x: [g], lambda xp, x: x.copy())
_define("negate", lambda g, y, x: [-g], lambda xp, x: -x)
_define("abs", lambda g, y, x: [g * ((x > 0) - (x < 0))])
_define("floor")
_define("round", compute=lambda xp, x: xp.rint(x))
_define("sqrt", lambda g, y, x: [g * 0.5 / y])
_define("exp", lambda g, y, x: [g * y])
_define("expm1", lambda g, y, x: [g * (y + 1)])
_define("log", lambda g, y, x: [g / x])
_define("log1p", lambda g, y, x: [g / (x + 1)])
_define("tanh", lambda g, y, x: [g * (1 - y * y)])
_define("erf", lambda g, y, x: [g * (2 / math.sqrt(math.pi)) * apply("exp", -(x * x))], _erf)
_define("sin", lambda g, y, x: [g * apply("cos", x)])
_define("cos", lambda g, y, x: [-g * apply("sin", x)])

_define("add", lambda g, y, a, b: [g, g])
_define("subtract", lambda g, y, a, b: [g, -g])
_define("multiply", lambda g, y, a, b: [g * b, g * a])
_define("divide", lambda g, y, a, b: [g / b, -(g / b) * y])
_define("floor_divide", compute=lambda xp, a, b: xp.where(b != 0, a // xp.where(b != 0, b, 1), 0))
_define("power", _power_derivative)
# A tie goes to `b`, so that ReLU's slope at 0 is 0. The rule reads `y`, so `a` need not be stored.
_define("maximum", lambda g, y, a, b: _route(g, y > b))

for _name in ("less", "less_equal", "equal", "logical_and", "logical_or"):
    _define(_name, dtype=lambda *_: "bool")
_define(
    "where",
    lambda g, y, condition, a, b: [None, *_route(g, condition)],
    lambda xp, condition, a, b: xp.where(condition, a, b),
    lambda condition, a, b: a,
)
_define("cast", lambda g, y, x, dtype: [g.astype(x.dtype)], _cast)

# A custom derivative. It has the value of its first operand, and `rule` maps its cotangent to those
# of the other operands. Simplification removes it, so no backend sees one.
define(
    "with_derivative",
    Kind.ELEMENTWISE,
    shape=lambda dims, *_, rule: dims,
    derivative=lambda g, y, value, *inputs, rule: [None, *rule(g)],
)
# The value of an array that is stored in int8: `levels · scale / input_range`, from those operands,
# of which the last is optional. The scales have the array's rank, and length 1 where they do not
# vary. The attribute `input` says how a product rounds its other factor.
# `transforms.integer_products` removes it before scheduling.
define("dequantize", Kind.ELEMENTWISE, shape=lambda dims, *_, **__: dims, dtype=lambda *_: "float")
# `a · b + c`, with one rounding or two. It comes after differentiation, so it has no derivative.
define(
    "multiply_add",
    Kind.ELEMENTWISE,
    shape=lambda dims, *_: dims,
    compute=lambda xp, a, b, c: a * b + c,
)


def _quantize(xp: Any, x: Array, scale: Array, dtype: str, zero: int) -> Array:
    limits = xp.iinfo(dtype)
    levels = xp.clip(xp.rint(x * scale) + zero, limits.min, limits.max)
    return xp.nan_to_num(levels).astype(dtype)


# The level of `dtype`, "uint8" or "int8", that is nearest to `x · scale + zero`. NaN may give any
# level, so it must reach the result by the scale that turns levels back into floats.
define("quantize", Kind.ELEMENTWISE, shape=lambda dims, *_, **__: dims, compute=_quantize)
