"""The elementwise primitives in LLVM.

No multiplication fuses with an addition here, so a value has the same bits in every kernel that
computes it. The gradient of a maximum relies on that.
"""

import operator
from collections.abc import Callable
from functools import partial

from graphnet.codegen.llvm import polynomials
from graphnet.codegen.llvm.code import Type, Value


def maximum(a: Value, b: Value) -> Value:
    """Unlike llvm.maxnum, passes NaN on. Against a constant it is one instruction."""
    return b.differs(b).select(b, (b > a).select(b, a))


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


_SPELLINGS: dict[str, Callable[..., Value]] = {
    "negate": operator.neg,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": maximum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "copy": lambda x: x,
    "abs": lambda x: x.intrinsic("fabs"),
    "floor": lambda x: x.intrinsic("floor"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "power": partial(_transcendental, "pow"),
    **{name: partial(_transcendental, name) for name in (*POLYNOMIALS, "sin", "cos")},
}


def spell(op: str, operands: list[Value], real: Type) -> Value:
    """A comparison stays a mask until arithmetic needs it as 0 or 1."""
    if op == "where":
        condition, yes, no = operands
        mask = condition.differs(0) if condition.type.is_float else condition
        return mask.select(as_number(yes, real), as_number(no, real))
    return _SPELLINGS[op](*(as_number(operand, real) for operand in operands))


def as_number(value: Value, real: Type) -> Value:
    return value if value.type.is_float else value.select(value.code.constant(real, 1), 0)
