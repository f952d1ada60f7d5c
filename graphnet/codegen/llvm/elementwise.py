"""The basic instructions of `graphnet.codegen.lowering`, in LLVM.

A multiplication is fused with an addition only where the nest asks for it, so a value has the same
bits in every kernel that computes it. The gradient of a maximum relies on that.
"""

import operator
from collections.abc import Callable
from functools import partial

from graphnet.codegen.llvm import polynomials
from graphnet.codegen.llvm.code import Value


def maximum(a: Value, b: Value) -> Value:
    """A maximum that passes NaN on, unlike llvm.maxnum. With a constant it is one instruction."""
    larger = (b > a).select(b, a)
    return b.differs(b).select(b, larger) if b.type.is_float else larger


def _from_libm(name: str, *operands: Value) -> Value:
    """The C library's function, called for one lane after another."""
    code = operands[0].code
    first, *_ = vectors = code.alike(*operands)
    scalar, symbol = first.type.wide(1), name + "f" * (first.type.itemsize == 4)
    if first.type.lanes == 1:
        return code.call(scalar, symbol, *vectors)
    with code.loop(0, first.type.lanes, carried=[first]) as lane:
        arguments = (code.emit(scalar, f"extractelement {x}, {lane.index}") for x in vectors)
        result, [results] = code.call(scalar, symbol, *arguments), lane.carried
        lane.carried = [code.emit(first.type, f"insertelement {results}, {result}, {lane.index}")]
    return lane.carried[0]


def _erf(x: Value) -> Value:
    return polynomials.erf(x) if x.type.itemsize == 4 else _from_libm("erf", x)


def _sine(name: str, x: Value) -> Value:
    if x.type.itemsize != 4:
        return _from_libm(name, x)
    is_large = x.intrinsic("fabs") > polynomials.SINE_LIMIT
    value = polynomials.sine(x, is_cosine=name == "cos")
    return x.code.replaced(value, is_large, partial(_from_libm, name, x))


POLYNOMIALS: dict[str, Callable[[Value], Value]] = {
    "exp": polynomials.exp,
    "expm1": polynomials.expm1,
    "log": polynomials.log,
    "log1p": polynomials.log1p,
    "tanh": polynomials.tanh,
    "erf": _erf,
    "sin": partial(_sine, "sin"),
    "cos": partial(_sine, "cos"),
}

OPERATIONS: dict[str, Callable[..., Value]] = {
    "negate": operator.neg,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "multiply_add": lambda a, b, c: a.intrinsic("fmuladd", b, c),
    "divide": operator.truediv,
    "maximum": maximum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "where": Value.select,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "abs": lambda x: x.intrinsic("fabs"),
    "floor": lambda x: x.intrinsic("floor"),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "power": partial(_from_libm, "pow"),
    **POLYNOMIALS,
}
