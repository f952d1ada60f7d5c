"""The basic instructions of `graphnet.codegen.lowering`, in LLVM.

No multiplication fuses with an addition here, so a value has the same bits in every kernel that
computes it. The gradient of a maximum relies on that.
"""

import operator
from collections.abc import Callable
from functools import partial

from graphnet.codegen.llvm import polynomials
from graphnet.codegen.llvm.code import Value


def maximum(a: Value, b: Value) -> Value:
    """Unlike llvm.maxnum, passes NaN on. Against a constant it is one instruction."""
    larger = (b > a).select(b, a)
    return b.differs(b).select(b, larger) if b.type.is_float else larger


POLYNOMIALS: dict[str, Callable[[Value], Value]] = {
    "exp": polynomials.exp,
    "expm1": polynomials.expm1,
    "log": polynomials.log,
    "log1p": polynomials.log1p,
    "tanh": polynomials.tanh,
    "erf": polynomials.erf,
}


def _transcendental(name: str, *operands: Value) -> Value:
    """A polynomial where there is one, and else the C library's function on each lane."""
    code, is_single = operands[0].code, operands[0].type.itemsize == 4
    if name in POLYNOMIALS and (is_single or name != "erf"):
        return POLYNOMIALS[name](*operands)
    lanes = zip(*(operand.scalars() for operand in code.alike(*operands)), strict=True)
    return code.vector([code.call(lane[0].type, name + "f" * is_single, *lane) for lane in lanes])


OPERATIONS: dict[str, Callable[..., Value]] = {
    "negate": operator.neg,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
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
    "power": partial(_transcendental, "pow"),
    **{name: partial(_transcendental, name) for name in (*POLYNOMIALS, "sin", "cos")},
}
