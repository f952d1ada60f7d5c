"""Elementwise primitives. In a derivative, `g` is the cotangent and `y` the result."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphnet.ir.primitive import Array, Kind, define
from graphnet.ir.tensor import Operand, Tensor, apply, elementwise


def _define(
    name: str,
    derivative: Callable[..., Sequence[Tensor | None]] | None = None,
    compute: Callable[..., Array] | None = None,
) -> None:
    """By default the array function is NumPy's of that name, and the derivative is zero."""
    define(
        name,
        Kind.ELEMENTWISE,
        shape=lambda dims, *_: dims,
        compute=compute or (lambda xp, *arrays: getattr(xp, name)(*arrays)),
        derivative=derivative or (lambda g, y, *operands: [None] * len(operands)),
    )


def _where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    return elementwise("where", condition, yes, no)


def _route(g: Tensor, condition: Tensor) -> list[Tensor]:
    return [_where(condition, g, 0), _where(condition, 0, g)]


def _erf(xp: Any, x: Array) -> Array:
    return xp.asarray([math.erf(value) for value in x.ravel().tolist()]).reshape(x.shape)


def _power_derivative(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
    by_base = _where(exponent, exponent * base ** (exponent - 1), 0)
    return [g * by_base, g * _where(y, y * apply("log", base), 0)]


_define("copy", lambda g, y, x: [g], lambda xp, x: x.copy())
_define("negate", lambda g, y, x: [-g], lambda xp, x: -x)
_define("abs", lambda g, y, x: [g * ((x > 0) - (x < 0))])
_define("floor")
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
_define("power", _power_derivative)
# A tie goes to `b`, so that ReLU's slope at 0 is 0. Reading `y` spares keeping `a` in memory.
_define("maximum", lambda g, y, a, b: _route(g, y > b))

_define("less")
_define("less_equal")
_define("equal")
_define(
    "where",
    lambda g, y, condition, a, b: [None, *_route(g, condition)],
    lambda xp, condition, a, b: xp.where(condition != 0, a, b),
)
